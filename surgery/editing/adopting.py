"""Lends a graph to a library that works on protos, and takes its result back as an edit."""

import dataclasses

from onnx import ModelProto

from surgery.editing.committing import Edited, checked
from surgery.editing.draft import Draft
from surgery.editing.rebuilding import Rebuilder
from surgery.graph.analysis import analysis_of
from surgery.graph.lineage import Change
from surgery.graph.loading import load_graph
from surgery.graph.saving import to_proto
from surgery.graph.structure import Graph, Info, Node


def exported(graph: Graph) -> tuple[ModelProto, dict[Node, str]]:
    """Return a proto with every type stated, and the name that each top-level node has in it."""
    main, analysis = graph.main, analysis_of(graph)
    names = {node: f"node#{node.id}" for node in main.nodes}
    exits = {tensor for tensor, _ in main.outputs}
    made = (tensor for node in main.nodes for tensor in node.writes if tensor not in exits)
    body = dataclasses.replace(
        main,
        nodes=tuple(dataclasses.replace(node, name=name) for node, name in names.items()),
        inputs=tuple(main.feeds),
        declared={tensor.id: Info.of(analysis.type(tensor)) for tensor in made},
    )
    return to_proto(
        dataclasses.replace(graph, main=body, ir_version=max(4, graph.ir_version))
    ), names


def adopted(graph: Graph, proto: ModelProto, names: dict[Node, str], action: str) -> Edited:
    """Nodes and tensors that kept their names get their ids back, so that drift can pair them."""
    loaded = load_graph(proto)
    draft, by_name = Draft(loaded), {name: node for node, name in names.items()}
    old = {tensor.name: tensor for tensor in graph.main.defined()}
    draft.renamed |= {t: old[t.name] for t in loaded.main.defined() if t.name in old}
    for node in loaded.main.nodes:
        if was := by_name.get(node.name):
            draft.update(node, name=was.name, id=was.id)
        elif "node#" in node.name:
            draft.update(node, name=draft.unique_name(f"{node.writes[0].name}/{node.op}"))
    rebuilt = Rebuilder(draft).graph()
    kept = graph.main
    main = dataclasses.replace(
        rebuilt.main,
        inputs=tuple(kept.feeds),
        outputs=kept.outputs,
        declared=kept.declared,
        id=kept.id,
    )
    result = dataclasses.replace(rebuilt, main=main, rest=graph.rest)
    return checked(graph, Edited(result, Change()), action, change_outputs=False)
