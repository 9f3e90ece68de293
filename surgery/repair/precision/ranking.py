"""What quantising each node alone costs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from surgery.drift.aligning import Sampled
from surgery.drift.comparing import Settings, compare_each
from surgery.drift.sensitivity import Sensitivity
from surgery.editing import inserting
from surgery.editing.committing import commit
from surgery.editing.draft import Draft
from surgery.editing.setting import put_weight
from surgery.editing.sites import Site
from surgery.errors import EditError
from surgery.graph.index import Index, index_of
from surgery.graph.inspection import NodeView
from surgery.graph.lineage import Version
from surgery.graph.schemas import DQ, RELABELLING, Q
from surgery.graph.structure import Graph, Node
from surgery.graph.types import Array

_MOST_SAMPLES = 32


def _parameters(index: Index, node: Node) -> list[Array]:
    return [weight.array() for tensor in node.reads if (weight := index.constant(tensor))]


def _alone(version: Version, graph: Graph, quantized: Index, node: Node) -> Version | None:
    """Give one node of the float model the weights and the result that it has when quantised."""
    twin, draft = quantized.nodes.get(node.id), Draft(graph)
    readers = quantized.readers.get(twin.writes[0], ()) if twin and twin.writes else ()
    rounding = next((reader for reader in readers if reader.op == Q), None)
    if twin is None or rounding is None or node.op in RELABELLING:
        return None
    for old, new in zip(node.reads[:2], twin.reads, strict=False):
        weight, source = draft.index.constant(old), quantized.producer.get(new)
        if weight and source and source.op == DQ and quantized.constant(source.reads[0]):
            values, *steps = _parameters(quantized, source)
            shape = [
                -1 if at == source.get("axis", 1) % max(1, values.ndim) else 1
                for at in range(values.ndim)
            ]
            scale, zero = (
                x.reshape(shape) if x.size > 1 else x.reshape(())
                for x in (*steps, np.zeros(()))[:2]
            )
            put_weight(
                draft,
                old,
                weight.with_values(np.asarray((values.astype(float) - zero) * scale, np.float32)),
            )
    scale, zero = _parameters(quantized, rounding)

    def rounded(op: Any, x: Any) -> Any:
        steps = op.QuantizeLinear(x, scale, zero, _domain=rounding.domain)
        return op.DequantizeLinear(steps, scale, zero, _domain=rounding.domain)

    inserting.insert_after(draft, Site.of(node), rounded, {}, 0, None)
    edited = commit(draft, "quantise one node")
    return Version(edited.graph, version, edited.change)


def ranked(version: Version, quantized: Graph, sampled: Sampled) -> Sensitivity:
    graph, index, nodes = version.graph, index_of(quantized), []

    def versions() -> Iterator[Version]:
        for node in graph.main.nodes:
            if alone := _alone(version, graph, index, node):
                nodes.append(NodeView(graph, node))
                yield alone

    if not (drifts := compare_each(version, versions(), Settings(sampled.spread(_MOST_SAMPLES)))):
        raise EditError("No node of this model is quantised, so there is none to rank.")
    # So few samples flip too few predictions to rank by.
    sites = Sensitivity.ranked(nodes, drifts).sites
    return Sensitivity(sorted(sites, key=lambda site: -site.noise), by_noise=True)
