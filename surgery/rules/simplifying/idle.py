"""Nodes that change nothing."""

from typing import Any

import numpy as np

from surgery.editing.building import Value
from surgery.editing.sites import Site
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.structure import Graph
from surgery.graph.types import numpy_dtype
from surgery.rules.forms import dims, fits_into, numbers, permutation, rank, sizes, values
from surgery.rules.lowering.indexing import cuts
from surgery.rules.lowering.resizing import resize_scales
from surgery.rules.numerics.conditions import (
    first_input,
    need_finite,
    no_nan_to_rank,
)
from surgery.rules.numerics.estimates import estimate_of
from surgery.rules.rule import DeclinedError, need, rule

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": True, "Or": False}


@rule("Identity", "Concat", "Sum", "Max", "Min", "Mean")
def lone_input_passed_on(op: Any, *inputs: Value) -> Any:
    """Remove an Identity, or a node that combines one input with nothing."""
    return inputs[0] if len(inputs) == 1 else None


@rule("Dropout")
def dropout_removed(op: Any, x: Value, *, node: NodeView) -> Any:
    """Remove a Dropout that is not in training mode."""
    need(not any(numbers(node, "training_mode", False)))
    return x


@rule("Cast")
def idle_cast_removed(op: Any, x: Value, *, node: NodeView) -> Any:
    """Remove a Cast to the same type."""
    return x if x.dtype and x.dtype == node.dtype else None


@rule("CastLike")
def castlike_as_cast(op: Any, x: Value, like: Value, *, node: NodeView) -> Any:
    """Cast, where the type is known."""
    need(like.dtype)
    return op.Cast(x, to=like.type.dtype, **node.attrs)


@rule(lambda op, x: op.Cast(op.Cast(x)), keep_shared=True)
def casts_merged(op: Any, x: Value, *, nodes: list[NodeView]) -> Any:
    """One Cast for two, where the first loses nothing."""
    plain = ("bool", "int", "uint", "float16", "float32", "float64")
    need(
        all(
            name and name.startswith(plain) and not name.endswith(("t4", "t2"))
            for name in (x.dtype, *(n.dtype for n in nodes))
        )
    )
    given, middle = numpy_dtype(x.type.dtype), np.dtype(nodes[0].dtype or "")
    same_kind = (given.kind == "f") == (middle.kind == "f")  # A float saturates where an int wraps.
    need(np.can_cast(given, middle) and (same_kind or given.kind == "b"))
    return x if x.dtype == nodes[1].dtype else op.Cast(x, **nodes[1].attrs)


@rule("Reshape", "Flatten", "Expand", "Tile", "Split")
def idle_reshape_removed(op: Any, x: Value, *, node: NodeView) -> Any:
    """Remove a node that would change the shape, where it stays the same."""
    return x if sizes(x) == sizes(node) and len(node.outputs) == 1 else None


@rule("Expand")
def idle_expand_removed(op: Any, x: Value, shape: Value) -> Any:
    """Remove an Expand to sizes that the input has, or that are 1."""
    need(shape.known is not None and len(shape.known) <= rank(x))
    pairs = zip((shape.known or ())[::-1], dims(x)[::-1], strict=False)
    return x if all(size == 1 or x.is_size(size, dim) for size, dim in pairs) else None


@rule("Transpose")
def idle_transpose_removed(op: Any, x: Value, *, node: NodeView) -> Any:
    """Remove a Transpose that keeps the order."""
    return x if permutation(node) == sorted(permutation(node)) else None


@rule("Slice")
def idle_slice_removed(op: Any, x: Value, *, node: NodeView) -> Any:
    """Remove a Slice that keeps all."""
    return None if cuts(node, x) else x


@rule("Pad")
def idle_pad_removed(op: Any, x: Value, *, node: NodeView) -> Any:
    """Remove a Pad that adds nothing."""
    return None if any(numbers(node, "pads")) else x


@rule("Resize")
def idle_resize_removed(op: Any, x: Value, *, node: NodeView) -> Any:
    """Remove a Resize by 1."""
    return x if set(resize_scales(node, x)) == {1} else None


@rule("MaxPool", "AveragePool", provided=[no_nan_to_rank])
def idle_pool_removed(op: Any, x: Value, *, node: NodeView) -> Any:
    """Remove a pool of one element and stride 1."""
    need({*numbers(node, "kernel_shape"), *numbers(node, "strides", 1)} == {1})
    return None if any(numbers(node, "pads", 0)) else x


@rule(*_NEUTRAL)
def neutral_operand_removed(op: Any, left: Value, right: Value, *, node: NodeView) -> Any:
    """Remove the adding of 0, the multiplying by 1 and the like."""
    orders = [(left, right), (right, left)][: 1 if node.op in ("Sub", "Div", "Pow") else 2]
    for x, other in orders:
        if (
            other.is_constant
            and fits_into(other, x)
            and np.all(other.constant == _NEUTRAL[node.op])
        ):
            return x
    return None


@rule("Where")
def uniform_where_removed(op: Any, condition: Value, yes: Value, no: Value) -> Any:
    """Remove a Where whose constant condition is the same everywhere."""
    need(np.unique(values(condition)).size == 1)
    taken, other = (yes, no) if values(condition).all() else (no, yes)
    return taken if fits_into(condition, taken) and fits_into(other, taken) else None


def _softmax_without_mask(graph: Graph, site: Site) -> None:
    weights = first_input(site)
    maker = index_of(graph).producer.get(weights)
    if maker is None or maker.kind != "Softmax":
        raise DeclinedError
    need_finite(graph, weights, everywhere=True)
    need(not estimate_of(graph, maker.reads[0]).source, "an input may be a mask of infinities.")


@rule(
    lambda op, x, fill: op.Where(op.IsNaN(x), fill, x),
    dtypes=["float32"],
    keep_shared=True,
    provided=[_softmax_without_mask],
)
def softmax_guard_removed(op: Any, x: Value, fill: Value) -> Any:
    """Remove PyTorch's NaN guard after attention, where no mask can make a NaN."""
    return x if fits_into(fill, x) else None
