"""Talks to a script in a child process, so that its crashes and endless runs are its own.

The script reads pickled requests from stdin, and writes one pickled answer for each to stdout.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from typing import Any

from surgery.forks import delaying_forks, new_lock
from surgery.scratch import ScratchFolder, clear_abandoned, temporary_root

_FOLDER_PREFIX = "surgery-child-"


class ChildError(Exception):
    """The child has ended. `status` is None if it was ended for taking too long."""

    def __init__(self, status: int | None, last_words: str) -> None:
        super().__init__(last_words)
        self.status = status


class Child:
    """It works in a temporary folder, and ends with this object."""

    def __init__(self, script: Path) -> None:
        self._lock, resources = new_lock(), contextlib.ExitStack()
        weakref.finalize(self, _close, resources, os.getpid())
        clear_abandoned(temporary_root(), _FOLDER_PREFIX)
        self._folder = ScratchFolder(temporary_root(), _FOLDER_PREFIX)
        resources.callback(self._folder.remove)
        # It is read through this handle, as a cleaner of temporary files may remove its name.
        log_path = self._folder.path / "log"
        log_path.touch()
        self._log = resources.enter_context(log_path.open(errors="replace"))
        # A fork in the meantime would hold the child's ends of the pipes open.
        with log_path.open("wb") as log, delaying_forks():
            # -P: a file beside the script must not stand in for a library.
            command, pipe = [sys.executable, "-P", str(script)], subprocess.PIPE
            # In a session of its own, it is spared when the user interrupts the kernel.
            self._process = subprocess.Popen(
                command,
                stdin=pipe,
                stdout=pipe,
                stderr=log,
                cwd=self._folder.path,
                start_new_session=True,
            )
        resources.enter_context(contextlib.suppress(BrokenPipeError))
        resources.enter_context(self._process)
        resources.callback(self._process.kill)

    @property
    def is_usable(self) -> bool:
        """Whether it is this process's own, still runs, and still has its folder."""
        return self._folder.is_usable and self._process.poll() is None

    @property
    def log(self) -> str:
        """What it has written to stderr."""
        self._log.seek(0)
        return self._log.read()

    def kill(self) -> None:
        self._process.kill()

    def exchange(self, request: object, seconds: float) -> Any:
        process = self._process
        assert process.stdin
        assert process.stdout
        with self._lock:
            late = threading.Event()
            timer = threading.Timer(seconds, lambda: (late.set(), process.kill()))  # type: ignore[func-returns-value]
            timer.start()
            try:
                pickle.dump(request, process.stdin)
                process.stdin.flush()
                return pickle.load(process.stdout)
            except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                status, last_words = process.wait(), self.log.strip().rpartition("\n")[2]
                raise ChildError(None if late.is_set() else status, last_words) from None
            except BaseException:  # The answer would go to the next request.
                process.kill()
                process.wait()
                raise
            finally:
                timer.cancel()


def _close(resources: contextlib.ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # A forked data loader must not end its parent's child.
        resources.close()
