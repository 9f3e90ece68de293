"""Applies chosen rules as steps of a trail, with the chores that they leave."""

from collections.abc import Sequence

from surgery.editing.requantizing import RangeFinder, qdq_kind_at, requantized
from surgery.errors import EditError
from surgery.graph.index import index_of
from surgery.graph.lineage import Version
from surgery.graph.structure import Node
from surgery.repair.simplifying import new_constants_folded
from surgery.repair.trail import Trail
from surgery.rules.applying import Pass, Rewritten, Use, obstacles, rewritten, uses_of
from surgery.rules.mistakes import require_well_formed
from surgery.rules.rule import Rule
from surgery.wording import counted, listed

REQUANTIZING = Pass("requantize", "Q and DQ around new tensors, calibrated on the samples.", False)


def with_uses(
    trail: Trail, uses: Sequence[Use], calibrate: bool, ranges: RangeFinder | None
) -> Trail:
    """Apply rules. To `calibrate`, the tensors that they add to quantised units get Q and DQ."""
    if not (done := rewritten(trail.graph, uses)):
        return trail
    if calibrate:
        index, sites = index_of(trail.graph), {use.site.root: use.site for use in uses}
        schemes = [qdq_kind_at(index, sites[old[-1]]) for old, _ in done.edited.change.rewrites]
        edited = requantized(trail.graph, done.edited, schemes, ranges)
        added = len(edited.change.rewrites) - len(done.makers)
        done = Rewritten(edited, [*done.makers, *[REQUANTIZING] * added])
    return new_constants_folded(trail.then(done))


def applied_to(
    version: Version, rules: Sequence[Rule], nodes: set[Node], ranges: RangeFinder | None
) -> Trail:
    """Apply rules where they touch some nodes, or say why none holds."""
    graph = version.graph
    require_well_formed(graph, rules)
    uses = list(uses_of(graph, rules, lambda site: not nodes.isdisjoint(site.nodes)))
    if (trail := with_uses(Trail.at(version), uses, True, ranges)).steps:
        return trail
    names, opset = (
        listed(rule.name for rule in rules),
        min((rule.opset for rule in rules), default=0),
    )
    if not uses:
        raise EditError(f"Cannot apply {names}: nothing matches. suggest() lists rules that do.")
    if opset > graph.opset:
        raise EditError(
            f"Cannot apply {names}: it needs opset {opset}. Call to_opset({opset}) first."
        )
    matches = f"Cannot apply {names}: it matches in {counted(len(uses), 'place')}"
    if reasons := obstacles(graph, uses):
        raise EditError(f"{matches}, but {' '.join(reasons.values())}")
    raise EditError(
        f"{matches}, such as {uses[0].site.label}, but does not hold for their attributes, types "
        "or shapes. Many rules need static shapes. suggest() lists the rules that hold."
    )
