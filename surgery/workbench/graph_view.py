"""A model's graph as a live widget: pan, zoom, search, overlays and details."""

import numbers
from collections.abc import Mapping
from typing import Any

import traitlets

from surgery import presenting
from surgery.drift.report import Drift, Layers
from surgery.drift.running import Budget
from surgery.errors import LayoutError, SurgeryError, TargetError
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.structure import Node
from surgery.model import Model
from surgery.selection import Selection
from surgery.targets.offload import Offload
from surgery.views import overlays
from surgery.views.details import Editor
from surgery.views.dot import to_dot
from surgery.views.layout import lay_out, warm_up
from surgery.views.markup import tag
from surgery.views.overlays import Overlay
from surgery.views.plots import histogram_plot
from surgery.views.scene import Scene
from surgery.workbench import panels
from surgery.workbench.background import Job
from surgery.workbench.browsing import Browsing
from surgery.workbench.choosing import line_of, selection_of
from surgery.workbench.controls import choice
from surgery.workbench.frame import frame
from surgery.workbench.precision import PRECISION_CHOICES, drift_line, measured_at

_FEW_SAMPLES = Budget(samples=8)


class GraphView(Browsing):
    """Shows a model. Setting `model` updates the view, and `selection` reads what was clicked.

    The diff and drift overlays compare with `against`, by default the original. `values` gives
    nodes, by name, numbers of your own to show as an overlay. Drift is measured at `precision`.
    """

    model = traitlets.Instance(Model)
    against = traitlets.Instance(Model, allow_none=True)
    precision = traitlets.Enum(list(PRECISION_CHOICES), "float")
    MOST_CHECKED_UNASKED = 1000
    _edits = _is_bare = _is_older = False

    def __init__(
        self,
        model: Model,
        *,
        against: Model | None = None,
        values: Mapping[Any, float] | None = None,
    ) -> None:
        if not isinstance(model, Model) or not isinstance(against, Model | None):
            raise SurgeryError(
                f"{type(self).__name__} takes a Model. Make one with surgery.load(path)."
            )
        warm_up()
        super().__init__(frame(self._edits, has_side=not self._is_bare))
        self._values: dict[str, dict[int, float]] = {}
        self._checking, self._measuring, self._inspecting = (self._lane() for _ in range(3))
        self._shown: Model = model
        self.model, self.against = model, against
        self._show(model, keeps_place=False)
        self.observe(lambda change: self._show(self.model), ["model", "against", "precision"])
        self.observe(lambda change: self._measure_layers(), "overlay")
        if values is not None:
            self.show_values(values)

    @property
    def selection(self) -> Selection:
        """The nodes that are selected, as a `Selection` of the current model."""
        return selection_of(self._shown, set(self._chosen))

    def show_values(self, values: Mapping[str | NodeView, float], title: str = "Values") -> None:
        """Show numbers by node or node name, such as measured times, as an overlay."""
        by_id: dict[int, float] = {}
        for key, value in values.items():
            found = [key] if isinstance(key, NodeView) else self._shown.find(name=str(key)).nodes
            if not found or not isinstance(value, numbers.Real):
                raise SurgeryError(
                    f"Values are numbers by node name, and {key!r}: {value!r} is not."
                )
            by_id |= {node.id: float(value) for node in found}
        if title in ("Offload", "Drift", "Diff", "Cost"):
            raise SurgeryError(f"{title!r} is a built-in overlay. Choose another title.")
        with self._lock, self.hold_sync():
            self._values[title] = by_id
            self._paint()
            self.overlay = title

    # Showing a version. All that is slow comes later, and only if the version is still on show.

    @property
    def _baseline(self) -> Model:
        return self.against or self._shown.original

    def _show(self, model: Model, keeps_place: bool = True) -> None:
        with self._lock, self.hold_sync():
            self._cancel_all()
            related = model.original._version is self._shown.original._version
            self._shown, self._serial = model, self._serial + 1
            self._drift: Drift | None = None
            self._measured_model = measured_at(model, self.precision)
            self._layers: Layers | str | None = None  # Text says why there are none.
            try:
                self._offload, failure = self._offload_of(model), None
            except TargetError as error:  # The graph is still worth seeing.
                self._offload, failure = None, error
            self._diff = model.diff(self._baseline)
            is_next = model._parent is None or model._parent._version is self._baseline._version
            latest = self._diff if is_next else model.diff()
            changed = [node.id for node in (*latest.added, *latest.changed)] if model.parent else []
            self._highlighted = {*changed, *presenting.outermost(model._graph, changed)}
            self._moved_to(model._graph, related)
            self._say_line("")
            self._put(progress="", causes=self._causes(ranked=False))
            if failure:
                self._say_error(failure)
            self._summarise()
            self._draw(keeps_place and related)
            self._checking.start(self._check, self._show_progress)
            self._measure_layers()

    def _offload_of(self, model: Model) -> Offload | None:
        return model._offload_if_any()

    def _draw(self, keeps_place: bool = True) -> None:
        scene = self._scene = Scene(
            self._shown._graph, self._offload, self._highlighted, self._view
        )
        try:
            svg, failure = lay_out(to_dot(scene)), ""
        except LayoutError as error:
            svg, failure = "", tag("div.card.error", f"No picture. {error}")
        anchors = {box.key: box.nodes[0].id for box in scene.boxes}
        self._drawn += 1
        self._picture = {
            "svg": svg,
            "anchors": anchors,
            "keeps_place": keeps_place,
            "number": self._drawn,
        }
        self._put(crumbs=panels.crumbs(scene), failure=failure)
        self._paint()
        self._show_selection()

    def _paint(self) -> None:
        scene, other = self._scene, self._baseline._graph
        drift = (
            overlays.note_overlay(scene, self._layers or "Comparing the layers…")
            if not isinstance(self._layers, Layers)
            else overlays.drift_overlay(scene, self._layers)
        )
        found: dict[str, Overlay] = {
            "Offload": overlays.offload_overlay(scene),
            "Drift": drift,
            "Diff": overlays.diff_overlay(scene, self._diff, other, self._is_older),
            "Cost": overlays.cost_overlay(scene),
            **{title: overlays.values_overlay(scene, own) for title, own in self._values.items()},
        }
        self._overlays = [{"name": name, **overlay.plain()} for name, overlay in found.items()]

    def _causes(self, ranked: bool) -> str:
        causes = panels.causes_of(self._offload, ranked)
        return panels.causes_panel(self._shown._graph, self._offload, causes)

    def _summarise(self) -> None:
        is_edited = self._shown._version is not self._baseline._version or self.precision != "float"
        drift = None if self._is_bare else panels.drift_figures(self._drift, is_edited)
        self._put(
            summary=tag("span", panels.offload_figures(self._offload), tag("span.drift", drift)),
            target=tag("b.name", self._shown.name),
            precision=""
            if self._is_bare
            else choice(
                "Precision of the drift check", "precision", PRECISION_CHOICES, self.precision
            ),
        )

    def _check(self, job: Job) -> None:
        if self._is_bare:
            return
        try:
            model, baseline = self._measured_model(), self._baseline
        except SurgeryError as error:  # It cannot be taken to that precision.
            refusal = Drift(obstacle=str(error))
            job.publish(lambda: self._checked(refusal))
            raise
        if model._version is baseline._version and not (model.samples and model.samples.labels):
            job.publish(lambda: self._checked(Drift()))
        else:
            glance = model._glance(baseline)
            job.publish(lambda: self._checked(glance))
        causes = self._causes(ranked=True)
        job.publish(lambda: self._put(causes=causes))
        if self._drift and 0 < self._drift.checked < min(
            self._drift.available, self.MOST_CHECKED_UNASKED
        ):
            whole = model._glance(baseline, Budget(samples=self.MOST_CHECKED_UNASKED))
            job.publish(lambda: self._checked(whole))

    def _on_precision(self, value: str) -> None:
        self.precision = value
        self._say_line(drift_line(value))

    def _checked(self, drift: Drift) -> None:
        self._drift = drift
        self._put(progress="")
        self._summarise()

    def _measure_layers(self) -> None:
        """Layers cost a run of both models, so they wait until their overlay is chosen."""
        model, baseline = self._measured_model, self._baseline

        def measure(job: Job) -> None:
            try:
                found: Layers | str = model()._glance(baseline, _FEW_SAMPLES).layers
            except SurgeryError as error:
                found = str(error)
            job.publish(lambda: self._measured(found))

        if self.overlay == "Drift" and self._layers is None:
            self._measuring.start(measure)

    def _measured(self, layers: Layers | str) -> None:
        self._layers = layers
        self._paint()

    # The selection

    def _describe(
        self, nodes: list[Node], form: object = None, editor: Editor | None = None
    ) -> None:
        self._inspecting.cancel()
        hint = tag(
            "div.faint",
            "Click a node. Shift adds more, and a double click opens a folder or a body.",
        )
        shown = (
            panels.selection_panel(self._scene, nodes, self._folder, form, editor)
            if nodes
            else hint
        )
        self._put(selection=shown, histogram="", options="")
        if nodes and not self._is_bare:
            self._inspecting.start(lambda job: self._inspect(job, nodes))

    def _inspect(self, job: Job, nodes: list[Node]) -> None:
        model, baseline = self._shown, self._baseline
        if len(nodes) > 1 or index_of(model._graph).home(nodes[0]) is not model._graph.main:
            return
        try:
            histogram = (
                self._measured_model()
                ._glance(baseline, _FEW_SAMPLES)
                .histogram(nodes[0].writes[0].name)
            )
            shown = histogram_plot(histogram, narrow=True)
        except SurgeryError as error:
            shown = tag("div.faint", error)
        section = tag(
            "div.section", tag("div.heading", "Values ", tag("span.faint", "on a log scale")), shown
        )
        job.publish(lambda: self._put(histogram=section))

    def _selection_line(self) -> str:
        return line_of(self.selection._call)
