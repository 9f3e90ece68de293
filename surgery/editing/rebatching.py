"""Updates the sizes that an exporter hard-coded, when the batch size changes.

Each tensor's shape before and after shows which axis holds the batch, so the repairs are worked
out in the same walk that infers the new shapes.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from surgery.editing.draft import Draft
from surgery.editing.rebuilding import Rebuilder
from surgery.editing.sites import Site
from surgery.graph.analysis import Analysis
from surgery.graph.lineage import Rewrite
from surgery.graph.structure import Graph, Node, Tensor
from surgery.graph.symbolic import Fact
from surgery.graph.types import Dim, Shape, Type


def follow_batch_size(draft: Draft) -> None:
    """Add the repairs to a draft that changes the inputs' shapes."""
    old = {tensor: info.type.shape for tensor, info in draft.graph.main.feeds}
    changes = {
        (was[0], now[0])
        for tensor, info in draft.body_fields[draft.graph.main.id]["inputs"]
        if (was := old.get(tensor)) and (now := info.type.shape) and was[0] != now[0]
    }
    if len(changes) == 1 and isinstance((change := changes.pop())[0], int) and change[0] > 0:
        walk = _Walk(Rebuilder(draft).graph(), draft, change[0], change[1])
        for node, target in walk.targets.values():
            _retarget(draft, node, target)
        for node, lagging, model, axis in walk.concats.values():
            _repeat_constants(draft, node, lagging, model, axis, change[1])


class _Walk(Analysis):
    def __init__(self, resized: Graph, draft: Draft, old_batch: int, new_batch: Dim) -> None:
        self._before = draft.analysis
        self._old_batch, self._new_batch = old_batch, new_batch
        self.targets: dict[int, tuple[Node, Shape]] = {}
        self.concats: dict[int, tuple[Node, list[int], Tensor, int]] = {}
        super().__init__(resized, draft.graph)

    def inputs_for(self, node: Node) -> tuple[Fact | None, ...]:
        inputs = super().inputs_for(node)
        batched = (
            (t, axis) for t in node.inputs if t and (axis := self._batch_axis(t)) is not None
        )
        tensor, axis = next(batched, (None, 0))
        if tensor is None:
            return inputs
        if node.kind == "Concat":
            return self._concat(node, list(inputs), tensor, axis)
        sized = (node.kind, len(inputs)) in (("Reshape", 2), ("Resize", 4))
        given = inputs[-1] if sized and tensor is node.inputs[0] and node.inputs[-1] else None
        if given is None or not given.is_constant or given != self._before.fact(node.reads[-1]):
            return inputs
        target = self._new_target(node, given.values or (), axis)
        if target is None or target == given.values:
            return inputs
        self.targets[node.id] = (node, target)
        return (*inputs[:-1], Fact(given.type, target))

    def _batch_axis(self, tensor: Tensor) -> int | None:
        """Return the one axis whose size follows the batch size."""
        was, now = self._before.type(tensor).shape, self.type(tensor).shape
        if was is None or now is None or len(was) != len(now):
            return None
        for axis, (old, new) in enumerate(zip(was, now, strict=True)):
            scales = isinstance(old, int) and old % self._old_batch == 0 and old != new
            if scales and (new == self._scaled(old) or not isinstance(new, int)):
                return axis
        return None

    def _scaled(self, size: Dim) -> int:
        if isinstance(size, int) and isinstance(self._new_batch, int):
            return size // self._old_batch * self._new_batch
        return -1

    def _new_target(self, node: Node, target: Shape, axis: int) -> Shape | None:
        if node.op == "Resize":
            scaled = self._scaled(target[axis]) if axis < len(target) else -1
            return (*target[:axis], scaled, *target[axis + 1 :]) if scaled > 0 else None
        source, result = self._before.type(node.inputs[0]), self._before.type(node.outputs[0])
        if source.sizes and result.sizes:
            at, sizes = (
                _landing_axis(source.sizes, axis, result.sizes, self._old_batch),
                result.sizes,
            )
        else:
            at, sizes = (0 if axis == 0 and target[:1] == (self._old_batch,) else None), None
        if at is None or target[at] == -1 or (target[at] == 0 and at == axis):
            return None
        scaled = self._scaled(sizes[at] if sizes else target[at])
        # A 0 copies the batch, which leaves a -1 to the size that it stood for.
        copies = not sizes or (-1 in target and (source.sizes or ())[axis] == sizes[at])
        if scaled < 0 and at == axis and not node.get("allowzero") and copies:
            scaled = 0
        others = sizes if scaled < 0 and sizes else target
        return (*others[:at], scaled, *others[at + 1 :])

    def _concat(
        self, node: Node, inputs: list[Fact | None], model: Tensor, axis: int
    ) -> tuple[Fact | None, ...]:
        """A class token, for one, is folded at export into a constant with the batch size in it."""
        shape = self.type(model).shape or ()
        if node.get("axis", 0) % len(shape) == axis:
            return tuple(inputs)
        lagging = []
        for at, tensor in enumerate(node.inputs):
            kind = self.type(tensor)
            if kind.shape and kind.shape[axis : axis + 1] == (self._old_batch,):
                lagging.append(at)
                dims = (*kind.shape[:axis], shape[axis], *kind.shape[axis + 1 :])
                inputs[at] = Fact(Type(kind.dtype, dims))
        if lagging:
            self.concats[node.id] = (node, lagging, model, axis)
        return tuple(inputs)


def _landing_axis(
    source: Sequence[int], axis: int, result: Sequence[int], batch: int
) -> int | None:
    """Find the axis of a reshaped tensor that the batch, in `axis` of its source, ends up in."""
    start, end = math.prod(source[:axis]), math.prod(source[: axis + 1])
    spans = [(math.prod(result[:at]), math.prod(result[: at + 1])) for at in range(len(result))]
    holding = [at for at, size in enumerate(result) if size % batch == 0]
    alone = [
        at for at in holding if result[at] == batch and start <= spans[at][0] <= spans[at][1] <= end
    ]
    same_tail = [at for at in holding if tuple(result[at + 1 :]) == tuple(source[axis + 1 :])]
    overlapping = [at for at in holding if spans[at][1] > start]
    return next(iter([*alone, *same_tail, *overlapping, *holding[::-1]]), None)


def _retarget(draft: Draft, node: Node, target: Shape) -> None:
    builder = Site.of(node).builder(draft)
    constant = builder.tensor_of(np.array(target, np.int64), like=node.reads[-1])
    draft.set_input(node, len(node.inputs) - 1, constant)
    draft.rewrites.append(Rewrite((node,), (draft.current(node),)))


def _repeat_constants(
    draft: Draft, node: Node, lagging: list[int], model: Tensor, axis: int, batch: Dim
) -> None:
    builder = Site.of(node).builder(draft)
    op, results = builder.op, {}
    old_shape = draft.analysis.type(model).shape or ()
    ones = [1] * (len(old_shape) - axis - 1)
    shape: Any = [batch, *ones]
    if not isinstance(batch, int):
        shape = op.Concat(op.Gather(op.Shape(builder.value(model)), [axis]), ones, axis=0)
    for at in lagging:
        value = builder.value(node.inputs[at])
        value = value if old_shape[axis] == 1 else op.Slice(value, [0], [1], [axis])
        repeated = builder.tensor_of(op.Expand(value, shape), like=model)
        results[repeated] = repeated
        draft.set_input(node, at, repeated)
    draft.ahead[node.id] += (nodes := builder.needed(results))
    draft.rewrites.append(Rewrite((node,), (*nodes, draft.current(node))))
