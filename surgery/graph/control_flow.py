"""Infers the outputs of If, Loop and Scan from their bodies."""

from collections.abc import Callable, Sequence

from onnx import TensorProto

from surgery.graph.inference import Inferred
from surgery.graph.structure import Body, Node
from surgery.graph.symbolic import Fact
from surgery.graph.types import Dim, Type

# Takes a body, the types of its inputs and whether it can run; returns the types of its outputs.
Walk = Callable[[Body, Sequence[Type], bool], list[Type]]


def infer_with_bodies(node: Node, inputs: Sequence[Fact | None], walk: Walk) -> Inferred:
    facts = [fact or Fact() for fact in inputs]
    if node.kind == "If" and len(node.bodies) == 2 and facts:
        types, error = _if(node, facts[0], walk)
    elif node.kind == "Loop" and len(facts) >= 2:
        types, error = _loop(node, facts, walk)
    elif node.kind == "Scan" and len(facts) == len(node.bodies[0].inputs):
        types, error = _scan(node, [fact.type for fact in facts], walk)
    else:
        for body in node.bodies:
            walk(body, [], True)
        types, error = [], ""
    types += [Type()] * (len(node.outputs) - len(types))
    return Inferred(tuple(map(Fact, types[: len(node.outputs)])), error)


def _if(node: Node, condition: Fact, walk: Walk) -> tuple[list[Type], str]:
    always = bool(condition.values[0]) if condition.values and condition.is_constant else None
    first, second = node.bodies[:: 1 if node.get("then_branch") is node.bodies[0] else -1]
    then, otherwise = walk(first, [], always is not False), walk(second, [], always is not True)
    merged = [one.either(other) for one, other in zip(then, otherwise, strict=False)]
    types = merged if always is None else then if always else otherwise
    return types, _dtype_clash(then, otherwise, "its branches give {} and {}")


def _loop(node: Node, inputs: list[Fact], walk: Walk) -> tuple[list[Type], str]:
    initial = [fact.type for fact in inputs[2:]]
    counters = [Type(TensorProto.INT64), Type(TensorProto.BOOL)]
    carried = initial
    while True:  # Each round forgets some size, so this ends.
        results = walk(node.bodies[0], counters + carried, True)[1:]
        widened = [
            before._replace(shape=before.either(after).shape)
            for before, after in zip(carried, results, strict=False)
        ]
        if widened == carried:
            break
        carried = widened
    stacked = [_with_axis(kind, 0, None) for kind in results[len(carried) :]]
    return carried + stacked, _dtype_clash(initial, results, "it starts with {} and carries {}")


def _scan(node: Node, inputs: list[Type], walk: Walk) -> tuple[list[Type], str]:
    first_scanned = len(inputs) - node.get("num_scan_inputs", 0)
    states, steps = inputs[:first_scanned], []
    length: Dim = None
    axes = node.get("scan_input_axes") or [0] * len(inputs)
    for kind, axis in zip(inputs[first_scanned:], axes, strict=False):
        dims = list(kind.shape or ())
        ranked = -len(dims) <= axis < len(dims)
        length = dims.pop(axis) if ranked else length
        steps.append(Type(kind.dtype, tuple(dims) if ranked else None))
    results = walk(node.bodies[0], states + steps, True)
    axes = node.get("scan_output_axes") or [0] * len(results)
    scanned = zip(results[first_scanned:], axes, strict=False)
    stacked = [_with_axis(kind, axis, length) for kind, axis in scanned]
    if any(state.conflicts(result) for state, result in zip(states, results, strict=False)):
        return states + stacked, "its body changes the type or shape of its state"
    return states + stacked, ""


def _with_axis(kind: Type, axis: int, size: Dim) -> Type:
    if kind.shape is None:
        return kind
    axis %= len(kind.shape) + 1
    return Type(kind.dtype, (*kind.shape[:axis], size, *kind.shape[axis:]))


def _dtype_clash(first: list[Type], second: list[Type], message: str) -> str:
    pairs = zip(first, second, strict=False)
    return next((message.format(a, b) for a, b in pairs if Type(a.dtype).conflicts(b)), "")
