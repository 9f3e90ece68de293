"""Shows the report that an edit carries, and the plan for healing."""

from surgery.errors import LayoutError
from surgery.repair.healing.healing import Healing
from surgery.repair.healing.plan import HealPlan
from surgery.repair.precision.converting import Conversion
from surgery.repair.report import Rewriting
from surgery.views.dot import to_dot
from surgery.views.layout import lay_out
from surgery.views.markup import Markup, fragment, table, tag
from surgery.views.overlays import swatch
from surgery.views.rewriting import rewriting_card
from surgery.views.scene import Mark, Scene

EditReport = Rewriting | Healing | Conversion
_PLAN_KEYS = {
    "offloaded": "refitted",
    "uncertain": "frozen",
    "fallback": "cannot be refitted, or passes errors in steps",
    "plain": "between those and the outputs",
    "capped": "not affected",
}


def report_card(report: EditReport) -> Markup:
    if isinstance(report, Rewriting):
        return rewriting_card(report)
    heading = tag("div.heading", report.title)
    if isinstance(report, Conversion):
        return tag("div.card", heading, *(tag("div.note", note) for note in report.notes))
    return tag(
        "div.card",
        heading,
        table(report.rows[0], report.rows[1:]),
        tag("div.note.faint", report.evidence),
    )


def plan_html(plan: HealPlan) -> Markup:
    marks = {node.id: Mark("capped") for node in plan.forward}
    marks |= {node.id: Mark("plain") for node in plan.backward}
    marks |= {
        n.id: Mark(
            "offloaded", "refitted: also shifted" if n.id in plan.activations else "refitted"
        )
        for n in plan.trainable
    }
    marks |= {node.id: Mark("uncertain", "frozen") for node in plan.frozen}
    marks |= {node.id: Mark("fallback", "errors pass in steps") for node in plan.blockers}
    marks |= {
        node.id: Mark("fallback", f"not refitted: {why}") for node, why in plan.blocked.items()
    }
    title, *lines = str(plan).splitlines()
    card = tag("div.card", tag("div.heading", title), *(tag("div.note", line) for line in lines))
    looks = {mark.look for mark in marks.values()}
    keys = (tag("span", swatch(look), text) for look, text in _PLAN_KEYS.items() if look in looks)
    picture = static_figure(Scene(plan.graph, None, marks=marks), tag("div.legend", *keys))
    return fragment(tag("div.columns", tag("div.panels", card), picture))


def static_figure(scene: Scene, legend: Markup) -> Markup:
    try:
        return tag("div.figure", tag("div.picture", Markup(lay_out(to_dot(scene)))), legend)
    except LayoutError as error:
        return tag("div.figure.card.faint", f"No picture. {error}")
