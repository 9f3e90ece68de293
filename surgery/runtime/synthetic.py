"""Seeded inputs for when the user gives none."""

import numpy as np
from onnx import TensorProto, TypeProto

from surgery.errors import RunError
from surgery.graph.structure import Graph
from surgery.graph.types import Array, Type, decode_type, is_float, numpy_dtype
from surgery.runtime.samples import Samples

COUNT = 4
_FREE_SIZE = 32  # Image networks need a multiple of their total stride.


def synthetic_samples(graph: Graph) -> Samples:
    generator = np.random.default_rng(0)
    ports = graph.main.feeds
    leading = {
        info.type.shape[0]
        for _, info in ports
        if len(info.type.shape or ()) > 1 and info.type.shape
    }

    def make(name: str, kind: Type) -> Array | list[Array]:
        if kind.container:
            element = TypeProto.FromString(kind.container).sequence_type.elem_type
            kind = decode_type(element.SerializeToString())
            if kind.dtype:
                return [tensor(name, kind), tensor(name, kind)]
        return tensor(name, kind)

    def tensor(name: str, kind: Type) -> Array:
        if not kind.dtype or kind.shape is None:
            raise RunError(f"Input {name!r} is {kind}, which cannot be made up. Give samples.")
        sizes = [
            dim
            if isinstance(dim, int)
            else 1
            if (dim in leading if dim else at == 0)
            else _FREE_SIZE
            for at, dim in enumerate(kind.shape)
        ]
        if is_float(kind.dtype):
            return generator.standard_normal(sizes, np.float32).astype(numpy_dtype(kind.dtype))
        numbers = generator.integers(0, 256 if kind.dtype == TensorProto.UINT8 else 2, sizes)
        if kind.dtype == TensorProto.STRING:
            return np.asarray(numbers).astype(str).astype(object)
        return np.asarray(numbers).astype(numpy_dtype(kind.dtype))

    samples = Samples(
        [{t.name: make(t.name, info.type) for t, info in ports} for _ in range(COUNT)]
    )
    samples.synthetic = True
    return samples
