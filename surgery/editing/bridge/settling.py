"""Does for a graphsurgeon script what it may have left undone, and records what it did."""

from typing import Any

from surgery.editing.bridge.inbound import Reader
from surgery.editing.bridge.outbound import Origin
from surgery.editing.committing import Edited, checked
from surgery.editing.draft import Draft
from surgery.editing.rebuilding import Rebuilder
from surgery.editing.tidying import without_orphans, without_shadowing
from surgery.errors import EditError
from surgery.graph.analysis import Analysis, analysis_of
from surgery.graph.index import index_of
from surgery.graph.lineage import Change, Rewrite
from surgery.graph.structure import Graph, Port, Tensor


def read_graph(shown: Any, origin: Origin) -> Graph:
    graph, before = Reader(origin, shown).graph(), index_of(origin.graph)
    graph = without_orphans(graph, {t.id for t in (*before.readers, *before.exits)}, before)
    return _with_typed_outputs(without_shadowing(graph, before), origin.graph)


def read_edit(shown: Any, origin: Origin) -> Edited:
    parent, graph = origin.graph, read_graph(shown, origin)
    edited = Edited(graph, _change(parent, graph))
    return checked(parent, edited, "apply the graphsurgeon edit", change_outputs=True)


def _with_typed_outputs(graph: Graph, parent: Graph) -> Graph:
    """Scripts leave new outputs untyped, and a model's outputs need a dtype and a rank."""
    vague = {
        port.tensor
        for port in graph.main.outputs
        if port not in parent.main.outputs
        and not port.info.type.container
        and port.info.type.shape is None
    }
    if not vague:
        return graph
    analysis, before = Analysis(graph, parent), analysis_of(parent)
    namesakes = {tensor.name: before.type(tensor) for tensor, _ in parent.main.outputs}
    draft, ports = Draft(graph), []
    for tensor, info in graph.main.outputs:
        kind = analysis.type(tensor).refined(namesakes.get(tensor.name, info.type))
        if tensor in vague and not kind.known:
            raise EditError(
                f"In the graphsurgeon graph, set the dtype and shape of {tensor.name!r}."
            )
        ports.append(Port(tensor, info.retyped(kind) if tensor in vague else info))
    draft.body_fields[graph.main.id]["outputs"] = tuple(ports)
    return Rebuilder(draft).graph()


def _change(parent: Graph, graph: Graph) -> Change:
    """A tensor that is gone is succeeded by what its readers read now."""
    old, new = index_of(parent), index_of(graph)
    known, alive = ({tensor.id for tensor in index.defined_in} for index in (old, new))
    pairs: list[tuple[Tensor | None, Tensor | None]] = []
    for key, node in new.nodes.items():
        if key in old.nodes and old.nodes[key] is not node:
            pairs += zip(old.nodes[key].inputs, node.inputs, strict=False)
    successors = {was.id: now.id for was, now in pairs if was and now and was.id not in alive}
    if len(parent.main.outputs) == len(graph.main.outputs):
        for (was, _), (now, _) in zip(parent.main.outputs, graph.main.outputs, strict=True):
            if was.id != now.id and (was.name == now.name or now.id not in known):
                successors[was.id] = now.id
    removed = tuple(node for key, node in old.nodes.items() if key not in new.nodes)
    added = tuple(node for key, node in new.nodes.items() if key not in old.nodes)
    return Change((Rewrite(removed, added),), successors)
