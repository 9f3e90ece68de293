"""To and from onnx-graphsurgeon, directly: its own importer and exporter drop too much."""

from collections.abc import Callable
from typing import Any

import onnx_graphsurgeon as gs
from onnx import GraphProto, ModelProto, helper

from surgery.editing.bridge.outbound import ORIGIN, Origin, to_graphsurgeon
from surgery.editing.bridge.settling import read_edit, read_graph
from surgery.editing.committing import Edited
from surgery.graph.structure import Body, Graph

__all__ = ["edit_with", "from_graphsurgeon", "to_graphsurgeon"]


def edit_with(graph: Graph, function: Callable[[Any], Any]) -> Edited:
    """The function may change the graph that it is given, or return another."""
    shown = to_graphsurgeon(graph)
    origin = vars(shown)[ORIGIN]
    returned = function(shown)
    return read_edit(returned if isinstance(returned, gs.Graph) else shown, origin)


def from_graphsurgeon(shown: Any) -> Graph:
    """A graph that came from `to_graphsurgeon` gets back what it could not hold."""
    return read_graph(shown, vars(shown).get(ORIGIN) or Origin(_blank(shown)))


def _blank(shown: Any) -> Graph:
    about = GraphProto(name=shown.name or "graph", doc_string=shown.doc_string or None)
    maker = ModelProto(producer_name=shown.producer_name, producer_version=shown.producer_version)
    oldest = helper.find_min_ir_version_for(
        [helper.make_opsetid("", shown.opset)], ignore_unknown=True
    )
    main = Body((), (), (), rest=about.SerializeToString())
    return Graph(main, {}, shown.ir_version or max(oldest, 4), rest=maker.SerializeToString())
