"""Works out which nodes and tensors of two versions correspond.

Related versions pair by id and by the record of their edits. What is left, which for unrelated
files is everything, pairs by spreading along the edges from sure anchors.
"""

import itertools
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from surgery.graph import schemas
from surgery.graph.analysis import analysis_of
from surgery.graph.index import Index, index_of
from surgery.graph.lineage import Change, Version, followed
from surgery.graph.structure import Attribute, Graph, Node, Port, Tensor
from surgery.graph.weights import Weight

Key = Callable[[Graph, Node], Hashable]


def _attribute_key(attribute: Attribute) -> tuple[str, Hashable]:
    """Equal for attributes of equal value. Graphs are compared node by node, elsewhere."""
    if attribute.bodies:
        return attribute.name, None
    value = attribute.value
    return attribute.name, value.digest if isinstance(value, Weight) else repr(value)


def settings(graph: Graph, node: Node) -> frozenset[tuple[str, Hashable]]:
    """Return the attributes that are not at their defaults, which exporters differ in writing."""
    index = index_of(graph)
    schema = schemas.schema_of(node, index.opsets(index.home(node)))
    usual = schemas.defaults(schema) if schema else {}
    stated = (a for a in node.attributes if a.name not in usual or a.value != usual[a.name])
    return frozenset() if node.op == "Constant" else frozenset(map(_attribute_key, stated))


def aligned_inputs(
    old: Index, new: Index, was: Node, now: Node
) -> list[tuple[Tensor | None, Tensor | None]]:
    """Pair two nodes' inputs. Exporters put a bias on either side of an Add."""
    inputs = now.inputs
    if now.kind in schemas.COMMUTATIVE and len(inputs) == len(was.inputs) == 2:
        was_fixed, now_fixed = (
            [t in old.fixed for t in was.inputs],
            [t in new.fixed for t in inputs],
        )
        inputs = inputs[::-1] if was_fixed != now_fixed == was_fixed[::-1] else inputs
    return list(itertools.zip_longest(was.inputs, inputs))


def _exact(graph: Graph, node: Node) -> Hashable:
    types = tuple(analysis_of(graph).type(tensor) for tensor in (*node.inputs, *node.outputs))
    return node.kind, settings(graph, node), types


def _same_op(graph: Graph, node: Node) -> Hashable:
    return node.kind


def _same_names(graph: Graph, node: Node) -> Hashable:
    return node.kind, node.name, tuple(tensor.name for tensor in node.writes)


def paired_ports(old: Sequence[Port], new: Sequence[Port]) -> list[tuple[Tensor, Tensor]]:
    """Pair by name; then by position, if as many are left on each side."""
    by_name = {tensor.name: tensor for tensor, _ in old}
    pairs = [(by_name.pop(tensor.name), tensor) for tensor, _ in new if tensor.name in by_name]
    rest = [tensor for tensor, _ in new if all(tensor is not taken for _, taken in pairs)]
    return pairs + (
        list(zip(by_name.values(), rest, strict=True)) if len(rest) == len(by_name) else []
    )


class Pairing:
    def __init__(self, before: Version, after: Version) -> None:
        self.graphs = (before.graph, after.graph)
        self._old, self._new = index_of(before.graph), index_of(after.graph)
        self.nodes: dict[Node, Node] = {}
        self.tensors: dict[Tensor, Tensor] = {}
        self.taken: set[Node | Tensor] = set()  # Those of the later version that are paired.
        self._pending: deque[tuple[Tensor, Tensor]] = deque()
        changes = after.changes_since(before)
        self.related = changes is not None
        if changes:
            self._pair_by_id(changes[1])
        else:
            for ports in ("feeds", "outputs"):
                for pair in paired_ports(*(getattr(graph.main, ports) for graph in self.graphs)):
                    self._pair_tensors(*pair)
        self.certain = dict(self.tensors)  # By the record of the edits, or as ports.
        self._spread(_exact)
        if not changes:
            self._pair_alike(lambda graph, node: (_same_names(graph, node), _exact(graph, node)))
            self._pair_alike(_exact)
        self._pending.extend(self.tensors.items())
        self._spread(_same_op)
        if not changes:
            self._pair_alike(_same_names)

    def _pair_by_id(self, changes: Sequence[Change]) -> None:
        for key, node in self._old.nodes.items():
            if twin := self._new.nodes.get(key):
                self.nodes[node] = twin
        self.taken.update(self.nodes.values())
        old, new = ({t.id: t for t in (*i.defined_in, *i.readers)} for i in (self._old, self._new))
        for key in old.keys() & new.keys():
            self._pair_tensors(old[key], new[key])
        for key, tensor in old.items():
            if key not in new and (heir := new.get(followed(key, changes))):
                self.tensors[tensor] = heir

    def _pair_tensors(self, old: Tensor | None, new: Tensor | None) -> None:
        if old and new and old not in self.tensors and new not in self.taken:
            self.tensors[old] = new
            self.taken.add(new)
            self._pending.append((old, new))

    def _pair_nodes(self, old: Node, new: Node) -> None:
        self.nodes[old] = new
        self.taken.add(new)
        for pair in zip(old.outputs, new.outputs, strict=False):
            self._pair_tensors(*pair)
        for pair in aligned_inputs(self._old, self._new, old, new):
            self._pair_tensors(*pair)
        callees = self._old.callee(old), self._new.callee(new)
        bodies = [(callees[0].body, callees[1].body)] if callees[0] and callees[1] else []
        for one, other in [*bodies, *zip(old.bodies, new.bodies, strict=False)]:
            for side in ("inputs", "outputs"):
                for first, second in zip(getattr(one, side), getattr(other, side), strict=False):
                    self._pair_tensors(first.tensor, second.tensor)

    def _spread(self, key: Key) -> None:
        while self._pending:
            old, new = self._pending.popleft()
            made = self._old.producer.get(old), self._new.producer.get(new)
            self._pair_groups(key, filter(None, made[:1]), filter(None, made[1:]))
            if old not in self._old.fixed:  # A shared constant says little about its readers.
                self._pair_groups(
                    key, self._old.readers.get(old, ()), self._new.readers.get(new, ())
                )

    def _pair_alike(self, key: Key) -> None:
        """Bridge the gaps that spreading cannot cross, a group of look-alikes at a time."""
        groups = self._groups(key, self._old.nodes.values(), self._new.nodes.values())
        for olds, news in sorted(
            groups, key=lambda group: (len(group[0]), group[0][0].op == "Constant")
        ):
            olds = [node for node in olds if node not in self.nodes]
            news = [node for node in news if node not in self.taken]
            if len(olds) == len(news):
                for pair in zip(olds, news, strict=True):
                    self._pair_nodes(*pair)
                self._spread(_exact)

    def _pair_groups(self, key: Key, old: Iterable[Node], new: Iterable[Node]) -> None:
        for olds, news in self._groups(key, old, new):
            namesakes = {node.name: node for node in news if node.name}
            for node in olds:
                if len(olds) > 1 and (twin := namesakes.pop(node.name, None)):
                    self._pair_nodes(node, twin)
            free = (node for node in news if node not in self.taken)
            for pair in zip([node for node in olds if node not in self.nodes], free, strict=False):
                self._pair_nodes(*pair)

    def _groups(
        self, key: Key, old: Iterable[Node], new: Iterable[Node]
    ) -> list[tuple[list[Node], list[Node]]]:
        """Group the unpaired nodes of both sides by a key."""
        sides = [n for n in old if n not in self.nodes], [n for n in new if n not in self.taken]
        groups: dict[Hashable, tuple[list[Node], list[Node]]] = {}
        for side, nodes in enumerate(sides if all(sides) else ()):
            for node in dict.fromkeys(nodes):
                groups.setdefault(key(self.graphs[side], node), ([], []))[side].append(node)
        return [group for group in groups.values() if all(group)]


def is_same_node(pairing: Pairing, was: Node, now: Node) -> bool:
    """Say whether two paired nodes have equal settings and weights."""
    old, new = pairing.graphs
    if was is not now and (was.kind != now.kind or settings(old, was) != settings(new, now)):
        return False
    before, after = index_of(old), index_of(new)
    inputs = aligned_inputs(before, after, was, now)
    weights = ((before.constant(a), after.constant(b)) for a, b in inputs)
    return all(a is b or (a and a.digest) == (b and b.digest) for a, b in weights)


def edited_nodes(pairing: Pairing) -> list[Node]:
    """Return the later version's nodes that are new, or have other settings or weights."""
    twins = {now: was for was, now in pairing.nodes.items()}
    return [
        node
        for node in index_of(pairing.graphs[1]).nodes.values()
        if node not in twins or not is_same_node(pairing, twins[node], node)
    ]


class Rewiring(NamedTuple):
    """A node of the later version that reads `new` where it read `old`, as after a removal."""

    node: Node
    old: Tensor
    new: Tensor
    position: int


def rewirings(pairing: Pairing) -> list[Rewiring]:
    before, after = map(index_of, pairing.graphs)
    return [
        Rewiring(now, old, new, at if now.inputs[at] is new else now.inputs.index(new))
        for was, now in pairing.nodes.items()
        if was is not now
        for at, (old, new) in enumerate(aligned_inputs(before, after, was, now))
        if old and new and _differ(pairing, old, new) and new not in after.fixed
    ]


def nodes_with_other_results(pairing: Pairing) -> list[Node]:
    """Return the nodes that have taken over the result of another, as of a removed last one."""
    return [
        now
        for was, now in pairing.nodes.items()
        if was is not now and any(map(partial(_differ, pairing), was.writes, now.writes))
    ]


def _differ(pairing: Pairing, old: Tensor, new: Tensor) -> bool:
    return old.id != new.id and (pairing.related or pairing.tensors.get(old) is not new)
