"""Element-wise arithmetic, in the few operators that every target has."""

import functools
import math
from typing import Any

import numpy as np

from surgery.editing.building import Value
from surgery.editing.sites import Site
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.structure import Graph
from surgery.rules.forms import again, dims, rank, sizes, values
from surgery.rules.numerics.bounds import scale_of
from surgery.rules.numerics.conditions import (
    first_input,
    need_finite,
    need_no_infinity,
)
from surgery.rules.numerics.estimates import bounds_of
from surgery.rules.rule import FLOATS, float_rule, need, rule

BINARY = ("Add", "Sub", "Mul", "Div", "Max", "Min", "Pow")
_MOST_TILED = 1 << 18


@float_rule("Neg")
def neg_as_mul(op: Any, x: Value) -> Any:
    """x * -1."""
    return x * -1


@float_rule("Sub")
def sub_as_add(op: Any, x: Value, y: Value) -> Any:
    """x + y * -1."""
    return x + y * -1


@float_rule("Div")
def div_as_mul(op: Any, x: Value, y: Value) -> Any:
    """Multiply by the reciprocal of a constant."""
    normal = np.finfo(str(x.dtype)).smallest_normal
    need(np.all((np.abs(values(y)) > normal) & (np.abs(values(y)) < 1 / normal)))
    return x * (1 / values(y))


def _invertible_divisor(graph: Graph, site: Site) -> None:
    """The reciprocal of a tiny number overflows, even where the quotient does not."""
    divisor, scale = site.root.reads[1], scale_of(NodeView(graph, site.root).dtype)
    is_safe = bounds_of(graph, divisor).least_magnitude >= scale.smallest
    need(is_safe, f"{divisor.name!r} may be too close to zero to have a reciprocal.")


@float_rule("Div", provided=[_invertible_divisor])
def div_as_pow(op: Any, x: Value, y: Value) -> Any:
    """x * y ** -1."""
    need(not y.is_constant)
    return x * y**-1


@float_rule("Reciprocal")
def reciprocal_as_div(op: Any, x: Value) -> Any:
    """1 / x."""
    return 1 / x


def _no_root_of_minus_infinity(graph: Graph, site: Site) -> None:
    """Sqrt makes NaN of it, and Pow does not."""
    exponent = bounds_of(graph, site.root.reads[1]).magnitude if site.root.op == "Pow" else 0.5
    need_no_infinity(graph, first_input(site), below=exponent == 0.5, above=False)


@float_rule("Pow", provided=[_no_root_of_minus_infinity])
def pow_as_mul(op: Any, x: Value, exponent: Value) -> Any:
    """Repeated Mul for the exponents 2 to 4, and Sqrt or Div for 1/2, -1/2 and -1."""
    need(values(exponent).size == 1 and rank(exponent) <= rank(x))
    power = values(exponent).item()
    if power in (2, 3, 4):
        square = x * x
        return square if power == 2 else square * (x if power == 3 else square)
    need(power in (0.5, -0.5, -1))
    root = x if power == -1 else op.Sqrt(x)
    return root if power > 0 else 1 / root


@float_rule("Sqrt", provided=[_no_root_of_minus_infinity])
def sqrt_as_pow(op: Any, x: Value) -> Any:
    """x ** 0.5."""
    return x**0.5


@float_rule("Abs")
def abs_as_relus(op: Any, x: Value) -> Any:
    """Relu(x) + Relu(-x)."""
    return op.Relu(x) + op.Relu(x * -1)


def _open_end_is_finite(graph: Graph, site: Site) -> None:
    """Even without a bound, a Clip brings an infinity back to the largest float."""
    is_max = site.root.op == "Max"
    need_no_infinity(graph, site.root.writes[0], below=not is_max, above=is_max)


@float_rule("Max", "Min", provided=[_open_end_is_finite])
def bound_as_clip(op: Any, *inputs: Value, node: NodeView) -> Any:
    """Clip, for the Max or Min with one number."""
    need(len(inputs) == 2)
    x, bound = sorted(inputs, key=lambda tensor: tensor.is_constant)
    need(values(bound).size == 1 and rank(bound) <= rank(x))
    return op.Clip(x, **{"min" if node.op == "Max" else "max": values(bound).item()})


@float_rule("Sum", "Mean", "Max", "Min")
def many_as_pairs(op: Any, *inputs: Value, node: NodeView) -> Any:
    """A chain of nodes with two inputs each."""
    need(node.op in ("Sum", "Mean") or len(inputs) != 2)
    total = functools.reduce(getattr(op, node.op) if node.op in ("Max", "Min") else op.Add, inputs)
    return total * (1 / len(inputs)) if node.op == "Mean" else total


@rule(*BINARY)
def broadcast_written_out(op: Any, *inputs: Value, node: NodeView) -> Any:
    """Expand the operands to the shape of the result. A constant is stored expanded."""
    shape = sizes(node)
    need(any(list(dims(x)) != shape for x in inputs))

    def expanded(x: Value) -> Any:
        if list(dims(x)) == shape:
            return x
        if not x.is_constant:
            return op.Expand(x, shape)
        need(math.prod(shape) <= _MOST_TILED)
        return np.broadcast_to(values(x), shape)

    return again(op, node, *map(expanded, inputs))


@rule(*BINARY)
def broadcast_at_equal_rank(op: Any, *inputs: Value, node: NodeView) -> Any:
    """Give an operand of lower rank leading axes of size 1."""
    need(any(rank(x) < rank(node) for x in inputs))
    lacks = [list(range(rank(node) - rank(x))) for x in inputs]
    raised = (
        op.Unsqueeze(x, axes=axes) if axes else x for x, axes in zip(inputs, lacks, strict=True)
    )
    return again(op, node, *raised)


@rule(*BINARY)
def broadcast_1d_as_2d(op: Any, *inputs: Value, node: NodeView) -> Any:
    """The same on a picture that is one pixel high, where a vector lies along the channels."""
    need(rank(node) == 3 and any(rank(x) > 1 and dims(x)[-1] == 1 for x in inputs))
    raised = (op.Unsqueeze(x, axes=[rank(x) - 1]) if rank(x) > 1 else x for x in inputs)
    return op.Squeeze(again(op, node, *raised), axes=[2])


def _finite_sides(graph: Graph, site: Site) -> None:
    index, (condition, *sides) = index_of(graph), site.root.reads
    for side in sides:
        if not (index.constant(condition) and index.constant(side)):
            need_finite(graph, side, everywhere=True)


@rule("Where", provided=[_finite_sides])
def where_as_arithmetic(op: Any, condition: Value, x: Value, y: Value) -> Any:
    """x * mask + y * (1 - mask)."""
    need(x.dtype in FLOATS)
    if condition.is_constant:  # A constant side may then hold infinities, as attention masks do.
        sides = (x, values(condition)), (y, ~values(condition))
        first, second = (
            np.where(mask, values(side), 0) if side.is_constant else side * mask.astype(float)
            for side, mask in sides
        )
        return op.Add(first, second)
    mask = op.Cast(condition, to=x.dtype)
    return x * mask + y * (mask * -1 + 1)
