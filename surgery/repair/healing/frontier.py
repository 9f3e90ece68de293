"""Carries samples through a model layer by layer, keeping only the tensors that are still alive."""

import threading
from collections.abc import Iterable

from surgery.graph.index import index_of
from surgery.graph.lineage import Feed
from surgery.graph.structure import Graph, Node, Tensor
from surgery.runtime.sessions import Session, part_of


def alive_before(graph: Graph, node: Node) -> list[Tensor]:
    """Return the live tensors that are made before a node, and read by it or after it."""
    index, nodes = index_of(graph), graph.main.nodes
    at = nodes.index(node)
    made = {t for earlier in nodes[:at] for t in earlier.writes} | {t for t, _ in graph.main.feeds}
    read = (tensor for later in nodes[at:] for tensor in later.reads)
    return [
        tensor for tensor in dict.fromkeys(read) if tensor in made and tensor not in index.fixed
    ]


class Advance:
    """Takes one sample from whatever is held for it to some wanted tensors."""

    def __init__(self, graph: Graph, wanted: Iterable[Tensor]) -> None:
        self._graph, self._wanted = graph, list(dict.fromkeys(wanted))
        self._tensors = {tensor.id: tensor for tensor in graph.main.defined()}
        self._sessions: dict[frozenset[int], tuple[list[Tensor], Session] | None] = {}
        self._lock = threading.Lock()

    def __call__(self, held: Feed) -> Feed | None:
        """Return None if what is held does not suffice, so that the sample must start again."""
        with self._lock:
            if (key := frozenset(held)) not in self._sessions:
                missing = [tensor for tensor in self._wanted if tensor.id not in held]
                part = part_of(
                    self._graph, missing, {self._tensors[k] for k in key if k in self._tensors}
                )
                self._sessions[key] = (missing, Session(part)) if missing else None
        if step := self._sessions[key]:
            missing, session = step
            if not all(tensor.id in held for tensor in session.inputs):
                return None
            held = held | {t.id: value for t, value in zip(missing, session.run(held), strict=True)}
        return {tensor.id: held[tensor.id] for tensor in self._wanted}
