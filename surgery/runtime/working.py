"""Works through samples on every core, in order, with only a few in memory at a time."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from tqdm.auto import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")
_QUIET_SECONDS = 2
_SECONDS_BETWEEN_LOOKS = 0.25


@dataclass
class _Brake:
    """Ends the calls that a pool's threads are in, which no interrupt reaches."""

    is_pulled: bool = False
    stops: set[Callable[[], object]] = field(default_factory=set)

    def pull(self) -> None:
        self.is_pulled = True
        for stop in self.stops.copy():
            stop()


_pool_brake: ContextVar[_Brake | None] = ContextVar("pool_brake", default=None)


def is_in_pool() -> bool:
    return _pool_brake.get() is not None


@contextlib.contextmanager
def on_stop(stop: Callable[[], object]) -> Iterator[None]:
    """Have a function called, from another thread, if this thread's pool stops meanwhile."""
    brake = _pool_brake.get() or _Brake()
    brake.stops.add(stop)
    try:
        if brake.is_pulled:
            stop()
        yield
    finally:
        brake.stops.discard(stop)


def in_parallel(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    one_at_a_time: bool = False,
    while_waiting: Callable[[float], object] = float,
) -> Iterator[Result]:
    """Yield the result for each item. One sample per core beats all cores on one sample.

    `while_waiting` gets the seconds that a slow result has taken so far, and may raise. That, an
    interrupt or leaving early drops what has not begun, and pulls the brake on the rest.
    """
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    threads, brake = 1 if one_at_a_time else cores, _Brake()
    pool = ThreadPoolExecutor(threads, initializer=_pool_brake.set, initargs=(brake,))
    pending = deque[Future[Result]]()

    def next_result() -> Result:
        future, start = pending.popleft(), time.monotonic()
        while not wait([future], _SECONDS_BETWEEN_LOOKS).done:
            while_waiting(time.monotonic() - start)
        return future.result()

    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield next_result()
        while pending:
            yield next_result()
    finally:
        brake.pull()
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
