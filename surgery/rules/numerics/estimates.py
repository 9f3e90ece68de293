"""Works out from the graph which values a tensor may hold, and above all whether they are finite.

Pure intervals would overflow after a few layers. So the model's inputs and the results of its
layers are taken to be of ordinary size, and to stay so under ordinary arithmetic. Constants, masks
and functions with a pole or a limited domain are followed exactly.
"""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.recent import Recent
from surgery.graph.structure import Graph, Node, Reference, Tensor
from surgery.graph.types import dtype_name, is_float, numpy_dtype
from surgery.graph.weights import Weight
from surgery.rules.numerics.bounds import ANYTHING, UNIT, Bounds, Scale, scale_of, union
from surgery.rules.numerics.dataflow import Handovers, solved
from surgery.rules.numerics.operators import LAYERS, ORDINARY, SQUASHING, Operation, result_bounds

_MOST_LAYER_WEIGHTS_READ = 1 << 18  # Larger ones are learnt, not designed.
_LARGEST_USUAL_FACTOR = 1000
_weight_bounds: WeakKeyDictionary[Weight, Bounds] = WeakKeyDictionary()
handovers_of = Recent(lambda graph: Handovers(index_of(graph)))


class Estimate(NamedTuple):
    """The `bounds` of a tensor, and where they come from.

    One layer with weights of both signs turns an infinity into infinities and NaN all around, and a
    second leaves nothing of use there. From then on the bounds are those of the places that are
    still of use, and the tensor `may_be_spoilt` in others.
    """

    bounds: Bounds
    source: Tensor | None = None  # A float input that arrives unsquashed, and so may be a mask.
    passed_a_layer: bool = False  # Whatever is not finite in it has.
    may_be_spoilt: bool = False
    is_activation: bool = False  # Its size is assumed, so that its bounds say little about it.


_UNKNOWN = Estimate(ANYTHING, is_activation=True)
_known: Recent[dict[Tensor, Estimate]] = Recent(lambda graph: {})


def estimate_of(graph: Graph, tensor: Tensor) -> Estimate:
    """Only what lies upstream is looked at, and only once in each version."""
    return _Estimator(graph).estimate(tensor)


def bounds_of(graph: Graph, tensor: Tensor) -> Bounds:
    return estimate_of(graph, tensor).bounds


def operands_of(graph: Graph, node: Node) -> list[Estimate]:
    """Return an estimate for each input of a node. A layer's large weights are not read."""
    estimator = _Estimator(graph)
    for tensor in estimator.worth_reading(node):
        estimator.estimate(tensor)
    return [estimator.operand(node, tensor) if tensor else _UNKNOWN for tensor in node.inputs]


class _Estimator:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._known = graph, _known(graph)
        self._index, self._analysis = index_of(graph), analysis_of(graph)
        self._givers = handovers_of(graph).givers

    def estimate(self, tensor: Tensor) -> Estimate:
        return solved(tensor, self._known, self._depends_on, self._compute)

    def worth_reading(self, node: Node) -> list[Tensor]:
        return [t for t in node.inputs if t and not self._is_large_layer_weight(node, t)]

    def operand(self, node: Node, tensor: Tensor) -> Estimate:
        if self._is_large_layer_weight(node, tensor):
            return Estimate(Bounds.within(1))
        return self._known.get(tensor, _UNKNOWN)

    def _is_large_layer_weight(self, node: Node, tensor: Tensor) -> bool:
        weight = self._index.constant(tensor) if node.op in LAYERS else None
        return weight is not None and weight.count > _MOST_LAYER_WEIGHTS_READ

    def _depends_on(self, tensor: Tensor) -> list[Tensor]:
        node = self._index.producer.get(tensor)
        return self._givers.get(tensor) or (self.worth_reading(node) if node else [])

    def _compute(self, tensor: Tensor) -> Estimate:
        node, fact = self._index.producer.get(tensor), self._analysis.fact(tensor)
        if weight := self._index.constant(tensor):
            return Estimate(_bounds_of_weight(weight))
        if fact.is_constant:
            return Estimate(Bounds.of(fact.values))
        if givers := self._givers.get(tensor):
            parts = [self._known.get(giver, _UNKNOWN) for giver in givers]
            found = _inherited(union(part.bounds for part in parts), parts)
        elif node:
            found = self._result(node, tensor)
        elif self._index.defined_in.get(tensor) is self._index.main:
            found = Estimate(
                Bounds.within(self._scale(tensor).ordinary), tensor, is_activation=True
            )
        else:
            found = _UNKNOWN
        if self._is_tested(tensor):
            found = found._replace(bounds=ANYTHING, passed_a_layer=False)
        if not is_float(fact.type.dtype):
            found = found._replace(source=None)
        return found._replace(bounds=_in_type(found.bounds, fact.type.dtype))

    def _scale(self, tensor: Tensor) -> Scale:
        return scale_of(dtype_name(self._analysis.type(tensor).dtype))

    def _result(self, node: Node, tensor: Tensor) -> Estimate:
        is_settled = not any(isinstance(entry.value, Reference) for entry in node.attributes)
        if node.kind != node.op or not is_settled:
            return _UNKNOWN
        if tensor is not node.outputs[0] and node.op not in ("Split", "GRU", "LSTM", "RNN"):
            return _UNKNOWN
        operands = [self.operand(node, t) if t else None for t in node.inputs]
        if self._replaces_nan(node) and operands[2]:
            operands[2] = operands[2]._replace(bounds=operands[2].bounds._replace(nan=False))
        given, scale = [part for part in operands if part], self._scale(tensor)
        if node.op in ("Add", "Sum") and _adds_masks(given, scale):
            return _inherited(Bounds.within(math.inf), given)._replace(passed_a_layer=False)
        view = NodeView(self._graph, node)
        bounds = result_bounds(Operation(view, [part and part.bounds for part in operands]))
        if tensor in self._index.fixed:
            return _inherited(bounds, given)
        found = _inherited(_kept_ordinary(bounds, self._limit(node, given, scale), scale), given)
        if self._normalises(node) or node.op in ORDINARY:
            found = found._replace(is_activation=True)
        if node.op in LAYERS:
            return self._after_layer(node, found, given, scale)
        return found._replace(source=None) if node.op in SQUASHING else found

    def _normalises(self, node: Node) -> bool:
        return node.op == "Div" and node.inputs[1] not in self._index.fixed

    def _limit(self, node: Node, given: list[Estimate], scale: Scale) -> float:
        """Return the size that a node's result is taken to stay within, unless it is huge."""
        if self._normalises(node):
            return scale.ordinary
        if node.op in ("Mul", "Div"):
            for at, (tensor, part) in enumerate(zip(node.reads, given, strict=True)):
                factor = part.bounds.inverse() if (node.op, at) == ("Div", 1) else part.bounds
                if tensor in self._index.fixed and factor.magnitude > _LARGEST_USUAL_FACTOR:
                    return math.inf
        return max((part.bounds.magnitude for part in given), default=0)

    def _after_layer(
        self, node: Node, found: Estimate, given: list[Estimate], scale: Scale
    ) -> Estimate:
        if not self._index.fixed.isdisjoint(node.inputs[:2]):
            found = found._replace(source=None)
        if found.bounds.is_finite or not all(part.bounds.has_both_signs for part in given[1:2]):
            return found
        if found.passed_a_layer:
            return Estimate(Bounds.within(scale.ordinary), may_be_spoilt=True, is_activation=True)
        return found._replace(passed_a_layer=True)

    def _replaces_nan(self, node: Node) -> bool:
        test = self._index.producer.get(node.reads[0]) if node.op == "Where" else None
        return test is not None and test.kind == "IsNaN" and test.inputs[0] is node.inputs[2]

    def _is_tested(self, tensor: Tensor) -> bool:
        """A model that looks for infinity or NaN expects some.

        PyTorch looks after every attention, whether or not there can be any.
        """
        maker = self._index.producer.get(tensor)
        if maker and maker.kind == "Softmax":
            return False
        return any(map(self._is_a_test, self._index.readers.get(tensor, ())))

    def _is_a_test(self, node: Node) -> bool:
        if node.op not in ("Equal", "Greater", "Less"):
            return node.op in ("IsInf", "IsNaN")
        weights = filter(None, map(self._index.constant, node.inputs))
        is_on_itself = len(set(node.inputs)) == 1
        return is_on_itself or any(_bounds_of_weight(weight).is_infinite for weight in weights)


def _bounds_of_weight(weight: Weight) -> Bounds:
    if weight not in _weight_bounds:
        array = weight.array()
        _weight_bounds[weight] = ANYTHING if array.dtype.kind in "Oc" else Bounds.of(array)
    return _weight_bounds[weight]


def _inherited(bounds: Bounds, parts: list[Estimate]) -> Estimate:
    flawed = [part for part in parts if not part.bounds.is_finite]
    return Estimate(
        bounds,
        next((part.source for part in parts if part.source), None),
        bool(flawed) and all(part.passed_a_layer for part in flawed),
        any(part.may_be_spoilt for part in parts),
        any(part.is_activation for part in parts),
    )


def _adds_masks(parts: list[Estimate], scale: Scale) -> bool:
    """An input may be a mask of the lowest float, which overflows when it meets another."""
    sources = {part.source for part in parts if part.source}
    has_mask = any(part.bounds.magnitude >= scale.huge for part in parts)
    return all(part.bounds.is_finite for part in parts) and len(sources) + has_mask > 1


def _kept_ordinary(bounds: Bounds, limit: float, scale: Scale) -> Bounds:
    """Let a result that is not huge outgrow no ordinary `limit`, or the growth would compound."""
    if limit < scale.ordinary or bounds.magnitude >= scale.huge:
        return bounds
    limit = max(limit, bounds.least_magnitude)
    return bounds._replace(low=max(bounds.low, -limit), high=min(bounds.high, limit))


def _in_type(bounds: Bounds, dtype: int) -> Bounds:
    name = dtype_name(dtype)
    if is_float(dtype):
        return bounds.rounded(dtype)
    if name == "bool":
        return UNIT
    if "int" not in name or numpy_dtype(dtype).kind not in "iu":
        return Bounds.within(16) if "int" in name else bounds
    limits = np.iinfo(numpy_dtype(dtype))
    if bounds.is_finite and limits.min <= bounds.low and bounds.high <= limits.max:
        return Bounds(math.floor(bounds.low), math.ceil(bounds.high))
    ordinary = scale_of(name).ordinary
    return Bounds(max(limits.min, -ordinary), min(limits.max, ordinary))
