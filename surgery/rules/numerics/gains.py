"""Works out by how much the nodes after a tensor magnify an error in its values near zero."""

import math
from typing import NamedTuple

from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.recent import Recent
from surgery.graph.structure import Graph, Node, Tensor
from surgery.rules.numerics.bounds import Bounds, scale_of
from surgery.rules.numerics.dataflow import solved
from surgery.rules.numerics.estimates import Estimate, handovers_of, operands_of
from surgery.rules.numerics.operators import LAYERS, MOVING, RECTIFIERS

_MOST_USUAL = 100
_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
# These pass an error on at about its size: element by element, or from several into one.
_PASSING = {*MOVING, *RECTIFIERS, "Abs", "Asin", "Asinh", "Atan", "Atanh", "Clip", "Concat", "Erf"}
_PASSING |= {"Max", "Mean", "Min", "Neg", "Pad", "PRelu", "Relu", "ScatterElements", "ScatterND"}
_PASSING |= {"Sin", "Sinh", "Softsign", "Sum", "Tan", "Tanh", "Trilu", "Where", "Exp", "Cos"}
_PASSING |= {"Cosh", "HardSigmoid", "Sigmoid", "Softplus", "Resize", "Upsample"}
_POOLING = {"AveragePool", "CumSum", "GlobalAveragePool", "GlobalMaxPool", "GridSample", "MaxPool"}
_POOLING |= {"ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"}
_POOLING |= {"ReduceSumSquare", "RoiAlign"}
# These do not see so small an error, or round by more themselves.
_ABSORBING = {"DynamicQuantizeLinear", "GRU", "IsInf", "IsNaN", "LogSoftmax", "LSTM", "RNN"}
_ABSORBING |= {"QuantizeLinear", "Shape", "Size", "Softmax"}


class _Effect(NamedTuple):
    """What a node does to an error in one of its inputs."""

    gain: float = 1  # At the node itself.
    slope: float = 1  # The factor by which it passes the error on to later nodes.


_PASSED, _ABSORBED, _UNBOUNDED = _Effect(), _Effect(slope=0), _Effect(math.inf, 0)
_known: Recent[dict[bool, dict[Tensor, float]]] = Recent(lambda graph: {False: {}, True: {}})


def gain_after(graph: Graph, tensor: Tensor, *, sporadic: bool) -> float:
    """Return the largest factor. Only what lies downstream is looked at, and only once.

    A `sporadic` error is in the odd element, so whatever combines many elements absorbs it. Another
    may be in all of them at once, and an operator that is not known here is taken to magnify it.
    """
    return _Walk(graph, sporadic).gain(tensor)


class _Walk:
    def __init__(self, graph: Graph, sporadic: bool) -> None:
        self._graph, self._index, self._handovers = graph, index_of(graph), handovers_of(graph)
        self._sporadic, self._known = sporadic, _known(graph)[sporadic]
        self._otherwise = _ABSORBED if sporadic else _UNBOUNDED

    def gain(self, tensor: Tensor) -> float:
        return solved(tensor, self._known, self._depends_on, self._compute)

    def _effects(self, tensor: Tensor) -> list[tuple[_Effect, list[Tensor]]]:
        """Return each use of a tensor, with the tensors that an error reaches through it."""
        effects = [(_PASSED, self._handovers.takers.get(tensor, []))]
        for node in dict.fromkeys(self._index.readers.get(tensor, ())):
            if node not in self._handovers.nodes:
                places = [at for at, read in enumerate(node.inputs) if read is tensor]
                effects += [(self._effect(node, at), node.writes) for at in places]
        return effects

    def _depends_on(self, tensor: Tensor) -> list[Tensor]:
        return [t for effect, reached in self._effects(tensor) if effect.slope for t in reached]

    def _compute(self, tensor: Tensor) -> float:
        gains = []
        for effect, reached in self._effects(tensor):
            gains.append(effect.gain)
            if effect.slope:
                gains += [effect.slope * self._known.get(t, self._otherwise.gain) for t in reached]
        return max(gains)

    def _effect(self, node: Node, position: int) -> _Effect:
        op, view = node.kind, NodeView(self._graph, node)
        if op in _ABSORBING or (op == "CastLike" and position):
            return _ABSORBED
        if op in ("Cast", "CastLike") and "float" not in (view.dtype or ""):
            return _UNBOUNDED if view.dtype == "bool" else self._otherwise
        if op in _PASSING or (op in _POOLING and not self._sporadic):
            return _PASSED
        if op in ("Sign", "Ceil", "Floor"):
            return _UNBOUNDED
        estimates = operands_of(self._graph, node)
        operands = [estimate.bounds for estimate in estimates]
        if op in ("Add", "Sub"):
            other = estimates[1 - position]
            is_drowned = self._sporadic and other.is_activation and other.bounds.has_both_signs
            return _ABSORBED if is_drowned and other.bounds.magnitude > 1 else _PASSED
        if op == "Mul":
            return _Effect(slope=_factor(estimates[1 - position], view.dtype))
        if op in LAYERS:
            if position > 1 or len(estimates) < 2:
                return _PASSED
            return _through_layer(estimates[1 - position], view.dtype)
        if op == "BatchNormalization":
            deviation = math.sqrt(max(operands[4].low + view.parameter("epsilon"), 0))
            return _Effect(slope=operands[1].magnitude * _inverse(deviation))
        if op == "Div" and position == 0:
            return self._through_division(node, operands[1])
        return self._near_a_pole(node, position, operands)

    def _through_division(self, node: Node, divisor: Bounds) -> _Effect:
        factor = _inverse(divisor.least_magnitude)
        if node.inputs[1] in self._index.fixed:
            return _Effect(slope=factor)
        return _PASSED if self._sporadic else _Effect(factor)

    def _near_a_pole(self, node: Node, position: int, operands: list[Bounds]) -> _Effect:
        """The gain depends on how close to zero an input can come."""
        op, closeness = node.kind, _inverse(operands[position].least_magnitude)
        if op in ("Div", "Log", "Reciprocal"):
            return _Effect(closeness)
        if op == "Sqrt":
            return _Effect(math.sqrt(closeness))
        if op == "Pow":
            return _PASSED if position or operands[1].low >= 1 else _Effect(closeness)
        if op in _COMPARISONS:  # Rounding moves any threshold, but only one at zero by all it has.
            distance = max(bounds.least_magnitude for bounds in operands)
            return _UNBOUNDED if op == "Equal" else _Effect(_inverse(distance), slope=0)
        return self._otherwise


def _factor(multiplier: Estimate, dtype: str | None) -> float:
    """An activation is taken to be about 1, unless the model scales it up a lot."""
    bounds = multiplier.bounds
    is_usual = bounds.magnitude < _MOST_USUAL * scale_of(dtype).ordinary or bounds.is_infinite
    return min(bounds.magnitude, 1) if multiplier.is_activation and is_usual else bounds.magnitude


def _through_layer(weights: Estimate, dtype: str | None) -> _Effect:
    """Weights of both signs cancel small values anyway. Others keep them."""
    factor = _factor(weights, dtype)
    return _Effect(factor, slope=0 if weights.bounds.has_both_signs else factor)


def _inverse(magnitude: float) -> float:
    return 1 / magnitude if magnitude else math.inf
