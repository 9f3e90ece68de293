"""Unrolls LSTM, GRU and RNN over a fixed length."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from surgery.editing.building import Builder, Value
from surgery.graph.inspection import NodeView
from surgery.graph.types import Array
from surgery.rules.forms import joined, reshaped, sizes, sliced, values
from surgery.rules.numerics.conditions import finite_inputs, zeros_unneeded
from surgery.rules.rule import float_rule, need

MOST_STEPS = 256
_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


class _Cell(NamedTuple):
    """One direction. A step takes the projected input and the states, and gives the new states."""

    op: Any
    recurrence: list[Any]  # Matrices, by which the hidden state is multiplied.
    last_bias: Any  # The recurrent bias of the last gate, if it cannot join the input's.
    peepholes: Array | None
    activations: list[Callable[..., Any]]

    def gates(self, total: Any, count: int) -> list[Any]:
        width = total.shape[1] // count
        return [sliced(self.op, total, 1, at * width, (at + 1) * width) for at in range(count)]

    def rnn(self, x: Any, hidden: Any) -> list[Any]:
        return [self.activations[0](x + hidden @ self.recurrence[0])]

    def gru(self, x: Any, hidden: Any) -> list[Any]:
        (gate, squash), width = self.activations, hidden.shape[1]
        own = sliced(self.op, x, 1, 0, 2 * width)
        update, reset = self.gates(gate(own + hidden @ self.recurrence[0]), 2)
        if self.last_bias is None:
            recalled = (reset * hidden) @ self.recurrence[1]
        else:
            recalled = reset * (hidden @ self.recurrence[1] + self.last_bias)
        fresh = squash(sliced(self.op, x, 1, 2 * width, 3 * width) + recalled)
        return [(1 - update) * fresh + update * hidden]

    def lstm(self, x: Any, hidden: Any, memory: Any) -> list[Any]:
        gate, squash, emit = self.activations
        write, read, keep, fresh = self.gates(x + hidden @ self.recurrence[0], 4)

        def opened(total: Any, at: int, state: Any) -> Any:
            return gate(total if self.peepholes is None else total + state * self.peepholes[at])

        memory = opened(keep, 2, memory) * memory + opened(write, 0, memory) * squash(fresh)
        return [opened(read, 1, memory) * emit(memory), memory]


@float_rule(*_ACTIVATIONS, provided=[finite_inputs, zeros_unneeded])
def recurrent_unrolled(op: Any, x: Value, *inputs: Value, node: NodeView, builder: Builder) -> Any:
    """MatMul, Slice and activations for each step, up to 256 steps."""
    weight, recurrence, bias, lengths, *starts, peepholes = (*inputs, *[None] * 7)[:7]
    assert weight is not None
    assert recurrence is not None
    (steps, batch, features), (directions, _, width) = sizes(x), sizes(recurrence)
    need(steps <= MOST_STEPS and (lengths is None or np.all(values(lengths) == steps)))
    need(not any(map(node.parameter, ("layout", "clip", "input_forget", "activation_alpha"))))
    usual = _ACTIVATIONS[node.op]
    names = node.attrs.get("activations") or usual * directions
    need(set(names) <= {"Sigmoid", "Tanh", "Relu"})

    def shared(array: Array) -> Value:
        constant: Value = builder.constant(np.ascontiguousarray(array, x.dtype))
        return constant

    rows, histories, finals = reshaped(op, x, (steps * batch, features)), [], []
    for way in range(directions):
        matrix = values(recurrence)[way].T
        forward, recurrent = (
            np.zeros((2, matrix.shape[1])) if bias is None else np.split(values(bias)[way], 2)
        )
        last_bias = None
        if node.parameter("linear_before_reset"):
            last_bias, recurrent[-width:] = shared(recurrent[-width:].copy()), 0
        cell = _Cell(
            op,
            list(map(shared, np.split(matrix, [2 * width] if node.op == "GRU" else [], axis=1))),
            last_bias,
            None if peepholes is None else values(peepholes)[way].reshape(3, width),
            [getattr(op, name) for name in names[way * len(usual) :][: len(usual)]],
        )
        projected = rows @ values(weight)[way].T + (forward + recurrent)
        states = [
            shared(np.zeros((batch, width)))
            if start is None
            else reshaped(op, sliced(op, start, 0, way, way + 1), (batch, width))
            for start in starts[: 1 + (node.op == "LSTM")]
        ]
        order, history = -1 if way or node.parameter("direction") == "reverse" else 1, []
        for step in range(steps)[::order]:
            own = sliced(op, projected, 0, step * batch, (step + 1) * batch)
            states = getattr(cell, node.op.lower())(own, *states)
            history.append(states[0])
        histories.append(reshaped(op, joined(op, history[::order], 0), (steps, 1, batch, width)))
        finals.append(states)
    lasts = (
        reshaped(op, joined(op, own, 0), (directions, batch, width))
        for own in zip(*finals, strict=True)
    )
    return [joined(op, histories, 1), *lasts][: len(node.outputs)]
