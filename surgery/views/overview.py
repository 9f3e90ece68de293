"""Shows a whole model: its picture, beside what changed, its offload and its drift."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from surgery.drift.report import Drift
from surgery.editing.diffing import Diff
from surgery.graph.problems import problems_of
from surgery.graph.structure import Graph
from surgery.repair.report import Rewriting
from surgery.targets.offload import Offload
from surgery.views.drift import drift_card
from surgery.views.markup import Markup, fragment, tag
from surgery.views.offload import boundaries_card, offload_card
from surgery.views.overlays import offload_overlay
from surgery.views.repairs import EditReport, report_card, static_figure
from surgery.views.rewriting import left_card
from surgery.views.scene import Scene
from surgery.wording import counted

_MOST_FAULTS = 10


@dataclass(frozen=True)
class Overview:
    title: str
    graph: Graph
    offload: Offload | None
    offload_before: Offload | None = None
    edit: str = ""
    diff: Diff | None = None
    drifts: Sequence[tuple[str, Drift]] = ()
    highlighted: Collection[int] = ()
    report: EditReport | None = None


def overview_html(overview: Overview, picture: Markup | None = None) -> Markup:
    """`picture` takes the place of the static one."""
    graph, offload = overview.graph, overview.offload
    faults = problems_of(graph)
    panels = [tag("div.card.error", fault) for fault in faults[:_MOST_FAULTS]]
    if faults[_MOST_FAULTS:]:
        panels.append(tag("div.card.error", f"model.problems lists all {len(faults):,} problems."))
    if overview.report:
        panels.append(report_card(overview.report))
    elif overview.diff is not None:
        panels.append(tag("div.card", tag("div.heading", overview.edit), overview.diff))
    if offload:
        panels.append(offload_card(offload, overview.offload_before))
    else:
        hint = 'No target is set. model.using(target="tidl-9.2") shows what an accelerator takes.'
        panels.append(tag("div.card.faint", hint))
    panels += [drift_card(drift, heading) for heading, drift in overview.drifts]
    if isinstance(overview.report, Rewriting) and (left := left_card(overview.report)):
        panels.append(left)
    facts = f" {counted(len(graph.main.nodes), 'node')}, opset {graph.opset}"
    return fragment(
        tag("div.title", overview.title, tag("span.faint", facts)),
        tag(
            "div.columns",
            tag("div.panels", *panels),
            picture or figure(graph, offload, overview.highlighted, "new or changed"),
        ),
    )


def offload_html(offload: Offload) -> Markup:
    panels = tag("div.panels", offload_card(offload), boundaries_card(offload))
    odd = {node.id for node in offload.differences}
    return fragment(
        tag("div.columns", panels, figure(offload.graph, offload, odd, "not as predicted"))
    )


def figure(
    graph: Graph, offload: Offload | None, highlighted: Collection[int], meaning: str
) -> Markup:
    """Return the picture with its legend, which says what the highlight means."""
    scene = Scene(graph, offload, highlighted)
    return static_figure(scene, offload_overlay(scene, meaning).legend)
