"""Checks that exact rewrites were exact, and finds the rule at fault if one was not."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from surgery.drift.aligning import Sampled
from surgery.drift.comparing import Settings, compare
from surgery.drift.layers import can_read
from surgery.drift.metrics import measure
from surgery.drift.observing import observed
from surgery.drift.randomness import random_tensors
from surgery.drift.report import Drift
from surgery.drift.running import Budget
from surgery.errors import RunError, SampleError
from surgery.graph.index import index_of
from surgery.graph.lineage import followed
from surgery.graph.structure import Graph, Tensor
from surgery.repair.trail import Limits, Step, Trail
from surgery.runtime.sessions import Session, part_of

CHECKED_SAMPLES = 4


class Checked(NamedTuple):
    """`drift` is None if nothing changed. `limits` bans the rules that were found at fault."""

    trail: Trail
    limits: Limits
    drift: Drift | None
    notes: list[str]


def checked(search: Callable[[Limits], Trail], limits: Limits, sampled: Sampled | None) -> Checked:
    """Search again without any rule that proves to change the numbers."""
    notes: list[str] = []
    while (trail := search(limits)).steps:
        drift, sampled = _drift(trail, sampled)
        if drift.verdict in ("identical", "rounding"):
            return Checked(trail, limits, drift, notes)
        fault = _first_fault(trail, sampled, limits)
        if fault is None:
            return Checked(trail, limits, drift, [*notes, _explained(drift)])
        limits = dataclasses.replace(limits, banned=limits.banned | {fault[0]})
        notes.append("Dropped {}, which should be exact, as {}".format(*fault))
    return Checked(trail, limits, None, notes)


def _drift(trail: Trail, sampled: Sampled | None) -> tuple[Drift, Sampled | None]:
    """Synthetic inputs stand in for samples that do not suit the model's new shapes."""
    budget = Budget(samples=CHECKED_SAMPLES)
    try:
        drift = compare(trail.start, trail.version, Settings(sampled, budget=budget))
    except SampleError:
        if sampled is None:
            raise
        return _drift(trail, None)
    return (drift, sampled) if drift.checked or sampled is None else _drift(trail, None)


def _explained(drift: Drift) -> str:
    if drift.verdict == "inconclusive":
        return (
            f"The result is {'not fully checked' if drift.outputs else 'unchecked'}. {drift.cause}"
        )
    return (
        "Each rewrite is within rounding where it applies, but on these samples the model "
        "magnifies rounding, so that the outputs differ by more."
    )


def _first_fault(trail: Trail, sampled: Sampled | None, limits: Limits) -> tuple[str, str] | None:
    try:
        sampled = sampled or Sampled.synthetic(trail.start)
        faults = (fault for step in trail.steps for fault in _faults(step, sampled))
        return next((fault for fault in faults if fault[0] not in limits.banned), None)
    except RunError:  # The model could not run before the step, either.
        return None


class _Region(NamedTuple):
    """One rewrite, as far as the main graph shows it. The tensors are those of the old version."""

    maker: str
    label: str
    inputs: list[Tensor]
    outputs: list[Tensor]


def _faults(step: Step, sampled: Sampled) -> Iterator[tuple[str, str]]:
    """Feed each rewrite's new nodes the old version's values, so that it answers for itself."""
    assert step.version.parent
    old, new = step.version.parent.graph, step.version.graph
    now = {tensor.id: tensor for tensor in new.main.defined()}

    def heir(tensor: Tensor) -> Tensor | None:
        return now.get(followed(tensor.id, [step.version.change]))

    regions = [region for region in _regions(old, step) if any(map(heir, region.outputs))]
    wanted = list(dict.fromkeys(t for region in regions for t in region.inputs + region.outputs))
    for run in observed(step.version.parent, wanted, sampled, CHECKED_SAMPLES) if wanted else ():
        known = dict(zip(wanted, run, strict=True))
        for region in regions:
            feed = {t: known[old] for old in region.inputs if (t := heir(old))}
            expected = {t: known[old] for old in region.outputs if (t := heir(old))}
            if fault := _fault(new, feed, expected):
                yield region.maker, f"at {region.label} {fault}"


def _regions(old: Graph, step: Step) -> Iterator[_Region]:
    index, random = index_of(old), random_tensors(old)
    feeds = [port.tensor for port in old.main.feeds]
    for maker, rewrite in step.rewrites:
        nodes = dict.fromkeys(top for node in rewrite.old for top in index.top_level(node))
        made = [tensor for node in nodes for tensor in node.writes]
        read = [t for node in nodes for t in node.reads if t not in made and not index.constant(t)]
        outputs = [tensor for tensor in made if can_read(old, tensor) and tensor not in random]
        inputs = [tensor for tensor in read + feeds if can_read(old, tensor) or tensor in feeds]
        if rewrite.old:
            yield _Region(maker.name, rewrite.old[-1].label, inputs, outputs)


def _fault(graph: Graph, feed: dict[Tensor, Any], expected: dict[Tensor, Any]) -> str:
    try:
        session = Session(part_of(graph, list(expected), feed))
        results = session.run({tensor.id: value for tensor, value in feed.items()})
    except RunError as error:
        return f"its result does not run: {error}"
    for reference, result in zip(expected.values(), results, strict=True):
        if (drift := measure("", reference, result, 0)).verdict == "drifted":
            return f"{drift.mismatch or f'it is off by {drift.max_abs:.3g}'}."
    return ""
