"""Moves input normalisation into the model."""

from typing import Any

import numpy as np
from onnx import TensorProto

from surgery.editing.building import Builder
from surgery.editing.committing import Edited, commit
from surgery.editing.draft import Draft
from surgery.editing.interface import input_named
from surgery.errors import EditError
from surgery.graph.lineage import Feed, Rewrite
from surgery.graph.structure import Graph, Port, Tensor
from surgery.graph.symbolic import Fact
from surgery.graph.types import Array, Channels, Type, is_float, numpy_dtype


def normalize_input(
    graph: Graph, name: str | None, mean: Channels, std: Channels, axis: int | None, uint8: bool
) -> Edited:
    """The input keeps its name and now takes x, of which the model sees (x - mean) / std.

    A uint8 input is divided by 255 first.
    """
    port = input_named(graph, name)
    old, kind = port.tensor, port.info.type
    if not is_float(kind.dtype):
        raise EditError(f"Cannot normalise {old.name!r}: it is {kind}, not a float tensor.")
    offset, spread = (_along_channels(values, kind, axis) for values in (mean, std))
    if not spread.all() or not np.isfinite(spread + offset).all():
        raise EditError(f"Cannot normalise by mean {mean} and std {std}. std must not be 0.")
    if uint8 and offset.max() > 1:
        raise EditError("mean and std apply after dividing by 255, so divide them by 255 too.")
    offset, spread = (values * (255 if uint8 else 1) for values in (offset, spread))

    draft = Draft(graph)
    raw_type = kind._replace(dtype=TensorProto.UINT8) if uint8 else kind
    raw = Tensor(old.name)
    draft.new_facts[raw] = Fact(raw_type)
    builder = Builder(draft, graph.main, f"{old.name}/normalize")
    value: Any = builder.op.Cast(builder.value(raw), to=kind.dtype) if uint8 else builder.value(raw)
    # Add and Mul, as more accelerators take those than take Sub and Div.
    value = value + -offset if offset.any() else value
    value = value * (1 / spread) if (spread != 1).any() else value
    if value.tensor is raw:
        raise EditError("A mean of 0 and a std of 1 change nothing. Give others, or uint8=True.")
    nodes = builder.needed({value.tensor: old})
    draft.leading[graph.main.id] += nodes
    draft.rewrites.append(Rewrite((), tuple(nodes)))
    draft.rename(old, draft.unique_name(f"{old.name}_normalized"))
    new_port = Port(raw, port.info.retyped(raw_type))
    inputs = tuple(new_port if other is port else other for other in graph.main.inputs)
    draft.body_fields[graph.main.id]["inputs"] = inputs

    def complete_feed(feed: Feed) -> Feed:
        if old.id in feed and raw.id not in feed:
            values = feed[old.id] * spread + offset
            values = values.round().clip(0, 255) if uint8 else values
            return feed | {raw.id: values.astype(numpy_dtype(raw_type.dtype))}
        if raw.id in feed and old.id not in feed:
            return feed | {
                old.id: ((feed[raw.id] - offset) / spread).astype(numpy_dtype(kind.dtype))
            }
        return feed

    return commit(draft, f"normalise {old.name!r}").mapping_feeds(complete_feed)


def _along_channels(given: Channels, kind: Type, axis: int | None) -> Array:
    values = np.asarray(given, np.float64).ravel()
    if values.size == 1:
        return values.reshape(())
    shape = kind.shape or ()
    fitting = [at for at, dim in enumerate(shape) if dim == values.size and (at or len(shape) < 4)]
    if axis is not None and -len(shape) <= axis < len(shape):
        fitting = [axis % len(shape)]
    if len(fitting) != 1:
        raise EditError(
            f"It is unclear which axis of {kind} the {values.size} values belong to. Pass axis=."
        )
    return values.reshape(-1, *[1] * (len(shape) - 1 - fitting[0]))
