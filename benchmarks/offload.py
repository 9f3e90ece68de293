"""offload() beside onnxruntime's usability checker: `python benchmarks/offload.py [FOLDER ...]`.

Each folder's .onnx files are measured too, as are those that build_models.py wrote.
"""

import sys
import time
from pathlib import Path

import onnx
from onnxruntime.tools.mobile_helpers import usability_checker
from support import MODELS, median_ms, print_table, residual_network

import surgery.api  # Now, as the package would load it on first use, within the time.
from surgery.graph import inference

REAL = ("resnet50.torchscript", "vit-base.torchscript", "minilm", "detr.torchscript", "kokoro")


def first_offload_ms(proto: onnx.ModelProto, target: str) -> float:
    """Time a freshly loaded model, with no shape left over from an earlier one."""
    times = []
    for _ in range(3):
        model = surgery.load(proto)
        inference.infer.cache_clear()
        start = time.perf_counter()
        model.offload(target)
        times.append(time.perf_counter() - start)
    return sorted(times)[1] * 1000


def row(name: str, proto: onnx.ModelProto) -> list[object]:
    def checker(_: int) -> None:
        usability_checker.check_nnapi_partitions(onnx.shape_inference.infer_shapes(proto), True)

    theirs, ours = median_ms(checker, repeats=3), first_offload_ms(proto, "nnapi")
    tidl = first_offload_ms(proto, "tidl-11.2")
    return [name, f"{len(proto.graph.node):,}", ours, theirs, theirs / ours, tidl]


def main() -> None:
    for name in ("nnapi", "tidl-11.2"):
        surgery.target(name)
    paths = [path for folder in sys.argv[1:] for path in sorted(Path(folder).glob("*.onnx"))]
    paths += filter(Path.exists, (MODELS / f"{name}.onnx" for name in REAL))
    rows = [row("synthetic", residual_network(count)) for count in (1_000, 10_000, 50_000)]
    rows += [row(path.stem, onnx.load(path)) for path in paths]
    headings = [
        "Model",
        "Nodes",
        "surgery, nnapi",
        "usability_checker",
        "Ratio",
        "surgery, tidl-11.2",
    ]
    print_table("offload() of a freshly loaded model, ms", headings, rows)


if __name__ == "__main__":
    main()
