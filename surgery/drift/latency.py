"""How long one run takes on this computer's CPU, before and after."""

import statistics
import time
from typing import NamedTuple

from surgery.drift.aligning import paired_feeds
from surgery.drift.running import Comparison
from surgery.runtime.feeding import batch_size, in_batches
from surgery.runtime.sessions import Session, part_of

_FEWEST_RUNS, _SECONDS = 5, 0.5


class Latency(NamedTuple):
    """Median milliseconds."""

    before: float
    after: float


def measure_latency(comparison: Comparison) -> Latency:
    versions = comparison.baseline, comparison.edited
    paired, _ = next(paired_feeds(*versions, comparison.sampled, comparison.baseline_sampled))
    sides = [
        (
            Session(part_of(graph, [tensor for tensor, _ in graph.main.outputs]), optimised=True),
            in_batches(feed, batch_size(graph))[0],
        )
        for graph, feed in ((versions[0].graph, paired.before), (versions[1].graph, paired.after))
    ]
    times: tuple[list[float], list[float]] = ([], [])
    deadline = time.monotonic() + _SECONDS
    while len(times[0]) <= _FEWEST_RUNS or time.monotonic() < deadline:
        for (session, feed), taken in zip(sides, times, strict=True):  # In turn, to share any load.
            start = time.perf_counter()
            session.run(feed)
            taken.append(1000 * (time.perf_counter() - start))
    return Latency(*(statistics.median(taken[1:]) for taken in times))
