"""Groups a body's nodes into the units that are judged and placed as one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from surgery.graph import ordering
from surgery.graph.index import Index
from surgery.graph.schemas import DQ, Q
from surgery.graph.structure import Body, Node
from surgery.targets.subject import is_weight


@dataclass(eq=False, slots=True)
class Unit:
    """A node, a QDQ unit, a pattern, or a subgraph that an earlier target has taken."""

    nodes: list[Node]
    core: Node  # The node that speaks for it.
    producers: list["Unit"] = field(default_factory=list)
    consumers: list["Unit"] = field(default_factory=list)
    reads_input: bool = False  # A live tensor from outside the body.
    on_cycle: bool = False


def units_of(index: Index, body: Body, wholes: Iterable[Sequence[Node]]) -> list[Unit]:
    """Return linked units in topological order. `wholes` are the groups that are given."""
    unit_of: dict[Node, Unit] = {}
    for whole in wholes:
        unit_of |= dict.fromkeys(whole, Unit(list(whole), whole[-1]))
    nodes = [node for node in body.nodes if node.op != "Constant" or node.kind != "Constant"]
    if any(node.op == DQ for node in nodes):
        for node in nodes:
            members = [] if node in unit_of else _qdq_unit(index, node)
            if members and not any(member in unit_of for member in members):
                unit_of |= dict.fromkeys(members, Unit(members, node))
    grouped = bool(unit_of)
    units = list(
        dict.fromkeys([unit_of.get(n) or unit_of.setdefault(n, Unit([n], n)) for n in nodes])
    )
    _link(index, units, unit_of)
    return _sorted(units) if grouped or not ordering.is_sorted(nodes) else units


def _qdq_unit(index: Index, node: Node) -> list[Node]:
    """Return an operator between DQ and Q nodes, with those of them that are its alone."""
    if node.op in (Q, DQ) or not node.reads or not node.writes:
        return []
    sources = [index.producer.get(tensor) for tensor in node.reads]
    readers = [reader for tensor in node.writes for reader in index.readers.get(tensor, ())]
    if not sources[0] or sources[0].op != DQ or not readers or any(n.op != Q for n in readers):
        return []
    home = index.home(node)
    own = [
        source
        for source in sources
        if source and source.op == DQ and set(index.readers[source.writes[0]]) == {node}
    ]
    return [n for n in dict.fromkeys([*own, node, *readers]) if index.home(n) is home]


def _link(index: Index, units: list[Unit], unit_of: dict[Node, Unit]) -> None:
    producer, initializers = index.producer, index.initializers
    for unit in units:
        for node in unit.nodes:
            for tensor in node.reads:
                source = unit_of.get(producer[tensor]) if tensor in producer else None
                if source is None:
                    unit.reads_input |= tensor not in initializers and not is_weight(index, tensor)
                elif source is not unit and source.consumers[-1:] != [unit]:
                    unit.producers.append(source)
                    source.consumers.append(unit)
                elif source is unit and len(unit.nodes) == 1:
                    unit.on_cycle = True


def _sorted(units: list[Unit]) -> list[Unit]:
    position = {unit: at for at, unit in enumerate(units)}
    consumers = [[position[consumer] for consumer in unit.consumers] for unit in units]
    order, stuck = ordering.stable_order(consumers)
    for at in stuck:
        units[at].on_cycle = True
    return [units[at] for at in (*order, *stuck)]
