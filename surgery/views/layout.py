"""Lays out DOT in a child process, as Graphviz can run for minutes or end the process it is in."""

import functools
from pathlib import Path

from surgery.children import Child, ChildError
from surgery.errors import LayoutError
from surgery.forks import new_lock

TIME_LIMIT_SECONDS = 10.0
_PROGRAM = Path(__file__).with_name("layout_process.py")
_idle: list[Child] = []  # Starting one takes longer than most layouts.
_lock = new_lock()


def warm_up() -> None:
    """Start the child now, so that it loads while the first picture is being described."""
    with _lock:
        _idle[:] = [child for child in _idle if child.is_usable] or [Child(_PROGRAM)]


@functools.lru_cache(maxsize=16)
def lay_out(dot: str, seconds: float = TIME_LIMIT_SECONDS) -> str:
    """Return the <svg> element for a DOT graph."""
    advice = "Draw a part of it with extract(), or read print(model)."
    with _lock:
        warm_up()
        try:
            drawn: bytes = _idle[0].exchange(dot, seconds)
        except ChildError as error:
            if error.status is None:
                raise LayoutError(
                    f"The graph took over {seconds:g} s to lay out. {advice}"
                ) from None
            raise LayoutError(f"Graphviz failed ({str(error) or error.status}). {advice}") from None
    return "<svg" + drawn.decode().partition("<svg")[2]
