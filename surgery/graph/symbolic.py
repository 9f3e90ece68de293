"""Follows the arithmetic that exporters do on shapes, in which a size may be only a name."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from surgery.errors import LoadError
from surgery.graph.schemas import RELABELLING
from surgery.graph.types import UNKNOWN, Dim, Shape, Type, is_float, numpy_dtype
from surgery.graph.weights import Weight

Values = tuple[Any, ...]


class Fact(NamedTuple):
    """A tensor's type and, if it is tiny, its flat values: numbers, names of dims, or None."""

    type: Type = UNKNOWN
    values: Values | None = None

    @staticmethod
    def of(weight: Weight) -> "Fact":
        if is_tracked(weight.type) and not weight.sparse:
            with contextlib.suppress(LoadError):  # A damaged weight can still be replaced.
                return Fact(weight.type, tuple(weight.array().ravel().tolist()))
        return Fact(weight.type)

    @property
    def is_constant(self) -> bool:
        return self.values is not None and not any(map(_is_symbol, self.values))

    def array(self) -> np.ndarray[Any, Any]:
        return np.array(self.values, numpy_dtype(self.type.dtype)).reshape(self.type.sizes or ())


_INDEX_DTYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
# These only move elements, so the ones at the given inputs (None for all) may be names.
_MOVERS: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(["Gather", "Slice", "Transpose", "Split", "Expand", "Tile"], (0,)),
    "Concat": None,
    "Where": (1, 2),
}
_ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Min", "Max", "Floor", "Ceil"}
_ELEMENTWISE |= {"Equal", "Greater", "Less", "GreaterOrEqual", "LessOrEqual", "Not", "And", "Or"}
_EVALUATED = {*_MOVERS, *_ELEMENTWISE, "Cast", "ConstantOfShape", "Range", "ReduceProd", "Pad"}
_FIRST_STAND_IN = 1 << 30


def is_tracked(kind: Type) -> bool:
    """Say whether a tensor is small enough, and of a type, to be a shape, an axis or a scale."""
    most = 128 if kind.dtype in _INDEX_DTYPES else 8 if is_float(kind.dtype) else -1
    elements = kind.elements
    return elements is not None and elements <= most


def _is_symbol(value: object) -> bool:
    return value is None or isinstance(value, str)


def _with_blanks(fact: Fact) -> Fact:
    """Give a short vector of unknown sizes a None per element, as its length is worth knowing."""
    if fact.values is None and fact.type.dtype == TensorProto.INT64 and is_tracked(fact.type):
        return Fact(fact.type, (None,) * (fact.type.elements or 0))
    return fact


def output_values(
    node: NodeProto, opset: int, inputs: Sequence[Fact | None], outputs: Sequence[Type]
) -> list[Values] | None:
    """Work out what a node computes, if it takes part in shape arithmetic."""
    inputs = [fact and _with_blanks(fact) for fact in inputs]
    given = [fact for fact in inputs if fact is not None]
    if not outputs or not all(map(is_tracked, outputs)) or not given:
        return None
    op, first = node.op_type, given[0]
    if op == "Shape" and first.type.shape is not None:
        bounds = {attribute.name: attribute.i for attribute in node.attribute}
        return [first.type.shape[bounds.get("start") : bounds.get("end")]]
    if op == "Size" and first.type.elements is not None:
        return [(first.type.elements,)]
    if first.values is None or any(fact.values is None for fact in given):
        return None
    if first.values and all(value is None for fact in given for value in fact.values or ()):
        return None
    widens = op == "Cast" and {first.type.dtype, outputs[0].dtype} <= set(_INDEX_DTYPES[:2])
    if op in RELABELLING or (widens and not first.is_constant):
        return [first.values]
    symbolic = {at for at, fact in enumerate(inputs) if fact is not None and not fact.is_constant}
    movable = _MOVERS.get(op, ()) or ()
    moves = op in _MOVERS and (_MOVERS[op] is None or symbolic.issubset(movable))
    if op not in _EVALUATED or (symbolic and not moves and op not in _ELEMENTWISE):
        return None
    return _evaluate(node, opset, inputs, moves)


def _evaluate(
    node: NodeProto, opset: int, inputs: Sequence[Fact | None], moves: bool
) -> list[Values] | None:
    """Run onnx's reference operator, with a large number standing in for each name."""
    from onnx.reference import ReferenceEvaluator  # Slow to import, and few models need it.

    given = {name: fact for name, fact in zip(node.input, inputs, strict=True) if fact is not None}
    symbols = {value for fact in given.values() for value in fact.values or () if _is_symbol(value)}
    if any(f.type.dtype not in _INDEX_DTYPES[:2] and not f.is_constant for f in given.values()):
        return None
    stand_ins = {symbol: _FIRST_STAND_IN + at for at, symbol in enumerate(symbols)}
    feeds = {
        name: Fact(fact.type, tuple(stand_ins.get(v, v) for v in fact.values or ())).array()
        for name, fact in given.items()
    }
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(node, opsets={"": opset}).run(None, feeds)
    except Exception:  # The reference raises all kinds; the value is then just not known.
        return None
    flat = [np.asarray(result).ravel().tolist() for result in results]
    if symbols and not moves:
        operands = [np.array(f.values, object).reshape(f.type.sizes or ()) for f in given.values()]
        columns = zip(*(array.ravel() for array in np.broadcast_arrays(*operands)), strict=True)
        return [tuple(map(_elementwise, [node.op_type] * len(flat[0]), columns, flat[0]))]
    names = {number: symbol for symbol, number in stand_ins.items()}
    return [tuple(names.get(value, value) for value in values) for values in flat]


def _elementwise(op: str, operands: Values, result: Any) -> Any:
    if not any(map(_is_symbol, operands)):
        return result
    named = any(isinstance(operand, str) for operand in operands)
    if op == "Equal" and named and -1 in operands:  # PyTorch's expand asks this of every size.
        return False
    neutral = {"Mul": 1, "Div": 1, "Add": 0, "Sub": 0}
    return operands[0] if op in neutral and operands[1] == neutral[op] else None


def _reshaped(node: NodeProto, data: Type, target: Values) -> Shape:
    copies = not any(attribute.name == "allowzero" and attribute.i for attribute in node.attribute)
    source = data.shape or ()
    dims: list[Dim] = [
        (source[at] if at < len(source) else None) if dim == 0 and copies else dim
        for at, dim in enumerate(target)
    ]
    if -1 in dims:
        others = [dim for dim in dims if dim != -1]
        dims[dims.index(-1)] = None if data.shape is None else _quotient(source, others)
    return tuple(None if isinstance(dim, int) and dim < 0 else dim for dim in dims)


def _quotient(whole: Sequence[Dim], part: Sequence[Dim]) -> Dim:
    if None in whole or None in part:
        return None
    names = Counter(dim for dim in whole if isinstance(dim, str))
    names.subtract(dim for dim in part if isinstance(dim, str))
    size, divisor = (math.prod(d for d in dims if isinstance(d, int)) for dims in (whole, part))
    if not divisor or size % divisor or any(count < 0 for count in names.values()):
        return None
    left = list(names.elements())
    if not left:
        return size // divisor
    return left[0] if len(left) == 1 and size == divisor else None


def _expanded(node: NodeProto, data: Type, target: Values) -> Shape | None:
    if data.shape is None:
        return None
    rank = max(len(data.shape), len(target))
    padded = [(1,) * (rank - len(dims)) + tuple(dims) for dims in (data.shape, target)]
    return tuple(map(_broadcast, *padded))


def _broadcast(mine: Dim, theirs: Dim) -> Dim:
    if mine in (1, theirs):
        return theirs
    if theirs == 1 or isinstance(mine, int):
        return mine
    return theirs if isinstance(theirs, int) else None


_SHAPED_BY_LAST_INPUT: dict[str, Callable[[NodeProto, Type, Values], Shape | None]] = {
    "Reshape": _reshaped,
    "Expand": _expanded,
    "ConstantOfShape": lambda node, data, target: target,
}


def output_shape(node: NodeProto, inputs: Sequence[Fact | None]) -> Shape | None:
    """Return the shape of a result that onnx cannot infer, as its target shape holds names."""
    first, last = (inputs[0], inputs[-1] and _with_blanks(inputs[-1])) if inputs else (None, None)
    if first is None or last is None or last.values is None:
        return None
    if node.op_type == "Slice" and first.type.shape and len(inputs) > 3:
        axes = inputs[3].values if inputs[3] and inputs[3].is_constant else None
        cut = {axis % len(first.type.shape) for axis in axes or range(len(first.type.shape))}
        return tuple(None if at in cut else dim for at, dim in enumerate(first.type.shape))
    if node.op_type == "Resize" and len(inputs) == 4 and not last.is_constant:
        plain = not {"axes", "keep_aspect_ratio_policy"} & {entry.name for entry in node.attribute}
        return last.values if plain else None
    if node.op_type == "Range" and [fact and fact.values for fact in inputs[::2]] == [(0,), (1,)]:
        limit = inputs[1] and inputs[1].values
        return limit if limit and isinstance(limit[0], str) else None
    rule = _SHAPED_BY_LAST_INPUT.get(node.op_type)
    return rule(node, first.type, last.values) if rule else None
