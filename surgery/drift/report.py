"""The result of comparing two versions: plain data, which views only display."""

from dataclasses import dataclass, field

from surgery.display import Report
from surgery.drift.classification import Accuracy, Predictions
from surgery.drift.metrics import TensorDrift, Verdict, worst
from surgery.wording import counted


@dataclass(repr=False, eq=False)
class Drift(Report):
    """How far a model's numbers are from those of its baseline."""

    outputs: dict[str, TensorDrift] = field(default_factory=dict)
    checked: int = 0
    available: int = 0
    synthetic: bool = False
    obstacle: str = ""  # What kept some of the comparison from being made.
    notes: list[str] = field(default_factory=list)
    predictions: Predictions = field(default_factory=Predictions)

    @property
    def verdict(self) -> Verdict:
        """One of "identical", "rounding", "drifted" and "inconclusive"."""
        blocked = self.obstacle or not self.outputs
        verdicts = [output.verdict for output in self.outputs.values()]
        return worst("inconclusive" if blocked else "identical", *verdicts)

    @property
    def cause(self) -> str:
        """Why the verdict is inconclusive, or what differs apart from the size of errors."""
        causes = [f"Output {o.name!r}: {o.cause}." for o in self.outputs.values() if o.cause]
        return " ".join(filter(None, [self.obstacle, *causes]))

    @property
    def agreement(self) -> float | None:
        """The share of samples with the same top class; None if no output is a classification."""
        return self.predictions.agreement

    @property
    def accuracy(self) -> Accuracy | None:
        """Top-1 accuracy `before` and `after`, or None without labels."""
        return self.predictions.accuracy

    @property
    def evidence(self) -> str:
        """Which samples the verdict rests on."""
        if self.checked < self.available and not self.synthetic:
            return (
                f"the first {self.checked:,} of {self.available:,} samples"
                if self.checked
                else "no samples"
            )
        return counted(self.checked, "synthetic sample" if self.synthetic else "sample")

    def __str__(self) -> str:
        lines = [f"{self.verdict}, on {self.evidence}", self.cause, *self.notes]
        if self.accuracy:
            lines.append(f"top-1 accuracy {self.accuracy.before:.1%} → {self.accuracy.after:.1%}")
        if self.agreement is not None:
            lines.append(f"top-1 agreement {self.agreement:.1%}")
        lines += [repr(output)[1:-1] for output in self.outputs.values()]
        return "\n  ".join(filter(None, lines))
