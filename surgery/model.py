"""`Model`: one immutable version of a graph, with the target and samples that travel with it."""

import dataclasses
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx import ModelProto

from surgery.drift.comparing import GLANCE, compare
from surgery.drift.report import Drift
from surgery.editing.committing import Edited
from surgery.editing.diffing import Diff, diff
from surgery.editing.finding import Names
from surgery.errors import LoadError, TargetError
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.lineage import Version
from surgery.graph.loading import load_graph
from surgery.graph.saving import save_graph, to_proto
from surgery.runtime.feeding import batches
from surgery.runtime.samples import Samples, as_samples
from surgery.selection import Selection, find
from surgery.targets.offload import Offload, predict
from surgery.targets.reading import TargetLike, find_target
from surgery.targets.target import Target
from surgery.views.dot import to_dot
from surgery.views.layout import lay_out
from surgery.views.listing import listing
from surgery.views.markup import Markup, page
from surgery.views.overview import Overview, overview_html
from surgery.wording import counted

_UNCHANGED: Any = object()


def load(source: Any, *, target: TargetLike | None = None, samples: Any = None) -> "Model":
    """Load a model from a path, bytes or an `onnx.ModelProto`. The source is never changed."""
    if not isinstance(source, str | os.PathLike | bytes | ModelProto):
        raise LoadError(
            f"Cannot load a {type(source).__name__}. Give a path, bytes or a ModelProto."
        )
    name = Path(source).name if isinstance(source, str | os.PathLike) else "model"
    return Model(Version(load_graph(source)), name).using(target=target, samples=samples)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """One version of a model. Every edit returns a new one and leaves this as it is."""

    _version: Version
    name: str
    target: Target | None = None
    samples: Samples | None = None
    _parent: "Model | None" = None
    _description: str = ""

    def using(
        self, *, target: TargetLike | None = _UNCHANGED, samples: Any = _UNCHANGED
    ) -> "Model":
        """Return the same graph with another target or other samples. None removes either."""
        changes: dict[str, Any] = {}
        if target is not _UNCHANGED:
            changes["target"] = None if target is None else find_target(target)
        if samples is not _UNCHANGED:
            changes["samples"] = None if samples is None else as_samples(samples)
            if samples is not None:
                next(batches(changes["samples"], self._version.graph))
        return dataclasses.replace(self, **changes)

    @property
    def nodes(self) -> list[NodeView]:
        """The top-level nodes, in graph order."""
        graph = self._version.graph
        return [NodeView(graph, node) for node in graph.main.nodes]

    def find(
        self,
        op: str | Collection[str] | None = None,
        *,
        name: Names | None = None,
        where: Callable[[NodeView], object] | None = None,
    ) -> Selection:
        """Select the nodes that meet every condition, nested graphs and functions included."""
        return find(self, op, name=name, where=where)

    @property
    def parent(self) -> "Model | None":
        """The version that this one was made from."""
        parent = self._parent
        if parent is None or (parent.target, parent.samples) == (self.target, self.samples):
            return parent
        return dataclasses.replace(parent, target=self.target, samples=self.samples)

    @property
    def original(self) -> "Model":
        """The version that was loaded."""
        model = self
        while parent := model.parent:
            model = parent
        return model

    @property
    def history(self) -> list[str]:
        """The edits since loading, oldest first."""
        model, edits = self, []
        while model._parent:
            edits.append(model._description)
            model = model._parent
        return edits[::-1]

    def diff(self, other: "Model | None" = None) -> Diff:
        """Say what changed since `other`, by default the parent."""
        return diff((other or self._parent or self)._version, self._version)

    def offload(self, target: TargetLike | None = None) -> Offload:
        """Say which nodes run on the accelerator and which fall back to the CPU, and why."""
        chosen = self.target if target is None else find_target(target)
        if chosen is None:
            raise TargetError('This model has no target. Name one, as in offload("tidl-9.2").')
        return predict(self._version.graph, chosen)

    def drift(
        self, samples: Any = None, *, against: "Model | None" = None, labels: Any = None
    ) -> Drift:
        """Compare this version's numbers with those of `against`, by default the original."""
        given = self.samples if samples is None else samples
        chosen = None if given is None and labels is None else as_samples(given, labels)
        return compare((against or self.original)._version, self._version, chosen)

    def save(self, path: str | os.PathLike[str], *, external_data: bool | None = None) -> Path:
        """Write the model, wholly or not at all, and return its path.

        Weights are stored as they were loaded, and beside the model if it passes 2 GB.
        `external_data` forces one way or the other.
        """
        save_graph(self._version.graph, destination := Path(path).expanduser(), external_data)
        return destination

    def to_onnx(self) -> ModelProto:
        """Return a copy as an `onnx.ModelProto`, with the weights inside."""
        return to_proto(self._version.graph)

    def to_dot(self) -> str:
        """Return the picture as Graphviz source."""
        return to_dot(self._version.graph, self._offload_if_any())

    def to_svg(self) -> str:
        """Return the picture as SVG."""
        return lay_out(self.to_dot())

    def to_html(self) -> str:
        """Return what a notebook shows, as one page that needs no network."""
        return page(self.name, self._repr_html_())

    def _edited(self, edited: Edited, description: str) -> "Model":
        version = Version(edited.graph, self._version, edited.change)
        return dataclasses.replace(self, _version=version, _parent=self, _description=description)

    def _offload_if_any(self) -> Offload | None:
        return self.offload() if self.target else None

    def _repr_html_(self) -> Markup:
        graph, parent = self._version.graph, self.parent
        overview = Overview(self.name, graph, self._offload_if_any())
        if parent:
            baselines = {"Drift": parent}
            if parent.parent:
                baselines = {"Drift of this edit": parent, "Drift since loading": self.original}
            changes, index = self.diff(), index_of(graph)
            new = [index.nodes[node.id] for node in changes.added]
            overview = dataclasses.replace(
                overview,
                offload_before=parent._offload_if_any(),
                edit=self._description,
                diff=changes,
                drifts=[
                    (heading, compare(baseline._version, self._version, self.samples, GLANCE))
                    for heading, baseline in baselines.items()
                ],
                highlighted={top.id for node in new for top in index.top_level(node)},
            )
        return overview_html(overview)

    def __str__(self) -> str:
        return listing(self.name, self._version.graph, self._offload_if_any())

    def __repr__(self) -> str:
        edits = f", {counted(len(self.history), 'edit')}" if self._parent else ""
        return f"<Model {self.name}: {counted(len(self._version.graph.main.nodes), 'node')}{edits}>"
