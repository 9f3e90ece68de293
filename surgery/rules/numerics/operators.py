"""The bounds of each operator's result. One that is not listed here may give anything."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from surgery.graph.index import RANDOM
from surgery.graph.inspection import NodeView
from surgery.graph.schemas import RELABELLING
from surgery.rules.numerics.bounds import ANYTHING, UNIT, ZERO, Bounds, Scale, scale_of, union

# Each element of the result is an element of the first input.
MOVING = {*RELABELLING, "Cast", "CastLike", "Compress", "DepthToSpace", "Dropout", "Expand"}
MOVING |= {"Gather", "GatherElements", "GatherND", "ReverseSequence", "Slice", "SpaceToDepth"}
MOVING |= {"Split", "Tile", "Transpose"}
LAYERS = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}
_NORMALISING = {"BatchNormalization", "GroupNormalization", "InstanceNormalization"}
_NORMALISING |= {"LayerNormalization", "RMSNormalization"}
_MIXING = {"Attention", "DeformConv", "DequantizeLinear", "DFT", "GridSample", "GRU", "LRN", "LSTM"}
_MIXING |= {"LpNormalization", "RNN", "RoiAlign", "RotaryEmbedding", "STFT"}
ORDINARY = {*LAYERS, *_NORMALISING, *_MIXING, *RANDOM, "Shape", "Size"}  # Of assumed size.
SQUASHING = {"Cos", "Erf", "HardSigmoid", "Sigmoid", "Sign", "Sin", "Softmax", "Softsign", "Tanh"}
RECTIFIERS = {"Celu", "Elu", "Gelu", "HardSwish", "LeakyRelu", "Mish", "Selu", "Shrink", "Swish"}
RECTIFIERS |= {"ThresholdedRelu"}


class Operation(NamedTuple):
    """A node, and the bounds of its inputs. Those of an omitted one are None."""

    node: NodeView
    inputs: Sequence[Bounds | None]

    @property
    def x(self) -> Bounds:
        return self.input(0)

    @property
    def given(self) -> list[Bounds]:
        return [bounds for bounds in self.inputs if bounds is not None]

    @property
    def scale(self) -> Scale:
        return scale_of(self.node.dtype)

    @property
    def is_on_itself(self) -> bool:
        return len(set(self.node.inputs)) == 1

    def input(self, position: int, default: Bounds = ANYTHING) -> Bounds:
        found = self.inputs[position] if position < len(self.inputs) else None
        return found or default

    def setting(self, name: str, position: int, default: float) -> Bounds:
        """Return the bounds of what is an attribute at old opsets, and an input at new ones."""
        return self.input(position, Bounds.of(self.node.attrs.get(name, default)))


Transfer = Callable[[Operation], Bounds]


def _monotonic(
    function: Callable[..., Any], low: float = -math.inf, high: float = math.inf
) -> Transfer:
    """A function that gives NaN outside `low` to `high`."""

    def transfer(operation: Operation) -> Bounds:
        x = operation.x
        inside = x.mapped(lambda ends: function(np.clip(ends, low, high)))
        return inside.or_nan(x.low < low or x.high > high)

    return transfer


def _folded(combine: Callable[[Bounds, Bounds], Bounds]) -> Transfer:
    return lambda operation: functools.reduce(combine, operation.given)


def _squashed(operation: Operation) -> Bounds:
    x = operation.x
    return Bounds(-1 if x.low < 0 else 0, 1 if x.high > 0 else 0, x.nan)


def _rectified(operation: Operation) -> Bounds:
    """None is steeper than its attributes make it. Some multiply an infinity by zero."""
    x, attributes = operation.x, operation.node.attrs.values()
    slope = math.prod(max(1, abs(value)) for value in attributes if isinstance(value, float))
    slope *= 2 if operation.node.op == "Selu" else 1
    reach = max(x.magnitude, 1) * slope
    has_floor = operation.node.op in ("Elu", "Gelu", "HardSwish", "Mish", "Selu")
    return Bounds(-slope if has_floor else -reach, reach, nan=not x.is_finite)


def _softplus(operation: Operation) -> Bounds:
    x = operation.x
    return Bounds(max(x.low, 0), max(x.high, 0) + 1, x.nan)


def _clipped(operation: Operation) -> Bounds:
    low, high = operation.setting("min", 1, -math.inf), operation.setting("max", 2, math.inf)
    return operation.x.at_least(low).at_most(high)


def _product(operation: Operation) -> Bounds:
    if operation.is_on_itself:
        return operation.x.absolute().mapped(np.square)
    return operation.x.times(operation.input(1))


def _remainder(operation: Operation) -> Bounds:
    x, divisor = operation.x, operation.input(1)
    is_defined = x.is_finite and not divisor.nan and divisor.least_magnitude > 0
    return Bounds.within(divisor.magnitude, nan=not is_defined)


def _power(operation: Operation) -> Bounds:
    base, exponent = operation.x, operation.input(1)
    is_whole = exponent.low == exponent.high and float(exponent.low).is_integer()
    if exponent.nan or (base.low < 0 and not is_whole):
        return ANYTHING
    size = base.absolute().mapped(lambda ends: ends[:, None] ** [exponent.low, exponent.high])
    keeps_sign = is_whole and exponent.low % 2 and base.low <= 0
    return Bounds.within(size.high, size.nan) if keeps_sign else size


def _terms(operation: Operation) -> int | None:
    """Return how many elements a reduction combines. None if that varies, perhaps down to none."""
    node = operation.node
    shape, axes = node.input_shapes[0], node.parameter("axes")
    if shape is None or isinstance(axes, str):
        return None
    chosen = np.ravel(axes if axes is not None else []).tolist() or range(len(shape))
    sizes = [shape[axis % len(shape)] for axis in chosen if shape]
    fixed = [size for size in sizes if isinstance(size, int) and size]
    return math.prod(fixed) if fixed == sizes else None


def _summed(operation: Operation, terms: Bounds) -> Bounds:
    count = _terms(operation)
    total = terms.times(Bounds(1, count or operation.scale.ordinary))
    total = total.or_nan(terms.has_both_signs and total.magnitude > operation.scale.largest)
    return total if count else union([total, ZERO])


def _sum_of_squares(operation: Operation) -> Bounds:
    return _summed(operation, operation.x.absolute().mapped(np.square))


def _log_of_sum(operation: Operation) -> Bounds:
    total = _summed(operation, operation.x)
    return _monotonic(np.log, 0)(operation._replace(inputs=[total]))


def _averaged(operation: Operation) -> Bounds:
    """An average may be worked out from a sum, which masks overflow."""
    x = operation.x
    if x.magnitude < operation.scale.huge:
        return x
    return ANYTHING if x.has_both_signs else union([x, x.times(Bounds(math.inf, math.inf))])


def _unless_empty(transfer: Transfer) -> Transfer:
    """The mean or the largest of no elements is not finite."""
    return lambda operation: transfer(operation) if _terms(operation) else ANYTHING


def _softmax(operation: Operation) -> Bounds:
    """A row that is minus infinity all over gives NaN."""
    x = operation.x
    if operation.node.op == "LogSoftmax":
        return Bounds(x.low - x.high - 64, 0) if x.is_finite else ANYTHING
    return UNIT.or_nan(not x.is_finite)


def _mixed(operation: Operation) -> Bounds:
    """Layers and their like give ordinary numbers, unless they are given others."""
    given, scale = union(operation.given), operation.scale
    if given.nan or given.magnitude >= scale.huge:
        return ANYTHING
    is_extraordinary = given.magnitude > scale.ordinary**2
    return Bounds.within(given.magnitude if is_extraordinary else scale.ordinary)


def _layer(operation: Operation) -> Bounds:
    result, node = _mixed(operation), operation.node
    factors = [Bounds.of(node.attrs[name]) for name in ("alpha", "beta") if name in node.attrs]
    if factors:
        result = result.times(Bounds.within(max(union(factors).magnitude, 1)))
    is_never_negative = union([*operation.given, *factors]).low >= 0
    return result._replace(low=0) if is_never_negative else result


def _normalised(operation: Operation) -> Bounds:
    variance = operation.input(4) if operation.node.op == "BatchNormalization" else ZERO
    return _mixed(operation) if variance.low + operation.node.parameter("epsilon") > 0 else ANYTHING


def _resized(operation: Operation) -> Bounds:
    x, node = operation.x, operation.node
    if node.parameter("mode") == "cubic":
        x = x.times(Bounds.within(2))
    elif node.parameter("mode") != "nearest":
        x = x.or_nan(x.is_infinite)
    return union([x, Bounds.of(node.parameter("extrapolation_value", 0))])


def _scattered(operation: Operation) -> Bounds:
    both = union([operation.x, operation.input(2)])
    reduction = operation.node.parameter("reduction", "none")
    if reduction == "add":
        return _mixed(operation)
    return ANYTHING if reduction == "mul" else both


def _fill(operation: Operation) -> Bounds:
    return Bounds.of(operation.node.attrs.get("value", 0))


_BY_GROUP: list[tuple[Any, Transfer]] = [
    ((*MOVING, "TopK", "GlobalMaxPool", "MaxPool"), lambda o: o.x),
    (("Trilu", "CenterCropPad", "MaxUnpool"), lambda o: union([o.x, ZERO])),
    (("Concat", "Range"), lambda o: union(o.given)),
    (("Scatter", "ScatterElements", "ScatterND"), _scattered),
    (("Resize", "Upsample"), _resized),
    (("Add", "Sum"), _folded(Bounds.plus)),
    (("Sigmoid", "HardSigmoid"), lambda o: UNIT.or_nan(o.x.nan)),
    (("Tanh", "Erf", "Sign"), _squashed),
    (("Sin", "Cos", "Softsign"), lambda o: Bounds.within(1, nan=not o.x.is_finite)),
    (RECTIFIERS, _rectified),
    (("Softmax", "LogSoftmax", "Hardmax"), _softmax),
    (("ReduceMax", "ReduceMin"), _unless_empty(lambda o: o.x)),
    (LAYERS, _layer),
    (_NORMALISING, _normalised),
    (_MIXING, _mixed),
    (RANDOM, lambda o: Bounds.within(o.scale.ordinary)),
    (("Bernoulli", "EyeLike"), lambda o: UNIT),
    (("Shape", "Size"), lambda o: Bounds(0, o.scale.ordinary)),
]
_TRANSFERS: dict[str, Transfer] = {
    **{op: transfer for ops, transfer in _BY_GROUP for op in ops},
    "Abs": lambda o: o.x.absolute(),
    "Acos": _monotonic(np.arccos, -1, 1),
    "Acosh": _monotonic(np.arccosh, 1),
    "Asin": _monotonic(np.arcsin, -1, 1),
    "Asinh": _monotonic(np.arcsinh),
    "Atan": _monotonic(np.arctan),
    "Atanh": _monotonic(np.arctanh, -1, 1),
    "AveragePool": lambda o: union([_averaged(o), ZERO]),
    "Ceil": _monotonic(np.ceil),
    "Clip": _clipped,
    "ConstantOfShape": _fill,
    "Cosh": lambda o: o.x.absolute().mapped(np.cosh),
    "CumSum": lambda o: union([_summed(o, o.x), ZERO]),
    "Div": lambda o: o.x.times(o.input(1).inverse()),
    "Exp": _monotonic(np.exp),
    "Floor": _monotonic(np.floor),
    "GlobalAveragePool": _averaged,
    "Log": _monotonic(np.log, 0),
    "Max": _folded(Bounds.at_least),
    "Mean": lambda o: union([_folded(Bounds.plus)(o), *o.given]),
    "Min": _folded(Bounds.at_most),
    "Mod": _remainder,
    "Mul": _product,
    "Neg": lambda o: o.x.negated(),
    "OneHot": lambda o: o.input(2),
    "Pad": lambda o: union([o.x, o.setting("value", 2, 0)]),
    "Pow": _power,
    "PRelu": lambda o: union([o.x, o.x.at_most(ZERO).times(o.input(1))]),
    "Reciprocal": lambda o: o.x.inverse(),
    "ReduceL1": lambda o: _summed(o, o.x.absolute()),
    "ReduceL2": lambda o: _sum_of_squares(o).rounded(TensorProto.FLOAT).mapped(np.sqrt),
    "ReduceLogSum": _log_of_sum,
    "ReduceLogSumExp": _unless_empty(_mixed),
    "ReduceMean": _unless_empty(_averaged),
    "ReduceSum": lambda o: _summed(o, o.x),
    "ReduceSumSquare": _sum_of_squares,
    "Relu": lambda o: o.x.at_least(ZERO),
    "Round": _monotonic(np.round),
    "Sinh": _monotonic(np.sinh),
    "Softplus": _softplus,
    "Sqrt": _monotonic(np.sqrt, 0),
    "Sub": lambda o: o.x.plus(o.input(1).negated()),
    "Where": lambda o: union([o.input(1), o.input(2)]),
}


def result_bounds(operation: Operation) -> Bounds:
    """Return the bounds of a standard node's first result, before it is rounded to its type."""
    transfer = _TRANSFERS.get(operation.node.op)
    return transfer(operation) if transfer else ANYTHING
