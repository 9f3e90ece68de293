"""Every layer compared, from the file: `python benchmarks/layers.py MODEL.onnx ...`.

Each tool runs in a fresh process: it loads the model, doubles the middle activation, and compares
every tensor on 8 samples. Imports are not timed. The last table is the memory of a long set.
"""

import itertools
import pickle
import statistics
import sys
import tempfile
import time
from pathlib import Path

from support import in_child, print_table, report  # isort: skip  (turns telemetry off first)

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnxruntime
from drift_cases import Feeds, activation_of, feeds_for, scale_with_graphsurgeon
from polygraphy.backend.onnx import modify_outputs
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import Comparator
from polygraphy.constants import MARK_ALL
from polygraphy.logger import G_LOGGER

import surgery.api  # Now, as the package would load it on first use, within the time.


def both_models(path: str, op: str, site: slice) -> list[onnx.ModelProto]:
    graph = gs.import_onnx(original := onnx.load(path))
    scale_with_graphsurgeon(graph, op, site, 2)
    return [original, gs.export_onnx(graph)]


def with_surgery(path: str, op: str, site: slice, feeds: Feeds) -> int:
    edited = surgery.load(path, samples=feeds).find(op)[site].insert_after(lambda op, x: x * 2)
    return len(edited.drift().layers)


def with_script(path: str, op: str, site: slice, feeds: Feeds) -> int:
    models = both_models(path, op, site)
    names = [node.output[0] for node in models[0].graph.node if node.op_type != "Constant"]
    sessions = []
    for model in models:
        kept = {output for node in model.graph.node for output in node.output}
        names = [name for name in names if name in kept]
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        sessions.append(onnxruntime.InferenceSession(model.SerializeToString()))
    figures = {}
    for feed in feeds:
        for name, old, new in zip(names, *(s.run(names, feed) for s in sessions), strict=True):
            if old.dtype == np.float32 and old.size:
                old, new = old.ravel(), new.ravel()
                error = new - old
                found = [np.abs(error).max(), error @ error, old @ old, new @ new, old @ new]
                figures.setdefault(name, []).append(found)
    return len(figures)


def with_polygraphy(path: str, op: str, site: slice, feeds: Feeds) -> int:
    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    marked = (modify_outputs(model, outputs=MARK_ALL) for model in both_models(path, op, site))
    runners = [OnnxrtRunner(SessionFromOnnx(model.SerializeToString())) for model in marked]
    return len(Comparator.compare_accuracy(Comparator.run(runners, data_loader=feeds)))


TOOLS = {"surgery": with_surgery, "script": with_script, "polygraphy": with_polygraphy}


def child(tool: str, path: str, case: str) -> None:
    if tool == "long":
        model = surgery.load(path)
        stream = (feeds_for(model, 1)[0] for _ in range(int(case)))
        varied = ({k: x + at for k, x in feed.items()} for at, feed in enumerate(stream))
        model.find(activation_of(model))[0].insert_after(lambda op, x: x * 2).drift(varied)
        return report()
    arguments = pickle.loads(Path(case).read_bytes())
    start = time.perf_counter()
    with np.errstate(all="ignore"):
        assert TOOLS[tool](path, *arguments)
    return report(ms=(time.perf_counter() - start) * 1000)


def measured(path: str) -> list[dict[str, float]]:
    model = surgery.load(path)
    middle = len(model.find(op := activation_of(model))) // 2
    with tempfile.NamedTemporaryFile() as case:
        Path(case.name).write_bytes(pickle.dumps((op, slice(middle, middle + 1), feeds_for(model))))
        return [in_child(__file__, tool, path, case.name) for tool in TOOLS]


def main() -> None:
    rows, ratios = [], []
    for path in sys.argv[1:]:
        ours, *rivals = found = measured(path)
        ratios.append([rival[key] / ours[key] for rival in rivals for key in ("ms", "peak_mb")])
        cells = (f"{each['ms']:,.0f} ms, {each['peak_mb']:,.0f} MB" for each in found)
        rows.append([Path(path).stem, *cells, *ratios[-1]])
        print(rows[-1], file=sys.stderr)
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    shares = map(", ".join, itertools.product(["Script", "Polygraphy"], ["time", "memory"]))
    headings = ["Model", "surgery", "Script", "Polygraphy", *shares]
    print_table("Every layer", headings, [*rows, ["Geometric mean", "", "", "", *means]])
    peaks = (
        [count, in_child(__file__, "long", sys.argv[1], count)["peak_mb"]] for count in (500, 5000)
    )
    print_table("Peak memory", ["Samples", "MB"], peaks)


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1] == "--child" else main()
