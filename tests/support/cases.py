"""Makes a small random model, with inputs, from a function that builds its nodes."""

import dataclasses
import random

import numpy as np

from support.models import load
from surgery.editing.building import Builder, Value
from surgery.editing.draft import Draft
from surgery.graph.saving import to_proto
from surgery.graph.structure import Body, Info, Port
from surgery.graph.symbolic import Fact
from surgery.graph.types import Type, dtype_code

OPSETS = [7, 9, 10, 11, 12, 13, 13, 14, 17, 17, 18, 19, 20, 20, 21, 23, 24]


class Case(random.Random):
    """A source of random choices, and of tensors in one dtype and opset."""

    def __init__(self, seed, least_opset=0):
        super().__init__(seed)
        self.opset = self.choice([opset for opset in OPSETS if opset >= least_opset])
        self.dtype = self.choice(["float32"] * 7 + ["float16", "float64", "int32", "int64"])
        self.dynamic = self.random() < 0.15
        self._noise, self._inputs, self.feed = np.random.default_rng(seed), [], {}
        self._graph = load("g (float[1] x) => (float[1] y) { y = Neg(x) }", opset=self.opset)._graph
        self._draft = Draft(self._graph)
        self._builder = Builder(self._draft, self._graph.main, "n", dtype_code(self.dtype))
        self.op = self._builder.op

    def flip(self, chance=0.5):
        return self.random() < chance

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def shape(self, least=1, most=5):
        return [self.choice([1, 1, 2, 3, 4, 6]) for _ in range(self.randint(least, most))]

    def axis(self, rank):
        return self.randrange(-rank if self.opset >= 11 else 0, rank)

    def axes(self, rank):
        chosen = self.sample(range(rank), self.randint(1, rank))
        return [axis - rank if self.opset >= 11 and self.flip() else axis for axis in chosen]

    def broadcastable(self, shape):
        return [size if self.flip() else 1 for size in shape][self.randint(0, len(shape)) :]

    def array(self, shape, positive=False):
        values = self._noise.normal(0, 2, shape)
        return np.asarray(np.abs(values) + 1 if positive else values).astype(self.dtype)

    def input(self, array, shape=None):
        declared = shape or array.shape
        if self.dynamic and not shape and not self._inputs and declared:
            declared = ("N", *declared[1:])
        kind = Type(dtype_code(array.dtype), tuple(declared))
        tensor = self._draft.new_tensor(f"in{len(self._inputs)}", Fact(kind))
        self._inputs.append(Port(tensor, Info.of(kind)))
        self.feed[tensor.name] = array
        return Value(self._builder, tensor)

    def x(self, shape=None, positive=False):
        return self.input(self.array(self.shape() if shape is None else shape, positive))

    def operand(self, shape, positive=False):
        """A constant or an input."""
        return self.array(shape, positive) if self.flip() else self.x(shape, positive)

    def model(self, results):
        tensors = [x.tensor for x in (results if isinstance(results, tuple) else [results])]
        nodes = self._builder.needed({tensor: tensor for tensor in tensors})
        outputs = tuple(Port(t, Info.of(self._draft.fact(t).type)) for t in tensors)
        weights = self._draft.weights[self._graph.main.id]
        body = Body(tuple(nodes), tuple(self._inputs), outputs, weights, rest=self._graph.main.rest)
        return to_proto(dataclasses.replace(self._graph, main=body))
