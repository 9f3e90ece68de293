"""Applies passes and rules until none changes the graph."""

from collections.abc import Callable, Hashable, Sequence

from surgery.editing.sites import Site
from surgery.errors import EditError
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.structure import Graph, Node
from surgery.repair.trail import Limits, Trail
from surgery.rules import folding, pruning
from surgery.rules.applying import Rewritten, Use, rewritten, uses_of
from surgery.rules.mistakes import require_well_formed
from surgery.rules.rule import Rule

_MOST_ROUNDS = 100  # A user's rules may undo each other for ever.


def folded(trail: Trail, limits: Limits, wanted: Callable[[Node], object] = bool) -> Trail:
    """Fold constants, until that settles no further shape. Quantised weights stay as they are."""

    def is_wanted(node: Node) -> object:
        return node.op != "QuantizeLinear" and wanted(node)

    while nodes := folding.foldable(trail.graph, limits.during(folding.FOLDING, is_wanted)):
        if not (done := folding.folded(trail.graph, nodes)):
            break
        trail = trail.then(done)
    return trail


def new_constants_folded(trail: Trail) -> Trail:
    """Rules do arithmetic on weights with ordinary nodes. Compute those of the last step."""
    made = trail.origins(len(trail.steps) - 1)
    return folded(trail, Limits(), lambda node: node.id in made).quietly_since(trail)


def simplified(trail: Trail, rules: Sequence[Rule], limits: Limits) -> Trail:
    require_well_formed(trail.start.graph, rules)
    declined: set[Hashable] = set()
    rules = [rule for rule in rules if rule.name not in limits.banned]
    for _ in range(_MOST_ROUNDS):
        start = trail
        trail = trail.then(pruning.without_dead_code(trail.graph, limits.during(pruning.DEAD)))
        trail = folded(trail, limits)
        merging = limits.during(pruning.DUPLICATE)
        trail = trail.then(pruning.without_duplicates(trail.graph, merging))
        trail = trail.then(_by_rules(trail.graph, rules, limits, declined))
        if trail is start:
            return trail
    own = [
        made for made in trail.steps[-1].makers if isinstance(made, Rule) and not made.is_built_in
    ]
    if own:
        raise EditError(
            f"The rule {own[0].name!r} still applies after {_MOST_ROUNDS} rounds: it matches what "
            "it or another rule writes. Let it return None where there is nothing to change."
        )
    return trail


def _by_rules(
    graph: Graph, rules: Sequence[Rule], limits: Limits, declined: set[Hashable]
) -> Rewritten | None:
    """A rule is not asked again about a site that has not changed."""
    index, facts = index_of(graph), analysis_of(graph).facts

    def state(site: Site) -> Hashable:
        read = [(facts.get(t.id), t in index.initializers) for n in site.nodes for t in n.reads]
        readers = [len(index.readers.get(t, ())) for node in site.nodes for t in node.writes]
        return site.nodes, *read, *readers

    def note(use: Use) -> None:
        if not use.rule.provided:  # Conditions look beyond the site.
            declined.add((use.rule, state(use.site)))

    uses = uses_of(graph, rules, limits.allows_site)
    return rewritten(graph, (u for u in uses if (u.rule, state(u.site)) not in declined), note)
