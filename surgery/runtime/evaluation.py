"""Evaluates a plan on one sample as a build system would: only what is not known yet runs.

A value's token is a hash of the sample's bytes and of the segments that led to it, so a changed
sample or an edit can never meet an old result. Graph optimisation is off, which makes every value
independent of where the cuts lie.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from surgery.forks import new_lock
from surgery.graph.lineage import Feed
from surgery.graph.structure import Tensor
from surgery.runtime.segments import Segment

Token = bytes


class ValueCache:
    """Drops the least recently used arrays to stay under `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self.limit, self._size = limit, 0
        self._arrays: OrderedDict[Token, np.ndarray[Any, Any]] = OrderedDict()
        self._lock = new_lock()

    def get(self, token: Token) -> Any:
        with self._lock:
            if token in self._arrays:
                self._arrays.move_to_end(token)
            return self._arrays.get(token)

    def put(self, token: Token, value: Any) -> None:
        with self._lock:
            if isinstance(value, np.ndarray) and token not in self._arrays:
                value.flags.writeable = False
                self._arrays[token] = value
                self._size += value.nbytes + _ENTRY_BYTES
            while self._size > self.limit and self._arrays:
                self._size -= self._arrays.popitem(last=False)[1].nbytes + _ENTRY_BYTES


_ENTRY_BYTES = 400
CACHE = ValueCache(512 << 20)
MOST_HELD_BYTES = 1 << 30


def token_of(value: Any) -> Token:
    if isinstance(value, np.ndarray) and value.dtype != object:
        content = xxhash.xxh3_128_digest(
            np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
        )
        return xxhash.xxh3_128_digest(content + repr((value.dtype.num, value.shape)).encode())
    if isinstance(value, list | tuple):
        return xxhash.xxh3_128_digest(b"[" + b"".join(map(token_of, value)))
    return xxhash.xxh3_128_digest(
        ascii(value.tolist() if isinstance(value, np.ndarray) else value).encode()
    )


class Evaluation:
    """`keeps` holds the ids of the tensors that are worth caching; None stands for all.

    With `cuts_off`, edited segments run at once, to see if they still give the baseline's values.
    If it `lets_go`, a large run drops used-up values, to be made again if needed.
    """

    def __init__(
        self,
        plan: Sequence[Segment],
        feed: Feed,
        baseline: "Evaluation | None" = None,
        keeps: set[int] | None = None,
        cuts_off: bool = True,
        lets_go: bool = False,
    ) -> None:
        self._baseline, self._keeps = baseline, keeps
        self._values: dict[int, Any] = dict(feed)
        self._makers: dict[int, Segment] = {}
        self._waiting, self._made_bytes, self._lets_go = set(plan), 0, lets_go
        shared = baseline._values if baseline else {}
        self.tokens: dict[int, Token] = {
            key: baseline.tokens[key] if baseline and shared.get(key) is value else token_of(value)
            for key, value in feed.items()
        }
        self.fingerprint = b"".join(self.tokens.values())
        for segment in plan:
            given = [self.tokens[tensor.id] for tensor in segment.inputs]
            stem = xxhash.xxh3_128_digest(b"".join([segment.serial.to_bytes(8), *given]))
            for at, tensor in enumerate(segment.outputs):
                self.tokens[tensor.id], self._makers[tensor.id] = stem + at.to_bytes(4), segment
            if baseline and cuts_off:
                self._adopt_equal_results(segment, baseline)

    def _adopt_equal_results(self, segment: Segment, baseline: "Evaluation") -> None:
        """Where an edited segment gives what the baseline's gave, nothing after it runs again."""
        if any(self.tokens[t.id] != baseline.tokens.get(t.id) for t in segment.inputs):
            return
        for tensor in segment.outputs:
            theirs = baseline.tokens.get(tensor.id)
            if theirs not in (None, self.tokens[tensor.id]) and _same_bits(
                self[tensor], baseline[tensor]
            ):
                self.tokens[tensor.id] = theirs or b""
                self._values[tensor.id] = baseline[tensor]

    def __getitem__(self, tensor: Tensor) -> Any:
        if tensor.id not in self._values:
            token, baseline = self.tokens[tensor.id], self._baseline
            shared = baseline and baseline.tokens.get(tensor.id) == token
            cached = baseline[tensor] if baseline and shared else CACHE.get(token)
            if cached is None:
                self._run(self._makers[tensor.id])
            else:
                self._values[tensor.id] = cached
        return self._values[tensor.id]

    def _run(self, segment: Segment) -> None:
        results = segment.run({tensor.id: self[tensor] for tensor in segment.inputs})
        for tensor, value in zip(segment.outputs, results, strict=True):
            self._values[tensor.id] = value
            if self._keeps is None or tensor.id in self._keeps:
                CACHE.put(self.tokens[tensor.id], value)
        self._waiting.discard(segment)
        self._made_bytes += sum(getattr(value, "nbytes", 0) for value in results)
        if self._lets_go and self._made_bytes > MOST_HELD_BYTES:
            needed = {tensor for later in self._waiting for tensor in later.inputs}
            self.forget([t for t in segment.inputs if t.id in self._makers and t not in needed])

    def forget(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            self._values.pop(tensor.id, None)


def _same_bits(one: Any, other: Any) -> bool:
    """0.0 and -0.0 differ, as a later division tells them apart."""
    if not isinstance(one, np.ndarray) or not isinstance(other, np.ndarray) or one.dtype == object:
        return False
    same_form = (one.dtype, one.shape) == (other.dtype, other.shape)
    return same_form and np.array_equal(
        one.reshape(-1).view(np.uint8), other.reshape(-1).view(np.uint8)
    )
