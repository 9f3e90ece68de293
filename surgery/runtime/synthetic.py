"""Seeded inputs for when the user gives none."""

import dataclasses

import numpy as np
from onnx import TensorProto, TypeProto

from surgery.errors import RunError
from surgery.graph.analysis import Analysis, analysis_of
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.schemas import RELABELLING
from surgery.graph.structure import Graph, Info, Port
from surgery.graph.types import Array, Type, decode_type, is_float, numpy_dtype
from surgery.runtime.feeding import require_small_enough
from surgery.runtime.samples import Samples

COUNT = 4
_KEEP_VALUES = {*RELABELLING, "Transpose"}
# Sizes to try for named and for anonymous dims. Image networks need a multiple of their stride.
_FREE_SIZES = [(32, 32), (32, 1), (224, 224), (1, 1)]


def synthetic_samples(graph: Graph) -> Samples:
    generator = np.random.default_rng(0)

    def value(name: str, kind: Type) -> Array | list[Array]:
        if kind.container:
            element = TypeProto.FromString(kind.container).sequence_type.elem_type
            inner = _sized(decode_type(element.SerializeToString()), set(), *_FREE_SIZES[0])
            return [tensor(name, inner), tensor(name, inner)]
        return tensor(name, kind)

    def tensor(name: str, kind: Type) -> Array:
        if not kind.dtype or kind.sizes is None:
            raise RunError(f"The type of input {name!r} is too vague to make it up. Give samples.")
        require_small_enough(name, kind)
        if "mask" in name.lower() and kind.sizes and kind.dtype != TensorProto.STRING:
            length = kind.sizes[-1]  # Some tokens, and then padding.
            filled = np.arange(length) < generator.integers(-(-length // 2), length + 1)
            return np.broadcast_to(filled, kind.sizes).astype(numpy_dtype(kind.dtype))
        if is_float(kind.dtype) and kind.elements == 1 and has_data:
            # A setting, such as a speed. Near 0 it can make a run need any amount of memory.
            return generator.uniform(0.8, 1.25, kind.sizes).astype(numpy_dtype(kind.dtype))
        if is_float(kind.dtype):
            return generator.standard_normal(kind.sizes, np.float32).astype(numpy_dtype(kind.dtype))
        end = 256 if kind.dtype == TensorProto.UINT8 else _table_size(graph, name) or 2
        numbers = generator.integers(0, end, kind.sizes)
        if kind.dtype == TensorProto.STRING:
            return np.asarray(numbers).astype(str).astype(object)
        return np.asarray(numbers).astype(numpy_dtype(kind.dtype))

    ports = static_inputs(graph)
    has_data = any(info.type.elements != 1 for _, info in ports)
    samples = Samples([{t.name: value(t.name, i.type) for t, i in ports} for _ in range(COUNT)])
    samples.synthetic = True
    return samples


def _table_size(graph: Graph, name: str) -> int | None:
    """Return the rows of the smallest table that an input indexes, if that is its only use."""
    index, sizes = index_of(graph), []
    pending = [tensor for tensor, _ in graph.main.feeds if tensor.name == name]
    while pending:
        tensor = pending.pop()
        for node in index.readers.get(tensor, ()):
            if node.kind in _KEEP_VALUES and node.inputs[0] is tensor:
                pending += node.writes
            elif node.kind == "Gather" and (table := node.inputs[0]) and table is not tensor:
                shape = analysis_of(graph).type(table).sizes
                sizes.append(shape[NodeView(graph, node).attrs.get("axis", 0)] if shape else 0)
            elif node.kind != "Shape":
                return None
    return min(sizes, default=None)


def static_inputs(graph: Graph) -> list[Port]:
    """Give free dims the first sizes with which shape inference finds no new fault."""
    feeds = graph.main.feeds
    shapes = [info.type.shape or () for _, info in feeds]
    batch_names = {shape[0] for shape in shapes if len(shape) > 1 and isinstance(shape[0], str)}
    options = [
        [Port(t, Info.of(_sized(info.type, batch_names, *sizes))) for t, info in feeds]
        for sizes in _FREE_SIZES
    ]
    if options[0] == options[-1]:
        return options[0]
    faults = analysis_of(graph).errors.keys()
    for ports in options:
        sized = dataclasses.replace(
            graph, main=dataclasses.replace(graph.main, inputs=tuple(ports))
        )
        if Analysis(sized, graph).errors.keys() <= faults:
            return ports
    return options[0]


def _sized(kind: Type, batch_names: set[str], named: int, anonymous: int) -> Type:
    def size(at: int, dim: str | None) -> int:
        is_batch = dim in batch_names if dim else at == 0
        return 1 if is_batch else named if dim else anonymous

    if kind.shape is None:
        return kind
    dims = (dim if isinstance(dim, int) else size(at, dim) for at, dim in enumerate(kind.shape))
    return kind._replace(shape=tuple(dims))
