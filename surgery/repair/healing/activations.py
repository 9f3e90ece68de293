"""Shifts and mirrors each channel ahead of a new activation, so that it best imitates the old one.

What is left over is a gain and an offset per channel, which the next layer's refit takes in.
"""

import contextlib
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from surgery.errors import RunError
from surgery.graph import schemas
from surgery.graph.index import Index, index_of
from surgery.graph.structure import Graph, Node, Tensor
from surgery.graph.types import Array
from surgery.repair.healing.layers import LINEAR, Layer
from surgery.runtime.sessions import Session, part_of
from surgery.runtime.working import in_parallel

_SHIFTS = (0, *np.arange(-3, 2.1, 0.25).tolist(), 3, 5, 8)
_ELEMENTWISE = {*schemas.POINTWISE, "Add", "Div", "Max", "Min", "Mul", "Pow", "Sub", "Swish"}
_AFFINE = {"Add", "BatchNormalization", "Div", "Identity", "Mul", "Sub"}
_PASSING_GAINS = {*schemas.RELABELLING, "AveragePool", "GlobalAveragePool", "Mul", "ReduceMean"}
Function = Callable[[Array], Array]


class Activation(NamedTuple):
    """Element-wise nodes, some of them new. A scale and shift may lie ahead of them."""

    source: Tensor
    result: Tensor
    may_mirror: bool  # Only layers read it, so that a negative gain can be undone.


def activation_after(
    graph: Graph, layer: Layer, edited: Collection[Node], paired: Collection[int]
) -> Activation | None:
    index, source = index_of(graph), layer.result
    while (node := index.sole_reader(source)) and node.kind in _AFFINE and node not in edited:
        if node.reads[0] is not source and node.op not in schemas.COMMUTATIVE:
            return None
        if sum(tensor not in index.fixed for tensor in node.reads) > 1:
            return None
        source = node.writes[0]
    inside, open_ends, is_new = {source}, {source}, False
    while not (is_new and len(open_ends) == 1 and next(iter(open_ends)).id in paired):
        waiting = (
            n for t in open_ends for n in index.readers.get(t, ()) if n.writes[0] not in inside
        )
        node = next(
            (
                n
                for n in waiting
                if n.kind in _ELEMENTWISE and all(t in inside or t in index.fixed for t in n.reads)
            ),
            None,
        )
        if node is None or not layer.bias:
            return None
        inside.add(node.writes[0])
        is_new |= node in edited
        open_ends = {
            t
            for t in inside
            if t in index.exits or any(n.writes[0] not in inside for n in index.readers.get(t, ()))
        }
    [result] = open_ends
    return Activation(source, result, _only_feeds_layers(index, result))


def _only_feeds_layers(index: Index, tensor: Tensor, depth: int = 4) -> bool:
    return tensor not in index.exits and all(
        node.kind in LINEAR
        or (
            depth
            and node.kind in _PASSING_GAINS
            and _only_feeds_layers(index, node.writes[0], depth - 1)
        )
        for node in index.readers.get(tensor, ())
    )


def _function(graph: Graph, source: Tensor, result: Tensor) -> Function:
    session = Session(part_of(graph, [result], {source}))
    if session.inputs != [source]:
        raise RunError(f"{result.name!r} depends on more than {source.name!r}.")
    return lambda value: session.run({source.id: value})[0]


def _next_step(teacher: Graph, result: Tensor, values: list[Array]) -> Function:
    """Return what the teacher does next to each channel alone: a depthwise Conv, or a gate.

    Errors are weighed after it, as zero padding and gates keep an offset from being undone.
    """
    index = index_of(teacher)
    for node in index.readers.get(result, ()):
        others = [t for t in node.reads if t is not result and t not in index.fixed]
        with contextlib.suppress(RunError):
            if node.kind == "Conv" and 1 < node.get("group", 1) == values[0].shape[1]:
                step = _function(teacher, result, node.writes[0])
                if step(values[0]).shape[1] == values[0].shape[1]:
                    return step
            if node.kind == "Mul" and others:
                gate = np.concatenate(list(map(_function(teacher, result, others[0]), values)))
                return lambda value: value * gate
    return lambda value: value


def imitation(
    graphs: tuple[Graph, Graph],
    layer: Layer,
    activation: Activation,
    counterparts: Mapping[int, Tensor],
    results: tuple[list[Array], list[Array]],
) -> tuple[Array, Array]:
    """Return a scale and a shift for each channel of the layer's result.

    `graphs` and `results` are the teacher's and then the student's, with one result per sample.
    """
    (teacher, student), wanted = graphs, counterparts[activation.result.id]
    goals = list(map(_function(teacher, counterparts[layer.result.id], wanted), results[0]))
    step, own = _next_step(teacher, wanted, goals), np.concatenate(results[1])
    prepare = _function(student, layer.result, activation.source)
    activate = _function(student, activation.source, activation.result)

    def rows(value: Array) -> Array:
        return layer.by_channel(value).reshape(-1, layer.channels).astype(np.float32, copy=False)

    def weighed(value: Array) -> Array:
        found = rows(step(value))
        return np.asarray(found - found.mean(axis=0))

    def fit(candidate: tuple[int, float]) -> tuple[Array, Array]:
        found = weighed(activate(candidate[0] * source + candidate[1]))
        shared, power = np.einsum("rc,rc->c", found, goal), np.einsum("rc,rc->c", found, found)
        gain = np.maximum(shared / (power + 1e-9), -np.inf if activation.may_mirror else 0)
        return gain * shared, gain

    source, goal = prepare(own), weighed(np.concatenate(goals))
    candidates = [
        (sign, shift) for sign in (1, -1)[: 1 + activation.may_mirror] for shift in _SHIFTS
    ]
    explained, gain = map(np.stack, zip(*in_parallel(fit, candidates), strict=True))
    explained[0] *= 1.0001  # Of equals, the one that changes nothing.
    best = np.nan_to_num(explained).argmax(axis=0)
    sign, shift = np.array(candidates)[best].T
    is_homogeneous = np.allclose(activate(2 * source[:1]), 2 * activate(source[:1]), rtol=1e-2)
    size = np.abs(gain[best, np.arange(layer.channels)]).clip(0.1, 3) if is_homogeneous else 1
    offset, with_one = (rows(prepare(np.full_like(own[:1], value)))[0] for value in (0, 1))
    slope, scale = with_one - offset, sign * size
    movable = np.abs(slope) > 1e-6
    moved = (scale * offset + shift * size - offset) / np.where(movable, slope, 1)
    return np.where(movable, scale, 1), np.where(movable, moved, 0)
