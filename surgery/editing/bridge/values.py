"""Converts graphsurgeon's constants, attributes and types, reusing the record of any unchanged."""

from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from onnx import AttributeProto, TypeProto, helper
from onnx_graphsurgeon.util.misc import convert_to_onnx_attr_type

from surgery.editing import arguments
from surgery.editing.bridge.outbound import LazyWeight, shown_value
from surgery.editing.draft import tensor_attribute
from surgery.graph.loading import read_tensor
from surgery.graph.schemas import Schema, attribute_types
from surgery.graph.structure import Attribute
from surgery.graph.types import Type, dtype_code, encode_type, numpy_dtype, parse_shape
from surgery.graph.weights import Weight


def weight(constant: Any, old: Weight | None) -> Weight:
    exported = _dtype(constant.export_dtype)
    lazy = constant._values  # Reading `.values` would load it.
    unread = None if isinstance(lazy, np.ndarray) else _unread(lazy)
    if unread and unread.type.dtype == exported:
        return unread
    array = unread.array() if unread else lazy
    array = array if array.dtype.kind in "OU" else array.astype(numpy_dtype(exported), copy=False)
    new = old.with_values(array) if old else Weight.of(array)
    return old if old and old.type == new.type and old.digest == new.digest else new


def _unread(lazy: Any) -> Weight:
    """Take a weight as it is encoded: graphsurgeon's own reader changes some dtypes."""
    return lazy.weight if isinstance(lazy, LazyWeight) else read_tensor(lazy.tensor)


def attribute(schema: Schema | None, name: str, value: Any, old: Attribute | None) -> Attribute:
    if isinstance(value, gs.Constant):
        was = old.value if old and isinstance(old.value, Weight) else None
        now = weight(value, was)
        return old if old and now is was else tensor_attribute(name, now)
    if old and _same(value, shown_value(old)):
        return old
    if isinstance(value, gs.Node.AttributeRef):
        kind = convert_to_onnx_attr_type(value.type)
        proto = AttributeProto(name=name, ref_attr_name=value.name, type=kind)
        return Attribute.shared(proto.SerializeToString())
    # A name that the operator lacks is left for the check of the whole edit to refuse.
    return arguments.make_attribute(
        schema if schema and name in attribute_types(schema) else None, name, value
    )


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, gs.Constant) and isinstance(other, gs.Constant):
        return weight(one, other._values.weight) is other._values.weight
    return type(one) is type(other) and bool(one == other or (one != one and other != other))


def stated_type(tensor: Any) -> Type:
    kind = Type(_dtype(tensor.dtype), None if tensor.shape is None else parse_shape(tensor.shape))
    if kind.dtype and getattr(tensor, "type", None) == "sequence_type":
        sequence = helper.make_sequence_type_proto(TypeProto.FromString(encode_type(kind)))
        return Type(container=sequence.SerializeToString())
    return kind


def _dtype(dtype: Any) -> int:
    return dtype or 0 if isinstance(dtype, int | None) else dtype_code(dtype)
