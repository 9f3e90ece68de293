"""States the type of every tensor in the file, for compilers that infer none themselves.

Functions are left alone, as runtimes inline them.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

from surgery.graph.analysis import Analysis, analysis_of
from surgery.graph.inference import Inferred
from surgery.graph.recent import Recent
from surgery.graph.schemas import DQ, Q
from surgery.graph.structure import Body, Graph, Info, Node, Port, Tensor
from surgery.graph.symbolic import Fact
from surgery.graph.types import Type

# At this opset the standard caught up with onnxruntime: Q and DQ take 16 bits, and a pool with
# ceil_mode drops a last window that starts outside its input.
_OPSET_AS_RUN = 22


def with_shapes(graph: Graph) -> Graph:
    """Return the graph with all that is known of each tensor in its value_info or output."""
    return dataclasses.replace(graph, main=_with_shapes(graph.main, _types_of(graph)))


def undeclared_tensors(graph: Graph) -> list[Tensor]:
    """Return the tensors whose sizes can be inferred, but are missing or wrong in the file."""
    main, types = graph.main, _types_of(graph)
    stated = {**main.declared, **{tensor.id: info for tensor, info in main.outputs}}
    return [
        tensor
        for tensor in _computed(main)
        if _is_ranked(kind := types.type(tensor))
        and not kind.covers(stated.get(tensor.id, Info()).type)
    ]


def uninferred_tensors(graph: Graph) -> list[Tensor]:
    """Return the tensors of unknown type or rank, or of unknown size in a static model."""
    types = _types_of(graph)
    is_static = all(info.type.sizes is not None for _, info in graph.main.feeds)

    def is_unknown(kind: Type) -> bool:
        return not kind.container and (not _is_ranked(kind) or (is_static and kind.sizes is None))

    return [tensor for tensor in _computed(graph.main) if is_unknown(types.type(tensor))]


def _computed(body: Body) -> Iterator[Tensor]:
    return (tensor for node in body.nodes if node.kind != "Constant" for tensor in node.writes)


def _is_ranked(kind: Type) -> bool:
    return bool(kind.dtype) and kind.shape is not None


def _with_shapes(body: Body, types: Analysis) -> Body:
    exits = {tensor.id for tensor, _ in body.outputs}
    wanted = {tensor.id for node in body.nodes for tensor in node.writes} - exits
    declared = {}
    for tensor in (*body.defined(), *body.captured):
        if tensor.id in wanted or tensor.id in body.declared:
            info = _updated(body.declared.get(tensor.id, Info()), types.type(tensor))
            if info.encoded:
                declared[tensor.id] = info
    return dataclasses.replace(
        body,
        nodes=tuple(_with_inner_shapes(node, types) for node in body.nodes),
        outputs=tuple(Port(t, _updated(info, types.type(t))) for t, info in body.outputs),
        declared=declared,
    )


def _with_inner_shapes(node: Node, types: Analysis) -> Node:
    if not node.bodies:
        return node
    attributes = tuple(
        dataclasses.replace(entry, bodies=tuple(_with_shapes(body, types) for body in entry.bodies))
        for entry in node.attributes
    )
    return dataclasses.replace(node, attributes=attributes)


def _updated(info: Info, inferred: Type) -> Info:
    """Return what the file says, unless inference knows better. Free dims keep their names."""
    stated = info.type
    if stated.container:
        return info
    kind = inferred.refined(stated)
    if kind.shape and stated.shape and not kind.conflicts(stated):
        pairs = zip(stated.shape, kind.shape, strict=True)
        shape = (old if type(old) is type(new) is str else new for old, new in pairs)
        kind = kind._replace(shape=tuple(shape))
    return info.retyped(kind._replace(dtype=kind.dtype or stated.dtype))


def _is_run_unlike_its_schema(node: Node) -> bool:
    if node.domain == "com.microsoft":
        return node.op in (Q, DQ)
    return node.kind in ("AveragePool", "LpPool", "MaxPool") and bool(node.get("ceil_mode"))


class _AnalysisAsRun(Analysis):
    """Infers the shapes that onnxruntime computes, where the model's opset says otherwise."""

    def _infer(self, node: Node, inputs: tuple[Fact | None, ...], frame: Any) -> Inferred:
        if _is_run_unlike_its_schema(node):
            node = dataclasses.replace(node, domain="")
            frame = frame._replace(opsets={"": _OPSET_AS_RUN})
        return super()._infer(node, inputs, frame)


_analysis_as_run: Recent[Analysis] = Recent(_AnalysisAsRun)


def _types_of(graph: Graph) -> Analysis:
    bodies = (graph.main, *(function.body for function in graph.functions))
    nodes = (node for outer in bodies for body in outer.walk() for node in body.nodes)
    differs = any(map(_is_run_unlike_its_schema, nodes))
    return _analysis_as_run(graph) if differs else analysis_of(graph)
