"""simplify() beside onnxslim, file to file: `python benchmarks/simplify.py MODEL.onnx ...`.

Each runs in a fresh process, and imports are not timed. Only simplify() checks its result.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from support import in_child, print_table, report  # isort: skip  (turns telemetry off first)

import onnx
import onnxslim

import surgery.api  # Now, as the package would load it on first use, within the time.

TOOLS = {
    "surgery": lambda source, result: surgery.load(source).simplify().save(result),
    "onnxslim": onnxslim.slim,
}


def child(tool: str, source: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        TOOLS[tool](source, result := f"{folder}/result.onnx")
        ms = (time.perf_counter() - start) * 1000
        size = sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6
        report(ms=ms, mb=size, nodes=len(onnx.load(result, load_external_data=False).graph.node))


def main() -> None:
    rows = []
    for path in sys.argv[1:]:
        ours, theirs = found = [in_child(__file__, tool, path) for tool in TOOLS]
        cells = [f"{x['nodes']:,} nodes, {x['mb']:,.1f} MB, {x['ms']:,.0f} ms" for x in found]
        count = len(surgery.load(path).nodes)
        rows.append([Path(path).stem, f"{count:,}", *cells, theirs["ms"] / ours["ms"]])
    mean = ["Geometric mean", "", "", "", statistics.geometric_mean(row[-1] for row in rows)]
    print_table("Simplifying", ["Model", "Nodes", *TOOLS, "Ratio"], [*rows, mean])


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1] == "--child" else main()
