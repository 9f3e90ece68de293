"""Lists nodes in rows, with their shapes and placement."""

from collections.abc import Iterable

from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.inspection import tensor_view
from surgery.graph.problems import problems_of
from surgery.graph.structure import Graph, Node
from surgery.targets.offload import Offload
from surgery.wording import columns, counted, without_empty_columns


def node_rows(
    graph: Graph, nodes: Iterable[Node], offload: Offload | None, outputs: bool = True
) -> list[list[str]]:
    """Return a row of headings, then a row per node. Columns with nothing to say are left out."""
    index, analysis = index_of(graph), analysis_of(graph)
    placement: dict[int, str] = {}
    if offload:
        for number, group in enumerate(offload.subgraphs, 1):
            placement |= {node.id: f"subgraph {number}" for node in group}
        placement |= {n.id: f"{placement[n.id]}, uncertain: {n.reason}" for n in offload.uncertain}
        placement |= {node.id: f"CPU: {node.reason}" for node in offload.fallback}
    rows = [
        [
            node.kind,
            node.name,
            index.scope(index.home(node)),
            ", ".join(tensor.name for tensor in node.writes if outputs or not node.name),
            ", ".join(str(analysis.type(tensor)) for tensor in node.writes),
            placement.get(node.id, ""),
        ]
        for node in nodes
    ]
    headings = ["Operator", "Name", "Scope", "Output", "Type", "Placement"]
    return without_empty_columns(headings, rows)


def listing(title: str, graph: Graph, offload: Offload | None) -> str:
    main = graph.main
    lines = [f"{title}: {counted(len(main.nodes), 'node')}, opset {graph.opset}"]
    lines += [f"input {tensor_view(graph, port.tensor)}" for port in main.feeds]
    lines += [f"output {tensor_view(graph, port.tensor)}" for port in main.outputs]
    lines += [f"problem: {fault}" for fault in problems_of(graph)]
    lines += [str(offload)] if offload else []
    return "\n".join([*lines, "", columns(node_rows(graph, main.nodes, offload))])
