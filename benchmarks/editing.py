"""Editing beside onnx-graphsurgeon, onnx-ir and onnxscript: `python benchmarks/editing.py`.

Needs 12 GB of memory and 7 GB of disk. Run build_models.py first for the rows on real models.
"""

import gc
import os
import statistics
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnx_ir as ir
from onnx import TensorProto, helper
from onnxscript.rewriter import pattern
from support import MODELS, in_child, median_ms, model_of, print_table, report, residual_network

import surgery.api  # Now, as the package would load it on first use, within the time.

SIDE, LAYERS = 4096, 48  # 3 GB of weights.


def write_large_model(folder: Path) -> Path:
    block = np.random.default_rng(0).standard_normal(SIDE * SIDE, np.float32).tobytes()
    nodes, weights = [], []
    with (folder / "large.bin").open("wb") as data:
        for at in range(LAYERS):
            weight = TensorProto(name=f"w{at}", dims=[SIDE, SIDE], data_type=TensorProto.FLOAT)
            weight.data_location = TensorProto.EXTERNAL
            for key, value in {
                "location": "large.bin",
                "offset": data.tell(),
                "length": len(block),
            }.items():
                weight.external_data.add(key=key, value=str(value))
            data.write(block)
            weights.append(weight)
            nodes.append(
                helper.make_node("MatMul", [f"h{at}" if at else "x", f"w{at}"], [f"m{at}"])
            )
            nodes.append(helper.make_node("HardSwish", [f"m{at}"], [f"h{at + 1}"]))
    path = folder / "large.onnx"
    path.write_bytes(model_of(nodes, weights, f"h{LAYERS}", [1, SIDE]).SerializeToString())
    return path


def file_to_file(tool: str, source: str, destination: str) -> None:
    """Load, put an Identity after the middle node, and save."""
    start = time.perf_counter()
    if tool == "surgery":
        nodes = surgery.load(source).find()
        nodes[len(nodes) // 2].insert_after("Identity", output=0).save(destination)
    elif tool == "graphsurgeon":
        graph = gs.import_onnx(onnx.load(source))
        node = graph.nodes[len(graph.nodes) // 2]
        result, node.outputs[0] = node.outputs[0], gs.Variable("before")
        graph.nodes.append(gs.Node("Identity", inputs=[node.outputs[0]], outputs=[result]))
        exported = gs.export_onnx(graph.cleanup().toposort())
        onnx.save(exported, destination, save_as_external_data=Path(source).stem == "large")
    else:
        model = ir.load(source)
        node = model.graph[len(model.graph) // 2]
        uses, added = node.outputs[0].uses(), ir.node("Identity", [node.outputs[0]])
        node.append(added)
        for reader, position in uses:
            reader.replace_input_with(position, added.outputs[0])
        outside = any(
            isinstance(v.const_value, ir.ExternalTensor) for v in model.graph.initializers.values()
        )
        ir.save(model, destination, external_data="edited.data" if outside else None)
    report(ms=(time.perf_counter() - start) * 1000)


def file_rows(paths: list[Path]):
    for path in paths:
        runs = {tool: [] for tool in ("surgery", "graphsurgeon", "onnx-ir")}
        for _ in range(3):
            for tool, results in runs.items():
                with tempfile.TemporaryDirectory() as folder:
                    os.sync()
                    results.append(in_child(__file__, tool, path, Path(folder) / "edited.onnx"))
        ms = {tool: statistics.median(r["ms"] for r in results) for tool, results in runs.items()}
        cells = [
            f"{ms[tool]:,.0f} ms, {results[0]['peak_mb']:,.0f} MB" for tool, results in runs.items()
        ]
        yield [path.stem, *cells, ms["graphsurgeon"] / ms["surgery"], ms["onnx-ir"] / ms["surgery"]]


def exact(op, x):
    return op.Mul(x, op.HardSigmoid(x, alpha=1 / 6))


def one_edit_row(count: int) -> list[object]:
    """Each tool finds one HardSwish and leaves a sorted, tidy graph with two nodes in its place."""
    proto = residual_network(count)
    model, graph, ir_model = surgery.load(proto), gs.import_onnx(proto), ir.from_proto(proto)
    first = median_ms(lambda _: model.find("HardSwish")[0].replace(exact), repeats=1)
    versions = [model]

    def ours(_: int) -> None:
        versions.append(versions[-1].find("HardSwish")[count // 10].replace(exact))

    def graphsurgeon(at: int) -> None:
        node = [node for node in graph.nodes if node.op == "HardSwish"][count // 10]
        gate = gs.Variable(f"gate{at}")
        graph.nodes.append(gs.Node("HardSigmoid", None, {"alpha": 1 / 6}, [node.inputs[0]], [gate]))
        node.op, node.inputs = "Mul", [node.inputs[0], gate]
        graph.cleanup().toposort()

    sys.setrecursionlimit(10 * count)  # graphsurgeon sorts recursively.
    times = median_ms(ours), median_ms(graphsurgeon)
    clone = median_ms(lambda _: ir_model.clone(), repeats=3)
    return [f"{count:,}", first, *times, times[1] / times[0], clone]


def matching_row(count: int) -> list[object]:
    """Find every Relu(x + y), in either operand order."""
    proto = residual_network(count)
    model, ir_model = surgery.load(proto), ir.from_proto(proto)

    def form(op, x, w, y):
        return op.Relu(op.Add(y, op.Conv(x, w)))

    forms = [pattern.Pattern(each) for each in pattern.Pattern(form)._target_pattern.commute()]

    def onnxscript(_: int) -> int:
        return sum(
            any(f.match(ir_model, ir_model.graph, node) for f in forms) for node in ir_model.graph
        )

    assert onnxscript(0) == len(model.match(form)) == count // 5
    times = median_ms(lambda _: model.match(form)), median_ms(onnxscript)
    building = median_ms(lambda _: ir.from_proto(proto), repeats=3)
    return [f"{count:,}", *times, times[1] / times[0], building]


def memory_row(name: str, source: object, op: str) -> list[object]:
    """Python's own allocations. Weights are on disk, so they are in neither figure."""
    gc.collect()
    tracemalloc.start()
    model = surgery.load(source, target="tidl-9.2")
    model.offload()
    model.find(op)[0].insert_after("Identity")  # Fills the look-up tables, as any use does.
    gc.collect()
    loaded = tracemalloc.get_traced_memory()[0]
    for at in range(200):
        model = model.find(op)[at].insert_after(lambda op, x: x * 1)
    gc.collect()
    edited = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return [name, loaded / 1e6, edited / 1e6, f"{edited / loaded:.2f}"]


def main() -> None:
    headings = ["Nodes", "surgery, first edit", "surgery", "graphsurgeon", "Ratio", "onnx-ir clone"]
    print_table("One edit, ms", headings, map(one_edit_row, (1_000, 5_000, 50_000)))
    headings = ["Nodes", "surgery", "onnxscript", "Ratio", "Building onnxscript's graph"]
    print_table("Matching, ms", headings, map(matching_row, (1_000, 10_000)))
    sources = [("2,500 synthetic nodes", residual_network(2_500), "HardSwish")]
    sources += [("Kokoro", path, "Mul") for path in MODELS.glob("kokoro.onnx")]
    headings = ["Model", "Loaded", "After 200 edits", "Ratio"]
    print_table("Memory, MB", headings, (memory_row(*source) for source in sources))
    if "--quick" not in sys.argv:
        with tempfile.TemporaryDirectory() as folder:
            real = [
                MODELS / f"{n}.onnx" for n in ("resnet50.torchscript", "vit-base.dynamo", "kokoro")
            ]
            paths = [write_large_model(Path(folder)), *filter(Path.exists, real)]
            headings = [
                "Model",
                "surgery",
                "graphsurgeon",
                "onnx-ir",
                "Ratio to gs",
                "Ratio to onnx-ir",
            ]
            print_table("Load, one edit and save", headings, file_rows(paths))


if __name__ == "__main__":
    file_to_file(*sys.argv[2:]) if "--child" in sys.argv else main()
