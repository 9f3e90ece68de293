"""Orders a model's subgraphs and CPU nodes into stages that can run one after another."""

from typing import NamedTuple

from surgery.graph import walking
from surgery.graph.index import index_of
from surgery.graph.structure import Graph, Node, Tensor
from surgery.targets.units import Unit, units_of


class Stage(NamedTuple):
    """`subgraph` is the number of the subgraph, or None on the CPU."""

    subgraph: int | None
    inputs: list[Tensor]
    outputs: list[Tensor]


def stages(graph: Graph, groups: list[list[Node]]) -> list[Stage]:
    """A CPU node goes into the last CPU stage before the first subgraph that needs it."""
    index, main = index_of(graph), graph.main
    results = [port.tensor for port in main.outputs]
    alive = set(walking.upstream(index, results))
    number = {group[-1]: at for at, group in enumerate(groups)}
    units = units_of(index, main, groups)
    placed: set[Unit] = set()
    ordered: list[tuple[int | None, list[Node]]] = []
    for unit in (unit for unit in units if unit.core in number):
        needed, pending = [], list(unit.producers)
        while pending:
            if (earlier := pending.pop()) not in placed:
                placed.add(earlier)
                needed += earlier.nodes
                pending += earlier.producers
        placed.add(unit)
        ordered += [(None, needed), (number[unit.core], unit.nodes)]
    ordered.append((None, [node for unit in units if unit not in placed for node in unit.nodes]))

    live = [(place, [node for node in nodes if node in alive]) for place, nodes in ordered]
    stage_of = {t: at for at, (_, nodes) in enumerate(live) for node in nodes for t in node.writes}
    fed = {port.tensor for port in main.feeds}
    inputs = [
        list(
            dict.fromkeys(
                t for node in nodes for t in node.reads if t in fed or stage_of.get(t, at) != at
            )
        )
        for at, (_, nodes) in enumerate(live)
    ]
    outputs: list[list[Tensor]] = [[] for _ in live]
    for tensor in dict.fromkeys([*(t for reads in inputs for t in reads), *results]):
        if tensor not in fed:  # An output that is a constant comes from the last stage.
            outputs[stage_of.get(tensor, -1)].append(tensor)
    return [
        Stage(place, *ports)
        for (place, _), *ports in zip(live, inputs, outputs, strict=True)
        if ports[1]
    ]
