"""Shows what rules did, and what they could do."""

from surgery.repair.report import Rewriting
from surgery.repair.suggesting import Suggestion, Suggestions
from surgery.rules.library import RuleList
from surgery.views.markup import Markup, table, tag
from surgery.views.overlays import swatch

_MOST_SUGGESTIONS, _MOST_OPTIONS = 12, 4


def exactness(exact: bool) -> Markup:
    return tag("span.kind.exact", "exact") if exact else tag("span.kind.approximate", "approximate")


def _described(rule: str, exact: bool, text: str) -> Markup:
    return tag("span", exactness(exact), " ", tag("code", rule), " ", tag("span.faint", text))


def rewriting_card(report: Rewriting) -> Markup:
    rows = [
        [
            tag("span.whole" if len(done.replaced) < 20 else "span", done.replaced),
            _described(done.rule, done.exact, done.description),
        ]
        for done in report.applied
    ]
    return tag(
        "div.card",
        tag("div.heading", report.title),
        tag("div.scroll.short", table(["Replaced", "By the rule"], rows))
        if rows
        else tag("div", "No rule applied."),
        *(tag("div.note", line) for line in (report.check, *report.notes) if line),
    )


def left_card(report: Rewriting) -> Markup | None:
    return suggestions_card(report.remaining, "What is left") if report.remaining else None


def suggestions_card(suggestions: Suggestions, heading: str = "What to try") -> Markup:
    blocks = list(map(_block, suggestions[:_MOST_SUGGESTIONS])) or [tag("div", str(suggestions))]
    if more := len(suggestions[_MOST_SUGGESTIONS:]):
        blocks.append(tag("div.note.faint", f"And {more} more, which print() lists."))
    return tag("div.card.scroll", tag("div.heading", heading), *blocks)


def _block(suggestion: Suggestion) -> Markup:
    cause, uncertain, options, advice = suggestion
    title = tag(
        "div",
        swatch("uncertain" if uncertain else "fallback"),
        tag("b", cause.what),
        f": {cause.reason}",
    )
    lines = (
        tag("div.option", _described(o.rule, o.exact, f"{o.description} {o.sequel}"))
        for o in options[:_MOST_OPTIONS]
    )
    return tag("div.note", title, *lines, tag("div.option.faint", advice) if advice else None)


def rules_card(rules: RuleList) -> Markup:
    headings, *rows = rules.rows
    cells = (
        [tag("code.whole", name), exactness(kind == "exact"), *rest] for name, kind, *rest in rows
    )
    return tag("div.card.scroll", table(headings, cells))
