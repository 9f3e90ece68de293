"""Lays out DOT in a child process, as Graphviz can run for minutes or end the process it is in."""

import functools
import subprocess
import sys

from surgery.errors import LayoutError

TIME_LIMIT_SECONDS = 10.0
_PROGRAM = (
    "import sys, pygraphviz;"
    "graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode());"
    "sys.stdout.buffer.write(graph.draw(format='svg', prog='dot'))"
)


@functools.lru_cache(maxsize=8)
def lay_out(dot: str, seconds: float = TIME_LIMIT_SECONDS) -> str:
    """Return the <svg> element for a DOT graph."""
    advice = "Draw a part of it with extract(), or read print(model)."
    try:
        # -P: a file in the notebook's folder must not stand in for a library.
        command = [sys.executable, "-P", "-c", _PROGRAM]
        child = subprocess.run(command, input=dot.encode(), capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise LayoutError(f"The graph took over {seconds:g} s to lay out. {advice}") from None
    _, start, rest = child.stdout.decode().partition("<svg")
    if child.returncode or not start:
        last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise LayoutError(f"Graphviz failed ({last_words or child.returncode}). {advice}")
    return start + rest
