"""Gathers the reports that a model or a selection shows when it ends a cell."""

import contextlib
import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING

from surgery.errors import TargetError
from surgery.graph.index import index_of
from surgery.graph.structure import Graph
from surgery.targets.offload import Offload
from surgery.views.overview import Overview

if TYPE_CHECKING:
    from surgery.model import Model


def overview_of(model: "Model") -> Overview:
    overview = Overview(model.name, model._graph, model._offload_if_any())
    if parent := model.parent:
        baselines = {"Drift": parent}
        if parent.parent:
            baselines = {"Drift of this edit": parent, "Drift since loading": model.original}
        changes = model.diff()
        overview = dataclasses.replace(
            overview,
            offload_before=_offload_unless_refused(parent),
            edit=model._description,
            diff=changes,
            report=model.report,
            drifts=[(heading, model._glance(other)) for heading, other in baselines.items()],
            highlighted=outermost(model._graph, (n.id for n in (*changes.added, *changes.changed))),
        )
    return overview


def _offload_unless_refused(model: "Model") -> Offload | None:
    """An edit may be just what lets a real compiler open the model."""
    with contextlib.suppress(TargetError):
        return model._offload_if_any()
    return None


def outermost(graph: Graph, node_ids: Iterable[int]) -> set[int]:
    """Return the ids of the top-level nodes that are, hold or call these."""
    index = index_of(graph)
    return {top.id for key in node_ids for top in index.top_level(index.nodes[key])}
