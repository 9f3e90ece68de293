"""The parts of the workbench that change the model."""

from typing import Any

import numpy as np

from surgery.graph.structure import Node
from surgery.model import Model
from surgery.repair.suggesting import Suggestions
from surgery.targets.choosing import target_names
from surgery.views.details import shown_value
from surgery.views.markup import Markup, tag
from surgery.views.rewriting import exactness
from surgery.wording import counted
from surgery.workbench.controls import button, choice, field, submit
from surgery.workbench.panels import verdict_badge
from surgery.workbench.timeline import Entry, Timeline

_MOST_OPTIONS = 4


def target_choice(model: Model) -> Markup:
    own = model.target.name if model.target else "none"
    names = {own: own if model.target else "Choose a target"} | {
        name: name for name in target_names()
    }
    return choice("Target", "target", names, own)


def toolbar(timeline: Timeline) -> Markup:
    at, model = timeline.at, timeline.current.model
    return tag(
        "span.buttons",
        button("Undo", "jump", "Ctrl+Z", enabled=at > 0, to=at - 1),
        button("Redo", "jump", "Ctrl+Shift+Z", enabled=at + 1 < len(timeline.entries), to=at + 1),
        button(
            "Fit",
            "fit",
            "Rewrite exactly until the target takes all it can",
            ".primary",
            bool(model.target),
        ),
        button(
            "Heal",
            "heal",
            "Refit the weights to win back accuracy",
            enabled=bool(model.parent and model.samples),
        ),
        button("Save…", "ask_path"),
    )


def edit_form(nodes: list[Node]) -> Markup:
    formula = field("text", "New operator or formula", placeholder="Relu, or x * Sigmoid(x)")
    buttons = [
        submit("Replace", "edit", ".primary", how="replace"),
        submit("Insert before", "edit", how="insert_before"),
        submit("Insert after", "edit", how="insert_after"),
        button("Remove", "remove"),
    ]
    setting = tag(
        "form.line.note",
        field("name", "Attribute", placeholder="attribute"),
        field("text", "Value", placeholder="value"),
        submit("Set", "set"),
    )
    alike = len({node.op for node in nodes}) == 1
    return tag(
        "div.section",
        tag("form", tag("div.line", formula), tag("div.buttons", *buttons)),
        setting if alike else None,
    )


def attribute_editor(name: str, value: Any) -> object:
    text = shown_value(value)
    if isinstance(value, np.ndarray) or text.startswith(("<graph", "@")) or text.endswith(" more]"):
        return tag("span.name", text)
    return tag(
        "form",
        field("text", name, text, title="Enter applies it"),
        submit("Set", "set", ".hidden", name=name),
    )


def options_panel(suggestions: Suggestions, nodes: list[Node]) -> Markup:
    """List the rules for the causes that the chosen nodes have."""
    ids, rows = {node.id for node in nodes}, []
    for cause, _, options, advice in suggestions:
        theirs = [node.id for node in cause.nodes]
        if ids.isdisjoint(theirs):
            continue
        for option in options[:_MOST_OPTIONS]:
            buttons = [button("Apply", "apply", rule=option.rule, ids=sorted(ids))]
            if not ids.issuperset(theirs):
                buttons.append(
                    button(f"To all {len(theirs):,}", "apply", rule=option.rule, ids=theirs)
                )
            title = tag("div", exactness(option.exact), " ", tag("code", option.rule))
            text = tag("div.faint", f"{option.description} {option.sequel}")
            rows.append(
                tag("div.port.rule", tag("div.gap", title, text), tag("div.stack", *buttons))
            )
        rows += [] if options else [tag("div.faint", advice)]
    return tag("div.section", tag("div.heading", "Suggested rewrites"), *rows) if rows else Markup()


def timeline_panel(timeline: Timeline) -> Markup:
    def chip(at: int, entry: Entry) -> Markup:
        facts: list[object] = (
            [counted(len(entry.offload.subgraphs), "subgraph")] if entry.offload else []
        )
        if entry.drift and entry.model.parent:
            facts += [" ", verdict_badge(entry.drift)]
        inside = tag(
            "span", tag("span.caption", entry.description), tag("span.faint", *facts or ["\xa0"])
        )
        state = ".current" if at == timeline.at else ".undone" * (at > timeline.at)
        return button(inside, "jump", entry.line or entry.description, f".chip{state}", to=at)

    return tag("div.chips", *(chip(*pair) for pair in enumerate(timeline.entries)))


def save_form(path: str) -> Markup:
    return tag(
        "form.line",
        "Save as",
        field("path", "File name", path, autofocus="autofocus"),
        submit("Save", "save", ".primary"),
        button("Cancel", "dismiss"),
    )


def overwrite_question(path: str) -> Markup:
    question = tag("span.name", tag("b", path), " exists. Replace it?")
    return tag(
        "div.line",
        question,
        button("Replace it", "save", style=".primary", path=path, overwrites=True),
        button("Cancel", "dismiss"),
    )


def script_panel(script: str) -> Markup:
    return tag(
        "div",
        tag("button", "Copy the script", type="button", **{"data-copy": "yes"}),
        tag("pre.script", script),
    )
