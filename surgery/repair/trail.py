"""The versions that a search has passed through, and what it may not touch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from surgery.editing.finding import Names, matching_names
from surgery.editing.sites import Site
from surgery.errors import EditError, did_you_mean
from surgery.graph import walking
from surgery.graph.index import index_of
from surgery.graph.lineage import Rewrite, Version
from surgery.graph.structure import Graph, Node
from surgery.graph.types import is_float
from surgery.rules.applying import Pass, Rewritten
from surgery.rules.rule import Rule


class Step(NamedTuple):
    version: Version
    makers: Sequence[Rule | Pass]

    @property
    def rewrites(self) -> Iterator[tuple[Rule | Pass, Rewrite]]:
        return zip(self.makers, self.version.change.rewrites, strict=False)


@dataclass(frozen=True)
class Trail:
    """It holds its latest graph, which a version alone would let go."""

    start: Version
    graph: Graph
    steps: tuple[Step, ...] = ()

    @staticmethod
    def at(version: Version) -> "Trail":
        return Trail(version, version.graph)

    @property
    def version(self) -> Version:
        return self.steps[-1].version if self.steps else self.start

    def then(self, rewritten: Rewritten | None) -> "Trail":
        """Return the same object if there is nothing to add."""
        if rewritten is None:
            return self
        (graph, change), makers = rewritten
        step = Step(Version(graph, self.version, change), makers)
        return Trail(self.start, graph, (*self.steps, step))

    def quietly_since(self, earlier: "Trail") -> "Trail":
        """Credit the later steps to no rule, as they only finish the work of the one before."""
        later = (Step(step.version, ()) for step in self.steps[len(earlier.steps) :])
        return replace(self, steps=(*earlier.steps, *later))

    def origins(self, first_step: int = 0) -> dict[int, set[int]]:
        """Return, for each node made since a step, the ids of the nodes that it stands for."""
        found: dict[int, set[int]] = {}
        for step in self.steps[first_step:]:
            for old, new in step.version.change.rewrites:
                sources = set().union(*(found.get(node.id, {node.id}) for node in old))
                found |= {node.id: sources for node in new}
        return found


@dataclass(frozen=True)
class Limits:
    """The ids of nodes that must stay, and the names of rules and passes that must not be used."""

    kept: frozenset[int] = frozenset()
    banned: frozenset[str] = frozenset()

    @staticmethod
    def of(graph: Graph, keep: Names | None) -> "Limits":
        nodes = [*named_nodes(graph, keep), *_at_the_mercy_of_feeds(graph)]
        return Limits(frozenset(node.id for node in nodes))

    def keeping(self, ids: set[int]) -> "Limits":
        return replace(self, kept=self.kept | ids)

    def allows(self, node: Node) -> bool:
        return node.id not in self.kept

    def allows_site(self, site: Site) -> bool:
        return all(map(self.allows, site.nodes))

    def during(self, made: Pass, also: Callable[[Node], object] = bool) -> Callable[[Node], bool]:
        """Return the test of which nodes a pass may change."""
        return lambda node: made.name not in self.banned and self.allows(node) and bool(also(node))


def named_nodes(graph: Graph, keep: Names | None) -> Iterator[Node]:
    """Naming a tensor keeps the node that makes it."""
    nodes = index_of(graph).nodes.values()
    for entry in [keep] if keep and not isinstance(keep, list | tuple | set) else keep or ():
        names = {name for node in nodes for name in _names(node)}
        if not (wanted := matching_names(entry, names)):
            hint = did_you_mean(str(entry), names) or " print(model) lists the names."
            raise EditError(f"{entry!r} names no node or result.{hint}")
        yield from (node for node in nodes if not wanted.isdisjoint(_names(node)))


def _names(node: Node) -> list[str]:
    return [node.name, *(tensor.name for tensor in node.writes)]


def _at_the_mercy_of_feeds(graph: Graph) -> list[Node]:
    """A weight that is listed as an input is a default, unless an old exporter lists them all."""
    main, index = graph.main, index_of(graph)
    listed = [port.tensor for port in main.inputs if port.tensor in main.weights]
    if graph.ir_version < 4 or len(listed) == len(main.weights) > 1:
        return []
    shapes = [tensor for tensor in listed if not is_float(main.weights[tensor].type.dtype)]
    derived = [n for n in walking.downstream(index, listed) if not index.fixed.isdisjoint(n.writes)]
    sources = [*listed, *(tensor for node in derived for tensor in node.writes)]
    readers = [node for tensor in sources for node in index.readers.get(tensor, ())]
    return readers + walking.downstream(index, shapes)
