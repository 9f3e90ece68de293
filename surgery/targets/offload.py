"""The report of where each node of a model runs on a target, and why."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from surgery.display import Report
from surgery.graph.analysis import analysis_of
from surgery.graph.declarations import undeclared_tensors, uninferred_tensors
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.structure import Body, Graph, Node
from surgery.graph.types import known_sum
from surgery.targets import costs
from surgery.targets.lists import idle_entries
from surgery.targets.placing import SUBGRAPH_LIMIT, Placement, judges_of, place
from surgery.targets.target import Objection, Target
from surgery.targets.tidl_options import deny_list_fault, tidl_options
from surgery.wording import counted, in_bytes, listed, percentage, tallied

PREDICTED = "predicted from documents"
REPORTED = "reported by the real compiler"
# Supported nodes that partitioning left out. They come along once their neighbours do.
_INCIDENTAL = {SUBGRAPH_LIMIT, "alone", "constant", "no-compute", "scalar", "quantized"}
_MOST_CAUSES_RANKED = 40


class Flagged(NodeView):
    """A node that falls back or is uncertain, with the `reason`."""

    def __init__(self, graph: Graph, node: Node, objection: Objection) -> None:
        super().__init__(graph, node)
        self.reason, self.cause = objection.reason, objection.cause
        self.culprit = objection.culprit or node.op

    @property
    def refused(self) -> bool:
        """False for a node that the target supports, but that partitioning left out."""
        return self.cause not in _INCIDENTAL

    def __repr__(self) -> str:
        return f"<{self._node.label}: {self.reason}>"


class Cause(NamedTuple):
    """Nodes that fall back for one reason. `saves` is how many subgraphs fewer a fix would give."""

    nodes: list[Flagged]
    saves: int | None = None

    @property
    def what(self) -> str:
        """The nodes, counted by operator."""
        ops = [node.op for node in self.nodes]
        return tallied(ops, 2) if self.nodes[0].refused else counted(len(ops), "node")

    @property
    def reason(self) -> str:
        """The first node's reason. Others may have other offending values."""
        reasons = dict.fromkeys(node.reason for node in self.nodes if node.op == self.nodes[0].op)
        return self.nodes[0].reason + (" (and the like)" if len(reasons) > 1 else "")

    def __repr__(self) -> str:
        gain = f" (a fix saves {counted(self.saves, 'subgraph')})" if self.saves else ""
        return f"{self.what}: {self.reason}{gain}"


class Offload(Report):
    """Covers top-level nodes, Constants aside. Uncertain ones count as offloaded."""

    def __init__(
        self,
        graph: Graph,
        target: Target,
        placement: Placement,
        basis: str,
        replace: Callable[[Body, set[Node]], Placement] | None = None,
        body: Body | None = None,
    ) -> None:
        """`replace` places a body again, with some nodes pardoned."""
        self.graph, self.target, self.basis = graph, target, basis
        self._placement, self._replace, self._body = placement, replace, body or graph.main
        self.subgraphs = [[NodeView(graph, node) for node in group] for group in placement.groups]
        self.devices = [device.name for device in placement.devices]
        objections = placement.objections
        flagged = [node for node in self._body.nodes if node in objections] if objections else []
        self.fallback = [
            Flagged(graph, n, objections[n]) for n in flagged if not objections[n].uncertain
        ]
        self.uncertain = [
            Flagged(graph, n, objections[n]) for n in flagged if objections[n].uncertain
        ]
        self.differences: list[Flagged] = []  # From the prediction, if this is a real compile.
        self.is_fitted = False  # A fitted model is saved with its shapes.

    @property
    def offloaded(self) -> int:
        """How many nodes run on the accelerator."""
        return sum(map(len, self.subgraphs))

    @property
    def uncapped(self) -> int:
        """How many subgraphs there would be without the target's limit on their number."""
        return self._placement.uncapped

    @property
    def total(self) -> int:
        """How many nodes there are."""
        return self.offloaded + len(self.fallback)

    @functools.cached_property
    def mac_share(self) -> float | None:
        """The share of multiply-accumulates offloaded; None if there are none or too few shapes."""
        on, off = self.macs_of(self._placed), self.macs_of(node._node for node in self.fallback)
        return None if on is None or off is None or not on + off else on / (on + off)

    def macs_of(self, nodes: Iterable[Node]) -> int | None:
        """The multiply-accumulates of some nodes; None if a shape is unknown."""
        index, analysis = index_of(self.graph), analysis_of(self.graph)
        return known_sum(costs.multiply_accumulates(index, analysis, node) for node in nodes)

    @functools.cached_property
    def boundaries(self) -> list[costs.Boundary]:
        """Every tensor that passes between a subgraph and the CPU or another subgraph."""
        graph = self.graph
        return costs.boundaries(
            index_of(graph), analysis_of(graph), self._body, self._placement.groups
        )

    @property
    def boundary_bytes(self) -> int | None:
        """Their bytes together; None if any size is unknown."""
        return known_sum(boundary.bytes for boundary in self.boundaries)

    @functools.cached_property
    def folds(self) -> dict[str, list[list[NodeView]]]:
        """The nodes that the target turns into one layer, by that layer's name."""
        placement, placed = self._placement, set(self._placed)
        chains = [(w.name, list(w.nodes)) for w in placement.wholes if placed.issuperset(w.nodes)]
        whole = {node for _, chain in chains for node in chain} | placement.detection
        for group, device in zip(placement.groups, placement.devices, strict=True):
            if detection := [node for node in group if node in placement.detection]:
                chains.append(("Detection output", detection))
            found = costs.folded(
                index_of(self.graph), [n for n in group if n not in whole], device.folds
            )
            chains += [(" + ".join(node.op for node in chain), chain) for chain in found]
        folds: dict[str, list[list[NodeView]]] = {}
        for name, chain in chains:
            folds.setdefault(name, []).append([NodeView(self.graph, node) for node in chain])
        return folds

    @functools.cached_property
    def causes(self) -> list[Cause]:
        """The fallback nodes by cause. Those whose fix would save the most subgraphs come first."""
        causes = by_cause(self.fallback)
        for at, (nodes, _) in enumerate(causes[:_MOST_CAUSES_RANKED]):
            if self._replace and nodes[0].refused:
                fixed = self._replace(self._body, {node._node for node in nodes})
                causes[at] = Cause(nodes, max(0, self.uncapped - fixed.uncapped))
        return sorted(causes, key=lambda cause: (not cause.nodes[0].refused, -(cause.saves or 0)))

    @functools.cached_property
    def nested(self) -> dict[str, "Offload"]:
        """By scope, the bodies of control flow on the CPU, on targets that offload those apart."""
        separate = any(t.bodies == "separate" for t in self.target.devices)
        if not separate or self._replace is None:
            return {}
        found: dict[str, Offload] = {}
        for body in (body for node in self.fallback for body in node._node.bodies):
            inner = Offload(
                self.graph, self.target, self._replace(body, set()), self.basis, self._replace, body
            )
            found |= {index_of(self.graph).scope(body): inner, **inner.nested}
        return found

    @property
    def notes(self) -> list[str]:
        """What concerns the model as a whole."""
        notes = self._opset_notes
        for target in self.target.devices:
            if idle := idle_entries(self.graph, (*target.deny, *(target.allow or ()))):
                notes.append(f"No node matches the listed {listed(map(repr, idle))}.")
            if target.toolchain == "tidl" and (fault := deny_list_fault(self.graph, target)):
                notes.append(fault)
        if self._body is self.graph.main:
            notes += self._shape_notes
        if self.uncapped > len(self.subgraphs):
            notes.append(f"Without the limit there would be {self.uncapped} subgraphs.")
        return notes + [f"Inside {scope}: {inner.summary}." for scope, inner in self.nested.items()]

    @property
    def _opset_notes(self) -> list[str]:
        return [
            f"{target.name} reads up to opset {newest}: use to_opset({newest})."
            for target in self.target.devices
            if self.graph.opset > (newest := target.limits.get("opset", self.graph.opset))
        ]

    @property
    def _shape_notes(self) -> list[str]:
        notes, is_tidl = [], any(target.toolchain == "tidl" for target in self.target.devices)
        if is_tidl and not self.is_fitted and (lacking := undeclared_tensors(self.graph)):
            notes.append(
                f"The file lacks the shapes of {counted(len(lacking), 'tensor')} in value_info, "
                "and TIDL refuses a node without them. Save the result of fit() or `surgery fit`, "
                "which adds them even if nothing falls back."
            )
        if (is_tidl or self.is_fitted) and (unknown := uninferred_tensors(self.graph)):
            notes.append(
                f"The shapes of {listed((repr(tensor.name) for tensor in unknown), 3)} cannot be "
                f"inferred, so the file lacks them. If they are fixed, begin with "
                f"declare({unknown[0].name!r}, dtype=..., shape=...)."
            )
        return notes

    @property
    def complete(self) -> bool:
        """Whether the target reads the model's opset, and no node falls back."""
        return not self.fallback and not self._opset_notes

    def to_dict(self) -> dict[str, Any]:
        """Return the report as plain data."""
        flagged = {
            kind: [{"name": n.name, "op": n.op, "reason": n.reason} for n in getattr(self, kind)]
            for kind in ("fallback", "uncertain", "differences")
        }
        figures = (
            "basis",
            "complete",
            "offloaded",
            "total",
            "mac_share",
            "boundary_bytes",
            "notes",
        )
        return {
            "target": self.target.name,
            **{name: getattr(self, name) for name in figures},
            "subgraphs": [[node.name for node in group] for group in self.subgraphs],
            **flagged,
        }

    def tidl_options(self) -> dict[str, Any]:
        """Return the settings with which TIDL compiles the saved model as is predicted here."""
        return tidl_options(self.graph, self.target)

    @property
    def summary(self) -> str:
        """The counts, in one line."""
        doubts = f" ({len(self.uncertain):,} uncertain)" if self.uncertain else ""
        subgraphs = counted(len(self.subgraphs), "subgraph")
        return f"{subgraphs}, {self.offloaded:,} of {self.total:,} nodes offloaded{doubts}"

    @property
    def cost_summary(self) -> str:
        """The arithmetic and the copies, in one line."""
        share = (
            ""
            if self.mac_share is None
            else f"{percentage(self.mac_share)} of multiply-accumulates"
        )
        size = f" ({in_bytes(self.boundary_bytes)})" if self.boundary_bytes else ""
        copies = f"{counted(len(self.boundaries), 'tensor')} copied across{size}"
        return "; ".join(
            filter(None, [share and f"{share} offloaded", copies * bool(self.boundaries)])
        )

    @property
    def _placed(self) -> list[Node]:
        return [node for group in self._placement.groups for node in group]

    def __str__(self) -> str:
        lines = [f"{self.target.name}: {self.summary}, {self.basis}", self.cost_summary]
        lines += [f"CPU fallback: {cause}" for cause in self.causes]
        lines += [f"uncertain: {cause}" for cause in by_cause(self.uncertain)]
        lines += [f"not as predicted: {cause}" for cause in by_cause(self.differences)]
        return "\n  ".join(filter(None, [*lines, *self.notes]))


def by_cause(nodes: list[Flagged]) -> list[Cause]:
    """Group by rule and operator, most first. Q and DQ go with the operator that they wrap."""
    groups: dict[tuple[str, str], list[Flagged]] = {}
    for node in sorted(nodes, key=lambda node: node.culprit != node.op):
        kind = node.culprit if node.refused else ""
        groups.setdefault((node.cause, kind), []).append(node)
    return [Cause(group) for group in sorted(groups.values(), key=len, reverse=True)]


def offload_of(graph: Graph, target: Target) -> Offload:
    judges = judges_of(graph, target)
    asked = {judge.report is not None for judge in judges}
    basis = " and ".join(
        words for live, words in ((False, PREDICTED), (True, REPORTED)) if live in asked
    )

    def replace(body: Body, pardoned: set[Node]) -> Placement:
        return place(graph, body, judges, pardoned)

    return Offload(graph, target, replace(graph.main, set()), basis, replace)
