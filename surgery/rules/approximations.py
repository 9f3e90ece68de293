"""Rules that change the numbers. The closest of each kind comes first."""

from typing import Any

from surgery.editing.building import Value
from surgery.editing.decomposed import DECOMPOSED
from surgery.graph.inspection import NodeView
from surgery.rules.forms import again
from surgery.rules.lowering.activations import HARDSWISH, MISH, gelu_by_erf, gelu_by_tanh
from surgery.rules.rule import float_rule, need

_GELU = "Gelu", DECOMPOSED["Gelu"], DECOMPOSED["GeluTanh"]
_SILU = "Swish", DECOMPOSED["SiLU"]


@float_rule("Gelu", DECOMPOSED["GeluTanh"], exact=False)
def gelutanh_to_erf(op: Any, x: Value, *, approximate: str | None) -> Any:
    """The true Gelu for its tanh form. They differ by up to 0.0005."""
    need(approximate != "none")
    return gelu_by_erf(op, x)


@float_rule("Gelu", DECOMPOSED["Gelu"], exact=False)
def gelu_to_tanh(op: Any, x: Value, *, approximate: str | None) -> Any:
    """The tanh form for the true Gelu. They differ by up to 0.0005."""
    need(approximate != "tanh")
    return gelu_by_tanh(op, x)


@float_rule("Erf", exact=False)
def erf_to_tanh(op: Any, x: Value) -> Any:
    """Tanh of a cubic. It differs by up to 0.0004."""
    return op.Tanh(x * (x * x * 0.100906 + 1.128379))


@float_rule(*_GELU, exact=False)
def gelu_to_sigmoid(op: Any, x: Value) -> Any:
    """x * Sigmoid(1.702 * x). It differs by up to 0.021."""
    return x * op.Sigmoid(x * 1.702)


@float_rule(*MISH, exact=False)
def mish_to_sigmoid(op: Any, x: Value) -> Any:
    """x * Sigmoid(1.2 * x + 0.4). It differs by up to 0.1."""
    return x * op.Sigmoid(x * 1.2 + 0.4)


@float_rule("Sigmoid", exact=False)
def sigmoid_to_hardsigmoid(op: Any, x: Value) -> Any:
    """HardSigmoid(x, alpha=1/6). It differs by up to 0.07."""
    return op.HardSigmoid(x, alpha=1 / 6)


@float_rule(
    *HARDSWISH, *_GELU, *_SILU, *MISH, "Softplus", "Elu", "Celu", "LeakyRelu", "PRelu", exact=False
)
def activation_to_relu(op: Any, x: Value) -> Any:
    """Relu, which folds into a Conv. It seldom keeps a model's accuracy."""
    return op.Relu(x)


@float_rule("Resize", exact=False)
def resize_to_linear(op: Any, x: Value, *parameters: Value, node: NodeView) -> Any:
    """Plain linear interpolation between pixel centres."""
    plain = {"mode": "linear", "coordinate_transformation_mode": "half_pixel"}
    need(any(node.parameter(k) != v for k, v in plain.items()) or node.parameter("antialias"))
    return again(op, node, x, *parameters, **plain, antialias=None, exclude_outside=None)
