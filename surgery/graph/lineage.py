"""Versions, and the one record of each edit that diff, drift, scripts and views all read."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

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


@dataclass(frozen=True, eq=False, repr=False)
class Version:
    graph: Graph
    parent: "Version | None" = None
    change: Change = Change()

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
