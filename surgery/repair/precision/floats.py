"""Sixteen-bit floats: real ones with Casts at the borders, or their rounding within float32."""

from collections.abc import Collection, Mapping

import numpy as np
from onnx import TensorProto

from surgery.editing import arguments, inserting
from surgery.editing.committing import Edited, commit
from surgery.editing.draft import Draft
from surgery.editing.setting import put_weight
from surgery.editing.sites import Site
from surgery.graph import schemas
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.structure import Graph, Node, Tensor
from surgery.graph.symbolic import Fact
from surgery.graph.types import numpy_dtype
from surgery.graph.weights import Weight

HALF, FULL = TensorProto.FLOAT16, TensorProto.FLOAT
# Half of float16's range, as other inputs will go somewhat further than the samples.
_LARGEST_HALF = float(np.finfo(np.float16).max) / 2
_SMALLEST_HALF = float(np.finfo(np.float16).smallest_subnormal)
_ALL_INPUTS = {"BatchNormalization", "GridSample", "Pow"}  # Runtimes want one type throughout.
Ranges = Mapping[Tensor, tuple[float, float]]


def live_floats(graph: Graph) -> list[Tensor]:
    """Return the float32 tensors of the main graph that are not stored."""
    index, analysis = index_of(graph), analysis_of(graph)
    tensors = (t for t in graph.main.defined() if analysis.type(t).dtype == FULL)
    return [tensor for tensor in tensors if not index.constant(tensor)]


def beyond_half(graph: Graph, ranges: Ranges) -> set[Node]:
    """Return the nodes with a tensor that float16 would turn into infinity, or all into zero."""
    index = index_of(graph)

    def is_beyond(tensor: Tensor) -> bool:
        weight = index.constant(tensor)
        values = (
            weight.array()
            if weight and weight.type.dtype == FULL
            else np.array(ranges.get(tensor, 0))
        )
        size = np.abs(values[np.isfinite(values)]).max(initial=0)
        return bool(size > _LARGEST_HALF or 0 < size < _SMALLEST_HALF)

    return {
        n
        for n in graph.main.nodes
        if n.op != "Constant" and any(map(is_beyond, n.reads + n.writes))
    }


def _half_positions(graph: Graph, node: Node) -> list[int]:
    """Return the float32 inputs of a node that can all be float16, with its float32 outputs."""
    analysis, schema = analysis_of(graph), schemas.schema_of(node, graph.opsets)
    if (
        schema is None
        or node.bodies
        or not node.reads
        or analysis.type(node.reads[0]).dtype != FULL
    ):
        return []
    formal = arguments.formal_input(schema, 0)
    outputs = (
        schema.outputs[min(at, len(schema.outputs) - 1)]
        for at, t in enumerate(node.outputs)
        if analysis.type(t).dtype == FULL or analysis.type(t).container
    )
    if not arguments.takes(schema, formal, HALF) or any(
        output.type_str != formal.type_str for output in outputs
    ):
        return []
    alike = (at for at, t in enumerate(node.inputs) if analysis.type(t).dtype == FULL)
    return [
        at
        for at in alike
        if arguments.formal_input(schema, at).type_str == formal.type_str or node.op in _ALL_INPUTS
    ]


def in_half(graph: Graph, kept: Collection[Node]) -> Edited:
    """Inputs and outputs stay float32, as do the `kept` nodes and nested graphs."""
    draft, main = Draft(graph), graph.main
    index = draft.index
    positions = {
        node: found
        for node in main.nodes
        if node not in kept and (found := _half_positions(graph, node))
    }
    halves: dict[Tensor, Tensor] = {}

    def cast(source: Tensor, result: Tensor, to: int) -> Node:
        attribute = arguments.make_attribute(None, "to", to)
        return Node(
            "Cast", (source,), (result,), (attribute,), draft.unique_name(f"{result.name}/Cast")
        )

    def twin(tensor: Tensor) -> Tensor:
        return draft.new_tensor(
            f"{tensor.name}_half", Fact(draft.fact(tensor).type._replace(dtype=HALF))
        )

    def is_needed_in_full(tensor: Tensor) -> bool:
        uses = (
            (n, at)
            for n in index.readers.get(tensor, ())
            for at, t in enumerate(n.inputs)
            if t is tensor
        )
        return tensor in index.exits or any(at not in positions.get(n, ()) for n, at in uses)

    def half_of(tensor: Tensor, reader: Node) -> Tensor:
        if tensor not in halves:
            if weight := index.constant(tensor):
                halves[tensor] = draft.constant(
                    main, Weight.of(weight.array().astype(np.float16)), f"{tensor.name}_half"
                )
            else:
                halves[tensor] = twin(tensor)
                draft.ahead[reader.id].append(cast(tensor, halves[tensor], HALF))
        return halves[tensor]

    for node, own in positions.items():
        inputs = tuple(
            half_of(t, node) if t and at in own else t for at, t in enumerate(node.inputs)
        )
        for tensor in (t for t in node.writes if draft.fact(t).type.dtype == FULL):
            halves[tensor] = twin(tensor) if is_needed_in_full(tensor) else tensor
            if halves[tensor] is not tensor:
                draft.behind[node.id].append(cast(halves[tensor], tensor, FULL))
        draft.update(
            node, inputs=inputs, outputs=tuple(t and halves.get(t, t) for t in node.outputs)
        )
    return commit(draft, "go to float16")


def rounded_to(graph: Graph, dtype: int, kept: Collection[Node]) -> Edited:
    """Round the weights, and cast every result to `dtype` and back. Arithmetic stays float32."""
    draft, floats = Draft(graph), set(live_floats(graph))
    index, narrow = draft.index, numpy_dtype(dtype)
    nodes = [node for node in graph.main.nodes if node not in kept and node.op != "Constant"]
    data = {
        t: None
        for node in nodes
        for at in Site.of(node).data_positions(index)
        if (t := node.inputs[at])
    }
    for tensor in data:
        weight = index.constant(tensor)
        if (
            weight
            and weight.type.dtype == FULL
            and all(n not in kept for n in index.readers[tensor])
        ):
            with np.errstate(over="ignore"):
                values = weight.array().astype(narrow).astype(np.float32)
            put_weight(
                draft,
                tensor,
                weight.with_values(np.where(np.isfinite(values), values, weight.array())),
            )
    for node in nodes:
        for at in (
            at for at, t in enumerate(node.outputs) if t in floats and t and index.is_used(t)
        ):
            inserting.insert_after(
                draft,
                Site.of(node),
                lambda op, x: op.Cast(op.Cast(x, to=dtype), to=FULL),
                {},
                at,
                None,
            )
    return commit(draft, "simulate lower precision")
