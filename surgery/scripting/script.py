"""Assembles the script of a history. Each step is replayed first, so none can silently differ."""

import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from surgery.scripting.recording import Call
from surgery.scripting.rendering import Renderer, UnrecoverableError

_TEMPLATE = '''"""Repeats edits made with surgery: python SCRIPT MODEL.onnx EDITED.onnx"""

{imports}


def edit(model):
{body}
    return model


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    edit(surgery.load(sys.argv[1])).save(sys.argv[2])
'''


class Recorded(NamedTuple):
    """One edit. `repeats` says whether a function, given the parent, makes the same version."""

    description: str
    call: Call
    repeats: Callable[[Callable[[Any], Any]], bool]


def write_script(steps: Sequence[Recorded]) -> str:
    imports, blocks = {"import sys", "import surgery"}, []
    for number, step in enumerate(steps, 1):
        renderer = Renderer()
        try:
            statement = f"model = {renderer.call(step.call)}"
            lines = [*renderer.preamble, statement]
            _check(step, _script(imports | renderer.imports, lines))
        except (UnrecoverableError, RecursionError) as error:
            message = f"Edit {number} ({step.description}) must be written here by hand: {error}."
            warnings.warn(message, stacklevel=3)
            lines = [f"raise NotImplementedError({message!r})"]
        else:
            imports |= renderer.imports
        blocks += lines
    return _script(imports, blocks)


def _script(imports: set[str], lines: list[str]) -> str:
    body = textwrap.indent("\n".join(lines), "    ")
    return _TEMPLATE.format(imports="\n".join(sorted(imports)), body=body)


def _check(step: Recorded, script: str) -> None:
    namespace: dict[str, Any] = {"__name__": "replay"}
    try:
        exec(compile(script, "<script>", "exec"), namespace)
        same = step.repeats(namespace["edit"])
    except Exception as error:  # It runs the user's own functions, which may raise anything.
        raise UnrecoverableError(f"written out, it fails with {error!r}") from error
    if not same:
        raise UnrecoverableError("written out, it gives another model, so it has some hidden state")
