"""Reasons why equal outputs prove nothing."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from surgery.drift.hidden_edits import HiddenEdits
from surgery.drift.observing import observed
from surgery.drift.parts import Part
from surgery.drift.running import Comparison
from surgery.editing.counterparts import same_meaning
from surgery.editing.draft import Draft, constant_node
from surgery.editing.pairing import (
    Pairing,
    Rewiring,
    edited_nodes,
    nodes_with_other_results,
    rewirings,
)
from surgery.editing.rebuilding import Rebuilder
from surgery.errors import RunError
from surgery.graph.index import RANDOM, Index, index_of
from surgery.graph.lineage import Version
from surgery.graph.structure import Body, Node, Tensor
from surgery.graph.types import Array
from surgery.graph.walking import upstream
from surgery.graph.weights import Weight


class Witness(NamedTuple):
    """An output of the edited version, and its parts that would show a change on these samples."""

    output: Tensor
    parts: Sequence[Part]
    lively: Sequence[Part]
    is_empty: bool
    has_drifted: bool  # By the usual tolerance.


def doubt(comparison: Comparison, witnesses: Sequence[Witness]) -> str:
    """Say why outputs that agree prove nothing about the edit, if so."""
    pairing = Pairing(comparison.baseline, comparison.edited)
    altered, edges = _altered_nodes(pairing), rewirings(pairing)
    changed = [*altered, *(edge.node for edge in edges), *nodes_with_other_results(pairing)]
    if scope := _unvisited_scope(comparison, pairing, changed):
        return f"No sample enters {scope}, where the edit is. Give samples that do."

    index = index_of(comparison.edited.graph)
    outermost = {top for node in changed for top in index.top_level(node)}
    settled = _settled_by_sizes(index)
    readers = _first_readers_of_data(index, outermost, settled)
    edited = {node for node in outermost | readers if not settled.issuperset(node.writes)}
    edited.intersection_update(upstream(index, [witness.output for witness in witnesses]))
    if not edited:
        return ""
    if all(witness.is_empty for witness in witnesses):
        return "Every output is empty on these samples. Give samples to which the model responds."

    others = {*altered, *readers}
    bypasses = [edge for edge in edges if edge.node in edited and _is_bypass(pairing, edge, others)]
    lively = _lively_tensors(pairing, witnesses)
    moved = any(witness.has_drifted for witness in witnesses)
    return HiddenEdits(comparison, pairing, edited, bypasses, lively, moved).doubt()


def _altered_nodes(pairing: Pairing) -> list[Node]:
    """Return the nodes that are new or have other settings, whatever they were paired with."""
    before, after = map(index_of, pairing.graphs)
    new = [node for key, node in after.nodes.items() if pairing.related and key not in before.nodes]
    return list(dict.fromkeys([*edited_nodes(pairing), *new, *_moved_nodes(pairing)]))


def _is_bypass(pairing: Pairing, edge: Rewiring, altered: set[Node]) -> bool:
    """Say whether an edge of the main graph now joins two nodes that are as they were."""
    before, after = map(index_of, pairing.graphs)
    ends = edge.node, after.producer.get(edge.new)
    return before.defined_in.get(edge.old) is before.main and altered.isdisjoint(ends)


def _moved_nodes(pairing: Pairing) -> Iterator[Node]:
    """Yield the nodes that were paired with a look-alike in another branch or body."""
    before, after = map(index_of, pairing.graphs)
    for was, now in pairing.nodes.items() if len(after.bodies) > 1 else ():
        homes = before.home(was), after.home(now)
        old, new = before.owner.get(homes[0].id), after.owner.get(homes[1].id)
        if isinstance(old, Node) and isinstance(new, Node):
            roles = {old.role_of(homes[0]), new.role_of(homes[1])}
            if pairing.nodes.get(old) is not new or len(roles) > 1:
                yield now
        elif isinstance(old, Node) or isinstance(new, Node):
            yield now


def _settled_by_sizes(index: Index) -> set[Tensor]:
    """Return the tensors that depend on no input's values, but at most on their sizes."""
    settled = set(index.fixed)
    for node in index.main.nodes:
        is_plain = node.reads and not node.bodies and node.op not in RANDOM
        if node.kind in ("Shape", "Size") or (is_plain and settled.issuperset(node.reads)):
            settled.update(node.writes)
    return settled


def _first_readers_of_data(index: Index, nodes: set[Node], settled: set[Tensor]) -> set[Node]:
    """An edit to what is `settled` counts as an edit to the nodes that take it up."""
    pending = [tensor for node in nodes for tensor in node.writes if tensor in settled]
    readers: set[Node] = set()
    while pending:
        for reader in set(index.readers.get(pending.pop(), ())) - readers:
            readers.add(reader)
            pending += [tensor for tensor in reader.writes if tensor in settled]
    return {top for reader in readers for top in index.top_level(reader)}


def _lively_tensors(pairing: Pairing, witnesses: Sequence[Witness]) -> list[Tensor]:
    """Lively boxes do not vouch for the silent scores that they are joined to."""
    tensors, partial = [], list[Part]()
    for output, parts, lively, *_ in witnesses:
        if len(lively) == len(parts):
            tensors.append(output)
        else:
            partial += lively
    later = same_meaning(pairing) if partial else {}
    return tensors + [later[part.source] for part in partial if part.source in later]


def _unvisited_scope(comparison: Comparison, pairing: Pairing, changed: list[Node]) -> str:
    """Name an edited branch or loop body that no sample enters, if there is one."""
    before, index = map(index_of, pairing.graphs)
    if not any(isinstance(owner, Node) for owner in index.owner.values()):
        return ""
    homes = [index.home(node) for node in changed]
    # A removal may leave no changed node behind, only its body.
    gone = [before.home(node) for node in before.nodes.values() if node not in pairing.nodes]
    homes += [index.bodies[body.id] for body in gone if body.id in index.bodies]
    for node in changed:  # Inside a body, an edit may feed only a branch of its own.
        readers = [n for tensor in node.writes for n in index.readers.get(tensor, ())]
        bodies = {index.home(reader) for reader in readers}
        is_nested = index.home(node) is not index.main
        if is_nested and len(bodies) == 1 and index.exits.keys().isdisjoint(node.writes):
            homes += bodies
    for body in dict.fromkeys(homes):
        if body is not index.main and not _is_entered(comparison, body):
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
