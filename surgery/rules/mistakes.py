"""Finds the mistakes in a user's rule, which must not pass for a rule that declines."""

import contextlib
from collections.abc import Iterable, Iterator

from surgery.editing.arguments import parameter_names
from surgery.editing.notation import NotationError, SignatureError, parameters_of, split_kind
from surgery.editing.patterns import Pattern, steps_of
from surgery.editing.replacing import SPECIAL_KEYWORDS
from surgery.editing.sites import Site
from surgery.errors import EditError, SurgeryError, did_you_mean
from surgery.graph import schemas
from surgery.graph.index import index_of
from surgery.graph.structure import Graph
from surgery.rules.rule import Rule
from surgery.wording import counted


class RuleError(EditError):
    """A user's rule has a mistake."""

    @staticmethod
    def of(rule: Rule, site: Site | None, cause: object) -> "RuleError":
        place = f" at {site.label}" if site else ""
        return RuleError(f"The rule {rule.name!r} has a mistake{place}: {cause}")


@contextlib.contextmanager
def reporting_mistakes(rule: Rule, site: Site | None = None) -> Iterator[None]:
    """Turn what is wrong with a user's code, wherever it is used, into a `RuleError`."""
    try:
        yield
    except Exception as error:
        if rule.is_built_in or not _is_mistake(error, site):
            raise
        cause = error if isinstance(error, SurgeryError) else f"{type(error).__name__}: {error}"
        raise RuleError.of(rule, site, cause) from error


def _is_mistake(error: Exception, site: Site | None) -> bool:
    if isinstance(error, SignatureError) and site:
        return not _is_variadic(site)  # A rule for a Concat of two may meet one of three.
    return isinstance(error, NotationError) or not isinstance(error, SurgeryError)


def _schema(site: Site) -> schemas.Schema | None:
    root = site.root
    return None if site.pattern else schemas.schema_at(root.op, root.domain, schemas.NEWEST)


def _is_variadic(site: Site) -> bool:
    schema = _schema(site)
    return schema is not None and schema.max_input > len(schema.inputs)


def wrong_count(site: Site, returned: int, needed: int) -> EditError:
    """Return the error for a wrong number of results. It may be right for other nodes."""
    schema = _schema(site)
    fits_others = schema is not None and schema.min_output <= returned <= schema.max_output
    kind = EditError if fits_others else NotationError
    return kind(f"it returns {counted(returned, 'tensor')} in place of {needed}.")


def require_well_formed(graph: Graph, rules: Iterable[Rule]) -> None:
    """Refuse the mistakes that show before a rule is tried anywhere."""
    for rule in rules:
        if rule.is_built_in:
            continue
        with reporting_mistakes(rule):
            for form in rule.forms:
                _require_matchable(graph, form)
        with reporting_mistakes(rule, _first_site(graph, rule)):
            _require_known_keywords(rule)


def _first_site(graph: Graph, rule: Rule) -> Site | None:
    nodes = index_of(graph).nodes.values()
    return next((Site.of(node) for node in nodes if node.kind in rule.forms), None)


def _require_matchable(graph: Graph, form: str | Pattern) -> None:
    if isinstance(form, Pattern):
        try:
            _ = form.root  # Tracing the pattern checks it.
        except EditError as error:
            raise NotationError(str(error)) from None
        return
    known = {*schemas.first_versions(), *(node.op for node in index_of(graph).nodes.values())}
    names_its_domain = split_kind(form)[1] != form
    if form not in known and not names_its_domain:
        hint = did_you_mean(form, known) or ' Give a custom one with its domain: "com.example.Op".'
        raise NotationError(f"it matches {form!r}, which is not an ONNX operator.{hint}")


def _require_known_keywords(rule: Rule) -> None:
    """A keyword-only parameter gets the attribute of its name, so a misspelt one would get None."""
    keywords = parameters_of(rule.replacement).keywords
    known, kinds = set(SPECIAL_KEYWORDS), []
    for form in rule.forms:
        if isinstance(form, Pattern):
            known.update(form.names)
            kinds += [(step.domain, step.op) for step in steps_of(form.root)]
        else:
            kinds.append(split_kind(form))
    if any(schemas.schema_at(op, domain, schemas.NEWEST) is None for domain, op in kinds):
        return  # A custom operator may have any attribute.
    known.update(*(parameter_names(op, domain) for domain, op in kinds))
    if unknown := [name for name in keywords if name not in known]:
        hint = did_you_mean(unknown[0], known)
        raise NotationError(f"what it matches has no attribute {unknown[0]!r}.{hint}")
