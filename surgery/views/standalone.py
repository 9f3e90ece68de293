"""A model as one page that needs no network, with pan, zoom and the details of each node."""

from pathlib import Path

from surgery.errors import LayoutError
from surgery.views.details import box_details
from surgery.views.dot import to_dot
from surgery.views.layout import lay_out
from surgery.views.markup import Markup, page, tag
from surgery.views.overlays import offload_overlay
from surgery.views.overview import Overview, overview_html
from surgery.views.scene import Scene

VIEWER = Path(__file__).with_name("viewer.js").read_text(encoding="utf-8")
_SCRIPT = VIEWER + Path(__file__).with_name("page.js").read_text(encoding="utf-8")
_MOST_READ = 1 << 20
_ZOOMS = [("+", "1.25", "Zoom in"), ("−", "0.8", "Zoom out"), ("⤢", "fit", "Show the whole graph")]


def stage(*inside: object) -> Markup:
    """Return the frame that a `Viewer` moves a picture in."""
    buttons = (
        tag("button", sign, title=hint, **{"data-zoom": by, "aria-label": hint})
        for sign, by, hint in _ZOOMS
    )
    return tag("div.stage", *inside, tag("div.zooms", *buttons), tabindex="0")


def standalone(overview: Overview) -> str:
    scene = Scene(overview.graph, overview.offload, overview.highlighted)
    try:
        picture = stage(Markup(lay_out(to_dot(scene))))
    except LayoutError:
        return page(overview.title, overview_html(overview))
    hidden = (
        tag("template", box_details(scene, b, _MOST_READ), **{"data-key": b.key})
        for b in scene.boxes
    )
    hint = tag("span.faint", "Click a node for its details. Drag to pan, and Ctrl + wheel to zoom.")
    figure = tag(
        "div.figure",
        picture,
        offload_overlay(scene).legend,
        tag("div.card.note.details", hint),
        *hidden,
    )
    return page(
        overview.title, Markup(overview_html(overview, figure) + tag("script", Markup(_SCRIPT)))
    )
