"""Runs code in other processes, and stops it at any step that it takes in the file system."""

import itertools
import os
import signal
import subprocess
import sys
import textwrap
import traceback

from support.models import ROOT

_FILE_EVENTS = {"open", "os.rename", "os.remove", "os.link", "os.chmod", "os.mkdir", "os.rmdir"}
_SECONDS = 60


def fork(function):
    """Call a function in a forked child, and return the child's id. A hang ends it."""
    if child := os.fork():
        return child
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS)
        function()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def fork_until(step, function, then=lambda: os.kill(os.getpid(), signal.SIGKILL)):
    """Fork, and call `then` just before one of the function's steps in the file system."""
    steps = itertools.count()

    def hook(event, arguments):
        if event in _FILE_EVENTS and next(steps) == step:
            then()

    def hooked():
        sys.addaudithook(hook)
        function()

    return fork(hooked)


def was_killed_at(step, function):
    """False if the function has fewer steps, and so ran to its end."""
    code = exit_code(fork_until(step, function))
    assert code in (0, -signal.SIGKILL)
    return code != 0


def run_program(source, folder):
    """Run Python in a folder, with a TMPDIR of its own there, and return what it prints."""
    (temporary := folder / "tmp").mkdir(exist_ok=True)
    path = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(temporary), "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=_SECONDS,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
