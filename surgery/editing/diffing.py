"""What differs between two models, related or not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from surgery.display import Report
from surgery.editing.pairing import Pairing, aligned_inputs, settings
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.lineage import Version
from surgery.graph.structure import Graph, Node, Tensor
from surgery.graph.weights import Weight
from surgery.wording import counted, listed, tallied


class Changed(NodeView):
    """A node that both models have, with its `differences` in words and itself `before`."""

    def __init__(self, graph: Graph, node: Node, before: NodeView, differences: list[str]) -> None:
        super().__init__(graph, node)
        self.before, self.differences = before, differences

    def __repr__(self) -> str:
        return f"<{self._node.label}: {'; '.join(self.differences)}>"


class ChangedWeight(NamedTuple):
    name: str
    before: Weight
    after: Weight

    @property
    def max_abs(self) -> float | None:
        """The largest change of a value, or None if the shape or dtype changed."""
        if self.before.type != self.after.type or self.before.array().dtype == object:
            return None
        change = np.subtract(
            self.after.array(), self.before.array(), dtype=np.float64, casting="unsafe"
        )
        return float(np.abs(change).max(initial=0))

    def __repr__(self) -> str:
        return f"<weight {self.name!r}: {self.before.type} → {self.after.type}>"


@dataclass(frozen=True, repr=False)
class Diff(Report):
    """False if the models compute the same thing in the same way, whatever their names."""

    added: list[NodeView]
    removed: list[NodeView]
    changed: list[Changed]
    weights: list[ChangedWeight]
    interface: list[str]  # Inputs, outputs and versions, in words.
    renamed: dict[str, str]

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed or self.weights or self.interface)

    def __str__(self) -> str:
        nodes: dict[str, Sequence[NodeView]] = {
            "removed": self.removed,
            "added": self.added,
            "changed": self.changed,
        }
        parts = [f"{verb} {tallied(n.op for n in found)}" for verb, found in nodes.items() if found]
        parts += [f"{counted(len(self.weights), 'weight')} changed"] if self.weights else []
        parts += [listed(self.interface, 4)] if self.interface else []
        parts += [f"{counted(len(self.renamed), 'name')} changed"] if self.renamed else []
        return "; ".join(parts) or "no difference"


def diff(before: Version, after: Version) -> Diff:
    pairing, old, new = Pairing(before, after), index_of(before.graph), index_of(after.graph)
    changed, weights = [], {}
    for was, now in pairing.nodes.items():
        if (
            differences := []
            if was is now
            else list(_differences(before.graph, after.graph, was, now, pairing))
        ):
            changed.append(Changed(after.graph, now, NodeView(before.graph, was), differences))
        for first, second in aligned_inputs(old, new, was, now):
            one, other = old.constant(first), new.constant(second)
            if second and one and other and one is not other and one.digest != other.digest:
                weights[second] = ChangedWeight(second.name, one, other)
    paired = set(pairing.nodes.values())
    same_id = [
        (was, now)
        for was, now in pairing.tensors.items()
        if was.id == now.id or not pairing.related
    ]
    names = [(was.name, now.name) for was, now in same_id]
    names += [(was.name, now.name) for was, now in pairing.nodes.items()]
    return Diff(
        [NodeView(after.graph, node) for node in new.nodes.values() if node not in paired],
        [NodeView(before.graph, node) for node in old.nodes.values() if node not in pairing.nodes],
        sorted(changed, key=lambda node: new.position[node.id]),
        list(weights.values()),
        list(_interface(before.graph, after.graph, pairing)),
        {was: now for was, now in names if was != now},
    )


def _differences(old: Graph, new: Graph, was: Node, now: Node, pairing: Pairing) -> Iterator[str]:
    for name in sorted({name for name, _ in settings(old, was) ^ settings(new, now)}):
        values = [_brief(NodeView(*side).attrs.get(name)) for side in ((old, was), (new, now))]
        yield f"{name} {values[0]} → {values[1]}"
    indexes, paired = (index_of(old), index_of(new)), pairing.taken
    for at, (first, second) in enumerate(aligned_inputs(*indexes, was, now)):
        if first and second:
            both_constant = indexes[0].constant(first) and indexes[1].constant(second)
            # Reading a new node's result is part of adding that node.
            if both_constant or pairing.tensors.get(first) is second or second not in paired:
                continue
        if first or second:
            yield f"input {at} {_name(first)} → {_name(second)}"


def _interface(old: Graph, new: Graph, pairing: Pairing) -> Iterator[str]:
    for noun, side in (("input", "feeds"), ("output", "outputs")):
        now = {tensor: info.type for tensor, info in getattr(new.main, side)}
        by_name = {tensor.name: tensor for tensor in now}
        for tensor, info in getattr(old.main, side):
            twin = pairing.tensors.get(tensor)
            twin = twin if twin in now else by_name.get(tensor.name)
            kind = now.pop(twin, None)
            if kind is None:
                yield f"{noun} {tensor.name!r} dropped"
            elif kind != info.type:
                yield f"{noun} {tensor.name!r} {info.type} → {kind}"
        yield from (f"{noun} {tensor.name!r} added" for tensor in now)
    for title, versions in (
        ("opset", (old.opset, new.opset)),
        ("IR", (old.ir_version, new.ir_version)),
    ):
        if versions[0] != versions[1]:
            yield f"{title} {versions[0]} → {versions[1]}"


def _name(tensor: Tensor | None) -> str:
    return repr(tensor.name) if tensor else "none"


def _brief(value: Any) -> str:
    text = "unset" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 40 else text[:39] + "…"
