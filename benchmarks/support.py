"""What the benchmarks share: timing, child processes, synthetic graphs and tables."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MODELS = Path(__file__).parent / "models"


def median_ms(action: Callable[[int], object], repeats: int = 7) -> float:
    """`action` gets the number of the repeat, so that each can do different work."""
    times = []
    for repeat in range(repeats):
        start = time.perf_counter()
        action(repeat)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def in_child(script: str, *arguments: object) -> dict[str, float]:
    """Run a measurement in a fresh process, which prints its result with `report`."""
    command = [sys.executable, script, "--child", *map(str, arguments)]
    return json.loads(
        subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1]
    )


def report(**figures: float) -> None:
    # Linux only. getrusage would give the parent's peak, which a child inherits.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    print(json.dumps({"peak_mb": peak, **figures}))


def print_table(title: str, headings: list[str], rows: Iterable[list[object]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for row in rows:
        cells = (
            f"{c:,.{0 if c >= 100 else 1 if c >= 1 else 2}f}" if isinstance(c, float) else str(c)
            for c in row
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def residual_network(node_count: int) -> onnx.ModelProto:
    """Blocks of Conv, HardSwish, Conv, Add and Relu, each with weights of its own."""
    generator, nodes, weights, flowing = np.random.default_rng(0), [], [], "x"
    for block in range(node_count // 5):
        first, second, a, b, c, d, result = (f"block{block}/{name}" for name in "vwabcde")
        for name in (first, second):
            values = generator.normal(0, 0.1, (8, 8, 3, 3)).astype(np.float32)
            weights.append(numpy_helper.from_array(values, name))
        nodes += [
            helper.make_node("Conv", [flowing, first], [a], f"{a}/Conv", pads=[1] * 4),
            helper.make_node("HardSwish", [a], [b], f"{b}/HardSwish"),
            helper.make_node("Conv", [b, second], [c], f"{c}/Conv", pads=[1] * 4),
            helper.make_node("Add", [c, flowing], [d], f"{d}/Add"),
            helper.make_node("Relu", [d], [result], f"{result}/Relu"),
        ]
        flowing = result
    return model_of(nodes, weights, flowing, [1, 8, 16, 16])


def model_of(nodes: list, weights: list, output: str, shape: list[int]) -> onnx.ModelProto:
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in ("x", output)
    ]
    graph = helper.make_graph(nodes, "benchmark", *ports, weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
