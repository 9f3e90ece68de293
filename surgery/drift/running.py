"""Runs two versions side by side over the samples, and hands each run to a function."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from surgery.drift.aligning import Paired, Sampled, paired_feeds
from surgery.errors import RunError
from surgery.graph.lineage import Feed, Version
from surgery.graph.structure import Graph, Tensor
from surgery.runtime.evaluation import Evaluation
from surgery.runtime.feeding import batch_size, row_count
from surgery.runtime.segments import Segment, workspace_of
from surgery.runtime.working import in_parallel, progress

Result = TypeVar("Result")
# Later runs cache only their outputs, so that a long set does not push out what edits reuse.
_RUNS_FULLY_CACHED = 64


class Budget(NamedTuple):
    samples: float = math.inf
    seconds: float = math.inf


UNLIMITED = Budget()
GLANCE = Budget(samples=64, seconds=2)


class Side:
    """One version's values for one run, which is several if its batch size is smaller."""

    def __init__(self, parts: list[Evaluation], paired: Paired) -> None:
        self.parts, self._batch = parts, paired.batch

    def __getitem__(self, tensor: Tensor) -> Any:
        try:
            values = [part[tensor] for part in self.parts]
            value = values[0] if len(values) == 1 else np.concatenate(values)
        except ValueError:
            raise RunError(
                f"{tensor.name!r} has no batch axis, so batch sizes cannot be compared."
            ) from None
        batched = isinstance(value, np.ndarray) and value.shape[:1] == (
            row_count(self._batch.feed),
        )
        return value[: self._batch.rows] if batched and self._batch.rows else value

    def forget(self, tensors: Sequence[Tensor]) -> None:
        for part in self.parts:
            part.forget(tensors)


class Run(NamedTuple):
    before: Side
    after: Side
    labels: Any
    first_sample: int
    fingerprint: bytes  # Of the inputs.


@dataclass(frozen=True)
class Comparison:
    """Two versions, and the samples to run them on."""

    baseline: Version
    edited: Version
    sampled: Sampled
    baseline_sampled: Sampled | None = None
    budget: Budget = UNLIMITED

    def each_run(
        self,
        pairs: Sequence[tuple[Tensor, Tensor]],
        function: Callable[[Run], Result],
        caches: bool = True,
    ) -> Iterator[tuple[Result, int]]:
        """Yield the result of each run in order, with how many samples have been read."""
        deadline = time.monotonic() + self.budget.seconds
        graphs = self.baseline.graph, self.edited.graph
        wanted = [[pair[at] for pair in pairs] for at in range(2)]
        plans = [
            workspace_of(v).plan(g, w)
            for v, g, w in zip((self.baseline, self.edited), graphs, wanted, strict=True)
        ]
        outputs = {tensor.id for pair in pairs for tensor in pair} if caches else set()

        def work(item: tuple[int, int, Paired, int]) -> tuple[Result, int]:
            number, first_sample, paired, read = item
            keeps = None if caches and number < _RUNS_FULLY_CACHED else outputs
            before = _evaluations(graphs[0], plans[0], paired.before, [], keeps)
            after = _evaluations(
                graphs[1], plans[1], paired.after, before if caches else [], outputs
            )
            inputs = b"".join(part.fingerprint for part in (*before, *after))
            run = Run(
                Side(before, paired), Side(after, paired), paired.batch.labels, first_sample, inputs
            )
            return function(run), read

        def numbered() -> Iterator[tuple[int, int, Paired, int]]:
            rows = 0
            feeds = paired_feeds(self.baseline, self.edited, self.sampled, self.baseline_sampled)
            for number, (paired, read) in enumerate(feeds):
                yield number, rows, paired, read
                rows += paired.batch.rows or (
                    read - rows if paired.batch.labels is None else len(paired.batch.labels)
                )
                if read >= self.budget.samples or time.monotonic() > deadline:
                    return

        with progress(len(self.sampled.samples), "sample", self.budget == UNLIMITED) as bar:
            for result, read in in_parallel(work, numbered()):
                bar.update(read - bar.n)
                yield result, read


def _evaluations(
    graph: Graph,
    plan: list[Segment],
    feed: Feed,
    baselines: list[Evaluation],
    keeps: set[int] | None,
) -> list[Evaluation]:
    feeds = in_batches(graph, feed)
    references: Sequence[Evaluation | None] = (
        baselines if len(baselines) == len(feeds) else [None] * len(feeds)
    )
    return [Evaluation(graph, plan, *pair, keeps) for pair in zip(feeds, references, strict=True)]


def in_batches(graph: Graph, feed: Feed) -> list[Feed]:
    size, rows = batch_size(graph), row_count(feed)
    if not size or rows <= size or rows % size:
        return [feed]
    return [{key: x[at : at + size] for key, x in feed.items()} for at in range(0, rows, size)]
