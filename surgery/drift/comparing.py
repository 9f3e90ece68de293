"""Compares the outputs of a version with those of its baseline, and weighs the evidence."""

import copy
import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

import xxhash

from surgery.drift import evidence
from surgery.drift.aligning import Sampled, paired_outputs, synthetic_for
from surgery.drift.classification import Predictions, class_scores, looks_like_scores
from surgery.drift.metrics import TensorDrift, measure
from surgery.drift.randomness import random_tensors
from surgery.drift.report import Drift
from surgery.drift.running import UNLIMITED, Budget, Comparison, Run
from surgery.drift.tasks import Metric
from surgery.errors import RunError, SampleError
from surgery.graph.index import index_of
from surgery.graph.lineage import Version
from surgery.graph.structure import Tensor
from surgery.wording import listed

Pairs = list[tuple[Tensor, Tensor]]


class _Partial(NamedTuple):
    """What one run found."""

    outputs: list[TensorDrift]
    predictions: Predictions
    note: str
    fingerprint: bytes
    metrics: dict[str, float]


def compare(
    baseline: Version,
    edited: Version,
    sampled: Sampled | None,
    baseline_sampled: Sampled | None = None,
    budget: Budget = UNLIMITED,
    metrics: Mapping[str, Metric] | None = None,
) -> Drift:
    drift = Drift()
    try:
        sampled = sampled or synthetic_for(baseline, edited)
        comparison = Comparison(baseline, edited, sampled, baseline_sampled, budget)
        _measure(drift, comparison, metrics or {})
    except RunError as error:
        drift.obstacle = str(error)
    return drift


def harm_done(parent: Version, edited: Version) -> str:
    """Describe what an edit that should be exact breaks on synthetic inputs, if anything."""
    drift = compare(parent, edited, None)
    if drift.verdict == "drifted":
        return f"the model gives other results. {drift.cause}".strip()
    stopped = not drift.checked and compare(parent, parent, None, budget=Budget(samples=1)).checked
    return drift.obstacle if stopped else ""


def _measure(drift: Drift, comparison: Comparison, metrics: Mapping[str, Metric]) -> None:
    samples = comparison.sampled.samples
    drift.available, drift.synthetic = len(samples), samples.synthetic
    pairs, unmatched = paired_outputs(comparison.baseline, comparison.edited)
    if unmatched:
        message = (
            f"The baseline has nothing to compare {listed(repr(t.name) for t in unmatched)} with."
        )
        if len(pairs) < len(comparison.baseline.graph.main.outputs):
            drift.obstacle = message
        else:
            drift.notes.append(message)
    if not pairs:
        return
    index, seen = index_of(comparison.baseline.graph), xxhash.xxh3_128()
    scores = {
        before
        for before, _ in pairs
        if samples.labels is not None or looks_like_scores(index, before)
    }
    work = functools.partial(_compare_run, pairs, scores, samples.class_count, metrics)
    for number, (partial, drift.checked) in enumerate(comparison.each_run(pairs, work), 1):
        for name, value in partial.metrics.items():
            drift.metrics[name] = (drift.metrics.get(name, 0) * (number - 1) + value) / number
        for output in partial.outputs:
            drift.outputs.setdefault(output.name, TensorDrift(output.name)).merge(output)
        drift.predictions.merge(partial.predictions)
        drift.notes += [partial.note] if partial.note and partial.note not in drift.notes else []
        seen.update(partial.fingerprint)
    same_samples = dataclasses.replace(comparison, budget=Budget(samples=drift.checked))
    drift.repeat = functools.partial(_unchanged, same_samples, seen.digest())
    _weigh(drift, same_samples, pairs)


def _compare_run(
    pairs: Pairs,
    scores: set[Tensor],
    class_count: int | None,
    metrics: Mapping[str, Metric],
    run: Run,
) -> _Partial:
    """The first output that is a classification is scored."""
    outputs, predictions, note = [], Predictions(), ""
    for old, new in pairs:
        values = run.before[old], run.after[new]
        outputs.append(measure(new.name, *values, run.first_sample))
        if old not in scores or predictions.rows:
            continue
        before, after = map(class_scores, values)
        if before is None or after is None or before.shape != after.shape:
            continue
        numbered = class_count in (None, before.shape[1])
        predictions = Predictions.of(
            before, after, run.labels if numbered else None, run.first_sample
        )
        if not numbered:
            note = (
                f"No accuracy: {class_count} class folders cannot number the model's "
                f"{before.shape[1]} classes. Pass images(..., classes=)."
            )
    figures = {name: _apply(metric, pairs, run) for name, metric in metrics.items()}
    return _Partial(outputs, predictions, note, run.fingerprint, figures)


def _apply(metric: Metric, pairs: Pairs, run: Run) -> float:
    before = {new.name: copy.copy(run.before[old]) for old, new in pairs}
    return float(metric(before, {new.name: copy.copy(run.after[new]) for _, new in pairs}))


def _unchanged(comparison: Comparison, fingerprint: bytes) -> Comparison:
    seen = xxhash.xxh3_128()
    for part, _ in comparison.each_run([], lambda run: run.fingerprint, caches=False):
        seen.update(part)
    if seen.digest() != fingerprint:
        raise SampleError(
            "The samples have changed since this report was made. Call drift() again."
        )
    return comparison


def _weigh(drift: Drift, comparison: Comparison, pairs: Pairs) -> None:
    """A verdict is never better than its evidence."""
    random = random_tensors(comparison.baseline.graph)
    for before, after in pairs:
        if before in random and not drift.outputs[after.name].mismatch:
            del drift.outputs[after.name]
            drift.predictions = Predictions()
            drift.obstacle = f"{random[before].label} draws random numbers, so any two runs differ."
    if drift.verdict not in ("identical", "rounding") or comparison.baseline is comparison.edited:
        return
    if scope := evidence.unvisited_scope(comparison):
        drift.obstacle = f"No sample enters {scope}, where the edit is. Give samples that do."
    elif not any(output.is_lively for output in drift.outputs.values()) and (
        node := evidence.drifting_edit(comparison)
    ):
        drift.obstacle = (
            f"The numbers part at {node!r}, and the outputs are too nearly constant on these "
            "samples to show it. Give samples to which the model responds."
        )
