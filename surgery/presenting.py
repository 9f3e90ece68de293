"""Gathers the reports that a model or a selection shows when it ends a cell."""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING

from surgery.graph.index import index_of
from surgery.graph.structure import Graph
from surgery.views.markup import Markup
from surgery.views.overview import Overview, overview_html

if TYPE_CHECKING:
    from surgery.model import Model


def model_html(model: "Model") -> Markup:
    overview = Overview(model.name, model._graph, model._offload_if_any())
    if parent := model.parent:
        baselines = {"Drift": parent}
        if parent.parent:
            baselines = {"Drift of this edit": parent, "Drift since loading": model.original}
        changes = model.diff()
        overview = dataclasses.replace(
            overview,
            offload_before=parent._offload_if_any(),
            edit=model._description,
            diff=changes,
            report=model.report,
            drifts=[(heading, model._glance(other)) for heading, other in baselines.items()],
            highlighted=outermost(model._graph, (n.id for n in (*changes.added, *changes.changed))),
        )
    return overview_html(overview)


def outermost(graph: Graph, node_ids: Iterable[int]) -> set[int]:
    """Return the ids of the top-level nodes that are, hold or call these."""
    index = index_of(graph)
    return {top.id for key in node_ids for top in index.top_level(index.nodes[key])}
