"""What ONNX says about its operators, and how to read a parameter in any opset's form."""

import functools
from collections.abc import Mapping
from typing import Any

from onnx import AttributeProto, defs

from surgery.graph.index import Index
from surgery.graph.structure import Attribute, Node, opset_of
from surgery.graph.weights import Weight

Schema = defs.OpSchema
Option = defs.OpSchema.FormalParameterOption
NEWEST = 1 << 20
COMMUTATIVE = {"Add", "Mul", "Max", "Min", "Sum", "Mean", "And", "Or", "Xor", "Equal"}
COMMUTATIVE |= {"BitwiseAnd", "BitwiseOr", "BitwiseXor"}
RELABELLING = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}  # No element moves.
# These work on each element of their first input alone. Any other input is one number.
POINTWISE = {"Abs", "Cast", "Ceil", "Clip", "Cos", "Elu", "Erf", "Exp", "Floor", "Gelu", "Log"}
POINTWISE |= {"HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Neg", "Reciprocal", "Relu"}
POINTWISE |= {"Sigmoid", "Sin", "Softplus", "Sqrt", "Tanh"}

WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul"}  # The second input may be a weight.

Q, DQ = "QuantizeLinear", "DequantizeLinear"
# Parameters that were renamed when they became inputs.
_FORMER_NAMES = {"constant_value": "value", "K": "k"}


@functools.lru_cache(maxsize=4096)
def schema_at(op: str, domain: str, version: int | None) -> Schema | None:
    domain = "" if domain == "ai.onnx" else domain
    if version is None or not defs.has(op, min(version, NEWEST), domain):
        return None
    return defs.get_schema(op, min(version, NEWEST), domain)


def schema_of(node: Node, opsets: Mapping[str, int]) -> Schema | None:
    return schema_at(node.op, node.domain, opset_of(opsets, node.domain))


@functools.cache
def first_versions() -> dict[str, int]:
    """Return the opset that introduced each standard operator."""
    standard = [schema for schema in defs.get_all_schemas_with_history() if not schema.domain]
    return {s.name: s.since_version for s in sorted(standard, key=lambda s: -s.since_version)}


@functools.cache
def input_names(schema: Schema) -> tuple[str, ...]:
    return tuple(formal.name for formal in schema.inputs)


@functools.cache
def attribute_types(schema: Schema) -> dict[str, int]:
    return {name: int(formal.type) for name, formal in schema.attributes.items()}  # type: ignore[call-overload]


@functools.cache
def defaults(schema: Schema) -> dict[str, Any]:
    return {
        name: Attribute(name, formal.default_value.SerializeToString()).value
        for name, formal in schema.attributes.items()
        if formal.default_value.type != AttributeProto.UNDEFINED
    }


def spelled_for(schema: Schema, name: str) -> str:
    """Return the name that this version of an operator has for a parameter."""
    if name in attribute_types(schema) or name in input_names(schema):
        return name
    synonyms = _FORMER_NAMES | {old: new for new, old in _FORMER_NAMES.items()}
    return synonyms.get(name, name)


def parameter(index: Index, node: Node, name: str, default: Any = None) -> Any:
    """Return an attribute, its default, or the constant input of that name, as plain Python.

    An input that is only known at run time gives its `Tensor`.
    """
    schema = schema_of(node, index.opsets(index.home(node)))
    if schema is None:
        return node.get(name, default)
    name = spelled_for(schema, name)
    if name not in input_names(schema):
        return node.get(name, defaults(schema).get(name, default))
    position = input_names(schema).index(name)
    tensor = node.inputs[position] if position < len(node.inputs) else None
    if tensor is None:
        return default
    weight = index.constant(tensor)
    return tensor if weight is None else plain_value(weight)


def plain_value(weight: Weight) -> Any:
    """Return a number for a scalar, a tuple for a short vector, and otherwise the array."""
    array = weight.array()
    if array.ndim == 0:
        return array.item()
    return tuple(array.tolist()) if array.ndim == 1 and weight.blob is None else array
