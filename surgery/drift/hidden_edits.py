"""Finds an edit that the samples run, but whose result does not reach the outputs."""

from surgery.drift.layers import can_read, paired_layers
from surgery.drift.metrics import TensorDrift
from surgery.drift.parts import layer_parts
from surgery.drift.running import Comparison, Pairs, Run
from surgery.drift.visibility import Visibility
from surgery.editing import inserting
from surgery.editing.committing import commit
from surgery.editing.draft import Draft
from surgery.editing.pairing import Pairing, Rewiring
from surgery.editing.sites import Site
from surgery.errors import EditError, RunError
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.lineage import Version
from surgery.graph.structure import Graph, Node, Tensor
from surgery.graph.walking import in_graph_order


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
    ) -> None:
        """In `bypasses` the edit is an edge, as nodes were only taken out."""
        self._comparison, self._pairing, self._edited = comparison, pairing, edited
        self._bypasses = {bypass.node: bypass for bypass in bypasses}
        self._graph, self._lively = comparison.edited.graph, lively
        self._index, self._visibility = index_of(self._graph), Visibility(self._graph)

    def doubt(self) -> str:
        suspects = self._edited - self._visibility.showing_in(self._lively)
        held_back = [edge for edge in self._bypasses.values() if self._may_be_held_back(edge)]
        if not suspects and not held_back:
            return ""
        layers = {now: was for was, now in paired_layers(self._comparison, self._pairing)}
        results = self._next_layers(suspects, layers)
        pairs = [(layers[t], t) for t in results] + [(edge.old, edge.new) for edge in held_back]
        measured = self._measured(pairs)
        drifts = dict(zip(results, measured, strict=False))
        sound = [tensor for tensor in results if self._is_sound(tensor, drifts[tensor])]
        suspects -= self._visibility.showing_in(sound, through=self._edited, stop_at=layers)
        for edge, drift in zip(held_back, measured[len(results) :], strict=True):
            if not self._is_sound(edge.new, drift) and not self._is_reached(edge.node):
                return self._reason(edge.node, [drift])
        for node in reversed(in_graph_order(self._index, suspects)):
            if node not in suspects:
                continue
            if not self._is_reached(node):
                return self._reason(node, [drifts[t] for t in node.writes if t in drifts])
            suspects -= self._visibility.showing_in(node.writes)
        return ""

    def _may_be_held_back(self, edge: Rewiring) -> bool:
        is_readable = can_read(self._comparison.baseline.graph, edge.old)
        return is_readable and edge.new not in self._visibility.passed_on(edge.node)

    def _is_sound(self, tensor: Tensor, drift: TensorDrift) -> bool:
        return drift.verdict != "drifted" and not is_unfilled(self._graph, tensor, drift)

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

    def _measured(self, pairs: Pairs) -> list[TensorDrift]:
        parts = [layer_parts(self._comparison.baseline.graph, was) for was, _ in pairs]
        drifts = [TensorDrift(now.name) for _, now in pairs]

        def measure(run: Run) -> list[TensorDrift]:
            return [
                run.measure(now.name, *run.values(was, now), own)
                for (was, now), own in zip(pairs, parts, strict=True)
            ]

        for found in self._comparison.each_run(pairs, measure) if pairs else ():
            for total, drift in zip(drifts, found, strict=True):
                total.merge(drift)
        return drifts

    def _is_reached(self, node: Node) -> bool:
        """Change the sign of a node's result or new input, and see if any sample shows that."""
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
        draft, site = Draft(self._graph), Site.of(node)
        bypass = self._bypasses.get(node)
        used = [bypass.new] if bypass else filter(self._index.is_used, node.writes)
        tensor = next(filter(self._visibility.may_be_float, used), None)
        if tensor is None:
            return None
        try:
            if bypass:
                inserting.insert_before(draft, site, "Neg", {}, bypass.position)
            else:
                inserting.insert_after(draft, site, "Neg", {}, node.outputs.index(tensor), None)
            graph, change = commit(draft, "change a sign")
        except EditError:
            return None
        return Version(graph, self._comparison.edited, change)
