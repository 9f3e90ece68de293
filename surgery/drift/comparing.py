"""Compares the outputs of versions with those of their baseline, and weighs the evidence."""

import copy
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import xxhash

from surgery.drift import evidence
from surgery.drift.aligning import Sampled, paired_outputs, synthetic_for
from surgery.drift.classification import Predictions, class_scores, looks_like_scores
from surgery.drift.free_sizes import resized_samples
from surgery.drift.hidden_edits import is_unfilled
from surgery.drift.liveliness import Glimpse, Key, Liveliness, glimpses_of
from surgery.drift.metrics import TensorDrift
from surgery.drift.parts import Part, output_parts
from surgery.drift.randomness import random_tensors
from surgery.drift.report import Drift, Findings, OtherSizes
from surgery.drift.running import UNLIMITED, Budget, Comparison, Job, Pairs, Run
from surgery.drift.tasks import Metric
from surgery.errors import RunError, SampleError
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.lineage import Version
from surgery.graph.structure import Tensor
from surgery.graph.walking import downstream, upstream
from surgery.runtime.feeding import row_count
from surgery.runtime.providers import Compiler
from surgery.wording import listed

_MOST_RUNS_REMEMBERED = 100_000


class Settings(NamedTuple):
    """How to compare. Without `examines`, outputs that agree are taken at their word."""

    sampled: Sampled | None
    baseline_sampled: Sampled | None = None
    budget: Budget = UNLIMITED
    metrics: Mapping[str, Metric] | None = None
    provider: Compiler | None = None
    executor: Any = None
    examines: bool = True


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
            if (tally := _Tally(drift, comparison, settings.examines)).pairs:
                job = job or Job[_Partial](comparison, [old for old, _ in tally.pairs], caches=True)
                job.add(
                    edited, [new for _, new in tally.pairs], tally.scorer(settings.metrics or {})
                )
                tallies.append(tally)
        except RunError as error:
            drift.stop_at(error)
    if job:
        _run(job, tallies, settings.executor)
    return drifts


def can_run(version: Version, sampled: Sampled | None) -> bool:
    """Say whether a version runs on the first sample."""
    return bool(compare(version, version, Settings(sampled, budget=Budget(samples=1))).checked)


class _Partial(NamedTuple):
    """What one run found."""

    outputs: list[TensorDrift]
    glimpses: dict[Key, Glimpse]
    predictions: Predictions
    note: str
    fingerprint: bytes
    metrics: dict[str, float]
    rows: int
    scored: int | None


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

    def __init__(self, drift: Drift, comparison: Comparison, examines: bool) -> None:
        self.comparison, self.stopped, self._drift = comparison, False, drift
        self._examines = examines and comparison.baseline is not comparison.edited
        self._seen, self._rows, self._lively = xxhash.xxh3_128(), 0, Liveliness()
        self._distinct_runs: set[bytes] = set()
        samples = comparison.sampled.samples
        drift.available, drift.synthetic = len(samples), samples.synthetic
        if choice := comparison.sampled.choice:
            drift.available, drift.chosen = choice.total, True
        drift.provider = comparison.provider.provider if comparison.provider else ""
        self.pairs, unmatched = paired_outputs(comparison.baseline, comparison.edited)
        self._parts = [output_parts(comparison.baseline.graph, old) for old, _ in self.pairs]
        self._scored: int | None = None  # The id of the baseline's output that has an agreement.
        self._report_unpaired(unmatched)

    def _report_unpaired(self, unmatched: list[Tensor]) -> None:
        """An output may only go without a partner if an edit dropped or added it."""
        baseline, edited, drift = self.comparison.baseline, self.comparison.edited, self._drift
        compared = {old for old, _ in self.pairs}
        lost = [tensor for tensor, _ in baseline.graph.main.outputs if tensor not in compared]
        sentences = []
        if unmatched:
            names = listed(repr(tensor.name) for tensor in unmatched)
            sentences.append(f"The baseline has nothing to compare {names} with.")
        if lost:
            names = listed(repr(tensor.name) for tensor in lost)
            sentences.append(f"This model lacks the baseline's output {names}.")
        if lost and (unmatched or edited.changes_since(baseline) is None):
            drift.obstacle = " ".join(sentences)
        else:
            drift.notes += sentences

    def scorer(self, metrics: Mapping[str, Metric]) -> functools.partial[_Partial]:
        index, samples = index_of(self.comparison.baseline.graph), self.comparison.sampled.samples
        labelled = samples.labels is not None
        scores = {old for old, _ in self.pairs if labelled or looks_like_scores(index, old)}
        return functools.partial(
            _compare_run, self.pairs, self._parts, scores, samples.class_count, metrics
        )

    def add(self, partial: _Partial | RunError, read: int) -> None:
        drift = self._drift
        if self.stopped:
            return
        if isinstance(partial, RunError):
            self.stopped = True
            drift.stop_at(partial)
            return
        earlier_rows, self._rows, drift.checked = self._rows, self._rows + partial.rows, read
        for name, value in partial.metrics.items():
            total = drift.metrics.get(name, 0) * earlier_rows + value * partial.rows
            drift.metrics[name] = total / self._rows
        for output in partial.outputs:
            drift.outputs.setdefault(output.name, TensorDrift(output.name)).merge(output)
        drift.predictions.merge(partial.predictions)
        drift.notes += [partial.note] if partial.note and partial.note not in drift.notes else []
        self._lively.add(partial.glimpses)
        if partial.predictions.rows and partial.fingerprint not in self._distinct_runs:
            drift.distinct_predictions += partial.predictions.rows
            if len(self._distinct_runs) < _MOST_RUNS_REMEMBERED:
                self._distinct_runs.add(partial.fingerprint)
        self._scored = self._scored or partial.scored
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
        drift.unscored = self._unscored()
        if self._examines and not drift.obstacle:
            on_cpu = dataclasses.replace(again, provider=None)
            drift.examine = _Examination(on_cpu, list(self._witnesses()))
            drift.examine_if_passed()

    def _unscored(self) -> list[str]:
        """Return the outputs that neither lead to the scores nor follow from them."""
        scores = [old for old, _ in self.pairs if old.id == self._scored]
        if not scores or len(self.pairs) == 1:
            return []
        index = index_of(self.comparison.baseline.graph)
        in_line = (*upstream(index, scores), *downstream(index, scores))
        covered = {tensor for node in in_line for tensor in node.writes}
        return [new.name for old, new in self.pairs if old not in covered]

    def _witnesses(self) -> Iterator[evidence.Witness]:
        for (_, output), parts in zip(self.pairs, self._parts, strict=True):
            drift = self._drift.outputs[output.name]
            # A looser tolerance may pass an output that has plainly felt the edit.
            has_drifted = drift.verdict == "drifted"
            lively = [
                part
                for number, part in enumerate(parts)
                if has_drifted or (output.name, number) in self._lively
            ]
            is_empty = is_unfilled(self.comparison.edited.graph, output, drift)
            yield evidence.Witness(output, parts, lively, is_empty, has_drifted)


class _Examination:
    """The further checks that outputs which agree must stand. They run at most once."""

    def __init__(self, comparison: Comparison, witnesses: list[evidence.Witness]) -> None:
        self._comparison, self._witnesses = comparison, witnesses
        self._findings: Findings | None = None

    def __call__(self) -> Findings:
        if self._findings is None:
            try:
                doubt = evidence.doubt(self._comparison, self._witnesses)
            except RunError as error:
                doubt = str(error)
            self._findings = Findings(doubt, tuple(self._at_other_sizes()))
        return self._findings

    def _at_other_sizes(self) -> Iterator[OtherSizes]:
        """Only the sizes count that the baseline itself can run."""
        baseline, edited = self._comparison.baseline, self._comparison.edited
        for sampled, shapes, changes_all in resized_samples(self._comparison):
            drift = compare(baseline, edited, Settings(sampled, examines=False))
            if drift.checked or (not drift.is_beyond_limits and can_run(baseline, sampled)):
                yield OtherSizes(shapes, drift, sampled)
                if changes_all:
                    return


def _compare_run(
    pairs: Pairs,
    parts: list[tuple[Part, ...]],
    scores: set[Tensor],
    class_count: int | None,
    metrics: Mapping[str, Metric],
    run: Run,
) -> _Partial:
    """The first output that is a classification is scored."""
    outputs, predictions, note, scored = [], Predictions(), "", None
    glimpses: dict[Key, Glimpse] = {}
    for (old, new), own_parts in zip(pairs, parts, strict=True):
        values = run.values(old, new)
        outputs.append(run.measure(new.name, *values, own_parts))
        glimpses |= glimpses_of(new.name, own_parts, values[0])
        if old not in scores or predictions.rows:
            continue
        before, after = map(class_scores, values)
        if before is None or after is None or before.shape != after.shape:
            continue
        numbered = class_count in (None, before.shape[1])
        batch = run.batch if numbered else run.batch._replace(labels=None)
        predictions, scored = Predictions.of(before, after, batch, run.first_sample), old.id
        if not numbered:
            note = (
                f"No accuracy: {class_count} class folders cannot number the model's "
                f"{before.shape[1]} classes. Pass images(..., classes=)."
            )
    figures = {name: _apply(metric, pairs, run) for name, metric in metrics.items()}
    rows = _rows_in(run, pairs) if metrics else 1
    return _Partial(outputs, glimpses, predictions, note, run.fingerprint, figures, rows, scored)


def _rows_in(run: Run, pairs: Pairs) -> int:
    """The inputs' first axis is a batch only if an output has it too."""
    rows = run.batch.rows or row_count(run.batch.feed)
    firsts = (getattr(run.before[old], "shape", ())[:1] for old, _ in pairs)
    return rows if rows and (run.batch.rows or (rows,) in firsts) else 1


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
