"""The edits of a `Selection`.

One that changes an output's type or shape needs `change_outputs=True`. In a quantised region, new
tensors get Q/DQ pairs unless `calibrate=False`.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from surgery.drift.comparing import Settings, compare_each
from surgery.drift.observing import value_ranges
from surgery.drift.sensitivity import Sensitivity
from surgery.editing import inserting, replacing, setting
from surgery.editing.committing import commit
from surgery.editing.draft import Draft
from surgery.editing.notation import Replacement
from surgery.editing.requantizing import qdq_kind_at, requantized
from surgery.editing.sites import Site, refusing
from surgery.errors import EditError
from surgery.graph import walking
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.lineage import Version
from surgery.graph.structure import Graph, Node, Tensor
from surgery.recorded import recorded
from surgery.repair.report import Rewriting, applied_in
from surgery.repair.rewriting import applied_to
from surgery.rules.applying import obstacles_to_own_rules
from surgery.rules.library import find_rules
from surgery.rules.rule import Rule
from surgery.scripting.recording import Call
from surgery.wording import called, listed, tallied

if TYPE_CHECKING:
    from surgery.model import Model
    from surgery.selection import Selection


class SelectionEdits(ABC):
    model: "Model"
    _sites: tuple[Site, ...]

    @recorded
    def replace(
        self,
        new: Replacement,
        /,
        *,
        inputs: Sequence[int | str] | None = None,
        keep_shared: bool = False,
        change_outputs: bool = False,
        calibrate: bool = True,
        **attrs: Any,
    ) -> "Model":
        """Replace each node or match by an operator, or by what `lambda op, x: ...` builds.

        An operator gets the data inputs, or those in `inputs`, and none of the old parameters.
        """
        edit = functools.partial(
            replacing.replace,
            replacement=new,
            attributes=attrs,
            inputs=inputs,
            keep_shared=keep_shared,
        )
        return self._edit("replace {}", f" with {called(new)}", edit, change_outputs, calibrate)

    @recorded
    def remove(
        self,
        keep: int | str | None = None,
        *,
        keep_shared: bool = False,
        change_outputs: bool = False,
    ) -> "Model":
        """Remove each node or match. Its readers get its input, or the one chosen by `keep`."""
        edit = functools.partial(replacing.remove, keep=keep, keep_shared=keep_shared)
        return self._edit("remove {}", "", edit, change_outputs)

    @recorded
    def insert_before(
        self,
        new: Replacement,
        /,
        *,
        input: int | str | None = None,
        change_outputs: bool = False,
        calibrate: bool = True,
        **attrs: Any,
    ) -> "Model":
        """Put an operator, or what a function builds, on the edge into each node's data input."""
        edit = functools.partial(inserting.insert_before, new=new, attributes=attrs, which=input)
        return self._edit("insert before {}", f": {called(new)}", edit, change_outputs, calibrate)

    @recorded
    def insert_after(
        self,
        new: Replacement,
        /,
        *,
        output: int | str | None = None,
        reader: "Selection | str | None" = None,
        change_outputs: bool = False,
        calibrate: bool = True,
        **attrs: Any,
    ) -> "Model":
        """Put an operator, or what a function builds, after each node, or only for `reader`."""
        chosen = self.model.find(name=reader) if isinstance(reader, str) else reader
        readers = None if chosen is None else set(self._sibling(chosen)._nodes)
        edit = functools.partial(
            inserting.insert_after, new=new, attributes=attrs, which=output, readers=readers
        )
        return self._edit("insert after {}", f": {called(new)}", edit, change_outputs, calibrate)

    @recorded
    def set(self, /, *, change_outputs: bool = False, **attrs: Any) -> "Model":
        """Set attributes, or constant inputs by their ONNX names, as in `set(alpha=0.1, W=array)`.

        A function gets the present value, and None removes it. A shared weight is copied first.
        """
        edit = functools.partial(setting.set_parameters, values=attrs)
        return self._edit("change {}", f": set {', '.join(attrs)}", edit, change_outputs)

    @recorded
    def rewire(self, sources: Mapping[int | str, str], *, change_outputs: bool = False) -> "Model":
        """Make inputs, given by position or name, read other tensors: {input: tensor name}."""
        edit = functools.partial(setting.rewire, sources=sources)
        return self._edit("rewire {}", "", edit, change_outputs)

    @recorded
    def apply(self, rules: str | Rule | Iterable[str | Rule]) -> "Model":
        """Apply a rule, or several, wherever they hold and touch a selected node."""
        model, chosen = self.model, find_rules(rules)
        trail = applied_to(
            model._version, chosen, set(self._nodes), self._ranges if model.samples else None
        )
        done = applied_in(trail)
        title = f"Apply {listed(f'{a.rule} to {a.replaced}' for a in done)}"
        notes = list(obstacles_to_own_rules(model._graph, chosen, set(self._nodes)).values())
        return model._repaired(trail.version, title, Rewriting(title, done, notes, None))

    def sensitivity(
        self, new: Replacement, /, samples: Any = None, *, executor: Any = None, **attrs: Any
    ) -> Sensitivity:
        """Try `replace(new, **attrs)` at each site alone, and rank the sites by their drift.

        `executor` is a Dask client to spread the samples over.
        """
        if not self._sites:
            raise EditError(f"There is nothing to try: the selection is empty.{self._why_empty()}")
        model = self.model
        versions = (site.replace(new, **attrs)._version for site in self)
        settings = Settings(model._own_unless(samples), executor=executor)
        nodes = [NodeView(model._graph, site.root) for site in self._sites]
        return Sensitivity.ranked(nodes, compare_each(model._version, versions, settings))

    def _edit(
        self,
        action: str,
        detail: str,
        edit: Callable[[Draft, Site], None],
        change_outputs: bool,
        calibrate: bool = False,
    ) -> "Model":
        model, verb = self.model, action.removesuffix(" {}")
        if not self._sites:
            raise EditError(
                f"There is nothing to {verb}: the selection is empty.{self._why_empty()}"
            )
        if len(self._nodes) < sum(len(site.nodes) for site in self._sites):
            raise EditError(f"Cannot {verb} matches that overlap. Subtract one from the other.")
        draft = Draft(model._graph)
        for site in self._sites:
            with refusing(verb, site):
                edit(draft, site)
        what = action.format(tallied(site.title for site in self._sites))
        edited = commit(draft, what, change_outputs=change_outputs)
        if calibrate:
            schemes = [qdq_kind_at(draft.index, site) for site in self._sites]
            edited = requantized(
                model._graph, edited, schemes, self._ranges if model.samples else None
            )
        return model._edited(edited, what[0].upper() + what[1:] + detail)

    def _ranges(self, graph: Graph, tensors: Sequence[Tensor]) -> list[tuple[float, float]]:
        assert self.model._sampled
        return value_ranges(Version(graph, self.model._version), tensors, self.model._sampled)

    @functools.cached_property
    def _nodes(self) -> list[Node]:
        nodes = dict.fromkeys(node for site in self._sites for node in site.nodes)
        single = len(nodes) == len(self._sites)
        return list(nodes) if single else walking.in_graph_order(index_of(self.model._graph), nodes)

    @abstractmethod
    def __iter__(self) -> Iterator["Selection"]: ...

    @abstractmethod
    def _sibling(self, other: object) -> "Selection": ...

    @abstractmethod
    def _why_empty(self) -> str: ...

    @abstractmethod
    def _expression(self, subject: Any) -> Call | None: ...

    @abstractmethod
    def _made_by(self, call: Call) -> Self: ...
