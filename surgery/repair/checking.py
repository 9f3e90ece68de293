"""Checks that exact rewrites were exact, and searches again without any that is at fault."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from surgery.drift.aligning import Sampled, paired_feeds
from surgery.drift.comparing import Settings, compare
from surgery.drift.report import Drift
from surgery.drift.running import Budget
from surgery.drift.sample_choice import telling_samples
from surgery.errors import RunError
from surgery.graph import walking
from surgery.graph.index import index_of
from surgery.graph.lineage import Version, followed
from surgery.repair.blaming import Finding, findings
from surgery.repair.trail import Limits, Trail
from surgery.wording import counted, listed

_REAL_SAMPLES, _SYNTHETIC_SAMPLES = 8, 2
_MOST_NARROWINGS = 3


class Checked(NamedTuple):
    """`drift` is None if nothing changed. `limits` rule out what was found at fault."""

    trail: Trail
    limits: Limits
    drift: Drift | None
    notes: list[str]


def checked(
    search: Callable[[Limits], Trail],
    limits: Limits,
    sampled: Sampled | None,
    excuses: Callable[[Trail], bool] = lambda trail: False,
) -> Checked:
    """A rule that is wrong anywhere is dropped everywhere.

    Rewrites that only round are undone where the model magnifies that, unless it is excused.
    """
    notes: list[str] = []
    undone: list[Finding] = []
    drift, narrowings = None, 0
    while (trail := search(limits)).steps:
        if drift is None:
            sampled = _few_samples(trail.start, sampled, notes)
        settings = Settings(sampled, budget=Budget(_count(sampled)))
        drift = compare(trail.start, trail.version, settings)
        if drift.passed:
            break
        resized = drift.failure_at_other_sizes
        fault, rounding = _blamed(trail, resized.sampled if resized else sampled, limits)
        if fault:
            limits = dataclasses.replace(limits, banned=limits.banned | {fault.region.maker})
            place = fault.region.nodes[-1].label
            notes.append(
                f"Dropped {fault.region.maker}, which is not exact: at {place} {fault.detail}"
            )
            continue
        if drift.verdict == "inconclusive":
            state = "not fully checked" if drift.outputs else "unchecked"
            notes.append(f"The result is {state}. {drift.cause}")
            break
        narrowings += 1
        suspects = (
            _before_divergence(trail, drift, rounding) if narrowings <= _MOST_NARROWINGS else []
        )
        origins, suspects = trail.origins(), suspects or rounding
        ids = {key for f in suspects for n in f.region.nodes for key in origins.get(n.id, [n.id])}
        if ids <= limits.kept or excuses(trail):
            notes.append("No rewrite is beyond rounding by itself, but the model magnifies that.")
            break
        limits, undone = limits.keeping(ids), undone + suspects
    if undone:
        names = listed(dict.fromkeys(finding.region.maker for finding in undone))
        sites = counted(len(undone), "site")
        notes.append(f"Dropped {names} at {sites}, where the model magnifies rounding.")
    return Checked(trail, limits, drift if trail.steps else None, notes)


def _count(sampled: Sampled | None) -> int:
    return _REAL_SAMPLES if sampled and not sampled.samples.synthetic else _SYNTHETIC_SAMPLES


def _few_samples(start: Version, sampled: Sampled | None, notes: list[str]) -> Sampled | None:
    """Synthetic inputs, for which None stands, replace only samples that suit no longer."""
    if sampled is None:
        return None
    few = telling_samples(sampled, _count(sampled))
    try:
        next(paired_feeds(start, start, few, None))
    except RunError:
        notes.append("The samples do not suit the model's new inputs, so synthetic ones were used.")
        return None
    return few


def _blamed(
    trail: Trail, sampled: Sampled | None, limits: Limits
) -> tuple[Finding | None, list[Finding]]:
    """Return the first rewrite that is wrong, if any is, and those before it that round."""
    rounding = {}
    try:
        given = sampled or Sampled.synthetic(trail.start)
        for found in (f for step in trail.steps for f in findings(step, given, _count(sampled))):
            if found.verdict == "drifted" and found.region.maker not in limits.banned:
                return found, []
            rounding[found.region.nodes] = found
    except RunError:  # The model could not run before the step, either.
        return None, []
    return None, list(rounding.values())


def _before_divergence(trail: Trail, drift: Drift, rounding: list[Finding]) -> list[Finding]:
    """Only what lies upstream of the first layer to drift can have caused that."""
    try:
        node = drift.worst_divergence() if rounding else None
    except RunError:  # Keeping every layer can take more memory than there is.
        return []
    if node is None:
        return []
    index, changes = index_of(trail.graph), [step.version.change for step in trail.steps]
    above = walking.upstream(index, index.nodes[node.id].writes)
    ids = {tensor.id for node in above for tensor in node.writes}
    return [f for f in rounding if any(followed(t.id, changes) in ids for t in f.region.outputs)]
