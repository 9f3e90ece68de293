"""Shows where a model runs."""

import itertools

from surgery.targets.comparison import TargetComparison
from surgery.targets.offload import Cause, Offload, by_cause
from surgery.views.markup import Markup, table, tag
from surgery.views.overlays import swatch
from surgery.views.scene import marks_of
from surgery.wording import counted, in_bytes, listed

_MOST_CAUSES = 12
_MOST_BOUNDARIES = 200
_MOST_STRIPES = 600
_STRIPE_COLOURS = {"offloaded": "#2b72b8", "uncertain": "#8db8e0", "fallback": "#f08a24"}


def offload_card(offload: Offload, before: Offload | None = None) -> Markup:
    def change(now: str, was: str) -> Markup:
        return tag("b.whole", now if now == was else f"{was} → {now}")

    earlier = before or offload
    strips = [tag("span.faint", "before"), _strip(earlier), tag("span.faint", "after")]
    return tag(
        "div.card",
        tag("div.heading", f"Offload on {offload.target.name} ", tag("span.faint", offload.basis)),
        tag(
            "div.figures",
            change(*(f"{len(each.subgraphs):,}" for each in (offload, earlier))),
            " subgraph, " if len(offload.subgraphs) == 1 else " subgraphs, ",
            change(*(f"{each.offloaded:,} of {each.total:,}" for each in (offload, earlier))),
            " nodes offloaded",
            f" ({len(offload.uncertain):,} uncertain)" if offload.uncertain else "",
        ),
        tag("div.strips", *strips, _strip(offload)) if before else _strip(offload),
        tag("div.faint", offload.cost_summary),
        _causes("CPU fallback", offload.causes, "fallback"),
        _causes("Uncertain", by_cause(offload.uncertain), "uncertain"),
        _causes("Not as predicted", by_cause(offload.differences), "fault"),
        *(tag("div.note", note) for note in offload.notes),
    )


def boundaries_card(offload: Offload) -> Markup | None:
    def place(number: int | None) -> str:
        return "CPU" if number is None else f"subgraph {number + 1}"

    rows = [
        [
            tag("span.name", copy.name),
            tag("span.whole", place(copy.source)),
            tag(
                "span.whole" if len(copy.destinations) == 1 else "span",
                ", ".join(map(place, copy.destinations)),
            ),
            tag("span.whole", "?" if copy.bytes is None else in_bytes(copy.bytes)),
        ]
        for copy in sorted(offload.boundaries, key=lambda copy: -(copy.bytes or 0))[
            :_MOST_BOUNDARIES
        ]
    ]
    heading = tag("div.heading", "Copies across boundaries ", tag("span.faint", "largest first"))
    return (
        tag("div.card.scroll.short", heading, table(["Tensor", "From", "To", "Size"], rows))
        if rows
        else None
    )


def comparison_card(comparison: TargetComparison) -> Markup:
    headings, *rows = comparison.rows
    strips = map(_strip, comparison.offloads.values())
    cells = (
        [
            tag("b.whole", name),
            *(tag("span.whole", cell) for cell in middle),
            tag("div.bar", strip),
            refused,
        ]
        for (name, *middle, refused), strip in zip(rows, strips, strict=True)
    )
    grid = table([*headings[:-1], "Placement", headings[-1]], cells)
    return tag("div.card", grid, tag("div.note.faint", comparison.bases))


def _strip(offload: Offload) -> Markup:
    """Draw the nodes from first to last as one bar, so that every cut shows at a glance."""
    marks = marks_of(offload.graph, offload)
    looks = [marks[node.id].look for node in offload.graph.main.nodes if node.id in marks]
    step = -(-len(looks) // _MOST_STRIPES) or 1
    parts = (looks[at : at + step] for at in range(0, len(looks), step))
    looks = ["fallback" if "fallback" in part else part[0] for part in parts]
    stripes = (
        tag(
            "span", style=f"flex:{len(list(run))};background:{_STRIPE_COLOURS.get(look, '#f9d5ae')}"
        )
        for look, run in itertools.groupby(looks)
    )
    return tag("div.strip", *stripes, title="The nodes in order: blue is offloaded, orange is not")


def _causes(heading: str, causes: list[Cause], look: str) -> Markup | None:
    ranked = any(cause.saves for cause in causes)
    rows: list[list[object]] = []
    for cause in causes[:_MOST_CAUSES]:
        names = listed(node.name for node in cause.nodes if node.name)
        colour = swatch(look if cause.nodes[0].refused else "capped")
        label = tag(
            "span.whole" if len(cause.what) < 24 else "span", colour, cause.what, title=names
        )
        saving = tag("span.whole", counted(cause.saves, "subgraph")) if cause.saves else ""
        rows.append([label, cause.reason, saving])
    if rest := causes[_MOST_CAUSES:]:
        count = sum(len(cause.nodes) for cause in rest)
        rows.append([counted(count, "node"), f"{len(rest)} other causes", ""])
    width = 3 if ranked else 2
    headings = [heading, "Why", "A fix saves"][:width]
    return table(headings, (row[:width] for row in rows)) if rows else None
