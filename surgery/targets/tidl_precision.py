"""The TIDL settings that quantise a float model in the way that was measured."""

from collections.abc import Collection
from typing import Any

from surgery.errors import TargetError
from surgery.graph.index import index_of
from surgery.graph.structure import Graph
from surgery.targets.offload import offload_of
from surgery.targets.scheme import Scheme
from surgery.targets.target import Target
from surgery.targets.tidl_options import require_tidl, separator_fault, tidl_options

# TIDL's quantization_scale_type, by (symmetric, per_channel, power_of_two). Its option
# channel_wise_quantization adds no scheme, as it reaches only depthwise convolutions.
_SCALE_TYPES = {(True, False, False): 0, (True, False, True): 1, (False, True, False): 4}


def precision_options(
    graph: Graph, target: Target, scheme: Scheme | None, wide_tensors: Collection[int]
) -> dict[str, Any]:
    """Return the settings for a float graph. The nodes that make `wide_tensors` get 16 bits.

    No scheme stands for a float format.
    """
    require_tidl(target)
    if scheme is None:
        raise TargetError(
            f"{target.name} computes in integers, so no option compiles fp16 or bf16. Measure "
            'to_precision("int16") or to_precision("int8") instead.'
        )
    if fault := scheme_fault(target, scheme):
        raise TargetError(fault)
    features, parameters = _wide_names(graph, target, wide_tensors if scheme.bits == 8 else ())
    if fault := separator_fault(graph, [*features, *parameters]):
        raise TargetError(f"{fault}, and convert it again.")
    options = tidl_options(graph, target)
    options["provider_options"].pop("advanced_options:prequantized_model", None)
    options["provider_options"] |= {
        "tensor_bits": scheme.bits,
        "advanced_options:quantization_scale_type": _scale_type(scheme),
        "advanced_options:output_feature_16bit_names_list": ",".join(features),
        "advanced_options:params_16bit_names_list": ",".join(parameters),
    }
    return options


def scheme_fault(target: Target, scheme: Scheme) -> str:
    """Say why TIDL cannot quantise in a scheme and what to measure instead, if it cannot."""
    takes_asymmetric = target.chip not in target.quantization.get("symmetric_chips", ())
    if _scale_type(scheme) is not None and (scheme.symmetric or takes_asymmetric):
        return ""
    offered = "symmetric=True, per_channel=False (with or without power_of_two=True)"
    if takes_asymmetric:
        offered += ", or with symmetric=False, per_channel=True"
    return (
        f"{target.name} has no option for this scheme ({scheme}). Measure "
        f'to_precision("int{scheme.bits}") with {offered}.'
    )


def _scale_type(scheme: Scheme) -> int | None:
    traits = (bool(scheme.symmetric), bool(scheme.per_channel), bool(scheme.power_of_two))
    return _SCALE_TYPES.get(traits)


def _wide_names(
    graph: Graph, target: Target, wide_tensors: Collection[int]
) -> tuple[list[str], list[str]]:
    """Return the layers with 16-bit results, and those with 16-bit weights.

    TIDL knows a layer that it merged, such as Conv + Relu, only by its last output.
    """
    index = index_of(graph)
    chains = (chain for some in offload_of(graph, target).folds.values() for chain in some)
    last = {view._node: chain[-1]._node for chain in chains for view in chain}
    wide = [node for node in graph.main.nodes if any(t.id in wide_tensors for t in node.writes)]
    features = [node for node in wide if last.get(node, node) is node]
    weighted = [last.get(n, n) for n in wide if any(map(index.constant, n.reads[1:2]))]
    return (
        [tensor.name for node in features for tensor in node.writes],
        [node.writes[0].name for node in dict.fromkeys(weighted)],
    )
