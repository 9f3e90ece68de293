"""What simplify() or fit() did, and what is left."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from surgery.display import Report
from surgery.drift.report import Drift
from surgery.repair.suggesting import Suggestions
from surgery.repair.trail import Trail
from surgery.wording import tallied


class Applied(NamedTuple):
    """A rule, the number of places where it applied, and what it replaced there."""

    rule: str
    exact: bool
    sites: int
    replaced: str
    description: str


def applied_in(trail: Trail) -> list[Applied]:
    done: dict[str, tuple[bool, str, list[str]]] = {}
    for step in trail.steps:
        for maker, (old, _) in step.rewrites:
            what = (
                " + ".join(node.op for node in old) if len(old) < 3 else f"{len(old)}-node pattern"
            )
            done.setdefault(maker.name, (maker.exact, maker.description, []))[2].append(
                what or "tensor"
            )
    return [
        Applied(name, exact, len(ops), tallied(ops, 3), text)
        for name, (exact, text, ops) in done.items()
    ]


@dataclass(frozen=True, repr=False)
class Rewriting(Report):
    """`drift` is the check of the result, which is None if no rewrite was made."""

    title: str
    applied: list[Applied]
    notes: list[str]
    drift: Drift | None
    suggest: Callable[[], Suggestions] | None = None
    within_budget: bool = False

    @property
    def passed(self) -> bool:
        """Whether the result is known to be exact, or within the budget that was given."""
        return self.drift is None or self.drift.passed or self.within_budget

    def to_dict(self) -> dict[str, Any]:
        """Return the report as plain data."""
        return {
            "applied": [done._asdict() for done in self.applied],
            "notes": self.notes,
            "passed": self.passed,
            "drift": self.drift and self.drift.to_dict(),
        }

    @functools.cached_property
    def remaining(self) -> Suggestions:
        """What still falls back after fit(), why, and what to try."""
        return self.suggest() if self.suggest else Suggestions()

    @property
    def check(self) -> str:
        """The result of the check, in one line."""
        drift = self.drift
        offer = ' That is in float; to_precision("int8").drift() checks 8 bits.' * bool(
            self.suggest
        )
        return (
            f"Check: {drift.verdict}, on {drift.evidence}.{offer}"
            if drift and drift.outputs
            else ""
        )

    def __str__(self) -> str:
        lines = [
            f"{a.rule}{'' if a.exact else ' (approximate)'}: {a.replaced}" for a in self.applied
        ]
        left = str(self.remaining).splitlines() if self.remaining else []
        return "\n  ".join(filter(None, [self.title, *lines, self.check, *self.notes, *left]))
