"""The parts of a widget that only show things."""

from collections.abc import Sequence

from surgery.drift.report import Drift
from surgery.graph.index import index_of
from surgery.graph.problems import problems_of
from surgery.graph.structure import Function, Graph, Node
from surgery.targets.offload import Cause, Offload, by_cause
from surgery.views.details import Editor, contents_of, facts_of, heading_of
from surgery.views.markup import Markup, tag
from surgery.views.overlays import swatch
from surgery.views.scene import Box, Scene
from surgery.wording import counted, percentage
from surgery.workbench.controls import button

_MOST_CAUSES = 60
_MOST_READ = 1 << 25


def offload_figures(offload: Offload | None) -> Markup:
    if offload is None:
        return tag("span.faint", "No target")
    count, share = len(offload.subgraphs), percentage(offload.offloaded / (offload.total or 1))
    doubts = f", {len(offload.uncertain):,} uncertain" * bool(offload.uncertain)
    hint = f"{offload.summary}, {offload.basis}. {offload.cost_summary}"
    return tag(
        "span.whole",
        tag("b", f"{count:,}"),
        " subgraph" + "s" * (count != 1),
        " · ",
        tag("b", share),
        f" offloaded{doubts}",
        title=hint,
    )


def verdict_badge(drift: Drift) -> Markup:
    return tag(f"span.verdict.{drift.verdict}", drift.verdict, title=drift.cause)


def drift_figures(drift: Drift | None, is_edited: bool) -> Markup:
    if drift is None:
        return tag("span.faint", "checking…")
    if failure := drift.failure_at_other_sizes:  # The samples' own figures would look perfect.
        shapes = tag("span.faint", f" with {failure.shapes}")
        return tag("span", verdict_badge(drift), tag("span.whole", " only at other sizes"), shapes)
    score: list[object] = []
    if drift.accuracy:
        change = f"{drift.accuracy.before:.1%} → " * is_edited + f"{drift.accuracy.after:.1%}"
        score = [" top-1 ", tag("b", change)]
    elif is_edited and drift.agreement is not None:
        score = [" agreement ", tag("b", f"{drift.agreement:.1%}")]
    elif is_edited and drift.outputs:
        score = [" error ", tag("b", f"{max(o.max_abs for o in drift.outputs.values()):.2g}")]
    if not is_edited and not score:
        return tag("span.faint", "not edited")
    evidence = tag("span.faint", f" on {drift.evidence}") if drift.checked else None
    return tag(
        "span", verdict_badge(drift) if is_edited else None, tag("span.whole", *score), evidence
    )


def causes_of(offload: Offload | None, ranked: bool) -> list[tuple[Cause, str]]:
    """Return each cause with its look. Ranking by what a fix saves takes a partition for each."""
    if offload is None:
        return []
    causes = (
        offload.causes
        if ranked
        else sorted(by_cause(offload.fallback), key=lambda c: not c.nodes[0].refused)
    )
    found = [(cause, "fallback" if cause.nodes[0].refused else "capped") for cause in causes]
    return found + [(cause, "uncertain") for cause in by_cause(offload.uncertain)]


def causes_panel(
    graph: Graph, offload: Offload | None, causes: Sequence[tuple[Cause, str]]
) -> Markup:
    faults = [tag("div.card.error.note", fault) for fault in problems_of(graph)[:10]]
    if offload is None:
        return tag(
            "div", *faults, tag("div.faint", "Choose a target to see what falls back to the CPU.")
        )
    rows = [
        button(
            tag(
                "span",
                tag(
                    "span.pair",
                    tag("b", swatch(look), cause.what),
                    tag(
                        "span.faint.whole",
                        f"costs {counted(cause.saves or 0, 'subgraph')}" * bool(cause.saves),
                    ),
                ),
                tag("span.faint", cause.reason),
            ),
            "select",
            "Select these nodes",
            ".row",
            ids=[node.id for node in cause.nodes],
        )
        for cause, look in causes[:_MOST_CAUSES]
    ]
    more = [f"And {counted(len(causes) - len(rows), 'more cause')}."] if causes[len(rows) :] else []
    notes = [*more, *offload.notes, offload.cost_summary, f"{offload.basis.capitalize()}."]
    headline = None if rows else tag("div.heading", f"{offload.target.name} takes every node.")
    return tag(
        "div", *faults, headline, *rows, *(tag("div.note.faint", note) for note in notes if note)
    )


def crumbs(scene: Scene) -> Markup:
    """The way back from a nested graph, a function or a neighbourhood."""
    index, body, trail = index_of(scene.graph), scene.body, []
    while owner := index.owner.get(body.id):
        name = (
            "/".join(index.scope(body).split("/")[-2:])
            if isinstance(owner, Node)
            else index.scope(body)
        )
        trail.append(button(name, "enter", style=".link", body=body.id))
        body = index.main if isinstance(owner, Function) else index.home(owner)
    if not trail and not scene.is_focused:
        return Markup()
    steps = [
        button("Whole model", "enter", style=".link", body=None),
        *trail[::-1],
        *["neighbourhood"] * scene.is_focused,
    ]
    return tag(
        "div.crumbs", *(tag("span", " › " * bool(at), step) for at, step in enumerate(steps))
    )


def selection_panel(
    scene: Scene, nodes: list[Node], folder: Box | None, form: object, editor: Editor | None
) -> Markup:
    """`form` and `editor` are the means of editing, if the widget has any."""
    index, first = index_of(scene.graph), nodes[0]
    alike = [node.id for node in index.nodes.values() if node.op == first.op]
    links = [button("Unfold", "open", style=".primary", key=folder.key)] if folder else []
    if len(alike) > len(nodes) and all(node.op == first.op for node in nodes):
        links.append(
            button(f"Select all {len(alike):,} {first.op}", "select", ids=alike, jumps=False)
        )
    if len(nodes) > 1 and not folder:
        links += [button("‹", "step", "Previous", by=-1), button("›", "step", "Next", by=1)]
    links.append(button("Focus", "focus", "Show only the neighbourhood"))
    if (box := scene.box_of.get(first.id)) and box.parent:
        links.append(button("Fold", "fold", f"Fold {box.parent.title}", key=box.parent.key))
    if len(nodes) == 1:
        function = index.callee(first)
        roles = [(a.name, body) for a in first.attributes for body in a.bodies]
        for role, body in [("function", function.body)] if function else roles:
            links.append(button(f"Step into {role}", "enter", body=body.id))
    options = tag("div", **{"data-part": "options"})
    if len(nodes) > 1:
        return tag(
            "div",
            contents_of(scene, folder.title if folder else "", nodes),
            tag("div.buttons", *links),
            form,
            options,
        )
    facts = facts_of(scene.graph, first, _MOST_READ, editor)
    return tag("div", heading_of(scene, first), tag("div.buttons", *links), form, options, facts)
