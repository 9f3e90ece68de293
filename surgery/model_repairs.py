"""The edits of a `Model` that search the rule library and check themselves."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Self

from surgery.drift.comparing import Settings, compare
from surgery.editing.finding import Names
from surgery.editing.resizing import Sizes
from surgery.errors import EditError
from surgery.graph.index import index_of
from surgery.graph.lineage import Version
from surgery.graph.problems import fatal_fault
from surgery.graph.types import shape_text
from surgery.model_edits import WholeModelEdits
from surgery.recorded import recorded
from surgery.repair.approximating import Allowance, Approximator
from surgery.repair.checking import checked
from surgery.repair.fitting import Fitter
from surgery.repair.pinning import shapes_to_pin
from surgery.repair.report import Rewriting, applied_in
from surgery.repair.simplifying import simplified
from surgery.repair.suggesting import Suggestions, suggestions
from surgery.repair.trail import Limits, Trail
from surgery.rules.applying import obstacles_to_own_rules
from surgery.rules.library import LIBRARY, SIMPLIFYING, find_rules
from surgery.rules.rule import Rule
from surgery.targets.choosing import TargetLike
from surgery.targets.target import Target
from surgery.wording import counted, listed

Rules = str | Rule | Iterable[str | Rule]


class RepairEdits(WholeModelEdits, ABC):
    @recorded
    def simplify(self, *, keep: Names | None = None, rules: Rules = ()) -> Self:
        """Fold constants and shapes, fuse layers and drop idle nodes, and check the result.

        Nodes and tensors named in `keep` stay. `rules` are more exact rules to apply.
        """
        self._require_valid("simplify")
        chosen = [*find_rules(rules), *SIMPLIFYING]
        for rule in (rule for rule in chosen if not rule.exact):
            raise EditError(f"simplify() is exact, and {rule.name} is not. Use apply() for it.")
        search = functools.partial(simplified, Trail.at(self._version), chosen)
        trail, _, drift, notes = checked(search, Limits.of(self._graph, keep), self._sampled)
        left = set(index_of(trail.graph).nodes.values())
        notes += obstacles_to_own_rules(trail.graph, chosen, left).values()
        counts = len(self._graph.main.nodes), len(trail.graph.main.nodes)
        title = f"Simplified from {counts[0]:,} to {counted(counts[1], 'node')}"
        return self._repaired(
            trail.version, "Simplify", Rewriting(title, applied_in(trail), notes, drift)
        )

    @recorded
    def fit(
        self,
        target: TargetLike | None = None,
        *,
        shapes: Sizes | None = None,
        keep: Names | None = None,
        rules: Rules = (),
        min_agreement: float | None = None,
        tolerance: float | None = None,
        heal: bool = False,
    ) -> Self:
        """Rewrite what the target refuses, with exact rules, and check the result.

        `shapes` are as for `fix_shapes`. Nodes and tensors named in `keep` stay. `rules` add to the
        library. Approximate rules apply only within a budget on the model's samples: a least top-1
        agreement, or a `tolerance` for each output's `max_rel`. With `heal`, a rule that is over
        budget gets a second chance with refitted weights.
        """
        self._require_valid("fit")
        device, library = self._chosen(target), _with_library(rules)
        allowance = Allowance(min_agreement, tolerance)
        if has_budget := allowance != Allowance():
            allowance.require_valid(self._sampled)
        elif heal:
            raise EditError(
                "Only approximate rules need healing. Give min_agreement= or tolerance=."
            )
        start, notes = self._pinned(device, shapes)
        fitters: list[Fitter] = []

        def search(limits: Limits) -> Trail:
            fitters.append(Fitter(device, library, limits))
            return fitters[-1].fitted(Trail.at(start))

        def is_in_budget(trail: Trail) -> bool:
            return has_budget and allowance.is_met(
                compare(start, trail.version, Settings(self._sampled))
            )

        limits = Limits.of(start.graph, keep)
        trail, limits, drift, faults = checked(search, limits, self._sampled, is_in_budget)
        notes += [*_conversion(start, trail), *fitters[-1].notes, *faults]
        within_budget = False
        if has_budget and self._sampled:
            approximator = Approximator(device, library, limits, self._sampled, allowance, heal)
            trail = approximator.approximated(trail)
            drift, notes = approximator.drift or drift, notes + approximator.notes
            if drift and not approximator.drift and not drift.passed:  # The check read only a few.
                drift = compare(start, trail.version, approximator.settings_for(trail))
            if drift and not drift.passed and allowance.is_met(drift):
                lack = allowance.lack_of_proof(drift, approximator.is_healed(trail))
                within_budget, notes = not lack, [*notes, lack] if lack else notes
        version, usable = (
            trail.version,
            [rule for rule in library if rule.name not in limits.banned],
        )
        report = Rewriting(
            f"Fitted to {device.name}: {fitters[-1].offload(trail.graph).summary}",
            applied_in(trail),
            notes,
            drift,
            lambda: suggestions(version.graph, device, usable, after_fit=True),
            within_budget,
        )
        return self._repaired(version, f"Fit to {device.name}", report, device)

    def suggest(self, target: TargetLike | None = None, *, rules: Rules = ()) -> Suggestions:
        """List the rules that would help with each cause of fallback, and apply none."""
        self._require_valid("suggest rules for")
        return suggestions(self._graph, self._chosen(target), _with_library(rules))

    def _pinned(self, target: Target, shapes: Sizes | None) -> tuple[Version, list[str]]:
        given = self.fix_shapes(shapes) if shapes else self
        if not (found := shapes_to_pin(given._version, target, self._sampled)):
            return given._version, []
        sizes = listed(f"{name} to {shape_text(shape)}" for name, shape in found.items())
        note = f"{target.name} needs static shapes, so the samples' were taken: fixed {sizes}."
        return given.fix_shapes(found)._version, [note]

    def _require_valid(self, verb: str) -> None:
        if fault := fatal_fault(self._graph):
            raise EditError(f"Cannot {verb} an invalid model. {fault}")

    @abstractmethod
    def _chosen(self, target: TargetLike | None) -> Target: ...

    @abstractmethod
    def _repaired(
        self, version: Version, description: str, report: Any, target: Target | None = None
    ) -> Self: ...


def _with_library(rules: Rules) -> list[Rule]:
    """A user's rule takes the place of a built-in one of its name."""
    own = {rule.name: rule for rule in find_rules(rules)}
    return [*own.values(), *(rule for name, rule in LIBRARY.items() if name not in own)]


def _conversion(start: Version, trail: Trail) -> list[str]:
    old, new = start.graph, trail.graph
    pairs = {"opset": (old.opset, new.opset), "IR version": (old.ir_version, new.ir_version)}
    changes = [f"{name} {was} to {now}" for name, (was, now) in pairs.items() if was != now]
    return [f"Went from {' and from '.join(changes)}."] if changes else []
