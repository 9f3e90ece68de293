"""Works through samples on every core, in order, with only a few in memory at a time."""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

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


Watcher = Callable[[int, int, str], None]  # Gets how many are done, of how many, of what.
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Send this thread's progress to a function, not a bar. It may raise to stop the work."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextlib.contextmanager
def progress(total: int, unit: str, shown: bool = True) -> Iterator[Callable[[int], object]]:
    """Give a function to tell how many are done. A bar appears once the work has proved long."""
    if watcher := _watcher.get():
        yield lambda done: watcher(done, total, unit)
        return
    with tqdm(total=total, unit=unit, delay=_QUIET_SECONDS, leave=False, disable=not shown) as bar:
        yield lambda done: bar.update(done - bar.n)
