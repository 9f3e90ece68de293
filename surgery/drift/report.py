"""The result of comparing two versions: plain data, which views only display."""

import bisect
import csv
import dataclasses
import io
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from surgery.display import Report
from surgery.drift.aligning import Sampled
from surgery.drift.classification import Accuracy, Flips, Predictions, Share
from surgery.drift.histograms import Histogram, measure_histogram
from surgery.drift.latency import Latency, measure_latency
from surgery.drift.layers import LayerDrift, measure_layers
from surgery.drift.metrics import TensorDrift, Verdict, worst
from surgery.drift.running import Comparison
from surgery.errors import DriftError, LimitError, RunError, SurgeryError, did_you_mean
from surgery.graph.inspection import NodeView
from surgery.runtime.feeding import batch_size
from surgery.wording import counted

_FIGURES = ["verdict", "max_abs", "max_rel", "cosine", "sqnr_db"]
_FIGURES += ["nan_mismatches", "inf_mismatches", "worst_sample"]


class Layers(Report, dict[str, LayerDrift]):
    """The drift of every inner tensor that both models have, by name, in graph order."""

    def __str__(self) -> str:
        return "\n".join(repr(layer)[1:-1] for layer in self.values())


class OtherSizes(NamedTuple):
    """The comparison on one more sample, with other `shapes` where the model's sizes are free."""

    shapes: str
    drift: "Drift"
    sampled: Sampled


class Findings(NamedTuple):
    """What came of examining outputs that agree. A `doubt` says why that proves nothing."""

    doubt: str = ""
    other_sizes: tuple[OtherSizes, ...] = ()


@dataclass(repr=False, eq=False)
class Drift(Report):
    """How far a model's numbers are from those of its baseline."""

    outputs: dict[str, TensorDrift] = field(default_factory=dict)
    checked: int = 0
    available: int = 0
    synthetic: bool = False
    provider: str = ""  # What ran the edited model, if not the CPU.
    obstacle: str = ""  # What kept some of the comparison from being made.
    is_beyond_limits: bool = False  # The obstacle is a lack of time or memory, not a fault.
    chosen: bool = False  # The samples were picked from all that are available.
    notes: list[str] = field(default_factory=list)
    predictions: Predictions = field(default_factory=Predictions)
    distinct_predictions: int = 0  # A sample that is repeated counts once.
    unscored: list[str] = field(default_factory=list)  # Outputs that agreement says nothing of.
    metrics: dict[str, float] = field(default_factory=dict)  # Means over the runs.
    repeat: Callable[[], Comparison] | None = None  # The same samples, for further figures.
    examine: Callable[[], Findings] | None = None
    findings: Findings = field(default_factory=Findings)
    _layers: Layers | None = None

    def stop_at(self, error: RunError) -> None:
        """Record why the comparison could not go on."""
        self.obstacle, self.is_beyond_limits = str(error), isinstance(error, LimitError)

    def examine_if_passed(self) -> None:
        """Weigh the evidence, and try other sizes, if the outputs agree."""
        if self.examine and self.passed:
            self.findings = self.examine()

    @property
    def verdict(self) -> Verdict:
        """One of "identical", "rounding", "drifted" and "inconclusive"."""
        blocked = self.obstacle or self.findings.doubt or not self.outputs
        verdicts = [output.verdict for output in self.outputs.values()]
        if failure := self.failure_at_other_sizes:
            verdicts.append(failure.drift.verdict)
        return worst("inconclusive" if blocked else "identical", *verdicts)

    @property
    def passed(self) -> bool:
        """Whether the verdict is "identical" or "rounding"."""
        return self.verdict in ("identical", "rounding")

    @property
    def cause(self) -> str:
        """Why the verdict is inconclusive, or what differs apart from the size of errors."""
        causes = [f"Output {o.name!r}: {o.cause}." for o in self.outputs.values() if o.cause]
        if failure := self.failure_at_other_sizes:
            errors = [
                f"Output {o.name!r} is off by {o.max_abs:.3g} there."
                for o in failure.drift.outputs.values()
                if o.verdict == "drifted" and not o.mismatch
            ]
            details = " ".join([*errors, failure.drift.cause]).strip()
            causes.append(
                f"The models agree at the samples' sizes, but not with {failure.shapes}. {details} "
                "If such sizes never occur, call fix_shapes() first."
            )
        return " ".join(filter(None, [self.obstacle, self.findings.doubt, *causes]))

    @property
    def failure_at_other_sizes(self) -> OtherSizes | None:
        """The first trial of other free sizes in which this model drifts, or alone cannot run."""
        trials = self.findings.other_sizes
        return next((t for t in trials if t.drift.verdict == "drifted" or t.drift.obstacle), None)

    @property
    def layers(self) -> Layers:
        """Every inner tensor. Measured on first use, by running the samples again."""
        if resized := self._drift_at_other_sizes:
            return resized.layers
        if self._layers is None:
            self._layers = Layers(measure_layers(self._comparison()))
        return self._layers

    @property
    def first_divergence(self) -> NodeView | None:
        """The first node whose result is beyond rounding, if any is."""
        return _first_drifted(self.layers)

    @property
    def _drift_at_other_sizes(self) -> "Drift | None":
        """Where only other sizes drift, the layers must be looked at there."""
        failure = self.failure_at_other_sizes
        return failure.drift if failure and failure.drift.repeat else None

    def worst_divergence(self) -> NodeView | None:
        """As `first_divergence`, but in the worst sample alone, which is quicker and smaller."""
        if resized := self._drift_at_other_sizes:
            return resized.worst_divergence()
        whole = self._comparison()
        worst = max(self.outputs.values(), key=lambda output: output.max_rel, default=None)
        at, samples = worst.worst_sample or 0 if worst else 0, whole.sampled.samples
        if choice := whole.sampled.choice:
            at = bisect.bisect_left(choice.positions, at)
        apart = whole.baseline_sampled and whole.baseline_sampled.samples is not samples
        tries = [whole]
        one_batch_size = batch_size(whole.baseline.graph) == batch_size(whole.edited.graph)
        if one_batch_size and not samples.state and not apart and at < len(samples):
            one = whole.sampled._replace(samples=samples[at : at + 1], choice=None)
            tries.insert(0, dataclasses.replace(whole, sampled=one))
        found = (_first_drifted(measure_layers(each, until_drift=True)) for each in tries)
        return next(filter(None, found), None)

    @property
    def agreement(self) -> Share | None:
        """The share of samples with the same top class; None if no output is a classification."""
        return self.predictions.agreement(1)

    @property
    def top5_agreement(self) -> Share | None:
        """The share of samples whose old top class is still among the top five."""
        return self.predictions.agreement(5)

    @property
    def accuracy(self) -> Accuracy | None:
        """Top-1 accuracy `before` and `after`, or None without labels."""
        return self.predictions.accuracy(1)

    @property
    def top5_accuracy(self) -> Accuracy | None:
        """Top-5 accuracy `before` and `after`, or None without labels."""
        return self.predictions.accuracy(5)

    @property
    def flipped(self) -> Flips:
        """The samples whose top class changed, up to 10,000."""
        return self.predictions.flips

    def latency(self) -> Latency:
        """Time both models on the first sample, on this CPU with onnxruntime's optimisations."""
        return measure_latency(self._comparison())

    def histogram(self, tensor: str) -> Histogram:
        """Count the values of one of the `layers`, before and after."""
        return measure_histogram((self._drift_at_other_sizes or self)._comparison(), tensor)

    def _comparison(self) -> Comparison:
        if self.repeat is None:
            raise RunError(f"The models could not be compared. {self.cause}")
        return self.repeat()

    def with_tolerance(self, tolerance: float | Mapping[str, float]) -> "Drift":
        """Judge the same measurements by other tolerances: one for all outputs, or one by name."""
        given = (
            tolerance if isinstance(tolerance, Mapping) else dict.fromkeys(self.outputs, tolerance)
        )
        for name in given.keys() - self.outputs.keys():
            raise SurgeryError(
                f"No output {name!r} was compared.{did_you_mean(name, self.outputs)}"
            )
        outputs = {
            name: dataclasses.replace(output, tolerance=given.get(name, output.tolerance))
            for name, output in self.outputs.items()
        }
        judged = dataclasses.replace(self, outputs=outputs, findings=Findings())
        judged.examine_if_passed()
        judged._judge_other_sizes_alike()
        return judged

    def _judge_other_sizes_alike(self) -> None:
        trials = []
        for trial in self.findings.other_sizes:
            tolerances = {name: self.outputs[name].tolerance for name in trial.drift.outputs}
            trials.append(trial._replace(drift=trial.drift.with_tolerance(tolerances)))
        self.findings = self.findings._replace(other_sizes=tuple(trials))

    def check(self, tolerance: float | Mapping[str, float] | None = None) -> "Drift":
        """Raise a `DriftError` unless the verdict is "identical" or "rounding"."""
        judged = self if tolerance is None else self.with_tolerance(tolerance)
        if judged.passed:
            return judged
        headline = f"The verdict is {judged.verdict}, on {judged.evidence}."
        raise DriftError(" ".join([headline, *judged._excesses(), judged.cause]).strip())

    def _excesses(self) -> list[str]:
        return [
            f"Output {o.name!r} is off by {o.max_abs:.3g}, worst in sample {o.worst_sample}. Its "
            f"tolerance is {o.tolerance:g}, and {_rounded_up(o.max_rel)} would pass."
            for o in self.outputs.values()
            if o.verdict == "drifted" and not o.mismatch
        ]

    def to_json(self, layers: bool = False) -> str:
        """Return the report as JSON."""
        return json.dumps(self.to_dict(layers), indent=2, allow_nan=False)

    def to_dict(self, layers: bool = False) -> dict[str, Any]:
        """Return the report as plain data. A figure that is not finite is text, as "inf"."""
        accuracy = self.accuracy and self.accuracy._asdict()
        content: dict[str, Any] = {
            "verdict": self.verdict,
            "cause": self.cause,
            "samples": self.checked,
        }
        content["notes"] = self.notes
        content["other_sizes"] = [trial.shapes for trial in self.findings.other_sizes]
        content |= {"synthetic": self.synthetic, "agreement": self.agreement, "accuracy": accuracy}
        content["metrics"] = _finite(self.metrics)
        for kind, tensors in self._tables(layers).items():
            content[kind] = {name: _figures(drift) for name, drift in tensors.items()}
        return content

    def to_csv(self, layers: bool = False) -> str:
        """Return a row per tensor. A name that a spreadsheet would run gets a ' in front."""
        writer = csv.writer(text := io.StringIO())
        writer.writerow(["kind", "tensor", *_FIGURES])
        for kind, tensors in self._tables(layers).items():
            for name, drift in tensors.items():
                runs = name.lstrip().startswith(("=", "+", "-", "@")) or name.startswith(
                    ("\t", "\r")
                )
                writer.writerow([kind[:-1], "'" * runs + name, *_figures(drift).values()])
        return text.getvalue()

    def _tables(self, layers: bool) -> dict[str, Mapping[str, TensorDrift]]:
        return {"outputs": self.outputs, **({"layers": self.layers} if layers else {})}

    @property
    def evidence(self) -> str:
        """Which samples the verdict rests on."""
        samples = counted(self.checked, "synthetic sample" if self.synthetic else "sample")
        if 0 < self.checked < self.available and not self.synthetic:
            some = f"{self.checked:,} of {self.available:,} samples"
            samples = f"{some}, typical and extreme" if self.chosen else f"the first {some}"
        if self.findings.other_sizes:
            samples += ", and at other sizes"
        return f"{samples}, {self.provider} against the CPU" if self.provider else samples

    @property
    def summary(self) -> list[str]:
        """The verdict and the task's figures, as lines of text."""
        lines = [f"{self.verdict}, on {self.evidence}", self.cause, *self.notes]
        if self.accuracy:
            lines.append(f"top-1 accuracy {self.accuracy.before:.1%} → {self.accuracy.after:.1%}")
        if self.agreement is not None:
            low, high = self.agreement.interval
            lines.append(f"top-1 agreement {self.agreement:.1%} ({low:.1%} to {high:.1%})")
        lines += [f"{name} {value:.4g}" for name, value in self.metrics.items()]
        return list(filter(None, lines))

    def __str__(self) -> str:
        return "\n  ".join([*self.summary, *(repr(o)[1:-1] for o in self.outputs.values())])


def _first_drifted(layers: Mapping[str, LayerDrift]) -> NodeView | None:
    return next((layer.node for layer in layers.values() if layer.verdict == "drifted"), None)


def _figures(drift: TensorDrift) -> dict[str, Any]:
    return _finite({name: getattr(drift, name) for name in _FIGURES})


def _finite(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        k: str(v) if isinstance(v, float) and not math.isfinite(v) else v for k, v in values.items()
    }


def _rounded_up(number: float) -> str:
    if not math.isfinite(number):
        return "none"
    step = 10 ** (math.floor(math.log10(number)) - 2)
    return f"{(math.floor(number / step) + 1) * step:.3g}"
