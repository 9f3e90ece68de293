"""fit() on every target, file to file: `python benchmarks/fit.py [--live] MODEL.onnx ...`.

Free sizes are fixed first: 1 for the batch, 320 for a picture's side and --length for a sequence.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from support import print_table  # isort: skip  (turns telemetry off first)

import surgery.api  # Now, as the package would load it on first use, within the time.

LIVE = ("qnn-htp", "openvino")


def static_shapes(model: surgery.Model, length: int) -> dict[str, list[int]]:
    def sizes(shape: tuple) -> list[int]:
        free = [1, *[320 if len(shape) == 4 else length] * len(shape)]
        return [dim if isinstance(dim, int) else free[at] for at, dim in enumerate(shape)]

    return {port.name: sizes(port.shape) for port in model.inputs if port.type.sizes is None}


def placed(model: surgery.Model, target: str) -> str:
    try:
        offload = model.offload(target)
    except surgery.TargetError:
        return "fails"
    left = f"+{len(offload.fallback)}" if offload.fallback else ""
    return f"{offload.uncapped}{left}{'?' * bool(offload.uncertain)}"


def measured(path: Path, target: str, length: int) -> tuple[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        model = surgery.load(path)
        try:
            fitted = model.fit(target, shapes=(shapes := static_shapes(model, length)))
        except surgery.TargetError as error:
            print(f"{path.stem}: {error}", file=sys.stderr)
            return "fails", time.perf_counter() - start
        fitted.save(Path(folder) / "fitted.onnx")
        seconds = time.perf_counter() - start
    print(f"{path.stem}, {seconds:.1f} s: {fitted.report}", file=sys.stderr, flush=True)
    verdict = fitted.report.drift.verdict if fitted.report.drift else "identical"
    flag = "" if verdict in ("identical", "rounding") else " *"
    before = model.fix_shapes(shapes) if shapes else model
    return f"{placed(before, target)} → {placed(fitted, target)}{flag}", seconds


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--live", action="store_true", help="ask the real compilers too")
    parser.add_argument("--length", type=int, default=128)
    arguments = parser.parse_args()
    targets = [name for name in surgery.target_names() if arguments.live or name not in LIVE]
    found = {
        path.stem: [measured(path, name, arguments.length) for name in targets]
        for path in arguments.models
    }
    rows = ([name, *(cell for cell, _ in row)] for name, row in found.items())
    print_table("Subgraphs, +nodes on the CPU", ["Model", *targets], rows)
    print_table("Seconds", ["Model", *targets], ([n, *(s for _, s in r)] for n, r in found.items()))


if __name__ == "__main__":
    main()
