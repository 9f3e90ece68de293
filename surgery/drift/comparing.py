"""Compares the outputs of versions with those of their baseline, and weighs the evidence."""

import copy
import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import xxhash

from surgery.drift import evidence
from surgery.drift.aligning import Sampled, paired_outputs, synthetic_for
from surgery.drift.classification import Predictions, class_scores, looks_like_scores
from surgery.drift.metrics import TensorDrift, least_scale
from surgery.drift.randomness import random_tensors
from surgery.drift.report import Drift
from surgery.drift.running import UNLIMITED, Budget, Comparison, Job, Pairs, Run
from surgery.drift.tasks import Metric
from surgery.errors import RunError, SampleError
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.lineage import Version
from surgery.graph.structure import Tensor
from surgery.runtime.providers import Compiler
from surgery.wording import listed


class Settings(NamedTuple):
    """How to compare."""

    sampled: Sampled | None
    baseline_sampled: Sampled | None = None
    budget: Budget = UNLIMITED
    metrics: Mapping[str, Metric] | None = None
    provider: Compiler | None = None
    executor: Any = None


def compare(baseline: Version, edited: Version, settings: Settings) -> Drift:
    return compare_each(baseline, [edited], settings)[0]


def compare_each(baseline: Version, versions: Iterable[Version], settings: Settings) -> list[Drift]:
    """The versions take the same inputs. Each sample is read, and run on the baseline, once."""
    drifts, tallies, job = [], [], None
    for edited in versions:
        drifts.append(drift := Drift())
        try:
            sampled = settings.sampled or synthetic_for(baseline, edited)
            settings = settings._replace(sampled=sampled)
            comparison = Comparison(
                baseline,
                edited,
                sampled,
                settings.baseline_sampled,
                settings.budget,
                settings.provider,
            )
            if (tally := _Tally(drift, comparison)).pairs:
                job = job or Job[_Partial](comparison, [old for old, _ in tally.pairs], caches=True)
                job.add(
                    edited, [new for _, new in tally.pairs], tally.scorer(settings.metrics or {})
                )
                tallies.append(tally)
        except RunError as error:
            drift.obstacle = str(error)
    if job:
        _run(job, tallies, settings.executor)
    return drifts


def harm_done(parent: Version, edited: Version) -> str:
    """Describe what an edit that should be exact breaks on synthetic inputs, if anything."""
    drift = compare(parent, edited, Settings(None))
    if drift.verdict == "drifted":
        return f"the model gives other results. {drift.cause}".strip()
    once = Settings(None, budget=Budget(samples=1))
    return drift.obstacle if not drift.checked and compare(parent, parent, once).checked else ""


class _Partial(NamedTuple):
    """What one run found."""

    outputs: list[TensorDrift]
    lively: set[str]
    predictions: Predictions
    note: str
    fingerprint: bytes
    metrics: dict[str, float]


def _run(job: Job[_Partial], tallies: list["_Tally"], executor: Any) -> None:
    try:
        for results, read in tallies[0].comparison.results(job, executor):
            for tally, result in zip(tallies, results, strict=True):
                tally.add(result, read)
            if all(tally.stopped for tally in tallies):
                break
    except RunError as error:
        for tally in tallies:
            tally.add(error, 0)
    for tally in tallies:
        if not tally.stopped:
            try:
                tally.finish()
            except RunError as error:
                tally.add(error, 0)


class _Tally:
    """Merges the runs of one version into its report."""

    def __init__(self, drift: Drift, comparison: Comparison) -> None:
        self.comparison, self.stopped, self._drift = comparison, False, drift
        self._seen, self._runs, self._lively = xxhash.xxh3_128(), 0, set[str]()
        samples = comparison.sampled.samples
        drift.available, drift.synthetic = len(samples), samples.synthetic
        drift.provider = comparison.provider.provider if comparison.provider else ""
        self.pairs, unmatched = paired_outputs(comparison.baseline, comparison.edited)
        if unmatched:
            names = listed(repr(tensor.name) for tensor in unmatched)
            message = f"The baseline has nothing to compare {names} with."
            if len(self.pairs) < len(comparison.baseline.graph.main.outputs):
                drift.obstacle = message
            else:
                drift.notes.append(message)

    def scorer(self, metrics: Mapping[str, Metric]) -> functools.partial[_Partial]:
        index, samples = index_of(self.comparison.baseline.graph), self.comparison.sampled.samples
        labelled = samples.labels is not None
        scores = {old for old, _ in self.pairs if labelled or looks_like_scores(index, old)}
        floors = [least_scale(index, old) for old, _ in self.pairs]
        return functools.partial(
            _compare_run, self.pairs, floors, scores, samples.class_count, metrics
        )

    def add(self, partial: _Partial | RunError, read: int) -> None:
        drift = self._drift
        if self.stopped:
            return
        if isinstance(partial, RunError):
            self.stopped, drift.obstacle = True, str(partial)
            return
        self._runs, drift.checked = self._runs + 1, read
        for name, value in partial.metrics.items():
            drift.metrics[name] = (
                drift.metrics.get(name, 0) * (self._runs - 1) + value
            ) / self._runs
        for output in partial.outputs:
            drift.outputs.setdefault(output.name, TensorDrift(output.name)).merge(output)
        drift.predictions.merge(partial.predictions)
        drift.notes += [partial.note] if partial.note and partial.note not in drift.notes else []
        self._lively |= partial.lively
        self._seen.update(partial.fingerprint)

    def finish(self) -> None:
        """A verdict is never better than its evidence."""
        drift = self._drift
        again = dataclasses.replace(self.comparison, budget=Budget(samples=drift.checked))
        drift.repeat = functools.partial(_unchanged, again, self._seen.digest())
        random = random_tensors(again.baseline.graph)
        for before, after in self.pairs:
            # Where sizes follow from the data, the random numbers may decide those too.
            is_sized = analysis_of(again.baseline.graph).type(before).sizes is not None
            if before in random and not (is_sized and drift.outputs[after.name].mismatch):
                del drift.outputs[after.name]
                drift.predictions = Predictions()
                drift.obstacle = (
                    f"{random[before].label} draws random numbers, so any two runs differ."
                )
        if drift.passed and again.baseline is not again.edited:
            lively = [new for _, new in self.pairs if new.name in self._lively]
            drift.obstacle = evidence.doubt(dataclasses.replace(again, provider=None), lively)


def _compare_run(
    pairs: Pairs,
    floors: list[float],
    scores: set[Tensor],
    class_count: int | None,
    metrics: Mapping[str, Metric],
    run: Run,
) -> _Partial:
    """The first output that is a classification is scored."""
    outputs, lively, predictions, note = [], set(), Predictions(), ""
    for (old, new), floor in zip(pairs, floors, strict=True):
        values = run.before[old], run.after[new]
        outputs.append(run.measure(new.name, *values, floor))
        if outputs[-1].verdict != "drifted" and evidence.is_lively(values[0], floor):
            lively.add(new.name)
        if old not in scores or predictions.rows:
            continue
        before, after = map(class_scores, values)
        if before is None or after is None or before.shape != after.shape:
            continue
        numbered = class_count in (None, before.shape[1])
        batch = run.batch if numbered else run.batch._replace(labels=None)
        predictions = Predictions.of(before, after, batch, run.first_sample)
        if not numbered:
            note = (
                f"No accuracy: {class_count} class folders cannot number the model's "
                f"{before.shape[1]} classes. Pass images(..., classes=)."
            )
    figures = {name: _apply(metric, pairs, run) for name, metric in metrics.items()}
    return _Partial(outputs, lively, predictions, note, run.fingerprint, figures)


def _apply(metric: Metric, pairs: Pairs, run: Run) -> float:
    before = {new.name: copy.copy(run.before[old]) for old, new in pairs}
    return float(metric(before, {new.name: copy.copy(run.after[new]) for _, new in pairs}))


def _unchanged(comparison: Comparison, fingerprint: bytes) -> Comparison:
    seen = xxhash.xxh3_128()
    for part in comparison.each_run([], lambda run: run.fingerprint):
        seen.update(part)
    if seen.digest() != fingerprint:
        raise SampleError(
            "The samples have changed since this report was made. Call drift() again."
        )
    return comparison
