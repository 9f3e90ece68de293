"""Finds where rules match, and applies any number of them as one edit."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from surgery.editing import replacing
from surgery.editing.building import Builder, ExactDraft
from surgery.editing.committing import Edited, commit
from surgery.editing.draft import Draft
from surgery.editing.matching import match
from surgery.editing.notation import split_kind
from surgery.editing.patterns import Pattern
from surgery.editing.sites import Site
from surgery.errors import EditError
from surgery.graph.index import Index, index_of
from surgery.graph.structure import Graph, Node, Reference
from surgery.graph.types import dtype_name
from surgery.rules.mistakes import RuleError, reporting_mistakes, wrong_count
from surgery.rules.rule import DeclinedError, Rule, need
from surgery.wording import listed


class Use(NamedTuple):
    """A rule at a place where it matches. It may still decline."""

    rule: Rule
    site: Site


class Built(NamedTuple):
    """What a rule would put at a site."""

    builder: Builder
    results: list[Any]


class Declined(NamedTuple):
    """A rule does not apply at a site. It gives no reason by returning None."""

    reason: str


class Pass(NamedTuple):
    """A change to a whole graph, which reports list beside the rules."""

    name: str
    description: str
    exact: bool = True


class Rewritten(NamedTuple):
    """An edit, and which rule, or pass, made each of its rewrites."""

    edited: Edited
    makers: Sequence[Rule | Pass]


def uses_of(graph: Graph, rules: Iterable[Rule], wanted: Callable[[Site], object]) -> Iterator[Use]:
    """Yield in the order of the rules, and then of the graph."""
    index = index_of(graph)
    by_op: dict[str, list[Node]] = {}
    for node in index.nodes.values():
        by_op.setdefault(node.op, []).append(node)
    found: dict[str | Pattern, list[Site]] = {}

    def sites(form: str | Pattern) -> Iterable[Site]:
        if isinstance(form, Pattern):
            possible = form.needed_ops <= by_op.keys()
            return match(graph, form, through_qdq=False).sites if possible else ()
        domain, op = split_kind(form)
        return (Site.of(n) for n in by_op.get(op, ()) if split_kind(n.kind)[0] == domain)

    for rule in rules:
        for form in rule.forms:
            if form not in found:
                with reporting_mistakes(rule):  # A pattern's guard is the user's code too.
                    matched = sites(form)
                found[form] = [s for s in matched if wanted(s) and _is_settled(index, s)]
            yield from (Use(rule, site) for site in found[form])


def _is_settled(index: Index, site: Site) -> bool:
    """Inside a function, an attribute may differ from call to call."""
    attributes = (a for node in site.nodes for a in node.attributes) if index.functions else ()
    return not any(isinstance(attribute.value, Reference) for attribute in attributes)


def holds(graph: Graph, use: Use) -> bool:
    """Say whether the graph around a site meets a rule's conditions."""
    try:
        _check_conditions(graph, use)
    except DeclinedError:
        return False
    return True


def _check_conditions(graph: Graph, use: Use) -> None:
    for condition in use.rule.provided:
        condition(graph, use.site)


def built(draft: Draft, use: Use) -> Built | Declined:
    """Run a rule's replacement, which changes nothing yet. Raise if the rule has a mistake."""
    try:
        with reporting_mistakes(*use):
            return _built(draft, use)
    except RuleError:
        raise
    except EditError as error:
        return Declined(str(error))


def _built(draft: Draft, use: Use) -> Built:
    rule, site = use
    ends = next(filter(None, site.inputs), None), next(filter(None, site.outputs), None)
    dtype = dtype_name(draft.analysis.type(ends[0]).dtype or draft.analysis.type(ends[1]).dtype)
    if rule.dtypes and dtype not in rule.dtypes:
        raise DeclinedError(f"it is for {listed(rule.dtypes)}, not {dtype}.")
    if draft.graph.opset < rule.opset:
        raise DeclinedError(f"it needs opset {rule.opset}. Call to_opset({rule.opset}) first.")
    need(not any(tensor in site.inputs for node in site.nodes for tensor in node.writes))
    replacing.unshared(draft, site, rule.keep_shared)
    _check_conditions(draft.graph, use)
    builder = site.builder(draft)
    returned = replacing.apply_function(builder, site, rule.replacement, {}, None)
    need(returned is not None)
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    used = [at for at, t in enumerate(site.outputs) if t and draft.index.is_used(t)]
    if not (needed := max(used, default=0) + 1) <= len(results) <= len(site.outputs):
        raise wrong_count(site, len(results), needed)
    for result, output in zip(results, site.outputs, strict=False):
        if output:
            was, now = draft.analysis.type(output), draft.fact(builder.tensor_of(result, output))
            if was.conflicts(now.type):
                raise EditError(f"it gives {now.type} in place of {was}.")
    return Built(builder, results)


def obstacles(graph: Graph, uses: Iterable[Use]) -> dict[Rule, str]:
    """Return a sentence for each rule that could not be built somewhere, and gave a reason."""
    draft, found = ExactDraft(graph), dict[Rule, str]()
    for use in uses:
        if isinstance(outcome := built(draft, use), Declined) and outcome.reason:
            sentence = f"{use.rule.name} does not apply at {use.site.label}: {outcome.reason}"
            found.setdefault(use.rule, sentence)
    return found


def obstacles_to_own_rules(
    graph: Graph, rules: Iterable[Rule], nodes: Collection[Node]
) -> dict[Rule, str]:
    """Return the `obstacles` that the user's rules meet at some nodes."""
    own = [rule for rule in rules if not rule.is_built_in]
    return obstacles(graph, uses_of(graph, own, lambda s: any(n in nodes for n in s.nodes)))


def rewritten(
    graph: Graph, uses: Iterable[Use], declined: Callable[[Use], None] | None = None
) -> Rewritten | None:
    """Of uses that overlap, the first that does not decline wins. None if nothing applies."""
    draft, taken, applied = ExactDraft(graph), set[Node](), []
    for use in uses:
        if not taken.isdisjoint(use.site.nodes):
            continue
        made = built(draft, use)
        if isinstance(made, Built) and not _is_idle(draft.index, use.site, made.results):
            builder, results = made
            leaving = replacing.unshared(draft, use.site, use.rule.keep_shared)
            replacing.put_in_place(draft, leaving, builder.finish(results, use.site.outputs))
            taken.update(use.site.nodes)
            applied.append(use)
        elif declined:
            declined(use)
    if not applied:
        return None
    try:
        return Rewritten(commit(draft, "apply rules"), [use.rule for use in applied])
    except EditError:  # Some use breaks a later node. The others must not suffer for it.
        half = len(applied) // 2
        if not half and declined:
            declined(applied[0])
        parts = (applied[:half], applied[half:]) if half else ()
        return next(filter(None, (rewritten(graph, part, declined) for part in parts)), None)


def _is_idle(index: Index, site: Site, results: list[Any]) -> bool:
    """An Identity from an input, a weight or an output to an output would only come back."""
    if site.root.op != "Identity" or len(site.nodes) > 1 or site.outputs[0] not in index.exits:
        return False
    source = site.inputs[0]
    producer = index.producer.get(source) if source else None
    local = producer and index.home(producer) is index.home(site.root) and source not in index.exits
    return not local and getattr(results[0], "tensor", None) is source
