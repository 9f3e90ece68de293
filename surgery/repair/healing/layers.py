"""A Conv, Gemm or MatMul seen as rows of a linear regression."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from surgery.graph.index import Index, index_of
from surgery.graph.inspection import NodeView, tensor_view
from surgery.graph.structure import Graph, Node, Tensor
from surgery.graph.types import Array, dtype_name
from surgery.rules.rule import FLOATS, DeclinedError
from surgery.rules.windows import Window

LINEAR = ("Conv", "Gemm", "MatMul")
MOST_FEATURES = 8192


@dataclass(frozen=True)
class Layer:
    """Its matrix is [groups, features, channels of a group]. `bias` is a node and a position."""

    node: Node
    result: Tensor
    bias: tuple[Node, int] | None
    shape: tuple[int, ...]  # Of the stored weight.
    window: Window | None = None
    groups: int = 1

    @property
    def source(self) -> Tensor:
        return self.node.reads[0]

    @property
    def _is_by_row(self) -> bool:
        return bool(self.window or self.node.get("transB"))

    @property
    def channels(self) -> int:
        return self.shape[0 if self._is_by_row else 1]

    @property
    def features(self) -> int:
        return math.prod(self.shape) // self.channels

    def matrix(self, index: Index) -> Array:
        """Return the present matrix."""
        weight = index.constant(index.nodes[self.node.id].inputs[1])
        assert weight
        by_row = weight.array().reshape(self.shape[0], -1) if self._is_by_row else weight.array().T
        return by_row.reshape(self.groups, -1, self.features).mT.astype(np.float32)

    def stored(self, matrix: Array) -> Array:
        by_row = matrix.transpose(0, 2, 1).reshape(self.channels, -1)
        return by_row.reshape(self.shape) if self._is_by_row else by_row.T

    def by_channel(self, value: Array) -> Array:
        """View the layer's input or result as [..., channels]."""
        return np.moveaxis(value, 1, -1) if self.window else value

    def by_group(self, rows: Array) -> Array:
        """Turn [rows, columns of all groups] into [groups, rows, columns]."""
        return np.ascontiguousarray(rows.reshape(len(rows), self.groups, -1).transpose(1, 0, 2))

    def inputs_at(self, x: Array, places: tuple[Array, ...]) -> Array:
        """Return [rows, features of all groups] for some places of the result."""
        if not (window := self.window):
            return np.asarray(x[places])
        if window.is_padded:
            x = np.pad(x, [(0, 0), (0, 0), *zip(window.begins, window.ends, strict=True)])
        patches = sliding_window_view(x, tuple(window.spans), tuple(range(2, x.ndim)))
        steps: Any = (slice(None, None, step) for step in (*window.strides, *window.dilations))
        by_place = np.moveaxis(patches[(..., *steps)], 1, x.ndim - 1)
        return np.asarray(by_place[places]).reshape(len(places[0]), -1)


def layer_of(graph: Graph, node: Node) -> Layer | str:
    """Return a linear node as a layer, or say why it cannot be refitted."""
    index, view = index_of(graph), NodeView(graph, node)
    weight = index.constant(node.inputs[1])
    if index.home(node) is not graph.main:
        return "it is inside a nested graph or function"
    if weight is None:
        return "its weights are quantised or computed" if node.inputs[1] in index.fixed else ""
    shape, result = weight.type.sizes or (), node.writes[0]
    own_bias = (*node.inputs, None)[2]
    if dtype_name(weight.type.dtype) not in FLOATS or (own_bias and not index.constant(own_bias)):
        return "its weights are not float constants"
    if node.op == "Conv":
        try:
            window = Window.of(view, *(tensor_view(graph, tensor) for tensor in node.reads[:2]))
        except DeclinedError:
            return "its padding depends on the input's size"
        layer = Layer(node, result, (node, 2), shape, window, view.parameter("group"))
    elif node.op == "Gemm":
        layer = Layer(node, result, (node, 2), shape)
        plain = [view.parameter(name) for name in ("transA", "alpha", "beta")] == [0, 1, 1]
        if not plain or (own_bias and not _is_vector(index, own_bias, layer.channels)):
            return "it is not in its plain form; apply('gemm-made-plain') changes that"
    elif len(shape) != 2:
        return "its weight is not a matrix"
    else:
        layer = _with_added_bias(index, Layer(node, result, None, shape))
    return (
        layer
        if layer.features <= MOST_FEATURES
        else f"it has over {MOST_FEATURES:,} inputs per channel"
    )


def _is_vector(index: Index, tensor: Tensor, length: int) -> bool:
    weight = index.constant(tensor)
    return bool(weight and weight.count == length == (weight.type.sizes or (1,))[-1])


def _with_added_bias(index: Index, layer: Layer) -> Layer:
    add = index.sole_reader(layer.result)
    if add is None or add.kind != "Add":
        return layer
    at = 1 - add.inputs.index(layer.result)
    if not _is_vector(index, add.reads[at], layer.channels):
        return layer
    return Layer(layer.node, add.writes[0], (add, at), layer.shape)
