"""Groups accepted nodes into subgraphs the way each runtime does."""

from collections.abc import Callable, Sequence

from surgery.graph.index import Index
from surgery.graph.structure import Node


def tidl_runs(index: Index, nodes: Sequence[Node], accepted: set[Node]) -> list[list[Node]]:
    """Each unbroken run of accepted nodes is a group, and joins one that makes all its inputs."""
    runs: list[list[Node]] = [[]]
    for node in nodes:
        if node in accepted:
            runs[-1].append(node)
        elif runs[-1]:
            runs.append([])
    groups: list[list[Node]] = []
    group_of: dict[Node | None, int] = {}
    for run in filter(None, runs):
        live = [t for node in run for t in node.reads if index.constant(t) is None]
        outside = {index.producer.get(tensor) for tensor in live}.difference(run)
        sources = {group_of.get(producer) for producer in outside}
        home = sources.pop() if len(sources) == 1 else None
        if home is None:
            home = len(groups)
            groups.append([])
        groups[home] += run
        group_of.update(dict.fromkeys(run, home))
    return groups


PARTITIONERS: dict[str, Callable[[Index, Sequence[Node], set[Node]], list[list[Node]]]] = {
    "tidl-runs": tidl_runs
}
