"""Versions, and the one record of each edit that diff, drift, scripts and views all read."""

import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from surgery.forks import new_lock
from surgery.graph.patches import Patch
from surgery.graph.pickles import Portable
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


class Version(Portable):
    """A graph and its place in a history. An edited one is stored as a patch on its parent."""

    _last_seen: "weakref.ref[Graph] | None" = None

    def __init__(
        self, graph: Graph, parent: "Version | None" = None, change: Change | None = None
    ) -> None:
        self.parent, self.change = parent, change or Change()
        self._key = uuid.uuid4().int  # The same in a copy that has been through a pickle.
        self._stored = Patch(parent.graph, graph) if parent else graph
        self._keep(graph)

    @property
    def graph(self) -> Graph:
        if isinstance(self._stored, Graph):
            return self._stored
        patches, version = [], self
        while (graph := version._graph_at_hand()) is None:
            assert version.parent
            assert isinstance(version._stored, Patch)
            patches.append(version._stored)
            version = version.parent
        for patch in reversed(patches):
            graph = patch.applied(graph)
        return self._keep(graph)

    def _graph_at_hand(self) -> Graph | None:
        if isinstance(self._stored, Graph):
            return self._stored
        return self._last_seen() if self._last_seen else None

    def _predecessor(self) -> "Version | None":
        return self.parent

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_last_seen"}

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
        theirs = list(other.ancestry())
        steps_back = {version._key: steps for steps, version in enumerate(theirs)}
        mine: list[Change] = []
        for version in self.ancestry():
            if version._key in steps_back:
                return [v.change for v in theirs[: steps_back[version._key]]][::-1], mine[::-1]
            mine.append(version.change)
        return None
