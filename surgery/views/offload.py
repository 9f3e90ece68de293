"""Shows where a model runs."""

import itertools

from surgery.targets.offload import Flagged, Offload, by_reason
from surgery.views.dot import LOOKS, marks_of
from surgery.views.markup import Markup, table, tag
from surgery.wording import counted, listed

_MOST_CAUSES = 12
_MOST_STRIPES = 600
_STRIPE_COLOURS = {"offloaded": "#2b72b8", "uncertain": "#8db8e0", "fallback": "#f08a24"}


def offload_card(offload: Offload, before: Offload | None = None) -> Markup:
    def change(now: int, was: int) -> str:
        return f"{now:,}" if was == now else f"{was:,} → {now:,}"

    subgraphs = change(len(offload.subgraphs), len((before or offload).subgraphs))
    share = f"{offload.offloaded:,} of {offload.total:,}"
    if before and (before.offloaded, before.total) != (offload.offloaded, offload.total):
        share = f"{before.offloaded:,} of {before.total:,} → {share}"
    strips = (
        [tag("span.faint", "before"), _strip(before), tag("span.faint", "after")]
        if before
        else [tag("span")]
    )
    return tag(
        "div.card",
        tag("div.heading", f"Offload on {offload.target.name} ", tag("span.faint", offload.basis)),
        tag(
            "div.figures",
            tag("b", subgraphs),
            " subgraph, " if len(offload.subgraphs) == 1 else " subgraphs, ",
            tag("b", share),
            " nodes offloaded",
            f" ({len(offload.uncertain):,} uncertain)" if offload.uncertain else "",
        ),
        tag("div.strips", *strips, _strip(offload)) if before else _strip(offload),
        _causes("CPU fallback", offload.fallback, "fallback"),
        _causes("Uncertain", offload.uncertain, "uncertain"),
    )


def swatch(look: str) -> Markup:
    fill, border, style = LOOKS[look]
    line = "dashed" if "dashed" in style else "solid"
    return tag("span.swatch", style=f"background:{fill};border:1px {line} {border}")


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


def _causes(heading: str, nodes: list[Flagged], look: str) -> Markup | None:
    groups = by_reason(nodes)
    rows: list[tuple[object, object]] = []
    for reason, group in groups[:_MOST_CAUSES]:
        capped = not group[0].refused
        label = counted(len(group), "node") if capped else f"{len(group):,} {group[0].op}"
        names = listed(node.name for node in group if node.name)
        rows.append(
            (tag("span.whole", swatch("capped" if capped else look), label, title=names), reason)
        )
    if rest := groups[_MOST_CAUSES:]:
        rows.append((counted(sum(len(g) for _, g in rest), "node"), f"{len(rest)} other causes"))
    return table([heading, "Why"], rows) if rows else None
