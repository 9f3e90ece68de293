"""Turns clicks and searches into selections, written as a user would write them."""

import functools
import operator
from collections import Counter
from collections.abc import Collection

from surgery.graph.index import index_of
from surgery.graph.structure import Graph, Node
from surgery.model import Model
from surgery.scripting.recording import Call
from surgery.scripting.rendering import Renderer, UnrecoverableError
from surgery.selection import Selection


def selection_of(model: Model, ids: Collection[int]) -> Selection:
    """Go by operator or by name where that is exact, so that a script suits a retrained model."""
    everything = index_of(model._graph).nodes.values()
    nodes = [node for node in everything if node.id in ids]
    ops = list(dict.fromkeys(node.op for node in nodes))
    if len(nodes) != 1 and len(kinds := model.find(ops[0] if len(ops) == 1 else ops)) == len(nodes):
        return kinds
    counts = Counter(node.name for node in everything)
    if all(node.name and counts[node.name] == 1 for node in nodes):
        return model.find(name=nodes[0].name if len(nodes) == 1 else [node.name for node in nodes])
    parts = []
    for op in ops:
        alike = model.find(op)
        parts += [alike[at] for at, node in enumerate(alike.nodes) if node.id in ids]
    while len(parts) > 64:  # One long chain of `|` would nest too deeply to write out.
        parts = [
            functools.reduce(operator.or_, parts[at : at + 8]) for at in range(0, len(parts), 8)
        ]
    return functools.reduce(operator.or_, parts)


def line_of(call: Call | None) -> str:
    """Return the Python for a call, or nothing if it cannot be written in one expression."""
    renderer = Renderer()
    try:
        line = renderer.call(call) if call else ""
    except UnrecoverableError:
        return ""
    return "" if renderer.preamble else line


def search(graph: Graph, text: str) -> list[int]:
    """Return the ids of nodes by operator, name or tensor, in any letter case. Exact ones lead."""
    wanted = text.strip().casefold()

    def rank(node: Node) -> int:
        own = [word.casefold() for word in (node.op, node.name, *(t.name for t in node.writes))]
        read = [t.name.casefold() for t in node.reads if t not in made]
        return (
            0
            if wanted in own or wanted in read
            else 1
            if any(wanted in word for word in own + read)
            else 2
        )

    index = index_of(graph)
    made = {tensor for tensor, node in index.producer.items() if node.kind != "Constant"}
    ranks = {n.id: rank(n) for n in index.nodes.values() if n.kind != "Constant"} if wanted else {}
    return sorted((key for key, found in ranks.items() if found < 2), key=ranks.__getitem__)
