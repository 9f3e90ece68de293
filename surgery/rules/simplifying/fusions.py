"""Folds scaling, shifting and padding into the layer beside them."""

import math
from typing import Any

import numpy as np

from surgery.editing.building import Value
from surgery.editing.patterns import Pattern
from surgery.graph.inspection import NodeView
from surgery.graph.types import Array
from surgery.rules.forms import (
    again,
    fits_into,
    need_in_range,
    only_first_output,
    rank,
    sizes,
    values,
)
from surgery.rules.lowering.joining import pad_value, padding
from surgery.rules.lowering.normalization import batchnorm_terms
from surgery.rules.numerics.bounds import is_swamped
from surgery.rules.numerics.conditions import no_nan_to_rank
from surgery.rules.rule import float_rule, need, rule
from surgery.rules.windows import Window


def _is_live(x: Value) -> bool:
    """A guard that settles which operand of a commutative node is the data."""
    return not x.is_constant


def _layer(op: Any, x: Any, weight: Any, bias: Any) -> Any:
    return op.either(*(make(x, weight, bias) for make in (op.Conv, op.ConvTranspose, op.Gemm)))


def _rescaled(
    op: Any,
    layer: NodeView,
    x: Value,
    weight: Value,
    bias: Value | None,
    scale: Array,
    shift: Array,
) -> Any:
    """Repeat a layer so that it gives its old result times `scale` plus `shift`, per channel."""
    need(weight.is_constant and np.isfinite(scale).all() and np.isfinite(shift).all())
    shape = sizes(weight)
    if layer.op == "ConvTranspose":
        groups = layer.parameter("group")
        scale = np.broadcast_to(scale, shape[1] * groups)
        gains = np.repeat(scale.reshape(groups, -1), shape[0] // groups, axis=0)
    else:
        by_row = layer.op == "Conv" or layer.parameter("transB")
        scale = np.broadcast_to(scale, shape[0 if by_row else 1])
        gains = scale[:, None] if by_row else scale[None]
    old = 0 if bias is None else values(bias) * layer.parameter("beta", 1)
    kernel: Any = weight
    if np.any(scale != 1):
        gains = gains.reshape(*gains.shape, *[1] * (len(shape) - 2))
        kernel = need_in_range(values(weight) * gains, x.dtype)
    unbiased = bias is None and not np.any(shift)
    return again(op, layer, x, kernel, None if unbiased else old * scale + shift, beta=None)


@float_rule(
    lambda op, x, weight, gamma, beta, mean, variance, bias=None: op.BatchNormalization(
        _layer(op, x, weight, bias), gamma, beta, mean, variance
    )
)
def batchnorm_into_layer(
    op: Any,
    x: Value,
    weight: Value,
    bias: Value,
    gamma: Value,
    beta: Value,
    mean: Value,
    variance: Value,
    *,
    nodes: list[NodeView],
) -> Any:
    """Fold a BatchNormalization into the Conv, ConvTranspose or Gemm before it."""
    terms = batchnorm_terms(nodes[1], gamma, beta, mean, variance)
    return _rescaled(op, nodes[0], x, weight, bias, *terms)


def _need_to_outlast(later: Array, earlier: Array, dtype: str | None) -> None:
    """In (1 - p) + 1e-9, the epsilon counts only because it is added last."""
    need(not is_swamped(later, earlier, dtype), "it would round away the smaller constant.")


def _adjusted(op: Any, result: Any, constant: Any) -> Any:
    return op.either(result * constant, result + constant, result - constant, result / constant)


def _terms(node: NodeView, constant: Array) -> tuple[Array, Array]:
    """Return the scale and the shift that arithmetic with a constant comes to."""
    if node.op in ("Add", "Sub"):
        return np.ones(1), constant if node.op == "Add" else -constant
    need(node.op == "Mul" or np.all(constant))
    return constant if node.op == "Mul" else 1 / constant, np.zeros(1)


@float_rule(
    lambda op, x, weight, constant, bias=None: _adjusted(op, _layer(op, x, weight, bias), constant)
)
def arithmetic_into_layer(
    op: Any, x: Value, weight: Value, bias: Value, constant: Value, *, nodes: list[NodeView]
) -> Any:
    """Fold arithmetic with one constant per channel into the Conv, ConvTranspose or Gemm before."""
    array = values(constant)
    shape = [1] * (rank(weight) - array.ndim) + list(array.shape)
    need(
        len(shape) == rank(weight)
        and shape[1] == array.size
        and array.size in (1, (nodes[0].shape or (0, 0))[1])
    )
    scale, shift = _terms(nodes[1], array.ravel())
    if bias is not None:
        _need_to_outlast(shift, values(bias), x.dtype)
    return _rescaled(op, nodes[0], x, weight, bias, scale, shift)


@float_rule(
    Pattern(
        lambda op, x, constant, weight, bias=None: op.Conv(
            _adjusted(op, x, constant), weight, bias
        ),
        _is_live,
    )
)
def scaling_into_next_conv(
    op: Any, x: Value, constant: Value, weight: Value, bias: Value, *, nodes: list[NodeView]
) -> Any:
    """Fold a Mul or Div by one number into the Conv after it."""
    need(nodes[0].op in ("Mul", "Div") and values(constant).size == 1 and fits_into(constant, x))
    scale, _ = _terms(nodes[0], values(constant).ravel())
    return again(op, nodes[1], x, need_in_range(values(weight) * scale, x.dtype), bias)


def _scaled_product(op: Any, x: Any, weight: Any, factor: Any, bias: Any = None) -> Any:
    result = op.either(x @ weight + bias, x @ weight)
    return op.either(result * factor, result / factor)


@float_rule(_scaled_product)
def scaling_into_matmul(
    op: Any, x: Value, weight: Value, factor: Value, bias: Value, *, node: NodeView
) -> Any:
    """Fold a Mul or Div by one number into the constant weights of the MatMul before it."""
    need(weight.is_constant and values(factor).size == 1 and rank(factor) < min(2, rank(weight)))
    scale = _terms(node, values(factor))[0].item()
    product = x @ need_in_range(values(weight) * scale, x.dtype)
    return product if bias is None else product + values(bias) * scale


@float_rule(lambda op, a, b, bias: a @ b + bias)
def matmul_and_add_as_gemm(op: Any, a: Value, b: Value, bias: Value) -> Any:
    """Gemm, for the product of two matrices plus a constant vector."""
    need(rank(a) == rank(b) == 2 and b.is_constant and bias.is_constant)
    need(sizes(bias) in (sizes(b)[1:], [1, sizes(b)[1]]))
    return op.Gemm(a, b, bias)


@float_rule(
    Pattern(
        lambda op, x, first, second: op.either(x * first * second, x + first + second), _is_live
    )
)
def constants_combined(op: Any, x: Value, first: Value, second: Value, *, node: NodeView) -> Any:
    """One Mul or Add for two in a row, each with a constant."""
    need(
        first.is_constant
        and second.is_constant
        and (fits_into(first, second) or fits_into(second, first))
    )
    combined = (np.multiply if node.op == "Mul" else np.add)(values(first), values(second))
    need(np.all((combined == 0) | (np.abs(combined) > np.finfo(str(x.dtype)).smallest_normal)))
    if node.op == "Add":
        _need_to_outlast(values(second), values(first), x.dtype)
        # Adding a large number and taking it away again is a way to round.
        need(not is_swamped(np.abs(combined) + 1, values(first), x.dtype))
    return again(op, node, x, combined)


@float_rule(
    Pattern(
        lambda op, x, low, high: op.either(
            op.Min(op.Max(x, low), high), op.Max(op.Min(x, high), low)
        ),
        _is_live,
    )
)
def bounds_as_clip(op: Any, x: Value, low: Value, high: Value) -> Any:
    """Clip, for a Max and a Min with one number each."""
    need(all(values(bound).size == 1 and fits_into(bound, x) for bound in (low, high)))
    need(values(low).item() <= values(high).item())
    return op.Clip(x, values(low).item(), values(high).item())


@rule(lambda op, x: op.Relu(op.Relu(x)))
def relus_merged(op: Any, x: Value) -> Any:
    """One Relu for two."""
    return op.Relu(x)


def _absorbing(pad: NodeView, node: NodeView, x: Value, weight: Value | None = None) -> Window:
    """Return a node's window with the padding of the Pad before it."""
    pads = padding(pad, x)
    need(not np.any(pads[:2]) and node.parameter("auto_pad") in ("NOTSET", "VALID"))
    need(not node.parameter("ceil_mode"))
    window = Window.of(node, x, weight)
    begins, ends = (np.transpose(pads[2:]) + np.array([window.begins, window.ends])).tolist()
    return window._replace(begins=begins, ends=ends)


@float_rule(lambda op, x, weight, bias=None: op.Conv(op.Pad(x), weight, bias))
def pad_into_conv(op: Any, x: Value, weight: Value, bias: Value, *, nodes: list[NodeView]) -> Any:
    """Fold a Pad with zeros into the Conv after it."""
    need(pad_value(nodes[0]) == 0)
    return again(
        op, nodes[1], x, weight, bias, **_absorbing(nodes[0], nodes[1], x, weight).attributes
    )


@float_rule(
    lambda op, x: op.either(op.MaxPool(op.Pad(x)), op.AveragePool(op.Pad(x))),
    provided=[no_nan_to_rank],
)
def pad_into_pool(op: Any, x: Value, *, nodes: list[NodeView]) -> Any:
    """Fold a Pad with zeros into an AveragePool, or one with minus infinity into a MaxPool."""
    pad, pool = nodes
    only_first_output(pool)
    window = _absorbing(pad, pool, x)
    need(window.always_meets_data and window.is_dense)
    if pool.op == "MaxPool":
        need(pad_value(pad) == -math.inf)
        return again(op, pool, x, **window.attributes)
    need(
        pad_value(pad) == 0
        and (pool.parameter("count_include_pad") or not Window.of(pool, x).is_padded)
    )
    return again(op, pool, x, **window.attributes, count_include_pad=1)
