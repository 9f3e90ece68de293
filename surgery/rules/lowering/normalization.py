"""Normalisations, composed and decomposed."""

import math
from typing import Any

import numpy as np

from surgery.editing.building import Value
from surgery.graph.inspection import NodeView
from surgery.graph.types import Array
from surgery.rules.forms import (
    affine,
    again,
    around,
    dims,
    only_first_output,
    per_channel,
    rank,
    reshaped,
    sizes,
    static,
    values,
)
from surgery.rules.rule import float_rule, need, rule


def _standardised(op: Any, x: Any, axes: list[int], epsilon: Any) -> Any:
    """Compilers recognise these nodes, on the last axis, as a LayerNorm."""
    centred = x - op.ReduceMean(x, axes=axes)
    return centred / op.Sqrt(op.ReduceMean(centred**2, axes=axes) + epsilon)


def _scaled(x: Any, scale: Any, bias: Any) -> Any:
    return x * scale if bias is None else x * scale + bias


def _rows(op: Any, x: Value, axis: int) -> Any:
    outer, length, inner = around(sizes(x), axis)
    return reshaped(op, x, (1, outer, length * inner))


# Spelt out in float16, the squares would overflow.
@rule("LayerNormalization", dtypes=["float32"])
def layernorm_spelt_out(
    op: Any, x: Value, scale: Value, bias: Value, *, node: NodeView, axis: int, epsilon: float
) -> Any:
    """ReduceMean, Sub, Pow, ReduceMean, Add, Sqrt and Div, as compilers recognise them."""
    only_first_output(node)
    axes = [-1] if axis == -1 else list(range(axis % rank(x) - rank(x), 0))
    return _scaled(_standardised(op, x, axes, epsilon), scale, bias)


@float_rule("LayerNormalization")
def layernorm_on_last_axis(
    op: Any, x: Value, scale: Value, bias: Value, *, node: NodeView, axis: int
) -> Any:
    """Merge the axes, normalise the last, and then scale and shift."""
    only_first_output(node)
    need(axis % rank(x) < rank(x) - 1 or rank(scale) > 1)
    rows = _rows(op, x, axis)
    normal = again(op, node, rows, np.ones(rows.shape[-1]), axis=-1)
    return _scaled(reshaped(op, normal, sizes(x)), scale, bias)


@float_rule("LayerNormalization")
def layernorm_as_instancenorm(
    op: Any, x: Value, scale: Value, bias: Value, *, node: NodeView, axis: int, epsilon: float
) -> Any:
    """InstanceNormalization, with a channel for each row."""
    only_first_output(node)
    return _scaled(_by_instances(op, x, around(sizes(x), axis)[0], epsilon), scale, bias)


def _by_instances(op: Any, x: Value, count: int, epsilon: float) -> Any:
    planes = reshaped(op, x, (1, count, math.prod(sizes(x)) // count, 1))
    normal = op.InstanceNormalization(planes, np.ones(count), np.zeros(count), epsilon=epsilon)
    return reshaped(op, normal, sizes(x))


def _per_channel(normal: Any, scale: Array, bias: Array) -> Any:
    return affine(normal, per_channel(scale, normal), per_channel(bias, normal))


@float_rule("InstanceNormalization", opset=17)
def instancenorm_as_layernorm(
    op: Any, x: Value, scale: Value, bias: Value, *, epsilon: float
) -> Any:
    """LayerNormalization of each plane, and then scale and shift."""
    rows = _rows(op, x, 2)
    normal = op.LayerNormalization(rows, np.ones(rows.shape[-1]), epsilon=epsilon)
    return _per_channel(reshaped(op, normal, sizes(x)), values(scale), values(bias))


@rule("InstanceNormalization", dtypes=["float32"])
def instancenorm_spelt_out(op: Any, x: Value, scale: Value, bias: Value, *, epsilon: float) -> Any:
    """The nodes of a LayerNorm on each plane, and then scale and shift."""
    if all(isinstance(dim, int) for dim in dims(x)):
        normal = reshaped(op, _standardised(op, _rows(op, x, 2), [-1], epsilon), sizes(x))
    else:
        normal = _standardised(op, x, list(range(2, rank(x))), epsilon)
    return _per_channel(normal, values(scale), values(bias))


@float_rule(lambda op, x, epsilon: _standardised(op, x, [2, 3], epsilon))
def instancenorm_fused(op: Any, x: Value, epsilon: Value, *, nodes: list[NodeView]) -> Any:
    """InstanceNormalization, for the nodes that spell it out."""
    need(rank(x) == 4 and values(epsilon).size == 1)
    need(all(node.parameter("keepdims", 1) for node in nodes))
    channels, _, _ = static(dims(x)[1:])  # onnxruntime's kernel crashes on an empty plane.
    return op.InstanceNormalization(
        x, np.ones(channels), np.zeros(channels), epsilon=values(epsilon).item()
    )


@float_rule("GroupNormalization")
def groupnorm_as_instancenorm(
    op: Any, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float
) -> Any:
    """InstanceNormalization, with a channel for each group."""
    normal = _by_instances(op, x, sizes(x)[0] * num_groups, epsilon)
    # Before opset 21 there is one scale for each group.
    spread = (np.repeat(values(part), sizes(x)[1] // sizes(part)[0]) for part in (scale, bias))
    return _per_channel(normal, *spread)


@rule("RMSNormalization", dtypes=["float32"])
def rmsnorm_spelt_out(op: Any, x: Value, scale: Value, *, axis: int, epsilon: float) -> Any:
    """x / Sqrt(ReduceMean(x * x) + epsilon) * scale."""
    axes = list(range(axis % rank(x), rank(x)))
    return x / op.Sqrt(op.ReduceMean(x * x, axes=axes) + epsilon) * scale


def batchnorm_terms(node: NodeView, *parameters: Value) -> tuple[Array, Array]:
    """Return the scale and the shift that a BatchNormalization comes to in inference."""
    only_first_output(node)
    need(not node.parameter("training_mode") and node.parameter("spatial", 1))
    scale, bias, mean, variance = map(values, parameters)
    need(np.all(variance + node.parameter("epsilon") > 0))
    gain = scale / np.sqrt(variance + node.parameter("epsilon"))
    return gain, bias - mean * gain


@float_rule("BatchNormalization")
def batchnorm_as_scaling(op: Any, x: Value, *parameters: Value, node: NodeView) -> Any:
    """One Mul and one Add."""
    return _per_channel(x, *batchnorm_terms(node, *parameters))


@float_rule("BatchNormalization")
def batchnorm_at_rank_4(op: Any, x: Value, *parameters: Value, node: NodeView) -> Any:
    """Reshape to [N, C, H, 1], and back."""
    only_first_output(node)
    need(rank(x) not in (1, 4) and node.parameter("spatial", 1))
    planes = reshaped(op, x, (*around(sizes(x), 1), 1))
    return reshaped(op, again(op, node, planes, *parameters), sizes(x))
