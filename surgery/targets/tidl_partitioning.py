"""TIDL's two ways of forming subgraphs. Both depend on node order, and find no minimum."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from surgery.graph.structure import Tensor
from surgery.targets.partitioning import Group, Task
from surgery.targets.subject import is_weight
from surgery.targets.units import Unit

_NO_COMPUTE = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "CastLike"}
_QDQ_NODE_LIMIT = 2048


def older_groups(task: Task) -> list[Group]:
    """Each unbroken run of accepted nodes is a group, and joins one that makes all its inputs."""
    return _merged(_runs(task, task.units))


def newer_groups(task: Task) -> list[Group]:
    """The same in breadth-first order, less what only reshapes, and cut to the size limits."""
    runs = [_with_compute(task, run) for run in _runs(task, _breadth_first(task.units))]
    groups = _without_scalar_exits(task, _merged(filter(None, runs)))
    return [
        part
        for group in groups
        for piece in _by_size(task, group)
        for part in _by_ports(task, piece)
    ]


def costliest(task: Task, groups: list[Group], limit: int) -> list[Group]:
    """Choose the groups that the newer importer keeps. Post-processing counts against one."""
    costs = [sum(-1 if unit.core in task.detection else 1 for unit in group) for group in groups]
    least = sorted(costs, reverse=True)[limit - 1] if limit else max(costs) + 1
    return [group for group, cost in zip(groups, costs, strict=True) if cost >= least][:limit]


def _runs(task: Task, order: Iterable[Unit]) -> list[Group]:
    return [
        list(run) for taken, run in itertools.groupby(order, task.accepted.__contains__) if taken
    ]


def _merged(runs: Iterable[Group]) -> list[Group]:
    groups: list[Group] = []
    group_of: dict[Unit, int] = {}
    for run in runs:
        outside = {producer for unit in run for producer in unit.producers}.difference(run)
        sources = {group_of.get(producer) for producer in outside}
        joins = len(sources) == 1 and not any(unit.reads_input for unit in run)
        home = sources.pop() if joins else None
        if home is None:
            home = len(groups)
            groups.append([])
        groups[home] += run
        group_of |= dict.fromkeys(run, home)
    return groups


def _breadth_first(units: Sequence[Unit]) -> Iterator[Unit]:
    waiting = {unit: len(unit.producers) for unit in units}
    for source in (unit for unit in units if not unit.producers):
        queue = deque([source])
        while queue:
            yield (unit := queue.popleft())
            consumers = unit.consumers
            if len(outputs := unit.core.writes) > 1:
                consumers = sorted(consumers, key=lambda c: _first_read(c, outputs))
            for consumer in consumers:
                waiting[consumer] -= 1
                if not waiting[consumer]:
                    queue.append(consumer)


def _first_read(unit: Unit, tensors: list[Tensor]) -> int:
    reads = {tensor for node in unit.nodes for tensor in node.reads}
    return next((at for at, tensor in enumerate(tensors) if tensor in reads), 0)


def _with_compute(task: Task, run: Group) -> Group:
    idle = [unit for unit in run if unit.core.op in _NO_COMPUTE and len(unit.nodes) <= 3]
    if len(idle) < len(run):
        members = set(run) if idle else set()
        idle = [unit for unit in idle if members.isdisjoint((*unit.producers, *unit.consumers))]
    task.drop(idle, "no-compute", "supported, but only beside a node that computes")
    return [unit for unit in run if unit not in task.dropped]


def _without_scalar_exits(task: Task, groups: list[Group]) -> list[Group]:
    """A scalar cannot leave for the CPU. Its producer follows it, which may cut a group in two."""
    placed = {unit for group in groups for unit in group}
    for unit in reversed(task.units):
        if unit in placed and not placed.issuperset(unit.consumers):
            leaving = {
                t for c in unit.consumers if c not in placed for n in c.nodes for t in n.reads
            }
            made = (tensor for node in unit.nodes for tensor in node.writes)
            if any(tensor in leaving and task.analysis.type(tensor).shape == () for tensor in made):
                placed.remove(unit)
                task.drop([unit], "scalar", "supported, but its scalar result feeds the CPU")
    pieces: list[Group] = []
    for group in groups:
        members = set(group)
        pieces.append([])
        for unit in group:
            if unit in placed:
                pieces[-1].append(unit)
            elif not members.isdisjoint(unit.producers) and not members.isdisjoint(unit.consumers):
                pieces.append([])
    return [piece for piece in pieces if piece]


def _by_size(task: Task, group: Group) -> Iterator[Group]:
    count = sum(len(unit.nodes) for unit in group)
    limit = task.target.limits.get("subgraph_nodes", count)
    if count > limit and any(node.op == "QuantizeLinear" for node in task.index.main.nodes):
        limit = max(limit, _QDQ_NODE_LIMIT)
    most = count // -(-count // limit) + 1
    piece: Group = []
    size = 0
    for unit in group:
        if piece and size + len(unit.nodes) > most:
            yield piece
            piece, size = [], 0
        piece.append(unit)
        size += len(unit.nodes)
    yield piece


def _by_ports(task: Task, group: Group) -> Iterator[Group]:
    """Close a piece when the next unit would take it past the limit of inputs or outputs."""
    index, limits = task.index, task.target.limits
    if "subgraph_inputs" not in limits or "subgraph_outputs" not in limits:
        yield group
        return
    piece: Group = []
    inputs: set[Tensor] = set()
    unread: dict[Tensor, int] = {}  # The piece's outputs, with how many uses lie outside it.
    for unit in group:
        reads = [t for node in unit.nodes for t in node.reads if not is_weight(index, t)]
        made = [tensor for node in unit.nodes for tensor in node.writes]
        needed = {t for t in reads if t not in unread and t not in inputs and t not in made}
        too_many = len(inputs) + len(needed) > limits["subgraph_inputs"]
        if piece and (too_many or len(unread) + len(made) > limits["subgraph_outputs"]):
            yield piece
            piece, inputs, unread = [], set(), {}
            needed = set(reads).difference(made)
        piece.append(unit)
        inputs |= needed
        unread |= {t: len(index.readers.get(t, ())) + (t in index.exits) for t in made}
        for tensor in reads:
            if tensor in unread:
                unread[tensor] -= 1
                if not unread[tensor]:
                    del unread[tensor]
    yield piece
