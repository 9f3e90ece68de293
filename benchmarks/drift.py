"""drift() beside an expert's script: `python benchmarks/drift.py MODEL.onnx ...`.

The script keeps a graphsurgeon graph and the original's outputs in memory. For each edit it
exports, opens a session with onnxruntime's defaults, runs the samples and compares with NumPy.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from support import median_ms, print_table  # isort: skip  (turns telemetry off first)

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnxruntime
from drift_cases import Feeds, activation_of, feeds_for, scale_with_graphsurgeon

import surgery

REPEATS = 3
CASES = ["Lossy, middle", "Lossy, first", "Exact, one", "Exact, all", "Sensitivity", "First check"]


def outputs_of(model: bytes | Path, feeds: Feeds, folder: str = "") -> list[list[np.ndarray]]:
    options = onnxruntime.SessionOptions()
    if folder:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, folder)
    session = onnxruntime.InferenceSession(model, options)
    return [session.run(None, feed) for feed in feeds]


class Script:
    """With a `folder`, the weights are written there once and never exported again."""

    def __init__(self, path: Path, feeds: Feeds, folder: str = "") -> None:
        proto, self.feeds, self.folder = onnx.load(path), feeds, folder
        if folder:
            onnx.save(proto, path := Path(folder) / "model.onnx", save_as_external_data=True)
            proto = onnx.load(path, load_external_data=False)
        self.graph, self.path = gs.import_onnx(proto), path
        self.before = outputs_of(path, feeds)

    def edit_ms(self, op: str, sites: slice, factor: float) -> float:
        edited = self.graph.copy()
        start = time.perf_counter()
        scale_with_graphsurgeon(edited, op, sites, factor)
        model = gs.export_onnx(edited).SerializeToString()
        after = outputs_of(model, self.feeds, self.folder)
        max(np.abs(old[0] - new[0]).max() for old, new in zip(self.before, after, strict=True))
        return (time.perf_counter() - start) * 1000

    def times(self, op: str, edits: list[tuple[slice, float]], count: int) -> list[float]:
        found = [statistics.median(self.edit_ms(op, *e) for _ in range(REPEATS)) for e in edits]
        sweep = sum(self.edit_ms(op, slice(at, at + 1), 2) for at in range(count))
        baseline = median_ms(lambda _: outputs_of(self.path, self.feeds), REPEATS)
        return [*found, sweep, found[0] + baseline]


def times(path: Path) -> list[list[float]]:
    """Return surgery's time for each case, then the two scripts'. Edits scale an activation."""
    model = surgery.load(path)
    model, op = model.using(samples=(feeds := feeds_for(model))), activation_of(model)
    count = len(model.find(op))
    middle = slice(count // 2, count // 2 + 1)
    edits = [(middle, 2), (slice(1), 2), (middle, 1), (slice(None), 1)]

    def check(start: surgery.Model, sites: slice, factor: float) -> None:
        verdict = start.find(op)[sites].insert_after(lambda op, x: x * factor).drift().verdict
        assert verdict == ("identical" if factor == 1 else "drifted"), verdict

    def sweep(_: int) -> None:
        attributes = dict(model.find(op)[0].attrs) if op == "Gelu" else {}
        model.find(op).sensitivity(lambda o, x: getattr(o, op)(x, **attributes) * 2)

    model.drift()
    ours = [median_ms(lambda _, edit=edit: check(model, *edit), REPEATS) for edit in edits]
    ours.append(median_ms(sweep, 1))
    fresh = [surgery.load(path, samples=feeds) for _ in range(REPEATS)]
    ours.append(median_ms(lambda at: check(fresh[at], middle, 2), REPEATS))
    with tempfile.TemporaryDirectory() as folder:
        return [ours, *(Script(path, feeds, at).times(op, edits, count) for at in ("", folder))]


def main() -> None:
    results = {Path(path).stem: np.array(times(Path(path))) for path in sys.argv[1:]}
    for rival, title in enumerate(["the script", "the script with external weights"], 1):
        ratios = {name: found[rival] / found[0] for name, found in results.items()}
        rows = [
            [
                name,
                *(
                    f"{ratio:.1f} ({ms:,.0f} ms)"
                    for ratio, ms in zip(row, results[name][0], strict=True)
                ),
            ]
            for name, row in ratios.items()
        ]
        means = map(statistics.geometric_mean, zip(*ratios.values(), strict=True))
        print_table(
            f"Speed-up over {title}", ["Model", *CASES], [*rows, ["Geometric mean", *means]]
        )


if __name__ == "__main__":
    main()
