"""drift() beside an expert's script: `python benchmarks/drift.py MODEL.onnx ...`.

The script keeps a graphsurgeon graph and the original's outputs in memory. For each edit it
exports, opens a session with onnxruntime's defaults, runs the samples and compares with NumPy.
"""

import statistics
import sys
import time
from pathlib import Path

from support import median_ms, print_table  # isort: skip  (turns telemetry off first)

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnxruntime

import surgery

SAMPLES, TOKENS, REPEATS = 8, 128, 3
ACTIVATIONS = ("HardSwish", "Erf", "Gelu", "Relu", "Clip")
CASES = ["Lossy, middle", "Lossy, first", "Exact, one", "Exact, all", "First check"]


def feeds_for(proto: onnx.ModelProto) -> list[dict[str, np.ndarray]]:
    generator = np.random.default_rng(0)

    def value(port: onnx.ValueInfoProto) -> np.ndarray:
        kind = port.type.tensor_type
        shape = [dim.dim_value or (TOKENS if at else 1) for at, dim in enumerate(kind.shape.dim)]
        if kind.elem_type == onnx.TensorProto.FLOAT:
            return generator.standard_normal(shape, np.float32)
        return generator.integers(1, 1000 if port.name == "input_ids" else 2, shape)

    return [{port.name: value(port) for port in proto.graph.input} for _ in range(SAMPLES)]


def outputs_of(model: bytes | Path, feeds: list[dict[str, np.ndarray]]) -> list[list[np.ndarray]]:
    session = onnxruntime.InferenceSession(model)
    return [session.run(None, feed) for feed in feeds]


def script_ms(graph: gs.Graph, sites: list[int], factor: float, feeds: list, before: list) -> float:
    edited = graph.copy()
    start = time.perf_counter()
    for at in sites:
        node = edited.nodes[at]
        result, node.outputs[0] = node.outputs[0], gs.Variable(f"scaled{at}")
        constant = gs.Constant(f"factor{at}", np.array(factor, np.float32))
        edited.nodes.append(gs.Node("Mul", inputs=[node.outputs[0], constant], outputs=[result]))
    after = outputs_of(gs.export_onnx(edited.cleanup().toposort()).SerializeToString(), feeds)
    max(np.abs(old[0] - new[0]).max() for old, new in zip(before, after, strict=True))
    return (time.perf_counter() - start) * 1000


def times(path: Path) -> list[tuple[float, float]]:
    """Return the script's time and surgery's for each case. Every edit scales an activation."""
    proto = onnx.load(path)
    graph, feeds = gs.import_onnx(proto), feeds_for(proto)
    op = next(op for op in ACTIVATIONS if any(node.op == op for node in graph.nodes))
    places = [at for at, node in enumerate(graph.nodes) if node.op == op]
    middle = slice(len(places) // 2, len(places) // 2 + 1)
    before, model = outputs_of(path, feeds), surgery.load(path, samples=feeds)
    model.drift()

    def case(sites: slice, factor: float) -> tuple[float, float]:
        def ours(_: int, start: surgery.Model = model) -> None:
            verdict = start.find(op)[sites].insert_after(lambda op, x: x * factor).drift().verdict
            assert verdict == ("identical" if factor == 1 else "drifted"), verdict

        runs = [script_ms(graph, places[sites], factor, feeds, before) for _ in range(REPEATS)]
        return statistics.median(runs), median_ms(ours, REPEATS)

    found = [case(middle, 2), case(slice(1), 2), case(middle, 1), case(slice(None), 1)]
    fresh = [surgery.load(path, samples=feeds).find(op)[middle] for _ in range(REPEATS)]
    first = median_ms(lambda at: fresh[at].insert_after(lambda op, x: x * 2).drift(), REPEATS)
    return [*found, (found[0][0] + median_ms(lambda _: outputs_of(path, feeds), REPEATS), first)]


def main() -> None:
    results = {Path(path).stem: times(Path(path)) for path in sys.argv[1:]}
    rows = [
        [name, *(f"{theirs / ours:.1f} ({ours:,.0f} ms)" for theirs, ours in pairs)]
        for name, pairs in results.items()
    ]
    means = [
        statistics.geometric_mean(theirs / ours for theirs, ours in column)
        for column in zip(*results.values(), strict=True)
    ]
    print_table("Speed-up over the script", ["Model", *CASES], [*rows, ["Geometric mean", *means]])


if __name__ == "__main__":
    main()
