"""TIDL's compile settings for a target, with names as the saved model has them."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

from surgery.editing.draft import Draft
from surgery.errors import TargetError
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.schemas import DQ, Q, first_versions
from surgery.graph.structure import Graph, Node
from surgery.targets.lists import compiler_name, listed_nodes, stopped_nodes
from surgery.targets.target import Target
from surgery.wording import listed

# TIDL cuts its lists at commas. It deletes a space in a node's name, and cuts a tensor's there.
_SEPARATORS = re.compile(r"[,\s]+")
_NOT_IMPORTED: dict[int, str] = {
    TensorProto.FLOAT16: "float16",
    TensorProto.BFLOAT16: "bfloat16",
    TensorProto.INT16: "16-bit QDQ",
    TensorProto.UINT16: "16-bit QDQ",
}


def tidl_options(graph: Graph, target: Target) -> dict[str, Any]:
    """An allow list, which TIDL cannot combine with a deny list, is written as its opposite."""
    require_tidl(target)
    _require_importable(graph)
    if fault := deny_list_fault(graph, target):
        raise TargetError(fault)
    options: dict[str, Any] = {
        "tensor_bits": target.bits,
        "max_num_subgraphs": target.limits.get("subgraphs", 16),
        "deny_list:layer_type": ",".join(_denied_types(target)),
        "deny_list:layer_name": ",".join(map(compiler_name, _denied_by_name(graph, target))),
    }
    if any(node.op == Q for node in index_of(graph).nodes.values()):
        options["advanced_options:prequantized_model"] = 1
    if target.heads:
        options["model_type"] = "OD"
    return {
        "provider_options": options,
        "environment": {"SOC": target.chip} if target.chip else {},
        # onnxruntime's own rewrites would rename and change the nodes that TIDL sees.
        "graph_optimization_level": "ORT_DISABLE_ALL",
    }


def require_tidl(target: Target) -> None:
    if target.toolchain != "tidl":
        raise TargetError(
            f'{target.name} is not a TIDL target. Use offload("tidl-11.0") or the like.'
        )


def _require_importable(graph: Graph) -> None:
    """Refuse what to_precision() makes and TIDL cannot read."""
    types = analysis_of(graph)
    layers = (node for node in graph.main.nodes if node.op in (Q, DQ, "Conv", "Gemm", "MatMul"))
    dtypes = (types.type(tensor).dtype for node in layers for tensor in node.reads)
    if refused := [dtype for dtype in dtypes if dtype in _NOT_IMPORTED]:
        raise TargetError(
            f"TIDL cannot import {_NOT_IMPORTED[refused[0]]}. Compile the float32 model, with the "
            "report.tidl_options() of its int8 or int16 version."
        )


def deny_list_fault(graph: Graph, target: Target) -> str:
    """Say why TIDL cannot be told to leave out the nodes that the user chose, if it cannot."""
    index, denied = index_of(graph), _denied_by_name(graph, target)
    if not denied:
        return ""
    if hidden := [node for node in denied if index.home(node) is not graph.main]:
        return (
            f"TIDL cannot list {hidden[0].label}, which loses its name when its function is "
            "inlined. Deny its operator instead."
        )
    names = [compiler_name(node) for node in denied]
    if fault := separator_fault(graph, names):
        return f"{fault}, and use the new name wherever the target lists the old one."
    bearers = Counter(compiler_name(node) for node in graph.main.nodes if node.kind != "Constant")
    if shared := [name for name in dict.fromkeys(names) if bearers[name] > 1]:
        return (
            f"TIDL cannot list {listed(map(repr, shared), 3)}: the name is not unique among the "
            "nodes. Call rename_duplicates() first."
        )
    return ""


def separator_fault(graph: Graph, names: Sequence[str]) -> str:
    """Begin a message that gives the renaming which some names need, if any does."""
    spoilt = [name for name in dict.fromkeys(names) if _SEPARATORS.search(name)]
    if not spoilt:
        return ""
    draft = Draft(graph)
    renaming = {name: draft.unique_name(_SEPARATORS.sub("_", name)) for name in spoilt}
    return (
        f"TIDL cannot list {listed(map(repr, spoilt), 3)}: a name that has a comma or a space "
        f"matches nothing there, or another layer. Call rename({renaming!r}) on the float model"
    )


def _denied_types(target: Target) -> list[str]:
    return [entry for entry in target.deny if isinstance(entry, str) and entry in first_versions()]


def _denied_by_name(graph: Graph, target: Target) -> list[Node]:
    """Return the nodes that the user's choices keep on the CPU, other than by their operator."""
    denied, main = listed_nodes(graph, target.deny), graph.main.nodes
    denied |= {node for kind in target.stop_ops for node in stopped_nodes(graph, kind)} & {*main}
    if target.allow is not None:
        denied |= set(main) - listed_nodes(graph, target.allow)
    if target.check:
        denied |= {n for n in main if n.kind != "Constant" and target.check(NodeView(graph, n))}
    # Nested graphs are left out, as TIDL takes no control flow.
    inlined = [node for function in graph.functions for node in function.body.nodes]
    covered = {"Constant", *_denied_types(target)}
    return [node for node in (*main, *inlined) if node in denied and node.op not in covered]
