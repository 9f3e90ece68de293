"""Runs slow work off the kernel's thread. Newer work cancels older."""

import contextlib
import threading
import time
from collections.abc import Callable

from surgery.runtime.working import watching

_SECONDS_BETWEEN_REPORTS = 0.2


class CancelledError(BaseException):
    """Ends a job. As with an interrupt, nothing on the way may take it for a failure."""


class Job:
    def __init__(self, lock: threading.RLock) -> None:
        self._lock, self.is_cancelled = lock, False

    def check(self) -> None:
        if self.is_cancelled:
            raise CancelledError

    def publish(self, show: Callable[[], object]) -> None:
        """Whoever cancels holds the same lock, so a stale result can never slip through."""
        with self._lock:
            self.check()
            show()


class Lane:
    """One job at a time. `on_error` gets what a job raised, unless it was cancelled by then."""

    def __init__(self, lock: threading.RLock, on_error: Callable[[Exception], None]) -> None:
        self._lock, self._on_error = lock, on_error
        self._job: Job | None = None
        self._thread: threading.Thread | None = None

    def cancel(self) -> None:
        with self._lock:
            if self._job:
                self._job.is_cancelled = True

    def start(
        self,
        work: Callable[[Job], None],
        on_progress: Callable[[int, int, str], object] = lambda *_: None,
    ) -> None:
        with self._lock:
            self.cancel()
            job = self._job = Job(self._lock)
            self._thread = threading.Thread(
                target=self._run, args=(job, work, on_progress), daemon=True
            )
            self._thread.start()

    def _run(
        self, job: Job, work: Callable[[Job], None], on_progress: Callable[[int, int, str], object]
    ) -> None:
        last = time.monotonic()

        def report(done: int, total: int, unit: str) -> None:
            nonlocal last
            job.check()
            if time.monotonic() > last + _SECONDS_BETWEEN_REPORTS:
                last = time.monotonic()
                job.publish(lambda: on_progress(done, total, unit))

        with contextlib.suppress(CancelledError), watching(report):
            try:
                job.publish(lambda: None)  # Waits until whoever started it has shown their part.
                work(job)
            except Exception as error:  # A thread's traceback would land in some other cell.
                failure = error
                job.publish(lambda: self._on_error(failure))

    @property
    def is_busy(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def join(self) -> None:
        if self._thread:
            self._thread.join()
