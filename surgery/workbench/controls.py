"""Buttons and fields as HTML. The browser sends each one's `data-do` back, with its arguments."""

import json
from typing import Any

from surgery.views.markup import Markup, tag


def _does(action: str, arguments: dict[str, Any]) -> dict[str, str]:
    return {"data-do": action, "data-with": json.dumps(arguments)}


def button(
    text: object,
    action: str,
    hint: str = "",
    style: str = "",
    enabled: bool = True,
    **arguments: Any,
) -> Markup:
    """`style` adds classes, as ".link" or ".primary"."""
    extras = {"title": hint, "disabled": "" if enabled else "disabled", "type": "button"}
    return tag(f"button{style}", text, **_does(action, arguments), **extras)


def submit(text: str, action: str, style: str = "", **arguments: Any) -> Markup:
    """A button that also sends the fields of its form. Enter presses the first."""
    return tag(f"button{style}", text, **_does(action, arguments), type="submit")


def field(name: str, label: str, value: str = "", **attributes: str) -> Markup:
    plain = {"autocomplete": "off", "spellcheck": "false", "aria-label": label}
    return tag("input", name=name, value=value, **plain, **attributes)


def choice(label: str, action: str, options: dict[str, str], chosen: str) -> Markup:
    entries = (
        tag("option", text, value=key, selected="selected" * (key == chosen))
        for key, text in options.items()
    )
    return tag("select", *entries, **_does(action, {}), **{"aria-label": label, "title": label})


def progress_bar(done: int, total: int, unit: str) -> Markup:
    bar = tag("progress", value=str(done), max=str(total))
    return tag("span.whole.faint", bar, f" {done:,} of {total:,} {unit}s")
