"""Applies approximate rules, as far as the user's budget allows on the user's samples."""

import bisect
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from surgery.drift.aligning import Sampled
from surgery.drift.comparing import Settings, compare, compare_each
from surgery.drift.observing import value_ranges
from surgery.drift.report import Drift
from surgery.drift.sensitivity import harm_of
from surgery.editing.committing import Edited
from surgery.errors import EditError, SampleError
from surgery.graph.lineage import Version
from surgery.graph.structure import Graph, Tensor
from surgery.repair.fitting import Fitter
from surgery.repair.healing.healing import healed
from surgery.repair.healing.material import held_out_step, split
from surgery.repair.healing.plan import plan_of
from surgery.repair.trail import Limits, Trail
from surgery.rules.applying import Rewritten, Use, uses_of
from surgery.rules.rule import Rule
from surgery.targets.target import Target
from surgery.wording import counted, listed


class Allowance(NamedTuple):
    """The least top-1 agreement, and the largest error as a share of an output's magnitude."""

    min_agreement: float | None = None
    tolerance: float | None = None

    def require_in_range(self) -> None:
        if not (0 <= (self.min_agreement or 0) <= 1 and (self.tolerance or 0) >= 0):
            raise EditError("min_agreement is a share from 0 to 1, and tolerance is not negative.")

    def require_valid(self, sampled: Sampled | None) -> None:
        self.require_in_range()
        if sampled is None or sampled.samples.synthetic:
            raise SampleError(
                "A budget is measured on real samples. Call using(samples=...) first."
            )

    def is_met(self, drift: Drift) -> bool:
        """Say whether the figures are within the budget. They may still rest on too few samples."""
        if drift.obstacle or not drift.outputs or any(o.mismatch for o in drift.outputs.values()):
            return False
        if self.min_agreement is not None and drift.agreement is None:
            raise EditError(
                "No output is a classification, so give tolerance=, not min_agreement=."
            )
        if (drift.agreement or 0) < (self.min_agreement or 0):
            return False
        return self.judged(drift).passed

    def judged(self, drift: Drift) -> Drift:
        """With no tolerance, only what none excuses fails: other shapes, or an edit never met."""
        return drift.with_tolerance(math.inf if self.tolerance is None else self.tolerance)

    @property
    def samples_needed(self) -> float:
        """So many that one changed answer is still within the budget."""
        allowed = 1 - Fraction(str(self.min_agreement or 0))
        return math.ceil(1 / allowed) if allowed else math.inf

    def lack_of_proof(self, drift: Drift, is_healed: bool = False) -> str:
        """Say why an agreement within the budget proves too little, if it does."""
        if self.min_agreement is None:
            return ""
        others = [
            n
            for n in drift.unscored
            if n in drift.outputs and drift.outputs[n].verdict == "drifted"
        ]
        if others and self.tolerance is None:
            return (
                f"The budget is unproven: agreement says nothing of the output "
                f"{listed(map(repr, others))}, which drifts too. Give tolerance= as well."
            )
        measured, needed = drift.distinct_predictions, self.samples_needed
        if measured >= needed:
            return ""
        if needed == math.inf:
            return "The budget is unproven: no number of samples shows an agreement of 100%."
        kind = " that fitted no weight" if is_healed else ""
        advice = f" Give at least {2 * needed:,}, as healing needs half." if is_healed else ""
        return (
            f"The budget is unproven: an agreement of {100 * self.min_agreement:g}% takes at least "
            f"{needed:,} samples{kind} to show, and this rests on "
            f"{counted(measured, 'distinct sample')}.{advice}"
        )


class Approximator:
    def __init__(
        self,
        target: Target,
        rules: Sequence[Rule],
        limits: Limits,
        sampled: Sampled,
        allowance: Allowance,
        heals: bool,
    ) -> None:
        """Once it has healed, the budget is measured on the samples that healing held out."""
        self._sampled, self._heals, self._allowance = sampled, heals, allowance
        self._rules, self._limits = [rule for rule in rules if not rule.exact], limits
        self._held_out_every = held_out_step(len(sampled.samples), allowance.samples_needed)
        self._held_out = split(sampled, self._held_out_every)[1] if heals else sampled
        self._healed_versions: set[Version] = set()
        self._fitter = Fitter(target, rules, limits, self._ranges)
        self.notes: list[str] = []
        self.drift: Drift | None = None  # Of the last trail that was accepted.

    def is_healed(self, trail: Trail) -> bool:
        return any(step.version in self._healed_versions for step in trail.steps)

    def settings_for(self, trail: Trail) -> Settings:
        return Settings(self._held_out if self.is_healed(trail) else self._sampled)

    def approximated(self, trail: Trail) -> Trail:
        """Try each rule at all its sites or, failing that, at the least harmful of them."""
        self._latest = trail.version
        requantised = self._fitter.improved(trail)
        if requantised is not trail and self._accepts(requantised, "rewriting in quantised units"):
            trail = requantised
        for rule in self._rules:
            self._latest = trail.version
            objections = self._fitter.objections(trail.graph)
            refused = {node for node, found in objections.items() if not found.uncertain}
            uses = [
                use
                for use in uses_of(trail.graph, [rule], self._limits.allows_site)
                if not refused.isdisjoint(use.site.nodes)
            ]
            if uses and (whole := self._with(trail, uses)) is not trail:
                accepted = self._accepts(whole, f"{rule.name} at {counted(len(uses), 'site')}")
                if not accepted and self._heals and (mended := self._healed(whole)) is not whole:
                    whole, accepted = mended, self._accepts(mended, f"{rule.name}, healed")
                trail = whole if accepted else self._partly(trail, uses)
        return trail

    def _with(self, trail: Trail, uses: Sequence[Use]) -> Trail:
        """Return the trail itself unless these uses, and exact rules after them, offload more."""
        changed = self._fitter.improved(self._fitter.applied(trail, uses))
        return changed if self._fitter.score(changed).cpu < self._fitter.score(trail).cpu else trail

    def _healed(self, trail: Trail) -> Trail:
        plan = plan_of(trail.start, trail.version, self._limits.kept, ())
        version, report = (
            healed(trail.start, trail.version, plan, self._sampled, self._held_out_every)
            if plan.layers
            else (trail.version, None)
        )
        if version is trail.version or report is None:
            return trail
        self.notes.append(
            f"{report.title}. The budget is measured on the "
            f"{counted(len(self._held_out.samples), 'sample')} which that never saw."
        )
        trail = trail.then(Rewritten(Edited(version.graph, version.change), []))
        self._healed_versions.add(trail.version)
        return trail

    def _partly(self, trail: Trail, uses: list[Use]) -> Trail:
        singly = (self._fitter.applied(trail, [use]).version for use in uses)
        harms = list(map(harm_of, compare_each(trail.version, singly, self.settings_for(trail))))
        ranked = [uses[at] for at in sorted(range(len(uses)), key=harms.__getitem__)]
        accepted = {0: trail}

        def fails(count: int) -> bool:
            tried = self._with(trail, ranked[:count])
            if tried is trail or self._accepts(tried):
                accepted[count] = tried
            return count not in accepted

        bisect.bisect_left(range(1, len(uses)), True, key=fails)
        return accepted[max(accepted)]

    def _accepts(self, trail: Trail, what: str = "") -> bool:
        drift = compare(trail.start, trail.version, self.settings_for(trail))
        if met := self._allowance.is_met(drift):
            self.drift = drift
        elif what:
            error = max((output.max_rel for output in drift.outputs.values()), default=0)
            cost = (
                f"an error of {error:.3g}"
                if self._allowance.min_agreement is None
                else f"{drift.agreement or 0:.1%} agreement"
            )
            cause = self._allowance.judged(drift).cause
            self.notes.append(f"Over budget: {what}. {cause or f'It gives {cost}.'}")
        return met

    def _ranges(self, graph: Graph, tensors: Sequence[Tensor]) -> list[tuple[float, float]]:
        return value_ranges(Version(graph, self._latest), tensors, self._sampled)
