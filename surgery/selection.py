"""`Selection`: some nodes of one version, and the ways to narrow and combine them."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from surgery import presenting
from surgery.editing.decomposed import decomposed_hint, pattern_named
from surgery.editing.finding import Names, filter_nodes, missing_op_hint
from surgery.editing.matching import match
from surgery.editing.patterns import Pattern
from surgery.editing.sites import Site
from surgery.errors import SurgeryError, did_you_mean
from surgery.graph import walking
from surgery.graph.index import Index, index_of
from surgery.graph.inspection import NodeView
from surgery.graph.structure import Node, Tensor
from surgery.graph.types import Dim
from surgery.recorded import recorded
from surgery.scripting.recording import Call, Elsewhere, target_call
from surgery.selection_edits import SelectionEdits
from surgery.views.markup import Markup
from surgery.views.selection import selection_html, selection_text
from surgery.wording import counted, tallied

if TYPE_CHECKING:
    from surgery.model import Model


class Conditions(TypedDict, total=False):
    name: Names | None
    attrs: Mapping[str, Any] | None
    shape: Sequence[Dim] | None
    dtype: Any
    scope: Names | None
    offloaded: bool | None
    where: Callable[[NodeView], object] | None


@dataclass(frozen=True, eq=False, repr=False)
class Selection(SelectionEdits):
    """Nodes, or matches, of one version in graph order. Each edit returns a new `Model`.

    An index, a slice or a loop gives selections again. One of a single node also has that node's
    `name`, `op`, `attrs` and so on. `|`, `&` and `-` combine selections.
    """

    model: "Model"
    _sites: tuple[Site, ...]
    _sought: tuple[str, ...] = ()  # The operators that were asked for.
    _miss: str = ""
    _needs_target: bool = False
    _call: Call | None = None

    @staticmethod
    def everything(model: "Model") -> "Selection":
        """Select every node of a model."""
        return Selection._of(model, index_of(model._graph).nodes.values())

    @staticmethod
    def matching(model: "Model", pattern: Any, where: Any, through_qdq: bool) -> "Selection":
        """Select as `Model.match` does."""
        if not isinstance(pattern, Pattern):
            pattern = Pattern(pattern) if callable(pattern) else pattern_named(pattern)
        sites, miss = match(model._graph, pattern, where, through_qdq)
        return Selection(model, sites, _miss=miss)

    @staticmethod
    def between(model: "Model", starts: list[str], ends: list[str]) -> "Selection":
        """Select as `Model.between` does."""
        index = index_of(model._graph)
        after = set(walking.downstream(index, map(index.tensor, starts)))
        before = walking.upstream(index, map(index.tensor, ends))
        return Selection._of(model, (node for node in before if node in after))

    @staticmethod
    def _of(model: "Model", nodes: Iterable[Node]) -> "Selection":
        return Selection(model, tuple(map(Site.of, nodes)))

    # Reading

    @property
    def nodes(self) -> list[NodeView]:
        """Every selected node; for matches, all the nodes of each."""
        return [NodeView(self.model._graph, node) for node in self._nodes]

    @property
    def nearest_miss(self) -> str:
        """For `match()`: where the pattern came closest without matching, and what differed."""
        return self._miss

    def __len__(self) -> int:
        return len(self._sites)

    @recorded
    def __getitem__(self, key: int | slice) -> "Selection":
        if isinstance(key, slice):
            return Selection(self.model, self._sites[key])
        if not -len(self) <= key < len(self):
            raise _NoSuchSiteError(f"There is no item {key} among {len(self)}.{self._why_empty()}")
        return Selection(self.model, (self._sites[key],))

    def __iter__(self) -> Iterator["Selection"]:
        return (self[at] for at in range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(NodeView, name):
            raise AttributeError(f"'Selection' object has no attribute {name!r}")
        if len(self) != 1:
            raise AttributeError(f"Only a selection of one has {name!r}; this has {len(self)}.")
        return getattr(NodeView(self.model._graph, self._sites[0].root), name)

    # Narrowing and walking

    @recorded
    def find(
        self, op: str | Collection[str] | None = None, **conditions: Unpack[Conditions]
    ) -> "Selection":
        """Keep the nodes that meet every condition given.

        `name` and `scope` take exact text, a glob, a compiled regex or a list of those. `attrs`
        maps parameters to values or tests. `shape` (None for any dim) and `dtype` are those of the
        first output. `offloaded` is the placement on the model's target.
        """
        graph, nodes = self.model._graph, self._nodes
        tests: dict[str, Any] = dict(conditions)
        for key in tests.keys() - (known := Conditions.__annotations__):
            hint = did_you_mean(key, known) or f" Write attrs={{{key!r}: ...}} for an attribute."
            raise SurgeryError(f"find() has no condition {key!r}.{hint}")
        if (offloaded := tests.pop("offloaded", None)) is not None:
            offload = self.model.offload()
            placed = (
                [n for group in offload.subgraphs for n in group] if offloaded else offload.fallback
            )
            ids = {node.id for node in placed}
            nodes = [node for node in nodes if node.id in ids]
        found = filter_nodes(graph, nodes, op, **tests)
        sought = (op,) if isinstance(op, str) else tuple(op or ())
        return Selection(self.model, tuple(map(Site.of, found)), sought, "", offloaded is not None)

    @recorded
    def producers(self) -> "Selection":
        """Select the nodes that make these nodes' inputs."""
        producer = self._index.producer
        return self._walked(producer[tensor] for tensor in self._inputs() if tensor in producer)

    @recorded
    def consumers(self) -> "Selection":
        """Select the nodes that read these nodes' outputs, in nested graphs too."""
        readers = self._index.readers
        return self._walked(node for tensor in self._outputs() for node in readers.get(tensor, ()))

    @recorded
    def upstream(self) -> "Selection":
        """Select every node that these depend on."""
        return self._walked(walking.upstream(self._index, self._inputs()))

    @recorded
    def downstream(self) -> "Selection":
        """Select every node that depends on these."""
        return self._walked(walking.downstream(self._index, self._outputs()))

    @recorded
    def __or__(self, other: "Selection") -> "Selection":
        sites = {site.nodes: site for site in (*self._sibling(other)._sites, *self._sites)}
        position = self._index.position
        return Selection(
            self.model, tuple(sorted(sites.values(), key=lambda s: position[s.nodes[0].id]))
        )

    @recorded
    def __and__(self, other: "Selection") -> "Selection":
        theirs = set(self._sibling(other)._nodes)
        return Selection(
            self.model, tuple(s for s in self._sites if not theirs.isdisjoint(s.nodes))
        )

    @recorded
    def __sub__(self, other: "Selection") -> "Selection":
        theirs = set(self._sibling(other)._nodes)
        return Selection(self.model, tuple(s for s in self._sites if theirs.isdisjoint(s.nodes)))

    @property
    def _index(self) -> Index:
        return index_of(self.model._graph)

    def _inputs(self) -> Iterator[Tensor]:
        for site in self._sites:
            inner = {tensor for node in site.nodes[:-1] for tensor in node.writes}
            yield from (t for node in site.nodes for t in node.reads if t not in inner)

    def _outputs(self) -> Iterator[Tensor]:
        return (tensor for site in self._sites for tensor in site.outputs if tensor)

    def _walked(self, nodes: Iterable[Node]) -> "Selection":
        return Selection._of(self.model, walking.in_graph_order(self._index, dict.fromkeys(nodes)))

    def _sibling(self, other: object) -> "Selection":
        if not isinstance(other, Selection) or other.model._version is not self.model._version:
            raise SurgeryError(
                "A selection belongs to one version. Select both from the same model."
            )
        return other

    def _why_empty(self) -> str:
        if self._sites:
            return ""
        graph, ops = self.model._graph, [node.op for node in self._index.nodes.values()]
        hints = (decomposed_hint(graph, op) or missing_op_hint(op, ops) for op in self._sought)
        miss = f" {self._miss}" if self._miss else ""
        return f"{''.join(hints)}{miss} The model has {tallied(ops, 200)}."

    def _expression(self, subject: Any) -> Call | None:
        return self._call if self.model._expression(subject) else None

    def _elsewhere(self) -> Elsewhere | None:
        return Elsewhere(self.model, self._call) if self._call else None

    def _made_by(self, call: Call) -> Self:
        if self._needs_target and self.model.target:
            call = call.on(Call(None, "using", (), {"target": target_call(self.model.target)}))
        return dataclasses.replace(self, _call=call)

    def _title(self) -> str:
        matched = any(site.pattern for site in self._sites) or self._miss
        return f"{counted(len(self), 'match' if matched else 'node')} selected.{self._why_empty()}"

    def _repr_html_(self) -> Markup:
        graph, offload = self.model._graph, self.model._offload_if_any()
        highlighted = presenting.outermost(graph, (node.id for node in self._nodes))
        return selection_html(self._title(), graph, self._sites, offload, highlighted)

    def __repr__(self) -> str:
        return selection_text(
            self._title(), self.model._graph, self._sites, self.model._offload_if_any()
        )


class _NoSuchSiteError(SurgeryError, IndexError):
    pass
