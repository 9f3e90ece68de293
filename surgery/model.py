"""`Model`: one immutable version of a graph, with the target and samples that travel with it."""

import dataclasses
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, Unpack

from onnx import ModelProto

from surgery import presenting
from surgery.drift.aligning import Sampled
from surgery.drift.comparing import Settings, compare
from surgery.drift.observing import save_values, values_of
from surgery.drift.report import Drift
from surgery.drift.running import GLANCE, UNLIMITED, Budget
from surgery.drift.tasks import Metric
from surgery.editing.committing import Edited
from surgery.editing.diffing import Diff, diff
from surgery.editing.patterns import Pattern
from surgery.errors import SurgeryError
from surgery.graph.declarations import with_shapes
from surgery.graph.inspection import NodeView, Problem, TensorView, WeightsView, tensor_view
from surgery.graph.lineage import Version
from surgery.graph.pickles import Portable
from surgery.graph.problems import problems_of
from surgery.graph.saving import save_graph, to_proto
from surgery.graph.structure import Graph
from surgery.model_accuracy import AccuracyEdits
from surgery.model_edits import as_names
from surgery.model_repairs import Rules
from surgery.recorded import recorded
from surgery.runtime.origins import origin_of
from surgery.runtime.samples import Samples, as_samples
from surgery.scripting.recording import SUBJECT, Call, Elsewhere, Verbatim, target_call
from surgery.scripting.script import write_script
from surgery.selection import Conditions, Selection
from surgery.split import Split, split
from surgery.targets.choosing import TargetLike, find_provider, find_target, required
from surgery.targets.comparison import TargetComparison
from surgery.targets.offload import Offload, offload_of
from surgery.targets.reading import profile_names
from surgery.targets.target import Target
from surgery.targets.tidl_artifacts import compiled_offload
from surgery.views.dot import to_dot
from surgery.views.layout import lay_out
from surgery.views.listing import listing
from surgery.views.markup import Markup
from surgery.views.overview import overview_html
from surgery.views.repairs import EditReport
from surgery.views.scene import Scene
from surgery.views.standalone import standalone
from surgery.wording import counted

_UNCHANGED: Any = object()


class Step(NamedTuple):
    """One edit in a history, and the version that it made."""

    description: str
    model: "Model"

    def __repr__(self) -> str:
        return self.description


@dataclass(frozen=True, eq=False, repr=False)
class Model(AccuracyEdits, Portable):
    """One version of a model. Every edit returns a new one and leaves this as it is."""

    _version: Version
    name: str
    target: Target | None = None
    _sampled: Sampled | None = None
    _parent: "Model | None" = None
    _description: str = ""
    _call: Call | None = None
    report: EditReport | None = None  # From simplify, fit, apply, heal or to_precision.
    _is_fitted: bool = False  # True from a fit() on, through all later edits.

    def using(
        self, *, target: TargetLike | None = _UNCHANGED, samples: Any = _UNCHANGED
    ) -> "Model":
        """Return the same graph with another target or other samples. None removes either."""
        changes: dict[str, Any] = {}
        if target is not _UNCHANGED:
            changes["target"] = None if target is None else find_target(target)
        if samples is not _UNCHANGED:
            changes["_sampled"] = None if samples is None else self._attach(samples, None)
        return dataclasses.replace(self, **changes)

    # Reading

    @property
    def samples(self) -> Samples | None:
        """What drift is measured on. Without samples, seeded synthetic inputs are used."""
        return self._sampled.samples if self._sampled else None

    @property
    def nodes(self) -> list[NodeView]:
        """The top-level nodes, in graph order."""
        return [NodeView(self._graph, node) for node in self._graph.main.nodes]

    @property
    def inputs(self) -> list[TensorView]:
        """What must be fed, each with `name`, `dtype` and `shape`."""
        return [tensor_view(self._graph, port.tensor) for port in self._graph.main.feeds]

    @property
    def outputs(self) -> list[TensorView]:
        """What the model gives, each with `name`, `dtype` and `shape`."""
        return [tensor_view(self._graph, port.tensor) for port in self._graph.main.outputs]

    @property
    def weights(self) -> WeightsView:
        """Initializers and Constants by name, as read-only arrays that load on access."""
        return WeightsView(self._graph)

    @property
    def opset(self) -> int:
        """The version of the standard operator set."""
        return self._graph.opset

    @property
    def problems(self) -> list[Problem]:
        """Cycles, dangling inputs and duplicate names. A model with any cannot be saved."""
        return [Problem(self._graph, fault) for fault in problems_of(self._graph)]

    # Finding

    @recorded
    def find(
        self, op: str | Collection[str] | None = None, **conditions: Unpack[Conditions]
    ) -> Selection:
        """Select nodes, in nested graphs and functions too, as `Selection.find` describes.

        The conditions are `name`, `attrs`, `shape`, `dtype`, `scope`, `offloaded` and `where`.
        """
        return Selection.everything(self).find(op, **conditions)

    @recorded
    def match(
        self,
        pattern: str | Pattern | Callable[..., Any],
        *,
        where: Callable[..., object] | None = None,
        through_qdq: bool = True,
    ) -> Selection:
        """Select the matches of a function such as `lambda op, x: x * op.Sigmoid(x)`.

        A name such as "HardSwish" matches the forms in which exporters spell that out. `where`
        takes some of the pattern's variables by name, and may decline a match.
        """
        return Selection.matching(self, pattern, where, through_qdq)

    @recorded
    def between(self, start: str | Sequence[str], end: str | Sequence[str]) -> Selection:
        """Select the nodes on any path from one tensor, or several, to others."""
        return Selection.between(self, as_names(start), as_names(end))

    @recorded
    def apply(self, rules: Rules) -> "Model":
        """Apply a rule, or several, wherever they hold. `surgery.list_rules()` has the names."""
        return Selection.everything(self).apply(rules)

    # Lineage

    @property
    def parent(self) -> "Model | None":
        """The version that this one was made from."""
        parent = self._parent
        if parent is None or (parent.target, parent._sampled) == (self.target, self._sampled):
            return parent
        return dataclasses.replace(parent, target=self.target, _sampled=self._sampled)

    @property
    def original(self) -> "Model":
        """The version that was loaded."""
        first = self.history[0].model if self._parent else self
        return first.parent or first

    @property
    def history(self) -> list[Step]:
        """The edits since loading, oldest first, each with its `description` and `model`."""
        model, steps = self, []
        while parent := model.parent:
            steps.append(Step(model._description, model))
            model = parent
        return steps[::-1]

    def diff(self, other: "Model | None" = None) -> Diff:
        """Say how this differs from `other`, by default the parent. They need not be related."""
        return diff(_as_model(other, self._parent or self)._version, self._version)

    def to_script(self) -> str:
        """Return Python that repeats this history on another model, such as a retrained one.

        It carries the target of each edit, and takes samples as `--samples` or `edit(model,
        samples)`. An edit that cannot be written out gives a warning, and a line that raises.
        """
        return write_script(self, origin_of)

    # Reports

    def offload(
        self, target: TargetLike | None = None, *, artifacts: str | os.PathLike[str] | None = None
    ) -> Offload:
        """Say which nodes run on the accelerator and which fall back to the CPU, and why.

        With the `artifacts` folder of a TIDL compile, say where that put them, and list the
        `differences` from the prediction.
        """
        if artifacts is not None:
            folder = Path(artifacts).expanduser()
            offload = compiled_offload(self._graph, self._chosen(target), folder)
        else:
            offload = offload_of(self._graph, self._chosen(target))
        offload.is_fitted = self._is_fitted
        return offload

    def compare_targets(self, targets: Sequence[TargetLike] | None = None) -> TargetComparison:
        """Tabulate the offload on several targets, by default on every built-in profile."""
        chosen = [targets] if isinstance(targets, str) else targets or profile_names()
        found = map(find_target, chosen)
        return TargetComparison({target.name: self.offload(target) for target in found})

    def split(self, target: TargetLike | None = None, *, largest: bool = False) -> Split:
        """Cut the model into its subgraphs and the CPU parts between them.

        With `largest`, only the largest loop-free subgraph is cut out, between a part before it
        and a part after it.
        """
        return split(self, self._chosen(target), largest)

    def drift(
        self,
        samples: Any = None,
        *,
        against: "Model | None" = None,
        labels: Any = None,
        metrics: Mapping[str, Metric] | None = None,
        provider: TargetLike | None = None,
        executor: Any = None,
    ) -> Drift:
        """Compare this version's numbers with those of `against`, by default the original.

        Each of the `metrics` gets one run's outputs by name, before and after, and gives a number.
        This version runs on `provider`, such as "qnn-htp", and the baseline always on the CPU.
        `executor` is a Dask client to spread the samples over.
        """
        baseline = _as_model(against, self.original)
        given = self.samples if samples is None else samples
        sampled = own = baseline._sampled
        if given is not None or labels is not None:
            sampled = self._attach(given, labels, baseline._version)
        compiler = None if provider is None else find_provider(provider)
        settings = Settings(sampled, own, UNLIMITED, metrics, compiler, executor)
        return compare(baseline._version, self._version, settings)

    def values(self, tensor: str, samples: Any = None) -> list[Any]:
        """Return the value of any tensor of the main graph, one for each run."""
        return values_of(self._version, tensor, self._own_unless(samples))

    def save_values(self, folder: str | os.PathLike[str], samples: Any = None) -> list[Path]:
        """Write every tensor that the main graph computes to a new folder, as one .npz per run."""
        return save_values(self._version, Path(folder).expanduser(), self._own_unless(samples))

    # Output

    def save(self, path: str | os.PathLike[str], *, external_data: bool | None = None) -> Path:
        """Write the model, wholly or not at all, and return its path.

        Weights are stored as they were loaded, and beside the model if it passes 2 GB.
        `external_data` forces one way or the other. A fitted model gets every tensor's shape.
        """
        save_graph(self._saved_graph, destination := Path(path).expanduser(), external_data)
        return destination

    def to_onnx(self) -> ModelProto:
        """Return a copy as an `onnx.ModelProto`, with the weights inside."""
        return to_proto(self._saved_graph)

    def to_graphsurgeon(self) -> Any:
        """Return a copy as an onnx-graphsurgeon `Graph`. `load()` takes it back, losing nothing."""
        from surgery.editing.bridge import to_graphsurgeon

        return to_graphsurgeon(self._saved_graph)

    def to_dot(self) -> str:
        """Return the picture as Graphviz source."""
        return to_dot(Scene(self._graph, self._offload_if_any()))

    def to_svg(self) -> str:
        """Return the picture as SVG."""
        return lay_out(self.to_dot())

    def to_html(self) -> str:
        """Return one page that needs no network, with pan, zoom and the details of each node."""
        return standalone(presenting.overview_of(self))

    @property
    def _saved_graph(self) -> Graph:
        """Shapes are added only on the way out, so that no later edit can outdate them."""
        return with_shapes(self._graph) if self._is_fitted else self._graph

    def _edited(self, edited: Edited, description: str) -> Self:
        version = Version(edited.graph, self._version, edited.change)
        return self._repaired(version, description, None)

    def _repaired(
        self, version: Version, description: str, report: Any, target: Target | None = None
    ) -> Self:
        own = Version(version.graph, version) if version is self._version else version
        return dataclasses.replace(
            self,
            _version=own,
            target=target or self.target,
            _parent=self,
            _description=description,
            _call=None,
            report=report,
        )

    def _baseline(self, against: Any) -> Version:
        return _as_model(against, self.original)._version

    def _recorded_as(self, method: str, *args: Any) -> "Model":
        return self._made_by(Call(None, method, args))

    def _chosen(self, target: TargetLike | None) -> Target:
        return required(self.target if target is None else find_target(target))

    def _attach(self, samples: Any, labels: Any, *others: Version) -> Sampled:
        chosen = as_samples(samples, labels)
        if self._sampled and samples is self.samples:
            return self._sampled._replace(samples=chosen)
        return Sampled.fitting(chosen, self._version, *others)

    def _own_unless(self, samples: Any) -> Sampled | None:
        return self._sampled if samples is None else self._attach(samples, None)

    def _glance(self, baseline: "Model", budget: Budget = GLANCE) -> Drift:
        try:
            return compare(
                baseline._version,
                self._version,
                Settings(self._sampled or baseline._sampled, baseline._sampled, budget),
            )
        except SurgeryError as error:  # The rest of the display is still worth seeing.
            return Drift(obstacle=str(error))

    def _offload_if_any(self) -> Offload | None:
        return self.offload() if self.target else None

    def _expression(self, subject: Any) -> Verbatim | None:
        edited = subject if isinstance(subject, Model) else subject.model
        return SUBJECT if edited._version is self._version else None

    def _elsewhere(self) -> Elsewhere:
        return Elsewhere(self)

    def _made_by(self, call: Call) -> Self:
        is_fit = call.method == "fit"
        if is_fit and self.target and not call.args:  # The line then stands on its own.
            call = dataclasses.replace(
                call, kwargs={**call.kwargs, "target": target_call(self.target)}
            )
        return dataclasses.replace(self, _call=call, _is_fitted=self._is_fitted or is_fit)

    def _repr_html_(self) -> Markup:
        return overview_html(presenting.overview_of(self))

    def _predecessor(self) -> "Model | None":
        return self._parent

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __str__(self) -> str:
        return listing(self.name, self._graph, self._offload_if_any())

    def __repr__(self) -> str:
        edits = f", {counted(len(self.history), 'edit')}" if self._parent else ""
        return f"<Model {self.name}: {counted(len(self._graph.main.nodes), 'node')}{edits}>"


def _as_model(given: object, default: Model) -> Model:
    if given is not None and not isinstance(given, Model):
        raise SurgeryError(
            f"Compare with a Model, not a {type(given).__name__}. Call surgery.load() on it."
        )
    return given or default
