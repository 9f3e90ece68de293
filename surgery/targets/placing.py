"""Places every node of a body: judges it, partitions what is accepted, and applies the limits."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.structure import Body, Graph, Node
from surgery.targets import tidl_partitioning
from surgery.targets.judging import Judge, Whole
from surgery.targets.partitioning import Group, Task, onnxruntime_groups
from surgery.targets.target import Objection, Target
from surgery.targets.units import Unit, units_of

PARTITIONERS: dict[str, Callable[[Task], list[Group]]] = {
    "onnxruntime": onnxruntime_groups,
    "tidl-runs": tidl_partitioning.older_groups,
    "tidl-breadth-first": tidl_partitioning.newer_groups,
}
SUBGRAPH_LIMIT = "subgraph-limit"


@dataclass
class Placement:
    """A node in a group may have an objection too, which is then a doubt."""

    groups: list[list[Node]] = field(default_factory=list)
    devices: list[Target] = field(default_factory=list)  # One per group.
    objections: dict[Node, Objection] = field(default_factory=dict)
    wholes: list[Whole] = field(default_factory=list)
    detection: set[Node] = field(default_factory=set)
    uncapped: int = 0  # How many groups there would be without a limit on their number.


def judges_of(graph: Graph, target: Target) -> list[Judge]:
    return [Judge(graph, each) for each in target.devices]


def place(
    graph: Graph, body: Body, judges: Sequence[Judge], pardoned: Collection[Node] = ()
) -> Placement:
    """Each target in turn takes what it can of the rest. `pardoned` nodes count as accepted."""
    placement = Placement()
    reasons: dict[Node, list[Objection]] = {}
    for judge in judges:
        name = judge.target.name
        for node, objection in _add_groups(placement, graph, body, judge, pardoned).items():
            named = (
                objection._replace(reason=f"{name}: {objection.reason}")
                if judges[1:]
                else objection
            )
            reasons.setdefault(node, []).append(named)
            placement.objections[node] = named
    placed = {node for group in placement.groups for node in group} if judges[1:] else set()
    for node, objections in reasons.items() if judges[1:] else ():
        if node not in placed:
            reason = "; ".join(objection.reason for objection in objections)
            placement.objections[node] = objections[0]._replace(reason=reason, uncertain=False)
        elif not objections[-1].uncertain:
            del placement.objections[node]
    return placement


def _add_groups(
    placement: Placement, graph: Graph, body: Body, judge: Judge, pardoned: Collection[Node]
) -> dict[Node, Objection]:
    index, target = index_of(graph), judge.target
    taken = {node for group in placement.groups for node in group}
    wholes = [
        whole
        for whole in judge.wholes.values()
        if index.home(whole.nodes[0]) is body and taken.isdisjoint(whole.nodes)
    ]
    units = units_of(index, body, [*placement.groups, *(whole.nodes for whole in wholes)])
    free = [unit for unit in units if unit.core not in taken] if taken else units
    objections = {n: o for n, o in judge.verdicts(free).items() if n not in pardoned}
    refused = {node for node, objection in objections.items() if not objection.uncertain}
    accepted = {unit for unit in free if refused.isdisjoint(unit.nodes)}
    task = Task(index, analysis_of(graph), target, units, accepted, judge.detection)
    report = judge.report
    if (
        report
        and report.groups is not None
        and not (taken or pardoned)
        and refused == report.refused
    ):
        placement.groups += report.groups
        placement.devices += [target] * len(report.groups)
        placement.uncapped += len(report.groups)
        return report.objections
    groups = PARTITIONERS[target.partitioner](task)
    placement.uncapped += len(groups)
    for group in _within_limit(task, groups):
        nodes = [node for unit in group for node in unit.nodes]
        placement.groups.append(sorted(nodes, key=lambda node: index.position[node.id]))
        placement.devices.append(target)
    placement.wholes += wholes
    placement.detection |= judge.detection
    for unit in (unit for unit in free if unit not in accepted and len(unit.nodes) > 1):
        blame = next(objections[node] for node in unit.nodes if node in refused)
        objections |= {node: blame for node in unit.nodes if node not in refused}
    return objections | _by_node(task.dropped)


def _within_limit(task: Task, groups: list[Group]) -> list[Group]:
    limit = task.target.limits.get("subgraphs", len(groups))
    if len(groups) <= limit:
        return groups
    by_cost = task.target.partitioner == "tidl-breadth-first"
    kept = tidl_partitioning.costliest(task, groups, limit) if by_cost else groups[:limit]
    firsts = {group[0] for group in kept}
    rest = (unit for group in groups if group[0] not in firsts for unit in group)
    task.drop(rest, SUBGRAPH_LIMIT, f"supported, but past the limit of {limit} subgraphs")
    return kept


def _by_node(objections: dict[Unit, Objection]) -> dict[Node, Objection]:
    return {node: objection for unit, objection in objections.items() for node in unit.nodes}


def objections_of(graph: Graph, target: Target) -> dict[Node, Objection]:
    """Judge nodes without partitioning them, in every body whose inside matters to the target.

    Of several targets in order of preference, the one that objects least speaks.
    """
    index, found = index_of(graph), []
    for judge in judges_of(graph, target):
        own, device = dict[Node, Objection](), judge.target
        for body in index.bodies.values():
            holder = index.owner.get(body.id)
            shut = isinstance(holder, Node) and holder.kind not in device.accepts
            if body is index.main or not (
                device.compiler or (shut and device.bodies != "separate")
            ):
                wholes = (w.nodes for w in judge.wholes.values() if index.home(w.nodes[0]) is body)
                own |= judge.verdicts(units_of(index, body, wholes))
        found.append(own)
    return {
        node: max((own[node] for own in found), key=lambda objection: objection.uncertain)
        for node in found[0]
        if all(node in own for own in found)
    }
