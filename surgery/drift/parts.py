"""Divides a tensor into the parts that each have a scale of their own.

A detector's output holds boxes near 640 beside scores under 1, and logits may lie beside a mask of
-1e9. On one common scale, any damage to the small values would look like rounding.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from surgery.drift.scales import ENOUGH_VALUES
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.recent import Recent
from surgery.graph.schemas import DQ, RELABELLING, WEIGHTED, Q
from surgery.graph.structure import Graph, Node, Tensor
from surgery.graph.types import Array
from surgery.graph.walking import downstream

Move = Callable[[Array], Array]

# A Sigmoid's error is a few units in the last place of 1, however small its result is.
_SIGMOID_SCALE = 5e-3
_ELEMENT_BY_ELEMENT = {"Cast", "Identity", Q, DQ}
_PROBABILITIES = {"Sigmoid", "Softmax"}
_MOST_PARTS = 64
_MOST_CHANNELS = 1 << 14
LEAST_MASK, _MASK_GAP = 50, 4
_LEAST_SMALL_MASK, _SMALL_MASK_GAP = 2, 32


class Part(NamedTuple):
    """Some elements of a tensor, which the `moves` cut out of its value. `source` made them."""

    source: Tensor | None = None
    moves: tuple[Move, ...] = ()
    least_scale: float = 0
    has_channels: bool = False
    computed_in_half: bool = False

    def cut_from(self, value: Array) -> Array:
        for move in self.moves:
            value = move(value)
        return value


WHOLE = (Part(),)


def layer_parts(graph: Graph, tensor: Tensor) -> tuple[Part, ...]:
    """Return an inner tensor as one part. What it is made of are layers too, and judged apart."""
    maker = _last_maker(graph, tensor)[0]
    return (Part(tensor, (), _least_scale(maker), False, tensor in _after_half_layers(graph)),)


def output_parts(graph: Graph, tensor: Tensor) -> tuple[Part, ...]:
    """Return the operands of the Concats that an output comes from, or else the whole of it."""
    parts: list[Part] = []
    pending: list[tuple[Tensor, tuple[Move, ...]]] = [(tensor, ())]
    while pending:
        source, moves = pending.pop()
        maker, undoing = _last_maker(graph, source)
        operands = _operands(graph, maker) if maker and undoing is not None else []
        if operands and len(parts) + len(pending) + len(operands) <= _MOST_PARTS:
            pending += [(each, (*moves, *(undoing or ()), cut)) for each, cut in operands[::-1]]
        else:
            # All probabilities have one unit, so a rare class is not judged by its own few.
            has_channels = maker is None or maker.kind not in _PROBABILITIES
            in_half = source in _after_half_layers(graph)
            parts.append(Part(source, moves, _least_scale(maker), has_channels, in_half))
    return tuple(parts)


@Recent
def _after_half_layers(graph: Graph) -> frozenset[Tensor]:
    """A float16 model may give float32 outputs, which have rounded as float16 all the same."""
    index, analysis = index_of(graph), analysis_of(graph)
    layers = (node for node in index.nodes.values() if node.op in WEIGHTED)
    halves = [t for n in layers for t in n.writes if analysis.type(t).dtype == TensorProto.FLOAT16]
    return frozenset(tensor for node in downstream(index, halves) for tensor in node.writes)


def _least_scale(maker: Node | None) -> float:
    return _SIGMOID_SCALE if maker and maker.kind == "Sigmoid" else 0


def _last_maker(graph: Graph, tensor: Tensor) -> tuple[Node | None, list[Move] | None]:
    """Return the last node that does more than move elements, and what undoes the later moves.

    The second is None if too little is known of the shapes.
    """
    producer, undoing = index_of(graph).producer, list[Move | None]()
    node = producer.get(tensor)
    while node and node.kind in {*_ELEMENT_BY_ELEMENT, *RELABELLING, "Transpose"} and node.reads:
        if node.kind == "Transpose":
            order = node.get("perm")
            inverse = np.argsort(order).tolist() if order else None
            undoing.append(operator.methodcaller("transpose", inverse))
        elif node.kind not in _ELEMENT_BY_ELEMENT:
            undoing.append(_reshape_like(graph, node.reads[0]))
        node = producer.get(node.reads[0])
    return node, None if None in undoing else list(filter(None, undoing))


def _reshape_like(graph: Graph, tensor: Tensor) -> Move | None:
    shape = analysis_of(graph).type(tensor).shape
    sizes = [dim if isinstance(dim, int) else -1 for dim in shape or ()]
    if not sizes or sizes.count(-1) > 1:
        return None
    if -1 not in sizes:
        sizes[0] = -1  # A run may hold several batches.
    return operator.methodcaller("reshape", sizes)


def _operands(graph: Graph, node: Node) -> list[tuple[Tensor, Move]]:
    """Return the operands of a Concat, each with the slice that it fills, if those are known."""
    if node.kind != "Concat" or len(node.reads) < 2:
        return []
    axis, start, found = node.get("axis", 1), 0, list[tuple[Tensor, Move]]()
    for tensor in node.reads:
        shape = analysis_of(graph).type(tensor).shape
        if not shape or not -len(shape) <= axis < len(shape):
            return []
        size = shape[axis]
        is_last = len(found) == len(node.reads) - 1
        if not isinstance(size, int) and not is_last:
            return []
        end = None if is_last or not isinstance(size, int) else start + size
        cut = (*[slice(None)] * (axis % len(shape)), slice(start, end))
        found.append((tensor, operator.itemgetter(cut)))
        start = end or start
    return found


def cut_up(parts: tuple[Part, ...], value: Array) -> Iterator[tuple[Part, Array]]:
    """Yield each part with its values, or the whole if a file declares its shapes wrongly."""
    try:
        pieces = [part.cut_from(value) for part in parts]
    except (ValueError, IndexError):
        return iter([(Part(has_channels=True), value)])
    return zip(parts, pieces, strict=True)


def channel_axes(shape: tuple[int, ...]) -> list[int]:
    """Return the axes along which values may differ in their unit."""
    axes = list(range(len(shape)))
    if len(shape) > 3:  # Channels come first or last, and the sides of a square are none.
        is_square = shape[-1] == shape[-2]
        axes = axes[1:-2] if is_square else [*axes[1:-2], axes[-1]]
    return [axis for axis in axes if 1 < shape[axis] <= _MOST_CHANNELS]


def mask_in(part: Part, values: Array, peak: float) -> Any:
    """Return where the large values are that a gap sets apart from all others, or None.

    In an output, smaller ones count too if the gap is wide and enough values lie below it.
    """
    mask = _above_gap(values, peak, LEAST_MASK, _MASK_GAP)
    if mask is not None or not part.has_channels:
        return mask
    mask = _above_gap(values, peak, _LEAST_SMALL_MASK, _SMALL_MASK_GAP)
    return None if mask is None or np.count_nonzero(values[~mask]) < ENOUGH_VALUES else mask


def _above_gap(values: Array, peak: float, least: float, gap: float) -> Any:
    if peak < least:
        return None
    sizes = np.abs(values)
    lowest = sizes.max()
    while lowest >= least:
        next_lowest = sizes.min(where=sizes >= lowest / gap, initial=lowest)
        if next_lowest == lowest:
            mask = sizes >= lowest
            return None if mask.all() else mask
        lowest = next_lowest
    return None
