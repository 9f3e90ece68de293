"""The fixed HTML of a widget. The kernel fills each element that has a `data-part`."""

from pathlib import Path

from surgery.views.markup import STYLE, Markup, tag
from surgery.views.standalone import VIEWER, stage
from surgery.workbench.controls import button, field, submit

SCRIPT = VIEWER + Path(__file__).with_name("widget.js").read_text(encoding="utf-8")
STYLES = STYLE + Path(__file__).with_name("widget.css").read_text(encoding="utf-8")


def _part(name: str, element: str = "div") -> Markup:
    return tag(element, **{"data-part": name})


def frame(edits: bool, has_side: bool) -> Markup:
    search = tag(
        "form.line.search",
        field("text", "Search", placeholder="Search name, operator or tensor"),
        submit("Search", "search", ".hidden"),
        button("‹", "next_found", "Previous match", by=-1),
        button("›", "next_found", "Next match", by=1),
        _part("found", "span.faint.whole"),
    )
    tabs = ["Causes", "Selection", *["Script"] * edits]
    side = tag(
        "div.side",
        tag(
            "div.tabs", *(tag("button", name, type="button", **{"data-tab": name}) for name in tabs)
        ),
        tag("div.pane", _part("report"), _part("causes"), **{"data-pane": "Causes"}),
        tag("div.pane", _part("selection"), _part("histogram"), **{"data-pane": "Selection"}),
        tag("div.pane", _part("script"), **{"data-pane": "Script"}),
    )
    return tag(
        "div",
        tag(
            "div.toolrow.top",
            _part("target", "span"),
            _part("summary", "span.summary"),
            tag("span.gap"),
            _part("toolbar", "span"),
        ),
        tag(
            "div.toolrow",
            tag("span.tabs.overlays"),
            _part("precision", "span"),
            _part("against", "span"),
            tag("span.gap"),
            _part("progress", "span"),
            search,
        ),
        tag(
            "div.main",
            tag("div.left", stage(_part("crumbs"), _part("failure")), tag("div.key")),
            side if has_side else None,
        ),
        _part("status", "div.status"),
        _part("timeline"),
    )
