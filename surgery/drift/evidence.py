"""Reasons why equal outputs prove nothing."""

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
from surgery.graph.weights import Weight


def unvisited_scope(comparison: Comparison) -> str:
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


def drifting_edit(comparison: Comparison) -> NodeView | None:
    """Return the first changed node whose result is beyond rounding. Other layers are not read."""
    old, new = comparison.baseline.graph, comparison.edited.graph
    before, after = index_of(old), index_of(new)
    same_setting = (old.functions, old.opsets) == (new.functions, new.opsets)

    def is_changed(was: Tensor, now: Tensor) -> bool:
        node = after.producer[now]
        reweighted = any(before.constant(t) is not after.constant(t) for t in node.reads)
        return not same_setting or node is not before.producer.get(was) or reweighted

    layers = paired_layers(comparison, Pairing(comparison.baseline, comparison.edited))
    pairs = [pair for pair in layers if is_changed(*pair)]

    def drifted(run: Run) -> list[int]:
        drifts = (measure("", run.before[was], run.after[now], 0) for was, now in pairs)
        return [at for at, drift in enumerate(drifts) if drift.verdict == "drifted"]

    found = {at for some, _ in comparison.each_run(pairs, drifted, caches=False) for at in some}
    return NodeView(new, after.producer[pairs[min(found)][1]]) if found else None
