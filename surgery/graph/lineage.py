"""Versions, and the one record of each edit that diff, drift, scripts and views all read."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from surgery.forks import new_lock
from surgery.graph.patches import Patch
from surgery.graph.structure import Graph, Node
from surgery.graph.types import Array

Feed = dict[int, Array]  # Input values by tensor id.


class Rewrite(NamedTuple):
    """Nodes that an edit took out, and those that it put in their place."""

    old: tuple[Node, ...]
    new: tuple[Node, ...]


@dataclass(frozen=True)
class Change:
    """What an edit did. Any node or tensor that is not named here kept its id."""

    rewrites: tuple[Rewrite, ...] = ()
    successors: Mapping[int, int] = field(default_factory=dict)  # Tensor ids, old to new.
    # Where the inputs changed meaning: adds to a feed what either side of the edit lacks.
    complete_feed: Callable[[Feed], Feed] | None = None


def followed(tensor_id: int, changes: Iterable[Change]) -> int:
    """Return the id of the tensor that stands for this one after some edits."""
    for change in changes:
        tensor_id = change.successors.get(tensor_id, tensor_id)
    return tensor_id


# The graphs of the last two versions that were used stay whole, while those versions live.
_whole: "weakref.WeakKeyDictionary[Version, Graph]" = weakref.WeakKeyDictionary()
_using = new_lock()
_KEPT_WHOLE = 2


class Version:
    """A graph and its place in a history. An edited one is stored as a patch on its parent."""

    def __init__(
        self, graph: Graph, parent: "Version | None" = None, change: Change | None = None
    ) -> None:
        self.parent, self.change = parent, change or Change()
        self._stored = Patch(parent.graph, graph) if parent else graph
        self._keep(graph)

    @property
    def graph(self) -> Graph:
        if isinstance(self._stored, Graph):
            return self._stored
        patches, version = [], self
        while (graph := version._last_seen()) is None:
            assert version.parent
            assert isinstance(version._stored, Patch)
            patches.append(version._stored)
            version = version.parent
        for patch in reversed(patches):
            graph = patch.applied(graph)
        return self._keep(graph)

    def _keep(self, graph: Graph) -> Graph:
        self._last_seen = weakref.ref(graph)
        with _using:
            _whole.pop(self, None)
            _whole[self] = graph
            if len(_whole) > _KEPT_WHOLE:
                del _whole[next(iter(_whole))]
        return graph

    def ancestry(self) -> Iterator["Version"]:
        """Yield this version, its parent, and so on to the one that was loaded."""
        version: Version | None = self
        while version:
            yield version
            version = version.parent

    def changes_since(self, other: "Version") -> tuple[list[Change], list[Change]] | None:
        """Return the edits from the last shared ancestor to `other`, and to this version."""
        theirs = {version: steps for steps, version in enumerate(other.ancestry())}
        mine: list[Change] = []
        for version in self.ancestry():
            if version in theirs:
                return [v.change for v in theirs][: theirs[version]][::-1], mine[::-1]
            mine.append(version.change)
        return None
