"""Control flow whose course is known, as straight nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from surgery.editing.building import Builder, Value
from surgery.editing.inlining import Inliner
from surgery.graph.inspection import NodeView
from surgery.graph.structure import Body
from surgery.rules.forms import dims, joined, sliced, static, values
from surgery.rules.rule import need, rule
from surgery.runtime.trip_limit import never_stops

MOST_NODES = 10_000


def _body(node: NodeView, name: str, times: int = 1) -> Body:
    body: Body = node._node.get(name)
    need(0 < times * max(1, sum(len(inner.nodes) for inner in body.walk())) <= MOST_NODES)
    return body


@rule("If")
def if_inlined(op: Any, condition: Value, *, node: NodeView, builder: Builder) -> Any:
    """The branch that a constant condition takes."""
    branch = "then_branch" if values(condition).item() else "else_branch"
    return Inliner(builder, node._node.get(branch)).results([])


def _stacked(op: Any, parts: Sequence[Value], axis: int) -> Any:
    return joined(op, [op.Unsqueeze(part, axes=[axis]) for part in parts], axis)


@rule("Loop")
def loop_unrolled(
    op: Any, count: Value, condition: Value, *carried: Value, node: NodeView, builder: Builder
) -> Any:
    """A copy of the body for each trip, up to 10,000 nodes."""
    need(count is not None and (condition is None or values(condition).all()))
    body = _body(node, "body", trips := int(values(count).item()))
    need(never_stops(builder.draft.index, body))
    inliner, states, gathered = Inliner(builder, body), list(carried), []
    shapes = [info.type.sizes or () for _, info in body.inputs[:2]]
    for trip in range(trips):
        counters = np.full(shapes[0], trip, np.int64), np.full(shapes[1], True)
        _, *results = inliner.results([*map(builder.constant, counters), *states])
        states = results[: len(carried)]
        gathered.append(results[len(carried) :])
    return [*states, *(_stacked(op, parts, 0) for parts in zip(*gathered, strict=True))]


@rule("Scan", opset=9)
def scan_unrolled(
    op: Any, *inputs: Value, node: NodeView, builder: Builder, num_scan_inputs: int
) -> Any:
    """A copy of the body for each element, up to 10,000 nodes."""
    carried = len(inputs) - num_scan_inputs

    def setting(name: str) -> list[int]:
        return node.parameter(name) or [0] * (len(inputs) + len(node.outputs))

    scanned = list(
        zip(
            inputs[carried:],
            setting("scan_input_axes"),
            setting("scan_input_directions"),
            strict=False,
        )
    )
    [trips] = static([dims(scanned[0][0])[scanned[0][1]]])
    inliner, states, gathered = (
        Inliner(builder, _body(node, "body", trips)),
        list(inputs[:carried]),
        [],
    )
    for trip in range(trips):
        places = [
            (x, axis, trips - 1 - trip if backwards else trip) for x, axis, backwards in scanned
        ]
        elements = [
            op.Squeeze(sliced(op, x, axis, at, at + 1), axes=[axis]) for x, axis, at in places
        ]
        results = inliner.results([*states, *elements])
        states = results[:carried]
        gathered.append(results[carried:])
    outputs = zip(
        zip(*gathered, strict=True),
        setting("scan_output_axes"),
        setting("scan_output_directions"),
        strict=False,
    )
    return [
        *states,
        *(_stacked(op, parts[:: -1 if back else 1], axis) for parts, axis, back in outputs),
    ]
