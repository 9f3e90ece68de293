"""Finds the cheapest chain of rules for each kind of node that a target objects to.

Nodes of one signature get the same answer, so a model's many like layers are planned once. Each
level of the search costs the target one question, however many candidates it has.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from surgery.editing.sites import Site
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.schemas import RELABELLING
from surgery.graph.structure import Graph, Node
from surgery.repair.probing import Probe, probes
from surgery.repair.scoring import Score, node_score, total
from surgery.rules.applying import Use, holds, uses_of
from surgery.rules.rule import Rule
from surgery.targets.target import Objection, Target

Objections = Mapping[Node, Objection]
_DEPTH = 4
_MOST_PER_LEVEL = 1500
_MOST_WORK_FOR_CERTAINTY = 12  # As a multiple of the uncertain node's own.


class Plan(NamedTuple):
    """What some nodes would cost, after these rules."""

    score: Score
    rules: tuple[Rule, ...] = ()
    refused: tuple[str, ...] = ()  # The operators that would still fall back.


class _Piece(NamedTuple):
    """A node that a rule makes. It has a signature if it needs more work."""

    op: str
    plan: Plan
    signature: Hashable | None


class Planner:
    def __init__(self, target: Target, rules: Sequence[Rule]) -> None:
        """Only the exact rules follow others in a chain."""
        self._target, self._rules = target, rules
        self._exact = [rule for rule in rules if rule.exact]
        self._pieces: dict[Hashable, dict[Rule, list[_Piece] | None]] = {}  # None: it declines.
        self._best: dict[tuple[Hashable, int], list[Plan]] = {}
        self._whole = {name for device in target.devices for name in device.patterns}

    def options(self, graph: Graph, objections: Objections) -> list[tuple[Use, Plan]]:
        """Return the uses that would improve on the present, each with what it leads to."""
        uses = self._explore(graph, objections, self._rules, _DEPTH)
        self._best.clear()
        found = []
        for use, signature in uses:
            pieces = self._pieces[signature][use.rule]
            if pieces is not None and _bears_on_the_trouble(use.site, pieces, objections):
                now = total(node_score(graph, n, objections.get(n)) for n in use.site.nodes)
                if _is_worthwhile((plan := self._plan(use.rule, pieces, _DEPTH)).score, now):
                    found.append((use, plan))
        return found

    def size_of(self, graph: Graph, use: Use) -> int:
        """Return how many nodes one of the `options` makes."""
        return len(self._pieces[_signature(graph, use.site.nodes)][use.rule] or ())

    def _explore(
        self, graph: Graph, objections: Objections, rules: Sequence[Rule], depth: int
    ) -> list[tuple[Use, Hashable]]:
        # Changing one node of a pattern that the target takes whole would break it.
        open_to = {node for node, found in objections.items() if found.cause not in self._whole}

        def is_wanted(site: Site) -> bool:
            return not open_to.isdisjoint(site.nodes) and (depth == _DEPTH or len(site.nodes) == 1)

        signatures: dict[tuple[Node, ...], Hashable] = {}
        uses, fresh = [], list[tuple[Use, Hashable]]()
        for use in uses_of(graph, rules, is_wanted):
            if not holds(graph, use):  # Nodes of one signature differ in their surroundings.
                continue
            if (nodes := use.site.nodes) not in signatures:
                signatures[nodes] = _signature(graph, nodes)
            known = self._pieces.setdefault(signatures[nodes], {})
            if use.rule not in known and (depth == _DEPTH or len(fresh) < _MOST_PER_LEVEL):
                known[use.rule] = None
                fresh.append((use, signatures[nodes]))
            uses.append((use, signatures[nodes]))
        for probe in (
            probes(graph, dict(enumerate(use for use, _ in fresh)), self._target) if fresh else ()
        ):
            hopeful = self._record(probe, fresh)
            if hopeful and depth > 1:
                self._explore(probe.graph, hopeful, self._exact, depth - 1)
        return uses

    def _record(self, probe: Probe, uses: list[tuple[Use, Hashable]]) -> Objections:
        """Return the objections to candidates that no finished one has beaten yet."""
        pending: list[tuple[Hashable, float, list[Node]]] = []
        finished: dict[Hashable, float] = {}
        for key, nodes in probe.made.items():
            use, signature = uses[key]
            objections = _counted(probe, nodes, use)
            pieces = [_piece(probe.graph, node, objections.get(node)) for node in nodes]
            self._pieces[signature][use.rule] = pieces
            work = sum(piece.plan.score.work for piece in pieces)
            if objections:
                pending.append((signature, work, list(objections)))
            elif use.rule.exact:
                finished[signature] = min(work, finished.get(signature, work))
        return {
            node: probe.objections[node]
            for signature, work, nodes in pending
            if signature not in finished or work < finished[signature]
            for node in nodes
        }

    def _plan(self, rule: Rule, pieces: list[_Piece], depth: int) -> Plan:
        plans = [self._improved(piece, depth - 1) for piece in pieces]
        score = total([Score(work=1), *(plan.score for plan in plans)])  # So that detours lose.
        rules = dict.fromkeys([rule, *(later for plan in plans for later in plan.rules)])
        return Plan(score, tuple(rules), tuple(op for plan in plans for op in plan.refused))

    def _improved(self, piece: _Piece, depth: int) -> Plan:
        if piece.signature is None or not depth:
            return piece.plan
        if (key := (piece.signature, depth)) not in self._best:
            options = self._pieces.get(piece.signature, {}).items()
            self._best[key] = [
                self._plan(r, p, depth) for r, p in options if p is not None and r.exact
            ]
        better = (plan for plan in self._best[key] if _is_worthwhile(plan.score, piece.plan.score))
        return min(better, key=lambda plan: plan.score, default=piece.plan)


def _counted(probe: Probe, nodes: list[Node], use: Use) -> Objections:
    """A high-rank Reshape at a candidate's edge may merge with a neighbour, so it is excused."""
    index, own = index_of(probe.graph), set(nodes)

    is_relabelling = all(node.op in RELABELLING for node in use.site.nodes)

    def is_excused(node: Node) -> bool:
        readers = index.readers.get(node.writes[0], ())
        at_edge = index.producer.get(node.reads[0]) not in own or own.isdisjoint(readers)
        high_rank = (
            max(
                len(analysis_of(probe.graph).type(t).shape or ())
                for t in (node.reads[0], node.writes[0])
            )
            > 4
        )
        return at_edge and high_rank and not is_relabelling

    objected = (node for node in nodes if node in probe.objections)
    return {n: probe.objections[n] for n in objected if n.op != "Reshape" or not is_excused(n)}


def _piece(graph: Graph, node: Node, objection: Objection | None) -> _Piece:
    refused = (node.op,) if objection and not objection.uncertain else ()
    plan = Plan(node_score(graph, node, objection), (), refused)
    return _Piece(node.op, plan, objection and _signature(graph, [node]))


def _bears_on_the_trouble(site: Site, pieces: list[_Piece], objections: Objections) -> bool:
    """Fusing a neighbour into a refused node would only disturb what the target takes."""
    troubled = [node.op for node in site.nodes if node in objections]
    again = [piece for piece in pieces if piece.signature is not None and piece.op in troubled]
    return len(site.nodes) == 1 or len(again) < len(troubled)


def _is_worthwhile(then: Score, now: Score) -> bool:
    if now.cpu:
        return then.cpu < now.cpu / 2
    return not then.cpu and not then.doubts and then.work <= _MOST_WORK_FOR_CERTAINTY * now.work


def _signature(graph: Graph, nodes: Sequence[Node]) -> Hashable:
    """All that rules go by, apart from the values of large weights."""
    index, analysis, inside = index_of(graph), analysis_of(graph), set(nodes)
    return graph.opset, *(
        (
            node.kind,
            node.attributes,
            tuple([t and (analysis.fact(t), index.constant(t) is not None) for t in node.inputs]),
            tuple(
                [
                    t
                    and (
                        analysis.type(t),
                        t in index.exits or not inside.issuperset(index.readers.get(t, ())),
                    )
                    for t in node.outputs
                ]
            ),
        )
        for node in nodes
    )


def cheapest(graph: Graph, objections: Objections, options: list[tuple[Use, Plan]]) -> list[Use]:
    """Order uses so that the first to claim a node is the best.

    A match comes ahead of its nodes' own rules only if it beats them together.
    """
    ranked = sorted(options, key=lambda option: option[1].score)
    alone: dict[Node, Score] = {}
    for use, plan in ranked:
        if len(use.site.nodes) == 1:
            alone.setdefault(use.site.root, plan.score)

    def apart(site: Site) -> Score:
        return total(alone.get(n) or node_score(graph, n, objections.get(n)) for n in site.nodes)

    matches = [use for use, plan in ranked if use.site.nodes[1:] and plan.score < apart(use.site)]
    return matches + [use for use, _ in ranked if not use.site.nodes[1:]]
