"""Operators that ONNX itself defines by others."""

from typing import Any

from surgery.editing.building import Builder
from surgery.editing.opsets.converting import by_definition
from surgery.graph.inspection import NodeView
from surgery.rules.rule import FLOATS, need, rule

_DEFINED = ["Attention", "CastLike", "GreaterOrEqual", "LessOrEqual", "MeanVarianceNormalization"]
_DEFINED += ["RotaryEmbedding", "Shrink", "ThresholdedRelu"]


@rule(*_DEFINED)
def onnx_definition(op: Any, *, node: NodeView, builder: Builder) -> Any:
    """The nodes by which the ONNX standard defines it."""
    need(node.op != "Shrink" or node.dtype in FLOATS)  # Its definition truncates the bias.
    return by_definition(builder, node._node, node.opset)
