"""Keeps a forked process from waiting for a thread that it does not have.

A fork copies every lock as it is, but only the thread that forked. So locks in Python are freed
in the child. Those in native code cannot be, and the fork waits until no thread can hold one.
"""

import contextlib
import functools
import importlib
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

_LONGEST_DELAY_SECONDS = 20  # An endless run must not hang the fork too.
# Libraries import these on first use. A child hangs on an import that was under way at the fork.
_IMPORTED_LATE = ("multiprocessing.synchronize", "numpy.ma", "numpy.random", "termios")

_locks: weakref.WeakSet[Any] = weakref.WeakSet()
_delays: weakref.WeakSet[Any] = weakref.WeakSet()  # One for each thread.
_this_thread = threading.local()
_forking = threading.RLock()


def new_lock() -> "threading.RLock":
    """Return a reentrant lock that is free in a forked child, whoever held it in the parent."""
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def delaying_forks() -> "threading.RLock":
    """Return a context that other threads' forks wait for. Any number of threads can be in it."""
    if not hasattr(_this_thread, "delay"):
        with _forking:
            _this_thread.delay = threading.RLock()
            _delays.add(_this_thread.delay)
    delay: threading.RLock = _this_thread.delay
    return delay


def in_forked_child(function: Callable[[], object]) -> None:
    """Have each forked child call a function before it goes on."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


def own_globals() -> Iterator[tuple[str, Any]]:
    """Yield each global of surgery's loaded modules, with its address as "module:name"."""
    for module_name, module in sys.modules.copy().items():
        if module_name.startswith("surgery."):
            for name, value in vars(module).copy().items():
                yield f"{module_name}:{name}", value


def _stop_other_threads() -> None:
    held = _this_thread.held_for_fork = contextlib.ExitStack()
    held.enter_context(_forking)
    for delay in list(_delays):
        if delay.acquire(timeout=_LONGEST_DELAY_SECONDS):
            held.callback(delay.release)


def _let_threads_go() -> None:
    _this_thread.held_for_fork.close()


def _free_locks() -> None:
    for lock in (*_locks, *_delays, *_locks_of_cached_properties()):
        if not lock._is_owned():
            lock._at_fork_reinit()  # As the logging module does with its own.
    # tqdm's own lock spans processes, so a child that took it could hang its parent too.
    if progress_bars := sys.modules.get("tqdm.auto"):
        progress_bars.tqdm.set_lock(threading.RLock())


def _locks_of_cached_properties() -> Iterator[Any]:
    """Before Python 3.12, each has one lock for all the objects of its class."""
    for kind in {value for _, value in own_globals() if isinstance(value, type)}:
        for member in vars(kind).values():
            if isinstance(member, functools.cached_property) and hasattr(member, "lock"):
                yield member.lock


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_stop_other_threads, after_in_parent=_let_threads_go, after_in_child=_let_threads_go
    )
in_forked_child(_free_locks)
for _name in _IMPORTED_LATE:
    with contextlib.suppress(ImportError):  # Some systems have no semaphores or termios.
        importlib.import_module(_name)
