"""Rewrites what a target objects to, and keeps only what improves the placement as a whole."""

import contextlib
import functools
from collections.abc import Sequence

from onnx import helper

from surgery.editing.opsets.converting import to_opset
from surgery.editing.requantizing import RangeFinder, qdq_kind_at
from surgery.errors import EditError, TargetError
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.structure import Graph, Node
from surgery.repair import scoring
from surgery.repair.planning import Objections, Planner, cheapest
from surgery.repair.rewriting import with_uses
from surgery.repair.simplifying import new_constants_folded, simplified
from surgery.repair.trail import Limits, Trail
from surgery.rules import folding, pruning
from surgery.rules.applying import Pass, Rewritten, Use, obstacles_to_own_rules, uses_of
from surgery.rules.library import REARRANGING, SIMPLIFYING
from surgery.rules.mistakes import RuleError, require_well_formed
from surgery.rules.rule import Rule
from surgery.targets.offload import Offload, offload_of
from surgery.targets.placing import SUBGRAPH_LIMIT, objections_of
from surgery.targets.target import Target

CONVERSION = Pass("to-opset", "The same in the operators of another opset.")
_MOST_ROUNDS = 12
_SAFE_OPSET = 17  # The last before reductions took their axes as inputs.


class Fitter:
    """With `ranges`, it also rewrites inside quantised units, which is no longer exact."""

    def __init__(
        self,
        target: Target,
        rules: Sequence[Rule],
        limits: Limits,
        ranges: RangeFinder | None = None,
    ) -> None:
        self.target, self._limits, self._ranges = target, limits, ranges
        self._given = rules
        self._rules = [rule for rule in rules if rule.exact and rule.name not in limits.banned]
        self._planner = Planner(target, self._rules)
        self.offload = functools.lru_cache(16)(lambda graph: offload_of(graph, target))
        self.objections = functools.lru_cache(16)(lambda graph: objections_of(graph, target))
        self.notes: list[str] = []

    def score(self, trail: Trail) -> scoring.Score:
        return scoring.placement_score(self.offload(trail.graph))

    def fitted(self, trail: Trail) -> Trail:
        require_well_formed(trail.graph, self._given)
        trail = self._compilable(trail)
        obstacles = obstacles_to_own_rules(trail.graph, self._given, self.objections(trail.graph))
        trail = self.improved(trail)
        if (legal := self._within_limits(trail)) is not trail:
            trail = self.improved(legal)
        for opset in self._other_opsets(trail.graph):
            trail = self._best_with_opset(trail, opset)
        used = {maker for step in trail.steps for maker in step.makers}
        self.notes += [reason for rule, reason in obstacles.items() if rule not in used]
        return trail

    def _best_with_opset(self, trail: Trail, opset: int) -> Trail:
        try:
            return min(trail, self.improved(_moved(trail, opset)), key=self._ranking)
        except RuleError:
            raise
        except (EditError, TargetError):
            return trail

    def _compilable(self, trail: Trail) -> Trail:
        """A real compiler may fail on what an exporter left, and manage the simplified model."""
        try:
            self.objections(trail.graph)
        except TargetError as error:
            if (trail := simplified(start := trail, SIMPLIFYING, self._limits)) is start:
                raise
            self.objections(trail.graph)
            self.notes.append(f"The model was simplified first, as {error}")
        return trail

    def _ranking(self, trail: Trail) -> tuple[float, int]:
        return self.score(trail)[:2]

    def improved(self, start: Trail) -> Trail:
        """Try every worthwhile rewrite, and then again without those that came to nothing."""
        try:
            trails = [start, self._lowered(start, self._limits)]
        except TargetError as error:
            self.notes.append(f"Some rewrites were left out, as with them {error}")
            return start
        if trails[1] is start:
            return start
        if futile := _futile(trails[1].origins(len(start.steps)), self.offload(trails[1].graph)):
            with contextlib.suppress(TargetError):
                trails.append(self._lowered(start, self._limits.keeping(futile)))
        return min(trails, key=self.score)

    def _lowered(self, start: Trail, limits: Limits) -> Trail:
        trail = start
        for _ in range(_MOST_ROUNDS):
            objections = self.objections(trail.graph)
            earlier, trail = trail, self._pruned(trail, objections, limits)
            if trail is earlier:
                trail = self.applied(trail, self._choices(trail.graph, objections, limits))
            if trail is earlier:
                break
        stranded = {
            n._node for n in self.offload(trail.graph).fallback if n.cause != SUBGRAPH_LIMIT
        }
        trail = self._pruned(trail, stranded, limits)
        old = frozenset(index_of(start.graph).nodes)
        if not old.issuperset(index_of(trail.graph).nodes):
            tidy = simplified(trail, REARRANGING, limits.keeping(set(old)))
            trail = min(trail, tidy, key=self.score)
        return trail

    def _pruned(self, trail: Trail, troubled: Objections | set[Node], limits: Limits) -> Trail:
        """Drop the troubled nodes that are dead, and fold the constants in and before the rest."""
        graph, index = trail.graph, index_of(trail.graph)
        is_dead = limits.during(
            pruning.DEAD, lambda n: n in troubled and not any(map(index.is_used, n.writes))
        )
        if any(map(is_dead, troubled)):
            return trail.then(pruning.without_dead_code(graph, is_dead))
        may_fold = limits.during(
            folding.FOLDING, lambda n: n.op != "QuantizeLinear" or n in troubled
        )
        nodes = _touching(
            graph, set(folding.foldable(graph, may_fold) if troubled else ()), troubled
        )
        return trail.then(folding.folded(graph, nodes) if nodes else None)

    def _choices(self, graph: Graph, objections: Objections, limits: Limits) -> list[Use]:
        index = index_of(graph)
        free = {node: found for node, found in objections.items() if limits.allows(node)}

        def is_allowed(use: Use) -> bool:
            unit_stays_whole = (
                not qdq_kind_at(index, use.site) or self._planner.size_of(graph, use) < 2
            )
            return limits.allows_site(use.site) and (unit_stays_whole or self._ranges is not None)

        options = [option for option in self._planner.options(graph, free) if is_allowed(option[0])]
        return cheapest(graph, objections, options)

    def applied(self, trail: Trail, uses: Sequence[Use]) -> Trail:
        return with_uses(trail, uses, self._ranges is not None, self._ranges)

    def _within_limits(self, trail: Trail) -> Trail:
        """Go to the newest opset, and IR version, that the target reads."""
        graph, newest = trail.graph, _newest_opset(self.target)
        if newest is None:
            return trail
        readable = helper.find_min_ir_version_for([helper.make_opsetid("", newest)])
        if graph.opset <= newest and graph.ir_version <= readable:
            return trail
        try:
            return _moved(trail, min(graph.opset, newest))
        except EditError as error:
            self.notes.append(f"{self.target.name} reads up to opset {newest}. {error}")
            return trail

    def _other_opsets(self, graph: Graph) -> list[int]:
        """Return those at which a rule would apply, or the target might object less."""
        objections = self.objections(graph)
        later = [rule for rule in self._rules if rule.opset > graph.opset]
        uses = uses_of(graph, later, lambda site: any(node in objections for node in site.nodes))
        opsets = {use.rule.opset for use in uses}
        causes = {found.cause for found in objections.values()}
        if any(not causes.isdisjoint(device.opset_causes) for device in self.target.devices):
            opsets.add(_SAFE_OPSET)
        newest = _newest_opset(self.target) or max(opsets, default=0)
        return sorted(opset for opset in opsets if opset <= newest and opset != graph.opset)


def _newest_opset(target: Target) -> int | None:
    return min((d.limits["opset"] for d in target.devices if "opset" in d.limits), default=None)


def _moved(trail: Trail, opset: int) -> Trail:
    edited = to_opset(trail.graph, opset)
    return new_constants_folded(
        trail.then(Rewritten(edited, [CONVERSION] * len(edited.change.rewrites)))
    )


def _touching(graph: Graph, foldable: set[Node], troubled: Objections | set[Node]) -> set[Node]:
    """Return the connected groups of foldable nodes that hold, or feed, a troubled node."""
    index = index_of(graph)
    found: set[Node] = set()
    pending = list(troubled)
    while pending:
        node = pending.pop()
        near = [node, *filter(None, map(index.producer.get, node.reads))]
        near += (
            [n for t in node.writes for n in index.readers.get(t, ())] if node in foldable else []
        )
        fresh = foldable.intersection(near) - found
        found |= fresh
        pending += fresh
    return found


def _futile(origins: dict[int, set[int]], offload: Offload) -> set[int]:
    """Return the nodes whose rewrites still fall back, or form a subgraph that is too small."""
    nodes = [node.id for node in offload.fallback if node.cause != SUBGRAPH_LIMIT]

    def work(group: list[NodeView]) -> float:
        return sum(scoring.work_of(offload.graph, node._node) for node in group)

    for group in sorted(offload.subgraphs, key=work)[:-1]:
        if work(group) < scoring.HANDOVER and all(node.id in origins for node in group):
            nodes += [node.id for node in group]
    return set().union(*(origins.get(key, ()) for key in nodes))
