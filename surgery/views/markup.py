"""HTML in which all text is escaped, unless it is marked as markup."""

import html
import re
from collections.abc import Iterable
from pathlib import Path

STYLE = Path(__file__).with_name("style.css").read_text(encoding="utf-8")
_NOT_IN_XML = re.compile("[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]")


class Markup(str):
    """Text that is already HTML."""


def escape(text: object) -> Markup:
    if isinstance(text, Markup):
        return text
    return Markup(html.escape(_NOT_IN_XML.sub("\ufffd", str(text))))


def tag(name: str, /, *children: object, **attributes: str) -> Markup:
    """`name` may carry classes, as "div.card.wide". Empty children are skipped."""
    name, *classes = name.split(".")
    pairs = {"class": " ".join(f"sg-{entry}" for entry in classes), **attributes}
    opening = "".join(f' {key}="{escape(value)}"' for key, value in pairs.items() if value)
    inside = "".join(escape(child) for child in children if child is not None and child != "")
    return Markup(f"<{name}{opening}>{inside}</{name}>")


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Markup:
    head = tag("tr", *(tag("th", heading) for heading in headings))
    return tag("table", head, *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))


def fragment(*children: object) -> Markup:
    """Return self-contained HTML for a notebook cell. MathJax must leave dollar signs alone."""
    inside = tag("div.report", tag("style", Markup(STYLE)), *children)
    return Markup(f'<div class="tex2jax_ignore mathjax_ignore">{inside}</div>')


def page(title: str, body: Markup) -> str:
    head = tag("head", Markup('<meta charset="utf-8">'), tag("title", title))
    return "<!doctype html>\n" + tag("html", head, tag("body.page", body), lang="en")
