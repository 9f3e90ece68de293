"""Activations, in each exact form that some target takes."""

import math
from typing import Any

import numpy as np

from surgery.editing.building import Value
from surgery.editing.decomposed import CUBIC_GAIN, DECOMPOSED, TANH_GAIN
from surgery.editing.sites import Site
from surgery.graph.inspection import NodeView
from surgery.graph.structure import Graph
from surgery.rules.forms import affine, dims, fits_into, numbers, values
from surgery.rules.numerics.bounds import is_swamped
from surgery.rules.numerics.conditions import (
    first_input,
    need_finite,
    need_no_infinity,
    no_huge_input,
    small_results_unneeded,
    zeros_unneeded,
)
from surgery.rules.rule import FLOATS, Rule, float_rule, need, rule

HARDSWISH = "HardSwish", DECOMPOSED["HardSwish"]
MISH = "Mish", DECOMPOSED["Mish"]
# Shifting a value by a bound that is larger than this would round away its last digits.
_LARGEST_SHIFT = 64
# A minimax fit of atanh(erf(x)) in odd powers of x. The largest error in erf is 6e-8.
_ERF_TERMS = [1.12837971, 0.102765482, -1.84385014e-4, -6.25718165e-4, 8.97119297e-5]
_ERF_TERMS += [-5.98555625e-6, 1.58950477e-7]


def _fusing(name: str, opset: int) -> Rule:
    pattern = DECOMPOSED[name]
    assert pattern.fused
    text = f"The {pattern.stands_for} operator, for the nodes that spell it out."
    return Rule(
        f"{name.lower()}-fused",
        pattern,
        pattern.fused,
        description=text,
        dtypes=FLOATS,
        opset=opset,
        provided=[] if name == "LayerNorm" else [zeros_unneeded],
    )


FUSIONS = [
    _fusing(*entry)
    for entry in (
        ("HardSigmoid", 6),
        ("HardSwish", 14),
        ("LayerNorm", 17),
        ("Mish", 18),
        ("Gelu", 20),
        ("GeluTanh", 20),
    )
]


@float_rule(*HARDSWISH, provided=[zeros_unneeded])
def hardswish_as_hardsigmoid(op: Any, x: Value) -> Any:
    """x * HardSigmoid(x, alpha=1/6)."""
    return x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@float_rule(*HARDSWISH, provided=[zeros_unneeded])
def hardswish_as_relu6(op: Any, x: Value) -> Any:
    """x * (Clip(x + 3, 0, 6) * (1/6))."""
    return x * (op.Clip(x + 3, 0, 6) * (1 / 6))


@float_rule("HardSigmoid", provided=[zeros_unneeded])
def hardsigmoid_as_clip(op: Any, x: Value, *, alpha: float, beta: float) -> Any:
    """Clip(alpha * x + beta, 0, 1)."""
    return op.Clip(affine(x, alpha, beta), 0, 1)


@float_rule("HardSigmoid", provided=[zeros_unneeded])
def hardsigmoid_as_relu6(op: Any, x: Value, *, alpha: float, beta: float) -> Any:
    """Clip(6 * alpha * x + 6 * beta, 0, 6) * (1/6)."""
    return op.Clip(affine(x, np.float32(6 * alpha), 6 * beta), 0, 6) * (1 / 6)


def _bounds(clip: NodeView) -> tuple[float, float]:
    """Old opsets spell a missing bound as the largest float."""
    [low], [high] = numbers(clip, "min", -math.inf), numbers(clip, "max", math.inf)
    need(low < high)
    return (-math.inf if low < -3e38 else low), (math.inf if high > 3e38 else high)


def _open_ends_are_finite(graph: Graph, site: Site) -> None:
    """Even without a bound, a Clip brings an infinity back to the largest float."""
    low, high = _bounds(NodeView(graph, site.root))
    need_no_infinity(graph, first_input(site), below=low == -math.inf, above=high == math.inf)


def _shifts_are_harmless(graph: Graph, site: Site) -> None:
    """A shift by a bound and back rounds away all that is far smaller than that bound."""
    low, high = _bounds(NodeView(graph, site.root))
    if (low >= 0 and high == math.inf) or (low == -math.inf and high <= 0):
        return  # No result is smaller than the only bound.
    small_results_unneeded(graph, site)


def _need_to_outlast_shift(bound: float, shift: float, dtype: str | None) -> None:
    """A bound such as 1e-9 is there to keep the result from zero."""
    is_lost = math.isfinite(shift) and is_swamped(bound, shift, dtype)
    need(not is_lost, f"it would round away the bound {bound:.3g}.")


# Max and Min broadcast from opset 8 on.
@float_rule("Clip", opset=8, provided=[_open_ends_are_finite])
def clip_as_min_max(op: Any, x: Value, *, node: NodeView) -> Any:
    """Min(Max(x, min), max)."""
    low, high = _bounds(node)
    floored = x if low == -math.inf else op.Max(x, low)
    return floored if high == math.inf else op.Min(floored, high)


@float_rule("Clip", provided=[_shifts_are_harmless])
def clip_as_relu6(op: Any, x: Value, *, node: NodeView) -> Any:
    """Scale the range to 0 to 6, clip, and scale back."""
    low, high = _bounds(node)
    need(max(-low, high) <= _LARGEST_SHIFT and (low, high) != (0, 6))
    _need_to_outlast_shift(high, low, x.dtype)
    gain = 6 / (high - low)
    return affine(op.Clip(affine(affine(x, 1, -low), gain), 0, 6), 1 / gain, low)


@float_rule("Clip", provided=[_open_ends_are_finite, _shifts_are_harmless])
def clip_as_relus(op: Any, x: Value, *, node: NodeView) -> Any:
    """One Relu for each bound."""
    low, high = _bounds(node)
    need(all(abs(bound) <= _LARGEST_SHIFT for bound in (low, high) if math.isfinite(bound)))
    _need_to_outlast_shift(low, high, x.dtype)
    if low > -math.inf:
        x = affine(op.Relu(affine(x, 1, -low)), 1, low)
    return x if high == math.inf else affine(op.Relu(affine(x, -1, high)), -1, high)


@float_rule("Relu", opset=8)
def relu_as_max(op: Any, x: Value) -> Any:
    """Max(x, 0)."""
    return op.Max(x, 0)


@float_rule("LeakyRelu")
def leakyrelu_as_prelu(op: Any, x: Value, *, alpha: float) -> Any:
    """PRelu with one slope."""
    return op.PRelu(x, [alpha] if dims(x) else alpha)


@float_rule("LeakyRelu")
def leakyrelu_as_relus(op: Any, x: Value, *, alpha: float) -> Any:
    """Relu(x) - alpha * Relu(-x)."""
    return op.Relu(x) + op.Relu(x * -1) * -alpha


@float_rule("PRelu")
def prelu_as_leakyrelu(op: Any, x: Value, slope: Value) -> Any:
    """LeakyRelu, if all slopes are equal."""
    need(np.unique(values(slope)).size == 1 and fits_into(slope, x))
    return op.LeakyRelu(x, alpha=values(slope).flat[0])


def _finite_slope(graph: Graph, site: Site) -> None:
    need_finite(graph, site.root.reads[1])


@float_rule("PRelu", provided=[_finite_slope])
def prelu_as_relus(op: Any, x: Value, slope: Value) -> Any:
    """Relu(x) - slope * Relu(-x)."""
    return op.Relu(x) + op.Relu(x * -1) * (slope * -1)


def gelu_by_erf(op: Any, x: Value) -> Any:
    """Compilers that lack Erf recognise it in just this order."""
    return x * (op.Erf(x / math.sqrt(2)) + 1) * 0.5


def gelu_by_tanh(op: Any, x: Value) -> Any:
    return x * (op.Tanh(x * (x * x * (TANH_GAIN * CUBIC_GAIN) + TANH_GAIN)) + 1) * 0.5


@float_rule("Gelu", DECOMPOSED["Gelu"], provided=[zeros_unneeded])
def gelu_as_erf(op: Any, x: Value, *, approximate: str | None) -> Any:
    """x * (Erf(x / √2) + 1) * 0.5, in the order that compilers recognise."""
    need(approximate != "tanh")
    return gelu_by_erf(op, x)


@rule("Erf", dtypes=["float32"], provided=[zeros_unneeded])
def erf_as_tanh(op: Any, x: Value) -> Any:
    """Tanh of a polynomial, which is as close as float32 can tell."""
    square = x * x
    total = square * _ERF_TERMS[-1]
    for term in _ERF_TERMS[-2:0:-1]:
        total = (total + term) * square
    return op.Tanh((total + _ERF_TERMS[0]) * x)


@float_rule("Gelu", DECOMPOSED["GeluTanh"], provided=[zeros_unneeded])
def gelutanh_as_tanh(op: Any, x: Value, *, approximate: str | None) -> Any:
    """The tanh form of Gelu, in Mul, Add and Tanh."""
    need(approximate != "none")
    return gelu_by_tanh(op, x)


@float_rule(*MISH, provided=[zeros_unneeded])
def mish_as_softplus(op: Any, x: Value) -> Any:
    """x * Tanh(Softplus(x))."""
    return x * op.Tanh(op.Softplus(x))


@float_rule("Softplus")
def softplus_as_log(op: Any, x: Value) -> Any:
    """Relu(x) + Log(1 + Exp(-|x|)), plus what adding the 1 rounds away."""
    small = op.Exp(op.Abs(x) * -1)
    total = small + 1
    return op.Relu(x) + op.Log(total) + (small - (total - 1))


@float_rule("Swish")
def swish_as_sigmoid(op: Any, x: Value, *, alpha: float) -> Any:
    """x * Sigmoid(alpha * x)."""
    return x * op.Sigmoid(affine(x, alpha))


@float_rule("Sigmoid", provided=[small_results_unneeded])
def sigmoid_as_tanh(op: Any, x: Value) -> Any:
    """Tanh(x / 2) / 2 + 1/2."""
    return affine(op.Tanh(x * 0.5), 0.5, 0.5)


@float_rule("Tanh", provided=[small_results_unneeded])
def tanh_as_sigmoid(op: Any, x: Value) -> Any:
    """2 * Sigmoid(2 * x) - 1."""
    return affine(op.Sigmoid(x * 2), 2, -1)


@float_rule("Elu", provided=[small_results_unneeded])
def elu_as_exp(op: Any, x: Value, *, alpha: float) -> Any:
    """Relu(x) + alpha * (Exp(-Relu(-x)) - 1)."""
    return op.Relu(x) + affine(op.Exp(op.Relu(x * -1) * -1) + -1, alpha)


@float_rule("Selu")
def selu_as_elu(op: Any, x: Value, *, alpha: float, gamma: float) -> Any:
    """gamma * Elu(x)."""
    return op.Elu(x, alpha=alpha) * gamma


@float_rule("Celu", provided=[no_huge_input])
def celu_as_elu(op: Any, x: Value, *, alpha: float) -> Any:
    """alpha * Elu(x / alpha)."""
    need(alpha > 0)
    return affine(op.Elu(affine(x, 1 / alpha)), alpha)


@float_rule("Softsign")
def softsign_as_div(op: Any, x: Value) -> Any:
    """x / (|x| + 1)."""
    return x / (op.Abs(x) + 1)
