"""Finds an edit that the samples run, but whose result does not reach the outputs."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from surgery.drift.layers import can_read, paired_layers
from surgery.drift.metrics import TensorDrift
from surgery.drift.parts import layer_parts
from surgery.drift.running import Budget, Comparison, Pairs, Run
from surgery.drift.visibility import Visibility
from surgery.editing import inserting
from surgery.editing.building import Value
from surgery.editing.draft import Draft
from surgery.editing.pairing import Pairing, Rewiring, aligned_inputs, settings
from surgery.editing.rebuilding import Rebuilder
from surgery.editing.sites import Site
from surgery.errors import EditError, LimitError, RunError
from surgery.graph.analysis import analysis_of
from surgery.graph.index import Index, index_of
from surgery.graph.lineage import Version
from surgery.graph.schemas import WEIGHTED
from surgery.graph.structure import Graph, Node, Tensor
from surgery.graph.types import is_float
from surgery.graph.walking import downstream, in_graph_order, upstream

_PLAINLY = 10  # So many times the tolerance is not rounding that earlier layers have magnified.


def is_unfilled(graph: Graph, tensor: Tensor, drift: TensorDrift) -> bool:
    """Say whether a tensor was empty in every run, though other samples could fill it."""
    return not drift.elements and analysis_of(graph).type(tensor).elements != 0


class HiddenEdits:
    """Looks into the edited nodes of the main graph that no lively tensor surely shows.

    Such a node is cleared if its own results are within rounding. Failing that, it is cleared if
    spoiling its result moves a lively tensor: the samples then reach it, and what it changes is
    made up for later.
    """

    def __init__(
        self,
        comparison: Comparison,
        pairing: Pairing,
        edited: set[Node],
        bypasses: list[Rewiring],
        lively: list[Tensor],
        outputs_moved: bool,
    ) -> None:
        """In `bypasses` the edit is an edge, as nodes were only taken out.

        With `outputs_moved`, they are beyond rounding and pass only by a looser tolerance.
        """
        self._outputs_moved = outputs_moved
        self._comparison, self._pairing, self._edited = comparison, pairing, edited
        self._edges = [e for e in bypasses if can_read(comparison.baseline.graph, e.old)]
        self._graph, self._lively = comparison.edited.graph, lively
        self._index, self._visibility = index_of(self._graph), Visibility(self._graph)

    def doubt(self) -> str:
        return self._held_back() or self._unused_constant() or self._faded_on_noise()

    @functools.cached_property
    def _layers(self) -> dict[Tensor, Tensor]:
        """The baseline's tensor for each one that can be compared."""
        return {now: was for was, now in paired_layers(self._comparison, self._pairing)}

    def _held_back(self) -> str:
        suspects = self._edited - self._visibility.showing_in(self._lively)
        edges = [e for e in self._edges if e.node in suspects or self._may_be_held_back(e)]
        if not suspects and not edges:
            return ""
        results = self._next_layers(suspects)
        pairs = [(self._layers[t], t) for t in results] + [(e.old, e.new) for e in edges]
        measured = self._measured(pairs)
        drifts = dict(zip(results, measured, strict=False))
        sound = [tensor for tensor in results if self._is_sound(tensor, drifts[tensor])]
        suspects -= self._visibility.showing_in(sound, through=self._edited, stop_at=self._layers)
        for edge, drift in zip(edges, measured[len(results) :], strict=True):
            is_open = edge.node in suspects or self._may_be_held_back(edge)
            if is_open and not self._is_sound(edge.new, drift) and not self._is_reached(edge, []):
                return self._reason(edge.node, [drift])
        suspects -= {edge.node for edge in edges}
        for node in reversed(in_graph_order(self._index, suspects)):
            if node not in suspects:
                continue
            own = [drifts[tensor] for tensor in node.writes if tensor in drifts]
            # A result that could not be compared is vouched for by the next one that was.
            if not self._is_reached(node, [] if own else sound):
                return self._reason(node, own)
            suspects -= self._visibility.showing_in(node.writes)
        return ""

    def _unused_constant(self) -> str:
        """A new fill value, bound or weight that leaves every bit of the result was never used."""
        before = index_of(self._comparison.baseline.graph)
        gates = [
            now
            for was, now in self._pairing.nodes.items()
            if now in self._edited
            and (self._visibility.may_ignore_constants(now) or self._is_reweighted_alone(was, now))
            and _has_other_numbers(before, self._index, was, now)
            and now.writes[0] in self._layers
        ]
        drifts = self._measured([(self._layers[n.writes[0]], n.writes[0]) for n in gates])
        for gate, drift in zip(gates, drifts, strict=True):
            if not drift.max_abs:
                return (
                    f"The edit changes a constant of {gate.label}, and no sample meets the part "
                    "that has changed. Give samples that do."
                )
        return ""

    def _is_reweighted_alone(self, was: Node, now: Node) -> bool:
        """Say whether a layer has the same place, settings and input, which nothing has scaled."""
        old = self._comparison.baseline.graph
        return (
            now.op in WEIGHTED
            and now not in self._after_edits
            and self._layers.get(now.writes[0]) is was.writes[0]
            and self._pairing.tensors.get(was.reads[0]) is now.reads[0]
            and settings(old, was) == settings(self._graph, now)
            and not any(edge.node is now for edge in self._edges)
        )

    @functools.cached_property
    def _after_edits(self) -> set[Node]:
        return set(downstream(self._index, [t for node in self._edited for t in node.writes]))

    def _faded_on_noise(self) -> str:
        """A trained model may damp on made-up inputs what it passes on for real ones."""
        if self._outputs_moved or not self._comparison.sampled.samples.synthetic:
            return ""
        earlier = upstream(self._index, [t for node in self._edited for t in node.reads])
        last = self._next_layers(self._edited.difference(earlier))
        drifts = self._measured([(self._layers[tensor], tensor) for tensor in last], runs=1)
        for tensor, drift in zip(last, drifts, strict=True):
            if not drift.mismatch and drift.max_rel > _PLAINLY * drift.tolerance > 0:
                return (
                    f"The numbers part at {self._index.producer[tensor].label}, and on synthetic "
                    "samples the outputs do not show it. Give real samples."
                )
        return ""

    def _may_be_held_back(self, edge: Rewiring) -> bool:
        return edge.new not in self._visibility.passed_on(edge.node)

    def _is_sound(self, tensor: Tensor, drift: TensorDrift) -> bool:
        return drift.verdict != "drifted" and not is_unfilled(self._graph, tensor, drift)

    def _reason(self, node: Node, drifts: list[TensorDrift]) -> str:
        if drifts and not any(drift.elements or drift.mismatch for drift in drifts):
            found = f"The result of {node.label} is empty in every sample."
        elif drifts and not self._lively:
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

    def _next_layers(self, nodes: set[Node]) -> list[Tensor]:
        """Return the first tensors from these nodes on that can be compared."""
        layers = self._layers
        pending, seen = [tensor for node in nodes for tensor in node.writes], set[Tensor]()
        while pending:
            if (tensor := pending.pop()) in seen:
                continue
            seen.add(tensor)
            readers = [] if tensor in layers else self._index.readers.get(tensor, [])
            pending += [t for n in readers for top in self._index.top_level(n) for t in top.writes]
        return [tensor for tensor in layers if tensor in seen]

    def _measured(self, pairs: Pairs, runs: float = math.inf) -> list[TensorDrift]:
        parts = [layer_parts(self._comparison.baseline.graph, was) for was, _ in pairs]
        drifts = [TensorDrift(now.name) for _, now in pairs]

        def measure(run: Run) -> list[TensorDrift]:
            return [
                run.measure(now.name, *run.values(was, now), own)
                for (was, now), own in zip(pairs, parts, strict=True)
            ]

        budget = Budget(samples=min(runs, self._comparison.budget.samples))
        comparison = dataclasses.replace(self._comparison, budget=budget)
        for found in comparison.each_run(pairs, measure) if pairs else ():
            for total, drift in zip(drifts, found, strict=True):
                total.merge(drift)
        return drifts

    def _is_reached(self, place: Node | Rewiring, further_witnesses: list[Tensor]) -> bool:
        """Spoil a node's result, or an edge, and see if any sample shows that."""
        witnesses = list(dict.fromkeys([*self._lively, *further_witnesses]))
        spoilt = self._spoilt_at(place) if witnesses else None
        if spoilt is None:
            return False

        def moves(run: Run) -> bool:
            drifts = (
                run.measure("", run.before[t], run.after[t], layer_parts(self._graph, t))
                for t in witnesses
            )
            return any(drift.verdict == "drifted" for drift in drifts)

        given = self._comparison
        trial = Comparison(given.edited, spoilt, given.sampled, budget=given.budget)
        try:
            return any(trial.each_run([(tensor, tensor) for tensor in witnesses], moves))
        except RunError as error:  # The spoilt value broke something, so it was used.
            return not isinstance(error, LimitError)

    def _spoilt_at(self, place: Node | Rewiring) -> Version | None:
        draft = Draft(self._graph)
        try:
            if isinstance(place, Rewiring):
                inserting.insert_before(draft, Site.of(place.node), _spoilt, {}, place.position)
            else:
                used = place.outputs.index(next(filter(self._index.is_used, place.writes)))
                inserting.insert_after(draft, Site.of(place), _spoilt, {}, used, None)
        except EditError:
            return None
        # A commit would refuse a spoilt shape, which is to fail when it runs.
        return Version(Rebuilder(draft).graph(), self._comparison.edited)


def _spoilt(op: Any, x: Value) -> Any:
    """A change of sign keeps the magnitudes, so it opens few gates that the edit leaves shut."""
    if x.dtype == "bool":
        return op.Not(x)
    return x + 1 if x.dtype and "int" in x.dtype else -x


def _has_other_numbers(before: Index, after: Index, was: Node, now: Node) -> bool:
    """Say whether a node has a float constant of the same type as before, with other values."""
    for tensors in aligned_inputs(before, after, was, now):
        old, new = before.constant(tensors[0]), after.constant(tensors[1])
        if not old or not new or old is new or old.type != new.type:
            continue
        if is_float(old.type.dtype) and not np.array_equal(old.array(), new.array()):
            return True
    return False
