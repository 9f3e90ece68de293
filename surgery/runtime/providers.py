"""Talks to a real compiler, which lives in a child process so that its crashes are its own."""

import contextlib
import pickle
import re
import subprocess
import sys
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any, NamedTuple

from surgery.errors import RunError, TargetError
from surgery.graph.storage import private_folder

TIME_LIMIT_SECONDS = 1200
_PROGRAM = Path(__file__).with_name("provider_process.py")


class Compiler(NamedTuple):
    """A real compiler to ask: an onnxruntime provider, or OpenVINO."""

    provider: str
    plugin: str = ""  # The Python package that holds it.
    options: tuple[tuple[str, str], ...] = ()
    forms_subgraphs: bool = False
    precision: str = "float32"  # What it computes float32 tensors in.


class Compiled:
    """A model that a compiler has opened. `answer` says what it took, or holds an "error"."""

    def __init__(self, model: bytes, compiler: Compiler) -> None:
        self._name, self._lock = compiler.provider, threading.Lock()
        resources = contextlib.ExitStack()
        self.close = weakref.finalize(self, resources.close)
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        # The model lies beside its weights, as readers of external data demand.
        file = resources.enter_context(
            tempfile.NamedTemporaryFile(dir=private_folder(), suffix=".onnx")  # noqa: SIM115
        )
        file.write(model)
        file.flush()
        self._log = folder / "log"
        with self._log.open("wb") as log:
            command, pipe = [sys.executable, "-P", str(_PROGRAM)], subprocess.PIPE
            self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, cwd=folder)
        resources.enter_context(contextlib.suppress(BrokenPipeError))
        resources.enter_context(self._child)
        resources.callback(self._child.kill)
        self.answer = self._exchange({**compiler._asdict(), "model": file.name})
        if ignored := re.search(r"Unrecognized soc_model[^\n\x1b]*", self._said()):
            raise TargetError(f"{self._name} is misconfigured. {ignored[0]} Correct chip=.")

    def run(self, outputs: list[str], feed: dict[str, Any]) -> list[Any]:
        if kinds := self.answer.get("unconvertible"):
            raise RunError(f"it cannot convert {', '.join(kinds)}")
        if "error" not in self.answer and not any(taken for taken, _ in self.answer["parts"]):
            raise RunError("it takes no node, so all would run on the CPU. offload() says why")
        request = {"outputs": outputs, "feed": feed}
        answer = self.answer if "error" in self.answer else self._exchange(request)
        if "error" in answer:
            raise RunError(answer["error"])
        return list(answer["results"])

    def _exchange(self, request: dict[str, Any]) -> dict[str, Any]:
        assert self._child.stdin
        assert self._child.stdout
        with self._lock:
            timer = threading.Timer(TIME_LIMIT_SECONDS, self._child.kill)
            timer.start()
            try:
                pickle.dump(request, self._child.stdin)
                self._child.stdin.flush()
                return dict(pickle.load(self._child.stdout))
            except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                status = self._child.wait()
                timer.join(0.1)
                raise TargetError(self._failure(status, not timer.is_alive())) from None
            finally:
                timer.cancel()

    def _failure(self, status: int, timed_out: bool) -> str:
        if timed_out:
            return f"{self._name} took over {TIME_LIMIT_SECONDS} s. Try a part of the model."
        last_words = self._said().strip().rpartition("\n")[2]
        return (
            f"{self._name} crashed, with status {status}. {last_words} Your models are unharmed; "
            "extract() can narrow down the node at fault."
        )

    def _said(self) -> str:
        return self._log.read_text(errors="replace")
