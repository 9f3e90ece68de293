"""The inputs that a refit learns from: the user's samples and, for pictures, variations of them."""

from collections.abc import Sequence

import numpy as np

from surgery.drift.aligning import Sampled, paired_feeds
from surgery.errors import SampleError
from surgery.graph.lineage import Feed, Version
from surgery.runtime.feeding import batch_size, in_batches
from surgery.runtime.samples import Samples
from surgery.runtime.thumbnails import picture_axes

FEWEST_SAMPLES, MOST_SAMPLES = 16, 768
HELD_OUT_EVERY, _VARIATIONS = 8, 3
_MOST_BYTES = 400 << 20


def held_out_step(count: int, needed: float) -> int:
    """Return which samples to hold out, as every nth, to have those needed: at most half."""
    step = int(count // needed)
    return min(step, HELD_OUT_EVERY) if step >= 2 else HELD_OUT_EVERY


def split(sampled: Sampled | None, every: int = HELD_OUT_EVERY) -> tuple[Sampled, Sampled]:
    """Return the samples to fit on, and every so many to report on."""
    if sampled is None or sampled.samples.synthetic:
        raise SampleError(
            "Healing learns from real samples. Give a few hundred; they need no labels."
        )
    samples = sampled.samples
    if len(samples) < FEWEST_SAMPLES:
        raise SampleError(
            f"Healing needs at least {FEWEST_SAMPLES} samples, and a few hundred are better."
        )
    if samples.state:
        raise SampleError("Healing takes samples in any order, so give each its state as an input.")
    fitted = [at for at in range(len(samples)) if (at + 1) % every]
    spread = fitted[:: -(-len(fitted) // MOST_SAMPLES)]
    held_out: Samples = samples[every - 1 :: every]
    return sampled._replace(samples=samples.picked(spread)), sampled._replace(samples=held_out)


class Material:
    """Item `i` is a feed for the teacher and one for the student. The unvaried ones come first."""

    def __init__(self, teacher: Version, student: Version, sampled: Sampled) -> None:
        self._real: list[tuple[Feed, Feed]] = []
        size = 0
        for paired, _ in paired_feeds(teacher, student, sampled, None):
            sides = (
                in_batches(f, batch_size(v.graph))
                for f, v in ((paired.before, teacher), (paired.after, student))
            )
            self._real += zip(*sides, strict=True)
            if (
                size := size + sum(getattr(x, "nbytes", 0) for x in paired.after.values())
            ) > _MOST_BYTES:
                break
        feeds = [feed for pair in self._real for feed in pair]
        shapes = {getattr(x, "shape", ()) for feed in feeds for x in feed.values()}
        self._axes = picture_axes(shapes.pop()) if len(shapes) == 1 and len(feeds[0]) == 1 else None

    @property
    def real_count(self) -> int:
        return len(self._real)

    def __len__(self) -> int:
        varied = min(self.real_count * _VARIATIONS, MOST_SAMPLES) if self._axes else 0
        return max(self.real_count, varied)

    def __getitem__(self, at: int) -> Sequence[Feed]:
        """A mirror image, and then pictures joined from two. The teacher has an answer for any."""
        round_, own = divmod(at, self.real_count)
        if not round_ or not self._axes:
            return self._real[own]
        generator, axes = np.random.default_rng(at), self._axes
        # A partner five places on lies in the same fold of the regression.
        other = self._real[
            (own + 5 * int(generator.integers(1, 20))) % (self.real_count // 5 * 5 or 1)
        ]
        axis, share = axes[generator.integers(2)], generator.uniform(0.3, 0.7)

        def varied(x: np.ndarray, partner: np.ndarray) -> np.ndarray:
            if round_ == 1:
                return np.ascontiguousarray(np.flip(x, axes[1]))
            cut = [int(x.shape[axis] * share)]
            return np.concatenate(
                [np.split(partner, cut, axis)[0], np.split(x, cut, axis)[1]], axis
            )

        return [
            {k: varied(x, theirs[k]) for k, x in feed.items()}
            for feed, theirs in zip(self._real[own], other, strict=True)
        ]

    def is_held_back(self, at: int) -> bool:
        return at % self.real_count % 5 == 4
