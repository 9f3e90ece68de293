"""Reasons why equal outputs prove nothing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from surgery.drift.layers import paired_layers
from surgery.drift.metrics import TensorDrift
from surgery.drift.observing import observed
from surgery.drift.parts import Part, layer_parts
from surgery.drift.running import Comparison, Pairs, Run
from surgery.drift.visibility import Visibility
from surgery.editing import inserting
from surgery.editing.committing import commit
from surgery.editing.counterparts import same_meaning
from surgery.editing.draft import Draft, constant_node
from surgery.editing.pairing import Pairing, edited_nodes, rewired_nodes
from surgery.editing.rebuilding import Rebuilder
from surgery.editing.sites import Site
from surgery.errors import EditError, RunError
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.lineage import Version
from surgery.graph.structure import Body, Graph, Node, Tensor
from surgery.graph.types import Array, is_float
from surgery.graph.walking import in_graph_order, upstream
from surgery.graph.weights import Weight

_GLIMPSE = 4096


class Witness(NamedTuple):
    """An output of the edited version, and its parts that would show a change on these samples."""

    output: Tensor
    parts: Sequence[Part]
    lively: Sequence[Part]
    is_empty: bool


def doubt(comparison: Comparison, witnesses: Sequence[Witness]) -> str:
    """Say why outputs that agree prove nothing about the edit, if so."""
    pairing = Pairing(comparison.baseline, comparison.edited)
    changed = [*edited_nodes(pairing), *rewired_nodes(pairing)]
    if scope := _unvisited_scope(comparison, pairing, changed):
        return f"No sample enters {scope}, where the edit is. Give samples that do."
    index = index_of(comparison.edited.graph)
    edited = {top for node in changed for top in index.top_level(node)}
    edited.intersection_update(upstream(index, [witness.output for witness in witnesses]))
    if not edited:
        return ""
    if all(witness.is_empty for witness in witnesses):
        return "Every output is empty on these samples. Give samples to which the model responds."
    return _HiddenEdits(comparison, pairing, edited, _lively_tensors(pairing, witnesses)).doubt()


def is_unfilled(graph: Graph, tensor: Tensor, drift: TensorDrift) -> bool:
    """Say whether a tensor was empty in every run, though other samples could fill it."""
    return not drift.elements and analysis_of(graph).type(tensor).elements != 0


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


def _lively_tensors(pairing: Pairing, witnesses: Sequence[Witness]) -> list[Tensor]:
    """Lively boxes do not vouch for the silent scores that they are joined to."""
    tensors, partial = [], list[Part]()
    for output, parts, lively, _ in witnesses:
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


class _HiddenEdits:
    """Looks into the edited nodes of the main graph that no lively tensor surely shows.

    Such a node is cleared if its own results are within rounding. Failing that, it is cleared if
    spoiling its result moves a lively tensor: the samples then reach it, and what it changes is
    made up for later.
    """

    def __init__(
        self, comparison: Comparison, pairing: Pairing, edited: set[Node], lively: list[Tensor]
    ) -> None:
        self._comparison, self._pairing, self._edited = comparison, pairing, edited
        self._graph, self._lively = comparison.edited.graph, lively
        self._index, self._visibility = index_of(self._graph), Visibility(self._graph)

    def doubt(self) -> str:
        suspects = self._edited - self._visibility.showing_in(self._lively)
        if not suspects:
            return ""
        layers = {now: was for was, now in paired_layers(self._comparison, self._pairing)}
        drifts = self._measured([(layers[t], t) for t in self._next_layers(suspects, layers)])
        sound = [
            tensor
            for tensor, drift in drifts.items()
            if drift.verdict != "drifted" and not is_unfilled(self._graph, tensor, drift)
        ]
        suspects -= self._visibility.showing_in(sound, through=self._edited, stop_at=layers)
        for node in reversed(in_graph_order(self._index, suspects)):
            if node in suspects and self._is_reached(node):
                suspects -= self._visibility.showing_in(node.writes, through=self._edited)
            elif node in suspects:
                return self._reason(node, [drifts[t] for t in node.writes if t in drifts])
        return ""

    def _reason(self, node: Node, drifts: list[TensorDrift]) -> str:
        if drifts and not any(drift.elements for drift in drifts):
            found = f"The result of {node.label} is empty in every sample."
        elif not self._lively:
            found = (
                f"The numbers part at {node.label}, and the outputs are too nearly constant on "
                "these samples to show it."
            )
        else:
            found = (
                f"The edit changes {node.label}, and on these samples its result is not used, or "
                "feeds only outputs that are too nearly constant to show it."
            )
        return f"{found} Give samples to which that part of the model responds."

    def _next_layers(self, nodes: set[Node], layers: dict[Tensor, Tensor]) -> list[Tensor]:
        """Return the first tensors from these nodes on that can be compared."""
        pending, seen = [tensor for node in nodes for tensor in node.writes], set[Tensor]()
        while pending:
            if (tensor := pending.pop()) in seen:
                continue
            seen.add(tensor)
            readers = [] if tensor in layers else self._index.readers.get(tensor, [])
            pending += [t for n in readers for top in self._index.top_level(n) for t in top.writes]
        return [tensor for tensor in layers if tensor in seen]

    def _measured(self, pairs: Pairs) -> dict[Tensor, TensorDrift]:
        parts = [layer_parts(self._comparison.baseline.graph, was) for was, _ in pairs]
        drifts = {now: TensorDrift(now.name) for _, now in pairs}

        def measure(run: Run) -> list[TensorDrift]:
            return [
                run.measure(now.name, *run.values(was, now), own)
                for (was, now), own in zip(pairs, parts, strict=True)
            ]

        for found in self._comparison.each_run(pairs, measure) if pairs else ():
            for total, drift in zip(drifts.values(), found, strict=True):
                total.merge(drift)
        return drifts

    def _is_reached(self, node: Node) -> bool:
        """Change the sign of a node's result, and see whether any sample shows that."""
        spoilt = self._with_sign_changed(node) if self._lively else None
        if spoilt is None:
            return False

        def moves(run: Run) -> bool:
            return any(
                run.measure("", run.before[t], run.after[t], layer_parts(self._graph, t)).verdict
                == "drifted"
                for t in self._lively
            )

        given = self._comparison
        trial = Comparison(given.edited, spoilt, given.sampled, budget=given.budget)
        try:
            return any(trial.each_run([(tensor, tensor) for tensor in self._lively], moves))
        except RunError:  # The spoilt value was used, and broke something.
            return True

    def _with_sign_changed(self, node: Node) -> Version | None:
        analysis, draft = analysis_of(self._graph), Draft(self._graph)
        floats = [
            at
            for at, tensor in enumerate(node.outputs)
            if tensor and is_float(analysis.type(tensor).dtype) and self._index.is_used(tensor)
        ]
        if not floats:
            return None
        try:
            inserting.insert_after(draft, Site.of(node), "Neg", {}, floats[0], None)
            graph, change = commit(draft, "change a sign")
        except EditError:
            return None
        return Version(graph, self._comparison.edited, change)
