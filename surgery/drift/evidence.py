"""Reasons why equal outputs prove nothing."""

from typing import Any

import numpy as np

from surgery.drift.layers import paired_layers
from surgery.drift.metrics import measure
from surgery.drift.observing import observed
from surgery.drift.running import Comparison, Run
from surgery.editing.draft import Draft, constant_node
from surgery.editing.pairing import Pairing, edited_nodes
from surgery.editing.rebuilding import Rebuilder
from surgery.errors import RunError
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.lineage import Version
from surgery.graph.structure import Body, Node, Tensor
from surgery.graph.types import Array
from surgery.graph.walking import upstream
from surgery.graph.weights import Weight

_GLIMPSE = 4096


def doubt(comparison: Comparison, lively: list[Tensor]) -> str:
    """Say why equal outputs prove nothing, if so. `lively` are those that would show a change."""
    if scope := _unvisited_scope(comparison):
        return f"No sample enters {scope}, where the edit is. Give samples that do."
    if node := _hidden_drift(comparison, lively):
        return (
            f"The numbers part at {node!r}, and the outputs are too nearly constant on these "
            "samples to show it. Give samples to which the model responds."
        )
    return ""


def is_lively(value: Any, floor: float) -> bool:
    """Say whether a quarter of the elements are over 1% of the scale away from the median."""
    if not isinstance(value, np.ndarray) or value.dtype == object or not value.size:
        return False
    some = value.ravel()[:: value.size // _GLIMPSE | 1].astype(np.float64)
    if not (some := some[np.isfinite(some)]).size:
        return False
    return bool(
        (np.abs(some - np.median(some)) > 0.01 * max(np.abs(some).max(), floor)).mean() > 0.25
    )


def _unvisited_scope(comparison: Comparison) -> str:
    """Name an edited branch or loop body that no sample enters, if there is one."""
    old, new = comparison.baseline.graph, comparison.edited.graph
    index = index_of(new)
    if not any(isinstance(owner, Node) for owner in index.owner.values()):
        return ""
    pairing = Pairing(comparison.baseline, comparison.edited)
    homes = [index.home(node) for node in edited_nodes(old, new, pairing)]
    before = index_of(old)  # A removal leaves no edited node behind, only its body.
    gone = [before.home(node) for node in before.nodes.values() if node not in pairing.nodes]
    homes += [index.bodies[body.id] for body in gone if body.id in index.bodies]
    for body in dict.fromkeys(homes):
        if body is not new.main and not _is_entered(comparison, body):
            return index.scope(body)
    return ""


def _is_entered(comparison: Comparison, body: Body) -> bool:
    """Put a node that fails into the body. If no run fails, none got there."""
    draft = Draft(comparison.edited.graph)
    data, indices = Tensor("data"), Tensor("indices")
    trap = Node("Gather", (data, indices), (Tensor("trap"),), name="surgery-trap")
    constants: dict[Tensor, Array] = {data: np.zeros(1, np.float32), indices: np.ones(1, np.int64)}
    draft.leading[body.id] += [
        *(constant_node(t, Weight.of(a)) for t, a in constants.items()),
        trap,
    ]
    trapped = Version(Rebuilder(draft).graph(), comparison.edited)
    outputs = [tensor for tensor, _ in trapped.graph.main.outputs]
    try:
        for _ in observed(trapped, outputs, comparison.sampled, comparison.budget.samples):
            pass
    except RunError as error:
        return trap.name in str(error)
    return False


def _hidden_drift(comparison: Comparison, lively: list[Tensor]) -> NodeView | None:
    """Return the first changed node that feeds no lively output and is beyond rounding."""
    old, new = comparison.baseline.graph, comparison.edited.graph
    if len(lively) == len(new.main.outputs):
        return None
    before, after = index_of(old), index_of(new)
    hidden = set(new.main.nodes).difference(upstream(after, lively))
    same_setting = (old.functions, old.opsets) == (new.functions, new.opsets)

    def is_changed(was: Tensor, now: Tensor) -> bool:
        node = after.producer[now]
        reweighted = any(before.constant(t) is not after.constant(t) for t in node.reads)
        return not same_setting or node is not before.producer.get(was) or reweighted

    layers = paired_layers(comparison, Pairing(comparison.baseline, comparison.edited))
    pairs = [pair for pair in layers if after.producer[pair[1]] in hidden and is_changed(*pair)]
    if not pairs:
        return None

    def drifted(run: Run) -> list[int]:
        drifts = (measure("", run.before[was], run.after[now], 0) for was, now in pairs)
        return [at for at, drift in enumerate(drifts) if drift.verdict == "drifted"]

    found = {at for some in comparison.each_run(pairs, drifted) for at in some}
    return NodeView(new, after.producer[pairs[min(found)][1]]) if found else None
