"""TIDL's compile settings for a target, with names as the saved model has them."""

from collections import Counter
from typing import Any

from surgery.errors import TargetError
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.schemas import first_versions
from surgery.graph.structure import Graph
from surgery.targets.lists import compiler_name, listed_nodes
from surgery.targets.target import Target


def tidl_options(graph: Graph, target: Target) -> dict[str, Any]:
    """An allow list, which TIDL cannot combine with a deny list, is written as its opposite."""
    if target.toolchain != "tidl":
        raise TargetError(
            f'{target.name} is not a TIDL target. Use offload("tidl-11.0") or the like.'
        )
    types = [entry for entry in target.deny if isinstance(entry, str) and entry in first_versions()]
    nodes = [node for node in graph.main.nodes if node.kind != "Constant"]
    denied = listed_nodes(graph, target.deny)
    if target.allow is not None:
        denied |= set(nodes) - listed_nodes(graph, target.allow)
    if target.check:
        denied |= {node for node in nodes if target.check(NodeView(graph, node))}
    names = [compiler_name(node) for node in nodes if node in denied and node.op not in types]
    bearers = Counter(map(compiler_name, nodes))
    names = [listable(name, bearers[name]) for name in names]
    options: dict[str, Any] = {
        "tensor_bits": target.bits,
        "max_num_subgraphs": target.limits.get("subgraphs", 16),
        "deny_list:layer_type": ",".join(types),
        "deny_list:layer_name": ",".join(names),
    }
    if any(node.op == "QuantizeLinear" for node in index_of(graph).nodes.values()):
        options["advanced_options:prequantized_model"] = 1
    if target.heads:
        options["model_type"] = "OD"
    return {
        "provider_options": options,
        "environment": {"SOC": target.chip} if target.chip else {},
        # onnxruntime's own rewrites would rename and change the nodes that TIDL sees.
        "graph_optimization_level": "ORT_DISABLE_ALL",
    }


def listable(name: str, bearers: int = 1) -> str:
    """Return a name that TIDL's comma-separated lists can hold."""
    if "," in name or name != name.strip() or bearers > 1:
        raise TargetError(
            f"TIDL cannot list the node {name!r}: its name has a comma or outer spaces, or is "
            "not unique. Change it with rename() or rename_duplicates()."
        )
    return name
