"""Finds where rules match, and applies any number of them as one edit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from surgery.editing import replacing
from surgery.editing.building import Builder, Value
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
from surgery.rules.rule import Rule


class Use(NamedTuple):
    """A rule at a place where it matches. It may still decline."""

    rule: Rule
    site: Site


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
                found[form] = [s for s in sites(form) if wanted(s) and _is_settled(index, s)]
            yield from (Use(rule, site) for site in found[form])


def _is_settled(index: Index, site: Site) -> bool:
    """Inside a function, an attribute may differ from call to call."""
    attributes = (a for node in site.nodes for a in node.attributes) if index.functions else ()
    return not any(isinstance(attribute.value, Reference) for attribute in attributes)


def built(draft: Draft, use: Use) -> tuple[Builder, list[Any]] | None:
    """Run a rule's replacement, which changes nothing yet. None if the rule declines."""
    rule, site = use
    ends = next(filter(None, site.inputs), None), next(filter(None, site.outputs), None)
    dtype = dtype_name(draft.analysis.type(ends[0]).dtype or draft.analysis.type(ends[1]).dtype)
    if (rule.dtypes and dtype not in rule.dtypes) or draft.graph.opset < rule.opset:
        return None
    if any(tensor in site.inputs for node in site.nodes for tensor in node.writes):
        return None
    try:
        replacing.unshared(draft, site, rule.keep_shared)
        builder = site.builder(draft)
        returned = replacing.apply_function(builder, site, rule.replacement, {}, None)
    except EditError:
        return None
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    needed = [at for at, t in enumerate(site.outputs) if t and draft.index.is_used(t)]
    if returned is None or not max(needed, default=0) < len(results) <= len(site.outputs):
        return None
    for result, output in zip(results, site.outputs, strict=False):
        live = output and isinstance(result, Value)
        if live and draft.fact(result.tensor).type.conflicts(draft.analysis.type(output)):
            return None
    return builder, results


def rewritten(
    graph: Graph, uses: Iterable[Use], declined: Callable[[Use], None] | None = None
) -> Rewritten | None:
    """Of uses that overlap, the first that does not decline wins. None if nothing applies."""
    draft, taken, applied = Draft(graph), set[Node](), []
    for use in uses:
        if not taken.isdisjoint(use.site.nodes):
            continue
        if (made := built(draft, use)) and not _is_idle(draft.index, use.site, made[1]):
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
