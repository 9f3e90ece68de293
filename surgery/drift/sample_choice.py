"""Picks the few samples that an exact edit is checked on: extreme ones, and an even spread."""

import math

import numpy as np

from surgery.drift.aligning import Choice, Sampled
from surgery.graph.lineage import Feed
from surgery.runtime.feeding import batches
from surgery.runtime.working import in_parallel

# Pictures take long to decode, and all have about the same range.
_MOST_PICTURES_READ = 64
_MOST_VALUES_READ = 1 << 28
_SAMPLES_PER_TASK = 16


def telling_samples(sampled: Sampled, count: int) -> Sampled:
    """Return `count` samples. Those with recurrent state all stay, as they must run in order."""
    samples = sampled.samples
    if len(samples) <= count or samples.state or samples.synthetic:
        return sampled
    first = next(batches(samples, sampled.version.graph)).feed
    values = max(1, sum(getattr(x, "size", 1) for x in first.values()))
    most = _MOST_PICTURES_READ if samples.from_pictures else _MOST_VALUES_READ // values
    read = _spread(len(samples), max(count, most))

    def traits_of(start: int) -> list[list[float]]:
        positions = read[start : start + _SAMPLES_PER_TASK]
        return [_traits(b.feed) for b in batches(samples, sampled.version.graph, positions)]

    tasks = range(0, len(read), _SAMPLES_PER_TASK)
    traits = np.concatenate(list(in_parallel(traits_of, tasks)))
    varying = traits[:, traits.min(axis=0) < traits.max(axis=0)]
    extremes = list(dict.fromkeys(read[at] for at in varying.argmax(axis=0)))[: count - 2]
    others = [at for at in read if at not in extremes]
    chosen = sorted(extremes + [others[at] for at in _spread(len(others), count - len(extremes))])
    return Sampled(samples.picked(chosen), sampled.version, Choice(chosen, len(samples)))


def _spread(total: int, count: int) -> list[int]:
    """The first and the last are among them."""
    return list(np.linspace(0, total - 1, min(total, count)).round().astype(int).tolist())


def _traits(feed: Feed) -> list[float]:
    """Return, most telling first: how high, how low, how faint, how long, how short."""
    by_input = []
    for value in feed.values():
        is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size
        high, low = (float(value.max()), float(value.min())) if is_numeric else (0.0, 0.0)
        if math.isnan(high):
            high, low = math.inf, -math.inf
        size = getattr(value, "size", 0)
        by_input.append([high, -low, -max(high, -low), size, -size])
    return [trait for kind in zip(*by_input, strict=True) for trait in kind]
