"""Works through samples on every core, in order, with only a few in memory at a time."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tqdm.auto import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")
_QUIET_SECONDS = 2


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """One sample per core beats all cores on one sample. A stop drops what has not begun."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    pool, pending = ThreadPoolExecutor(cores), deque[Future[Result]]()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def progress(total: int, unit: str, shown: bool = True) -> Any:
    """Return a bar that appears only once a run has proved long."""
    return tqdm(total=total, unit=unit, delay=_QUIET_SECONDS, leave=False, disable=not shown)
