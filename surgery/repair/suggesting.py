"""What could be done about each cause of fallback, without doing it."""

from collections.abc import Sequence
from typing import NamedTuple

from surgery.display import Report
from surgery.editing.requantizing import qdq_kind_at
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.structure import Graph, Node
from surgery.graph.walking import upstream
from surgery.repair.pinning import free_inputs, objection_to_free_sizes
from surgery.repair.planning import Plan, Planner
from surgery.rules import folding
from surgery.rules.applying import Use, obstacles_to_own_rules
from surgery.rules.mistakes import require_well_formed
from surgery.rules.rule import Rule
from surgery.targets.offload import Cause, by_cause, offload_of
from surgery.targets.placing import objections_of
from surgery.targets.target import Target
from surgery.wording import listed

_DYNAMIC = "The target needs static shapes: give fit(shapes=...), or samples."
_NO_RULE = "No rule helps. Write a Rule, or leave this part to the CPU."


class Option(NamedTuple):
    """A `rule` that helps at `count` of a cause's nodes, if the rules in `then` follow it."""

    rule: str
    exact: bool
    description: str
    count: int  # type: ignore[assignment]
    then: tuple[str, ...] = ()
    leaves: str = ""  # What would still fall back, or be uncertain.

    @property
    def sequel(self) -> str:
        """What else it takes and what is left, in words."""
        return (f"Then {listed(self.then)}. " * bool(self.then) + self.leaves).strip()

    def __repr__(self) -> str:
        kind = "exact" if self.exact else "approximate"
        return f"{self.rule} ({kind}): {self.description} {self.sequel}".strip()


class Suggestion(NamedTuple):
    """The `options` for one `cause`, the best first, and `advice` in words."""

    cause: Cause
    uncertain: bool
    options: list[Option]
    advice: str


class Suggestions(Report, list[Suggestion]):
    """One suggestion for each cause of fallback or doubt."""

    def __str__(self) -> str:
        lines = []
        for cause, uncertain, options, advice in self:
            lines.append(f"{'uncertain' if uncertain else 'CPU fallback'}: {cause}")
            lines += [f"  {line}" for line in (*options, advice) if line]
        return "\n".join(lines) or "The target takes every node."


def suggestions(
    graph: Graph, target: Target, rules: Sequence[Rule], after_fit: bool = False
) -> Suggestions:
    if not after_fit:  # A fit may have replaced the last of an operator that ONNX does not know.
        require_well_formed(graph, rules)
    offload = offload_of(graph, target)
    causes = [(cause, False) for cause in offload.causes if cause.nodes[0].refused]
    causes += [(cause, True) for cause in by_cause(offload.uncertain)]
    if not causes:
        return Suggestions()
    plans = sorted(
        Planner(target, rules).options(graph, objections_of(graph, target)),
        key=lambda o: o[1].score,
    )
    foldable = set(folding.foldable(graph, lambda node: True))
    is_dynamic = objection_to_free_sizes(graph, target) is not None
    found = Suggestions()
    for cause, uncertain in causes:
        nodes = {node._node for node in cause.nodes}
        options = _options(graph, nodes, plans)
        if count := len(nodes & foldable):
            options.insert(
                0, Option(folding.FOLDING.name, True, folding.FOLDING.description, count)
            )
        advice = _DYNAMIC if is_dynamic else _advice(graph, nodes, options, after_fit, uncertain)
        if reasons := list(obstacles_to_own_rules(graph, rules, nodes).values()):
            advice = " ".join(reasons if advice == _NO_RULE else [*reasons, advice]).strip()
        found.append(Suggestion(cause, uncertain, options, advice))
    return found


def _options(graph: Graph, nodes: set[Node], plans: list[tuple[Use, Plan]]) -> list[Option]:
    options: dict[Rule, Option] = {}
    for (rule, site), plan in plans:
        if (count := len(nodes.intersection(site.nodes))) and not (plan.refused and site.nodes[1:]):
            leaves = (
                f"Leaves {listed(dict.fromkeys(plan.refused))} on the CPU." if plan.refused else ""
            )
            leaves = leaves or "The result is uncertain." * bool(plan.score.doubts)
            exact = rule.exact and not qdq_kind_at(index_of(graph), site)
            then = tuple(later.name for later in plan.rules[1:])
            option = options.get(rule) or Option(
                rule.name, exact, rule.description, 0, then, leaves
            )
            options[rule] = option._replace(count=option.count + count)
    direct = {option.rule for option in options.values() if not option.then}
    straight = (option for option in options.values() if direct.isdisjoint(option.then))
    return sorted(straight, key=lambda option: not option.exact)


def _advice(
    graph: Graph, nodes: set[Node], options: list[Option], after_fit: bool, uncertain: bool
) -> str:
    if options and not options[0].exact:
        return "These change the numbers. fit(min_agreement=...) or fit(tolerance=...) tries them."
    if options:
        return "Left alone: it is kept, was dropped by the check, or would not pay." * after_fit
    if switches := _switches(graph, nodes):
        return (
            f"Only the input {listed(map(repr, switches))} chooses the branch. Freeze that first."
        )
    kinds = [analysis_of(graph).type(tensor) for node in nodes for tensor in node.reads]
    if any(kind.shape is None and not kind.container for kind in kinds):
        return "The shape of its input is unknown. declare() can state it."
    if not free_inputs(graph) and any(kind.dtype and kind.sizes is None for kind in kinds):
        return "Its sizes depend on the data. extract() that part, and fix its shapes."
    if uncertain:
        return "No rule makes it certain. The vendor's compiler can settle it."
    return _NO_RULE


def _switches(graph: Graph, nodes: set[Node]) -> list[str]:
    """Return the scalar inputs that alone decide some Ifs."""
    index = index_of(graph)
    conditions = [node.reads[0] for node in nodes if node.kind == "If"]
    read = {*conditions, *(t for node in upstream(index, conditions) for t in node.reads)}
    inputs = [(tensor, info) for tensor, info in graph.main.feeds if tensor in read]
    scalars = all(info.type.elements == 1 for _, info in inputs)
    return [tensor.name for tensor, _ in inputs] if scalars else []
