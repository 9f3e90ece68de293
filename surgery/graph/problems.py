"""The faults that make a graph invalid: cycles, dangling inputs and repeated names."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from surgery.graph import ordering
from surgery.graph.index import Index, index_of
from surgery.graph.recent import Recent
from surgery.graph.structure import Body, Graph, Node
from surgery.wording import counted, listed


@dataclass(frozen=True)
class Fault:
    """`subjects` identify the fault across edits: it is an old one if it shares any."""

    kind: Literal["cycle", "dangling input", "duplicate name"]
    nodes: tuple[Node, ...]
    subjects: frozenset[object]
    cause: str
    advice: str

    def __str__(self) -> str:
        return f"{self.cause} {self.advice}"


@Recent
def problems_of(graph: Graph) -> tuple[Fault, ...]:
    index = index_of(graph)
    found = list(_dangling(index))
    for body in index.bodies.values():
        found += [*_cycles(body), *_duplicates(body)]
    return tuple(found)


def fatal_fault(graph: Graph) -> Fault | None:
    """Return the first fault that keeps a model from running. Names are not needed for that."""
    return next((fault for fault in problems_of(graph) if fault.kind != "duplicate name"), None)


def _cycles(body: Body) -> Iterator[Fault]:
    for cycle in ordering.cycles(body.nodes):
        labels = [node.label for node in cycle]
        route = " → ".join([*labels[:20], *(["…"] if len(labels) > 20 else []), labels[0]])
        yield Fault(
            "cycle",
            tuple(cycle),
            frozenset(tensor.id for node in cycle for tensor in node.writes),
            f"A cycle runs through {route}.",
            "Break it with remove(), replace() or rewire() on one of these nodes.",
        )


def _dangling(index: Index) -> Iterator[Fault]:
    for root in (index.main, *(function.body for function in index.functions.values())):
        for tensor in root.captured:
            readers = tuple(dict.fromkeys(index.readers.get(tensor, ())))
            readers_text = listed(node.label for node in readers) or "the graph's outputs"
            yield Fault(
                "dangling input",
                readers,
                frozenset([tensor.id]),
                f"Nothing in scope defines {tensor.name!r}, which is read by {readers_text}.",
                "Use add_input(), or rewire(), replace() or remove() on what reads it.",
            )


def _duplicates(body: Body) -> Iterator[Fault]:
    node_names = [node.name for node in body.nodes if node.name]
    for noun, names in (("node", node_names), ("tensor", [t.name for t in body.defined()])):
        if len(set(names)) == len(names):
            continue
        holders: dict[str, list[Node]] = {}
        for node in body.nodes:
            for name in [node.name] if noun == "node" else [tensor.name for tensor in node.writes]:
                holders.setdefault(name, []).append(node)
        for name, count in Counter(names).items():
            if count > 1:
                yield Fault(
                    "duplicate name",
                    tuple(holders.get(name, ())),
                    frozenset([(body.id, noun, name)]),
                    f"{counted(count, noun)} are named {name!r}.",
                    "Give each its own name with rename_duplicates().",
                )
