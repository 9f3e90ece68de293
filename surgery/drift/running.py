"""Runs versions beside their baseline over the samples, and hands each run to a function."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from surgery.drift.aligning import Paired, Sampled, paired_feeds, state_loops
from surgery.drift.metrics import TOLERANCES, TensorDrift, measure
from surgery.drift.parts import Part
from surgery.errors import LimitError, RunError, SampleError, SurgeryError
from surgery.graph.lineage import Feed, Version
from surgery.graph.structure import Tensor
from surgery.runtime.evaluation import Evaluation
from surgery.runtime.feeding import Batch, batch_size, in_batches, row_count
from surgery.runtime.providers import Compiler
from surgery.runtime.segments import Segment, workspace_of
from surgery.runtime.sessions import part_of
from surgery.runtime.trip_limit import has_loop
from surgery.runtime.working import in_parallel, progress

Result = TypeVar("Result")
Pairs = Sequence[tuple[Tensor, Tensor]]
# Later runs cache only their outputs, so that a long set does not push out what edits reuse.
_RUNS_FULLY_CACHED = 64
# How long one run of a model with a Loop may take: for a display, and when it was asked for.
_BRIEF_PATIENCE_SECONDS, _PATIENCE_SECONDS = 5, 600


class Budget(NamedTuple):
    samples: float = math.inf
    seconds: float = math.inf


UNLIMITED = Budget()
GLANCE = Budget(samples=64, seconds=2)


class Side:
    """One version's values for one run, which is several if its batch size is smaller."""

    def __init__(self, parts: list[Evaluation], batch: Batch) -> None:
        self.parts, self._batch = parts, batch

    def __getitem__(self, tensor: Tensor) -> Any:
        return self._without_padding(self.whole(tensor))

    def whole(self, tensor: Tensor, axis: int = 0) -> Any:
        try:
            values = [part[tensor] for part in self.parts]
            return values[0] if len(values) == 1 else np.concatenate(values, axis)
        except ValueError:
            raise RunError(
                f"{tensor.name!r} has no batch axis, so batch sizes cannot be compared."
            ) from None

    def joined_like(self, tensor: Tensor, other: Any) -> Any:
        """The batch need not be the first axis, and a constant has none."""
        values = [part[tensor] for part in self.parts]
        own, wanted = getattr(values[0], "shape", ()), getattr(other, "shape", ())
        if own == wanted and all(np.array_equal(values[0], value) for value in values[1:]):
            return self._without_padding(values[0])
        longer = [
            at for at, sizes in enumerate(zip(own, wanted, strict=False)) if sizes[0] != sizes[1]
        ]
        return self._without_padding(self.whole(tensor, longer[0] if len(longer) == 1 else 0))

    def _without_padding(self, value: Any) -> Any:
        rows = (row_count(self._batch.feed),)
        batched = isinstance(value, np.ndarray) and value.shape[:1] == rows
        return value[: self._batch.rows] if batched and self._batch.rows else value

    def forget(self, tensors: Sequence[Tensor]) -> None:
        for part in self.parts:
            part.forget(tensors)


class Run(NamedTuple):
    before: Side
    after: Side
    batch: Batch
    first_sample: int
    fingerprint: bytes  # Of the inputs.
    least_tolerance: float

    def values(self, old: Tensor, new: Tensor) -> tuple[Any, Any]:
        """Return a tensor of each side. Several batches are joined to match the other's one."""
        if len(self.before.parts) == len(self.after.parts):
            return self.before[old], self.after[new]
        if len(self.before.parts) > len(self.after.parts):
            return self.before.joined_like(old, self.after.whole(new)), self.after[new]
        return self.before[old], self.after.joined_like(new, self.before.whole(old))

    def measure(self, name: str, before: Any, after: Any, parts: tuple[Part, ...]) -> TensorDrift:
        drift = measure(name, before, after, self.first_sample, parts)
        drift.tolerance = drift.tolerance and max(drift.tolerance, self.least_tolerance)
        return drift


@dataclass(frozen=True)
class Comparison:
    """Two versions, and the samples to run them on. The edited one may run on a `provider`."""

    baseline: Version
    edited: Version
    sampled: Sampled
    baseline_sampled: Sampled | None = None
    budget: Budget = UNLIMITED
    provider: Compiler | None = None

    def each_run(
        self, pairs: Pairs, function: Callable[[Run], Result], caches: bool = False
    ) -> Iterator[Result]:
        """Yield the result of each run, in order."""
        job = Job[Result](self, [old for old, _ in pairs], caches)
        job.add(self.edited, [new for _, new in pairs], function)
        for [result], _ in self.results(job):
            if isinstance(result, RunError):
                raise result
            yield result

    def results(
        self, job: "Job[Result]", executor: Any = None
    ) -> Iterator[tuple[list[Result | RunError], int]]:
        """Yield what each version of a job gives in each run, and how many samples were read."""
        samples, read = self.sampled.samples, 0
        total = int(min(len(samples), self.budget.samples))

        def while_waiting(seconds: float) -> None:
            report(read)  # A widget cancels the work from there.
            self._require_in_time(seconds)

        if executor is not None:
            stream = _on_cluster(executor, job, self._numbered(), self.sampled)
        else:
            stream = in_parallel(
                job,
                self._numbered(),
                one_at_a_time=bool(samples.state),
                while_waiting=while_waiting,
            )
        with progress(total, "sample", self.budget == UNLIMITED) as report:
            for results, read in stream:
                report(read)
                yield results, read

    def _require_in_time(self, seconds: float) -> None:
        is_brief = math.isfinite(self.budget.seconds)
        most = _BRIEF_PATIENCE_SECONDS if is_brief else _PATIENCE_SECONDS
        if seconds > most and (has_loop(self.baseline.graph) or has_loop(self.edited.graph)):
            advice = (
                "drift() waits longer." if is_brief else "Lower its count, or extract() a part."
            )
            raise LimitError(f"The model has a Loop, and one run took over {most} s. {advice}")

    def _numbered(self) -> Iterator["_Item"]:
        rows, deadline = 0, time.monotonic() + self.budget.seconds
        feeds = paired_feeds(self.baseline, self.edited, self.sampled, self.baseline_sampled)
        for number, (paired, read) in enumerate(feeds):
            choice = self.sampled.choice
            first = choice.positions[min(rows, read - 1)] if choice else rows
            yield _Item(paired, number, first, read)
            labels = paired.batch.labels
            rows += paired.batch.rows or (read - rows if labels is None else len(labels))
            if read >= self.budget.samples or time.monotonic() > deadline:
                return


class _Item(NamedTuple):
    paired: Paired
    number: int
    first_sample: int
    read: int


class _Program:
    """How one version runs. It carries that version's recurrent state from run to run."""

    def __init__(
        self,
        version: Version,
        wanted: list[Tensor],
        sampled: Sampled,
        provider: Compiler | None,
        lets_go: bool,
    ) -> None:
        graph = version.graph
        self._loops, self._batch_size = state_loops(sampled, version), batch_size(graph)
        self._carried: Feed = {}
        self._lets_go = lets_go
        self.wanted = {tensor.id for tensor in wanted}
        wanted = list(dict.fromkeys([*wanted, *self._loops.values()]))
        if provider and wanted:
            self._plan = [Segment(part_of(graph, wanted, static=True), provider)]
        else:
            self._plan = workspace_of(version).plan(graph, wanted)

    def start(
        self, feed: Feed, baselines: list[Evaluation], keeps: set[int] | None, cuts_off: bool
    ) -> list[Evaluation]:
        feeds = in_batches(feed | self._carried, self._batch_size)
        if self._loops and len(feeds) > 1:
            raise RunError("Recurrent state cannot be carried across a change of batch size.")
        references: Sequence[Evaluation | None] = (
            baselines if len(baselines) == len(feeds) else [None] * len(feeds)
        )
        parts = [
            Evaluation(self._plan, *pair, keeps, cuts_off, self._lets_go)
            for pair in zip(feeds, references, strict=True)
        ]
        if self._loops:
            self._carried = {key: parts[0][output] for key, output in self._loops.items()}
        return parts


class Job(Generic[Result]):
    """The work of one run: the baseline once, and versions that take the same inputs beside it.

    It holds no more of the models than it runs, and can be sent to another process.
    """

    def __init__(self, comparison: Comparison, wanted: list[Tensor], caches: bool) -> None:
        self._sampled, self._provider = comparison.sampled, comparison.provider
        self._caches = caches
        self._baseline = _Program(comparison.baseline, wanted, self._sampled, None, caches)
        self._others: list[tuple[_Program, Callable[[Run], Result]]] = []

    def add(
        self, version: Version, wanted: list[Tensor], function: Callable[[Run], Result]
    ) -> None:
        program = _Program(version, wanted, self._sampled, self._provider, self._caches)
        self._others.append((program, function))

    def __call__(self, item: _Item) -> tuple[list[Result | RunError], int]:
        paired, results = item.paired, list[Result | RunError]()
        keeps = self._baseline.wanted if self._caches else set()
        early = self._caches and item.number < _RUNS_FULLY_CACHED
        before = self._baseline.start(paired.before, [], None if early else keeps, False)
        tolerance = TOLERANCES[self._provider.precision] if self._provider else 0
        for program, function in self._others:
            try:
                keeps = program.wanted if self._caches and len(self._others) == 1 else set()
                after = program.start(paired.after, before, keeps, self._caches)
                inputs = b"".join(part.fingerprint for part in (*before, *after))
                sides = Side(before, paired.batch), Side(after, paired.batch)
                results.append(
                    function(Run(*sides, paired.batch, item.first_sample, inputs, tolerance))
                )
            except RunError as error:
                results.append(error)
            except MemoryError:
                results.append(LimitError("The values of one run do not fit in the memory."))
        return results, item.read

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sampled"}


def _on_cluster(
    executor: Any, job: Job[Result], items: Iterable[_Item], sampled: Sampled
) -> Iterator[tuple[list[Result | RunError], int]]:
    if not hasattr(executor, "register_plugin"):
        raise SurgeryError(
            f"executor= takes a dask.distributed Client, not a {type(executor).__name__}."
        )
    if sampled.samples.state:
        raise SampleError("Samples with recurrent state run in order. Leave out executor=.")
    from surgery.runtime.cluster import on_cluster  # Dask is an extra.

    return on_cluster(executor, job, items, len(sampled.samples))
