"""Talks to a real compiler, which lives in a child process so that its crashes are its own."""

import re
import uuid
from pathlib import Path
from typing import Any, NamedTuple

from surgery.children import Child, ChildError
from surgery.errors import RunError, TargetError
from surgery.graph.storage import private_folder
from surgery.runtime.working import on_stop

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
        self._name, self._child = compiler.provider, Child(_PROGRAM)
        # The model lies beside its weights, as readers of external data demand.
        path = private_folder() / f"{uuid.uuid4().hex}.onnx"
        try:
            path.write_bytes(model)
            self.answer = self._exchange({**compiler._asdict(), "model": str(path)})
        finally:
            path.unlink(missing_ok=True)
        if ignored := re.search(r"Unrecognized soc_model[^\n\x1b]*", self._child.log):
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
        try:
            with on_stop(self._child.kill):
                return dict(self._child.exchange(request, TIME_LIMIT_SECONDS))
        except ChildError as error:
            if error.status is None:
                message = f"took over {TIME_LIMIT_SECONDS} s. Try a part of the model."
            else:
                message = (
                    f"crashed, with status {error.status}. {error} Your models are unharmed; "
                    "extract() can narrow down the node at fault."
                )
            raise TargetError(f"{self._name} {message}") from None
