"""In a QDQ model, wraps the tensors that an edit added in Q/DQ pairs, so that units stay whole."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from surgery.editing.committing import Edited, commit
from surgery.editing.draft import Draft
from surgery.editing.sites import Site
from surgery.errors import EditError
from surgery.graph.index import Index, index_of
from surgery.graph.lineage import Change, Rewrite
from surgery.graph.schemas import DQ, Q
from surgery.graph.structure import Graph, Node, Tensor
from surgery.graph.types import Array, is_float, numpy_dtype
from surgery.wording import listed

# Returns the least and the greatest value of each tensor over the user's samples.
RangeFinder = Callable[[Graph, Sequence[Tensor]], list[tuple[float, float]]]


class QdqKind(NamedTuple):
    dtype: np.dtype[np.integer]
    symmetric: bool
    domain: str

    def parameters(self, low: float, high: float) -> tuple[float, Array]:
        """Return the scale and zero point that cover a range, and zero."""
        limits = np.iinfo(self.dtype)
        low, high = min(low, 0), max(high, 0)
        if self.symmetric:
            return max(-low, high) / limits.max or 1.0, np.zeros((), self.dtype)
        scale = (high - low) / (limits.max - limits.min) or 1.0
        return scale, np.array(round(limits.min - low / scale), self.dtype)


def qdq_kind_at(index: Index, site: Site) -> QdqKind | None:
    """Return the quantisation of a site that sits between DQ and Q nodes."""
    first = site.outputs[0] if site.outputs else None
    quantizers = index.readers.get(first, []) if first else []
    if not quantizers or any(node.op != Q for node in quantizers):
        return None
    sources = [
        index.producer.get(t) for t in (site.inputs[at] for at in site.live_positions(index)) if t
    ]
    if not sources or not all(node and node.op == DQ for node in sources):
        return None
    neighbours = [node for node in (*quantizers, *sources) if node]
    points = [index.constant((*node.inputs, None, None)[2]) for node in neighbours]
    dtype = points[0].array().dtype if points[0] else np.dtype(np.uint8)
    if dtype.kind not in "iu":
        return None
    centred = not any(point and point.array().any() for point in points)
    return QdqKind(dtype, centred and dtype.kind == "i", quantizers[0].domain)


def requantized(
    parent: Graph, edited: Edited, schemes: Iterable[QdqKind | None], ranges: RangeFinder | None
) -> Edited:
    """`schemes` has an entry for each rewrite of the edit."""
    pairs = [
        (r, scheme) for r, scheme in zip(edited.change.rewrites, schemes, strict=False) if scheme
    ]
    if not pairs:
        return edited
    draft = Draft(edited.graph)
    old_ids = {tensor.id for tensor in index_of(parent).defined_in}
    bare = {
        t: scheme for rewrite, scheme in pairs for t in _bare(draft, rewrite) if t.id not in old_ids
    }
    live = [tensor for tensor in bare if draft.index.constant(tensor) is None]
    nested = any(draft.index.defined_in[tensor] is not edited.graph.main for tensor in live)
    if live and (ranges is None or nested):
        names = listed((repr(tensor.name) for tensor in live), 3)
        lack = "the model has no samples. Call using(samples=...) first, or pass"
        if nested:
            lack = "tensors inside a nested graph cannot be measured. Pass"
        raise EditError(
            f"This part of the model is quantised, so the new {names} must be calibrated, and "
            f"{lack} calibrate=False to leave them in float."
        )
    measured = dict(zip(live, ranges(edited.graph, live), strict=True)) if live and ranges else {}
    for tensor, scheme in bare.items():
        _wrap(draft, tensor, scheme, measured.get(tensor))
    if not bare:
        return edited
    wrapped = commit(draft, "quantise the new tensors")
    rewrites = (*edited.change.rewrites, *wrapped.change.rewrites)
    return Edited(wrapped.graph, Change(rewrites, edited.change.successors))


def _bare(draft: Draft, rewrite: Rewrite) -> list[Tensor]:
    """Return the float data around new nodes that no Q or DQ touches."""
    index = draft.index
    nodes = [index.nodes[node.id] for node in rewrite.new if node.id in index.nodes]
    tensors: list[Tensor | None] = []
    for node in (node for node in nodes if node.op not in (Q, DQ)):
        tensors += [*(node.inputs[at] for at in Site.of(node).data_positions(index)), *node.outputs]
    return [
        tensor
        for tensor in dict.fromkeys(tensors)
        if tensor
        and is_float(draft.fact(tensor).type.dtype)
        and getattr(index.producer.get(tensor), "op", "") != DQ
        and any(reader.op != Q for reader in index.readers.get(tensor, ()))
    ]


def _wrap(draft: Draft, tensor: Tensor, scheme: QdqKind, span: tuple[float, float] | None) -> None:
    readers: list[Node] = draft.index.readers[tensor]
    builder, weight = Site.of(readers[0]).builder(draft), draft.index.constant(tensor)
    values = weight.array() if weight else np.array(span)
    if not np.isfinite(values).all():
        raise EditError(f"{tensor.name!r} cannot be quantised, as it holds NaN or infinity.")
    step, zero = scheme.parameters(float(values.min(initial=0)), float(values.max(initial=0)))
    scale = builder.value(
        builder.tensor_of(np.array(step, numpy_dtype(draft.fact(tensor).type.dtype)), tensor)
    )
    if weight:
        limits = np.iinfo(scheme.dtype)
        quantized = np.asarray(
            (np.round(values / step) + zero).clip(limits.min, limits.max), scheme.dtype
        )
    else:
        quantized = builder.apply(Q, builder.value(tensor), scale, zero, _domain=scheme.domain)
    result = builder.apply(DQ, quantized, scale, zero, _domain=scheme.domain).tensor
    nodes = builder.needed({result: result})
    draft.ahead[readers[0].id] += nodes
    draft.rewrites.append(Rewrite((), tuple(nodes)))
    for reader in readers:
        for at in Site.of(reader).data_positions(draft.index):
            if reader.inputs[at] is tensor:
                draft.set_input(reader, at, result)
