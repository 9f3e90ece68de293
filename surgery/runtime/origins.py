"""Where samples came from, so that a script can read the next ones in the same way."""

import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

from surgery.runtime.images import Pictures
from surgery.runtime.samples import Samples, _Picked


class Origin(NamedTuple):
    """All the inputs that some samples were picked from, and the arguments of `Replay.samples`."""

    source: Any
    settings: dict[str, Any]

    def has_source_of(self, other: "Origin") -> bool:
        """Say whether both come from the same pictures, or from equal inputs."""
        mine, theirs = self.source, other.source
        if isinstance(mine, Pictures) or isinstance(theirs, Pictures):
            return getattr(mine, "paths", None) == getattr(theirs, "paths", None)
        pairs = ((mine[at], theirs[at]) for at in range(len(mine)))
        return mine is theirs or (
            len(mine) == len(theirs) and all(pickle.dumps(a) == pickle.dumps(b) for a, b in pairs)
        )


def origin_of(samples: Samples) -> Origin:
    source, numbers = samples._inputs, list(range(len(samples)))
    while isinstance(source, _Picked):
        source, numbers = source._source, [int(source._numbers[at]) for at in numbers]
    settings: dict[str, Any] = {}
    if isinstance(source, Pictures) and source.settings:
        settings["pictures"] = source.settings
    if samples.state:
        settings["state"] = dict(samples.state)
    if numbers != list(range(len(source))):
        settings |= {"picked": _as_range_if_even(numbers), "out_of": len(source)}
    return Origin(source, settings)


def _as_range_if_even(numbers: list[int]) -> Sequence[int]:
    step = numbers[1] - numbers[0] if len(numbers) > 1 else 1
    even = range(numbers[0], numbers[-1] + step, step or 1)
    return even if list(even) == numbers else numbers
