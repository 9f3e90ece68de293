"""Infers one node's outputs. Results are cached by signature, so repeated layers cost nothing."""

import functools
import re
from typing import NamedTuple

from onnx import NodeProto, TypeProto, checker, numpy_helper, shape_inference

from surgery.graph import symbolic
from surgery.graph.schemas import Schema
from surgery.graph.structure import Attribute
from surgery.graph.symbolic import Fact
from surgery.graph.types import UNKNOWN, Type, decode_type, encode_type, shape_text

# onnx defines these by a function body alone, with no inference of their own.
_TYPE_PRESERVING = {"GroupNormalization", "MeanVarianceNormalization"}


class Inferred(NamedTuple):
    outputs: tuple[Fact, ...]
    error: str = ""


@functools.lru_cache(maxsize=1 << 15)
def infer(
    schema: Schema,
    attributes: tuple[Attribute, ...],
    inputs: tuple[Fact | None, ...],
    wanted: tuple[bool, ...],
) -> Inferred:
    """`wanted` says which of the outputs the node has, as optional ones can be omitted."""
    node = NodeProto(
        op_type=schema.name,
        domain=schema.domain,
        input=[f"input {at}" if fact else "" for at, fact in enumerate(inputs)],
        output=[f"output {at}" if present else "" for at, present in enumerate(wanted)],
        attribute=[attribute.proto for attribute in attributes],
    )
    given = {name: fact for name, fact in zip(node.input, inputs, strict=True) if fact}
    try:
        found = shape_inference.infer_node_outputs(
            schema,
            node,
            {name: _type_proto(fact.type) for name, fact in given.items()},
            {
                name: numpy_helper.from_array(f.array())
                for name, f in given.items()
                if f.is_constant
            },
        )
    except (
        shape_inference.InferenceError,
        checker.ValidationError,
        ValueError,
        IndexError,
    ) as error:
        blameless = not all(fact.type.known for fact in given.values())
        return Inferred((Fact(),) * len(wanted), "" if blameless else _tidy(error, inputs))
    types = [
        decode_type(found[name].SerializeToString()) if name in found else UNKNOWN
        for name in node.output
    ]
    if schema.domain or not types:
        return Inferred(tuple(map(Fact, types)))
    if schema.name in _TYPE_PRESERVING and inputs[0]:
        types[0] = inputs[0].type
    if types[0].sizes is None and (shape := symbolic.output_shape(node, inputs)) is not None:
        types[0] = Type(types[0].dtype, shape).refined(types[0])
    values = symbolic.output_values(node, schema.since_version, inputs, types)
    if values and [len(part) for part in values] == [kind.elements for kind in types]:
        return Inferred(tuple(map(Fact, types, values)))
    return Inferred(tuple(map(Fact, types)), _unchecked_by_onnx(node, inputs, types[0]))


def _unchecked_by_onnx(node: NodeProto, inputs: tuple[Fact | None, ...], result: Type) -> str:
    """Catch the mismatches that onnx's inference lets through to run time."""
    shapes = [fact.type.shape if fact else None for fact in (*inputs, None, None)]
    data, weight = shapes[:2]
    if node.op_type == "Reshape" and inputs[0] and data is not None:
        counts = {inputs[0].type.elements, result.elements}
        if len(counts) == 2 and None not in counts:
            return f"it cannot reshape {shape_text(data)} into {shape_text(result.shape or ())}"
    if node.op_type == "Conv" and data and weight and len(data) == len(weight) > 2:
        groups = next((entry.i for entry in node.attribute if entry.name == "group"), 1)
        if (
            isinstance(data[1], int)
            and isinstance(weight[1], int)
            and data[1] != weight[1] * groups
        ):
            return f"its weights take {weight[1] * groups} channels and its input has {data[1]}"
        if Type(0, shapes[2]).conflicts(Type(0, weight[:1])):
            bias = shape_text(shapes[2] or ())
            return f"its weights make {weight[0]} channels and its bias is {bias}"
    return ""


@functools.lru_cache(maxsize=4096)
def _type_proto(kind: Type) -> TypeProto:
    return TypeProto.FromString(encode_type(kind))


def _tidy(error: Exception, inputs: tuple[Fact | None, ...]) -> str:
    message = re.sub(r"\[\w+Error\] *|\(op_type:[^)]*\): *| in node \w+", "", str(error))
    given = ", ".join(str(fact.type) for fact in inputs if fact)
    return f"{message.strip().rstrip('.')} (its inputs are {given})"
