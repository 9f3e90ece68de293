"""Compares every inner tensor that two versions share, a segment at a time."""

import contextlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from surgery.drift.metrics import TensorDrift
from surgery.drift.parts import layer_parts, output_parts
from surgery.drift.randomness import random_tensors
from surgery.drift.running import Comparison, Run, Side
from surgery.editing.counterparts import same_meaning
from surgery.editing.pairing import Pairing, edited_nodes
from surgery.errors import RunError
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.structure import Graph, Tensor
from surgery.graph.types import is_float, numpy_dtype
from surgery.runtime.feeding import batch_size
from surgery.runtime.segments import can_cross, workspace_of
from surgery.runtime.sessions import Session, part_of


@dataclass(repr=False, kw_only=True)
class LayerDrift(TensorDrift):
    """For a tensor that edited nodes make, two more comparisons take its error apart.

    `introduced` is that of the new nodes on the baseline's inputs. `inherited` is that of the old
    nodes on the edited model's inputs. Both are None elsewhere, where all error is inherited.
    """

    node: NodeView
    introduced: TensorDrift | None = None
    inherited: TensorDrift | None = None


class _Region(NamedTuple):
    """The nodes of one side between paired tensors, to be fed the other side's values."""

    session: Session
    counterparts: dict[int, Tensor]
    floats: dict[int, DTypeLike]  # The other side may have another precision.

    def on(self, side: Side) -> object:
        feed = {key: side[tensor] for key, tensor in self.counterparts.items()}
        for key, dtype in self.floats.items():
            if isinstance(feed[key], np.ndarray):
                feed[key] = feed[key].astype(dtype, copy=False)
        return self.session.run(feed)[0]


def paired_layers(comparison: Comparison, pairing: Pairing) -> list[tuple[Tensor, Tensor]]:
    """Return pairs of live tensors of the main graphs, in the edited version's order."""
    old, new = comparison.baseline.graph, comparison.edited.graph
    pairs = same_meaning(pairing)
    earlier = {after: before for before, after in pairs.items()}
    earlier |= {after: before for before, after in pairs.items() if before.id == after.id}
    from_old = {tensor for node in old.main.nodes for tensor in node.writes} | {
        t for t, _ in old.main.feeds
    }
    fixed = index_of(new).fixed
    from_old -= random_tensors(old).keys()
    return [
        (earlier[tensor], tensor)
        for node in new.main.nodes
        for tensor in node.writes
        if earlier.get(tensor) in from_old
        and tensor not in fixed
        and can_read(new, tensor)
        and can_read(old, earlier[tensor])
    ]


def can_read(graph: Graph, tensor: Tensor) -> bool:
    dtype = analysis_of(graph).type(tensor).dtype
    return (
        not dtype
        or can_cross(dtype)
        or str(analysis_of(graph).type(tensor)).startswith(("float16", "string"))
    )


def measure_layers(comparison: Comparison, until_drift: bool = False) -> dict[str, LayerDrift]:
    """With `until_drift`, each run ends at its first drifted layer, and errors are not split."""
    old, new = comparison.baseline.graph, comparison.edited.graph
    pairing = Pairing(comparison.baseline, comparison.edited)
    pairs, producer = paired_layers(comparison, pairing), index_of(new).producer
    layers = {
        after: LayerDrift(after.name, node=NodeView(new, producer[after])) for _, after in pairs
    }
    regions = {} if comparison.provider or until_drift else _regions(old, new, pairing, pairs)
    # A value goes once it has been compared, unless a later segment or a region reads it.
    needed = {
        t for both in regions.values() for region in both for t in region.counterparts.values()
    }
    handed = {
        key
        for v in (comparison.baseline, comparison.edited)
        for cut in workspace_of(v).cuts
        for key in cut
    }
    handed |= {tensor.id for graph in (old, new) for tensor, _ in graph.main.feeds}

    outputs = {tensor for tensor, _ in new.main.outputs}
    parts = {
        after: (output_parts if after in outputs else layer_parts)(old, before)
        for before, after in pairs
    }

    def compare(run: Run) -> list[tuple[Tensor, str, TensorDrift]]:
        found = []
        for before, after in pairs:
            reference, result = run.values(before, after)
            found.append((after, "", run.measure(after.name, reference, result, parts[after])))
            if until_drift and found[-1][2].verdict == "drifted":
                break
            if after in regions:
                own, theirs = regions[after]
                with contextlib.suppress(RunError):  # The other side's values have other shapes.
                    shares = {"introduced": own.on(run.before), "inherited": theirs.on(run.after)}
                    found += [
                        (after, share, run.measure(after.name, reference, value, parts[after]))
                        for share, value in shares.items()
                    ]
            for side, tensor in ((run.before, before), (run.after, after)):
                if tensor.id not in handed and tensor not in needed:
                    side.forget([tensor])
        return found

    for found in comparison.each_run(pairs, compare):
        for tensor, share, drift in found:
            if share and getattr(layers[tensor], share) is None:
                setattr(layers[tensor], share, TensorDrift(tensor.name))
            (getattr(layers[tensor], share) if share else layers[tensor]).merge(drift)
    return {layer.name: layer for layer in layers.values()}


def _regions(
    old: Graph, new: Graph, pairing: Pairing, pairs: list[tuple[Tensor, Tensor]]
) -> dict[Tensor, tuple[_Region, _Region]]:
    if batch_size(old) != batch_size(new):
        return {}
    inputs = [
        (tensor, pairing.tensors[tensor])
        for tensor, _ in old.main.feeds
        if tensor in pairing.tensors
    ]
    later = dict([*inputs, *pairs])
    earlier = {after: before for before, after in later.items()}
    edited = {top for node in edited_nodes(pairing) for top in index_of(new).top_level(node)}
    regions = {}
    for before, after in pairs:
        if index_of(new).producer[after] in edited and before in index_of(old).producer:
            with contextlib.suppress(RunError, KeyError):  # A region with an input of its own.
                regions[after] = (_region(new, after, earlier), _region(old, before, later))
    return regions


def _region(graph: Graph, result: Tensor, counterparts: dict[Tensor, Tensor]) -> _Region:
    session = Session(part_of(graph, [result], _AllBut(counterparts, result)))
    dtypes = {tensor.id: analysis_of(graph).type(tensor).dtype for tensor in session.inputs}
    return _Region(
        session,
        {tensor.id: counterparts[tensor] for tensor in session.inputs},
        {key: numpy_dtype(dtype) for key, dtype in dtypes.items() if is_float(dtype)},
    )


@dataclass(frozen=True)
class _AllBut:
    tensors: dict[Tensor, Tensor]
    exception: Tensor

    def __contains__(self, tensor: object) -> bool:
        return tensor is not self.exception and tensor in self.tensors
