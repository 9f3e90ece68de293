"""The samples and the edit that the drift benchmarks share."""

from typing import Any

import numpy as np

SAMPLES, TOKENS = 8, 128
ACTIVATIONS = ("HardSwish", "Erf", "Gelu", "Relu", "Sigmoid")
Feeds = list[dict[str, np.ndarray]]


def feeds_for(model: Any, count: int = SAMPLES) -> Feeds:
    generator = np.random.default_rng(0)

    def value(port: Any) -> np.ndarray:
        sizes = enumerate(port.shape)
        shape = [dim if isinstance(dim, int) else TOKENS if at else 1 for at, dim in sizes]
        if port.dtype == "float32":
            return generator.standard_normal(shape, np.float32)
        return generator.integers(1, 1000 if port.name == "input_ids" else 2, shape)

    return [{port.name: value(port) for port in model.inputs} for _ in range(count)]


def activation_of(model: Any) -> str:
    return next(op for op in ACTIVATIONS if model.find(op))


def scale_with_graphsurgeon(graph: Any, op: str, sites: slice, factor: float) -> None:
    import onnx_graphsurgeon as gs

    for at, node in enumerate([node for node in graph.nodes if node.op == op][sites]):
        result, node.outputs[0] = node.outputs[0], gs.Variable(f"scaled{at}")
        constant = gs.Constant(f"factor{at}", np.array(factor, np.float32))
        graph.nodes.append(gs.Node("Mul", inputs=[node.outputs[0], constant], outputs=[result]))
    graph.cleanup().toposort()
