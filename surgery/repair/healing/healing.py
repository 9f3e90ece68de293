"""Heals a version, and reports on samples that the refit never saw."""

from dataclasses import dataclass

from surgery.display import Report
from surgery.drift.aligning import Sampled
from surgery.drift.comparing import Settings, compare
from surgery.drift.report import Drift
from surgery.drift.sensitivity import harm_of
from surgery.errors import EditError, RunError
from surgery.graph.lineage import Version
from surgery.repair.healing.material import HELD_OUT_EVERY, Material, split
from surgery.repair.healing.plan import HealPlan
from surgery.repair.healing.refitting import Refit
from surgery.runtime.feeding import batch_size
from surgery.wording import columns, counted


@dataclass(frozen=True, repr=False)
class Healing(Report):
    """`before` and `after` compare with the teacher, on the samples that were held out."""

    title: str
    plan: HealPlan
    before: Drift
    after: Drift

    @property
    def rows(self) -> list[list[str]]:
        """A row of headings, and one for each figure."""
        drifts = self.before, self.after
        rows = [["", "Before", "After"]]
        if self.before.agreement is not None:
            rows.append(["Top-1 agreement", *(f"{d.agreement:.1%}" for d in drifts)])
        if old := self.before.accuracy:
            rows.append(
                [
                    f"Top-1 accuracy (teacher {old.before:.1%})",
                    *(f"{d.accuracy.after:.1%}" for d in drifts if d.accuracy),
                ]
            )
        return [
            *rows,
            ["Error, as a share of the signal", *(f"{harm_of(d).noise:.3g}" for d in drifts)],
        ]

    @property
    def evidence(self) -> str:
        """Which samples the figures rest on."""
        return f"On {self.before.evidence} that were held out. Figures on the others flatter it."

    def __str__(self) -> str:
        return f"{self.title}\n{columns(self.rows)}\n{self.evidence}"


def healed(
    teacher: Version,
    student: Version,
    plan: HealPlan,
    sampled: Sampled | None,
    held_out_every: int = HELD_OUT_EVERY,
) -> tuple[Version, Healing]:
    """The student itself comes back unless the refit is better on the held-out samples."""
    fitted, held_out = split(sampled, held_out_every)
    before = compare(teacher, student, Settings(held_out))
    if not before.outputs:
        raise RunError(
            f"Cannot heal a model that cannot be compared with its teacher. {before.cause}"
        )
    if before.passed:
        return student, Healing("Nothing to heal: the model does not drift", plan, before, before)
    if not plan.layers:
        raise EditError(f"Cannot heal, as no layer can be refitted: {plan}")
    if batch_size(teacher.graph) != batch_size(student.graph):
        raise EditError("Cannot heal across a change of batch size. Heal first, or pass against=.")
    graph, change = Refit(teacher.graph, plan, Material(teacher, student, fitted)).edited()
    after = compare(teacher, version := Version(graph, student, change), Settings(held_out))
    was, now = harm_of(before), harm_of(after)
    if now.unknown or not (now.noise < was.noise and now.damage <= was.damage):
        return student, Healing(
            "Not healed: the refit was no better, so the weights are as they were",
            plan,
            before,
            before,
        )
    return version, Healing(f"Healed {counted(len(plan.layers), 'layer')}", plan, before, after)
