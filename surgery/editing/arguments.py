"""Turns Python values into the inputs and attributes that an operator takes at a given opset."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto, defs, helper, numpy_helper

from surgery.editing.notation import NotationError
from surgery.errors import EditError, did_you_mean
from surgery.graph import schemas
from surgery.graph.schemas import Option, Schema
from surgery.graph.structure import Attribute, Reference
from surgery.graph.types import Array, dtype_code, dtype_name, is_float, numpy_dtype
from surgery.wording import listed

_VECTOR_INPUTS = {"axes", "K", "starts", "ends", "steps", "shape", "repeats", "split"}


def find_schema(op: str, domain: str, version: int | None) -> Schema | None:
    """Return None only for an operator from outside the standard set."""
    schema = schemas.schema_at(op, domain, version)
    if schema is not None or domain:
        return schema
    if op in (since := schemas.first_versions()):
        raise EditError(
            f"{op} needs opset {since[op]} and the model has {version}. Call to_opset({since[op]}) "
            "first, or build it from older operators."
        )
    hint = did_you_mean(op, since) or ' Write a custom one with its domain: "com.example.Op".'
    raise NotationError(f"{op!r} is not an ONNX operator.{hint}")


@functools.cache
def _versions(op: str, domain: str) -> list[Schema]:
    every = defs.get_all_schemas_with_history()
    return [schema for schema in every if (schema.name, schema.domain) == (op, domain)]


def parameter_names(op: str, domain: str) -> set[str]:
    """Return the names of an operator's attributes and inputs, at any opset."""
    return {
        name
        for schema in _versions(op, domain)
        for name in (*schemas.attribute_types(schema), *schemas.input_names(schema))
    }


def arrange(
    schema: Schema, positional: Sequence[Any], named: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Sort arguments into inputs and attributes, wherever this opset wants each of them."""
    names, attribute_types = schemas.input_names(schema), schemas.attribute_types(schema)
    inputs, extra = list(positional[: schema.max_input]), positional[schema.max_input :]
    newest = schemas.schema_at(schema.name, schema.domain, schemas.NEWEST) or schema
    later_names = schemas.input_names(newest)[schema.max_input :]
    if len(extra) > len(later_names):
        raise NotationError(
            f"{schema.name} takes at most {schema.max_input} inputs, not {len(positional)}."
        )
    attributes = {}
    for given_name, value in [*zip(later_names, extra, strict=False), *named.items()]:
        name = schemas.spelled_for(schema, given_name)
        if name in attribute_types:
            attributes[name] = value
        elif name in names:
            inputs += [None] * (names.index(name) + 1 - len(inputs))
            inputs[names.index(name)] = value
        elif value is not None:
            known = [*attribute_types, *names[1:]]
            hint = did_you_mean(name, known) or f" It has: {listed(known, 20) or 'none'}."
            at_another_opset = name in parameter_names(schema.name, schema.domain)
            kind = EditError if at_another_opset else NotationError
            raise kind(f"{schema.name} has no parameter {name!r} at this opset.{hint}")
    while inputs and inputs[-1] is None:
        inputs.pop()
    return inputs, attributes


def check_complete(schema: Schema, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> None:
    given = {**attributes, **dict(zip(schemas.input_names(schema), inputs, strict=False))}
    if missing := [name for name in _required(schema) if given.get(name) is None]:
        newest = schemas.schema_at(schema.name, schema.domain, schemas.NEWEST) or schema
        kind = EditError if set(missing).isdisjoint(_required(newest)) else NotationError
        raise kind(f"{schema.name} also needs {listed(missing)}. Pass {missing[0]}=...")


@functools.cache
def _required(schema: Schema) -> list[str]:
    attributes = [name for name, formal in schema.attributes.items() if formal.required]
    return attributes + [formal.name for formal in schema.inputs if formal.option == Option.Single]


def formal_input(schema: Schema, position: int) -> Any:
    return schema.inputs[min(position, len(schema.inputs) - 1)]


def takes(schema: Schema, formal: Any, dtype: int) -> bool:
    """`formal.types` would say this, but raises in onnx 1.20."""
    allowed = {rule.type_param_str: rule.allowed_type_strs for rule in schema.type_constraints}
    name = f"tensor({TensorProto.DataType.Name(dtype).lower()})"
    return name in allowed.get(formal.type_str, [formal.type_str])


def constant_dtype(
    schema: Schema | None, position: int, value: Array, peers: Mapping[int, int], default: int
) -> int:
    """Choose a constant's element type. `peers` are the operands' dtypes by position, 0 if unknown.

    Returns 0 if it must equal that of an operand whose own is unknown.
    """
    own = TensorProto.STRING if value.dtype.kind in "OU" else dtype_code(value.dtype)
    operand = next((dtype for dtype in peers.values() if is_float(dtype)), default)
    preferred = [operand if own == TensorProto.DOUBLE and is_float(operand) else own]
    if schema is None:
        return (
            TensorProto.FLOAT
            if own == TensorProto.DOUBLE and not is_float(operand)
            else preferred[0]
        )
    formal = formal_input(schema, position)
    tied = [t for at, t in peers.items() if formal_input(schema, at).type_str == formal.type_str]
    if tied:
        return max(tied)
    if own == TensorProto.DOUBLE and not is_float(operand):
        preferred = [TensorProto.FLOAT]
    if schema.name == "Pow":
        preferred = [*peers.values(), *preferred]
    preferred += [
        operand,
        TensorProto.FLOAT,
        TensorProto.INT64,
        TensorProto.INT32,
        TensorProto.BOOL,
    ]
    return next((dtype for dtype in preferred if takes(schema, formal, dtype)), own)


def as_array(value: Any, schema: Schema | None = None, position: int = 0) -> Array:
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O" and not all(isinstance(x, str | bytes) for x in array.flat):
            raise ValueError
    except ValueError:
        raise NotationError(
            f"Expected a tensor, a number or an array of numbers, not {type(value).__name__}."
        ) from None
    is_vector = schema is not None and formal_input(schema, position).name in _VECTOR_INPUTS
    return (
        array[None]
        if is_vector and array.ndim == 0 and schema and schema.name != "SplitToSequence"
        else array
    )


def converted(array: Array, dtype: int) -> Array:
    """Cast to an ONNX element type. Floats may round; nothing may truncate or overflow."""
    if dtype == TensorProto.STRING or array.dtype == numpy_dtype(dtype):
        return array
    if array.dtype.kind not in "OUS":
        with np.errstate(all="ignore"):
            result = array.astype(numpy_dtype(dtype))
        if is_float(dtype) and np.array_equal(np.isfinite(result), np.isfinite(array)):
            return result
        if np.array_equal(result, array):
            return result
    shown = repr(array.item()) if array.size == 1 else "the array"
    kind = NotationError if array.dtype.kind in "OUS" else EditError
    raise kind(f"{dtype_name(dtype)} cannot hold {shown}. Cast the tensor, or change the value.")


def make_attribute(schema: Schema | None, name: str, value: Any) -> Attribute:
    kind = schemas.attribute_types(schema)[name] if schema else None
    if isinstance(value, Reference) and kind:
        proto = AttributeProto(name=name, ref_attr_name=value.name, type=kind)  # type: ignore[arg-type]
    else:
        try:
            proto = helper.make_attribute(name, _attribute_value(name, value, kind), attr_type=kind)
        except (TypeError, ValueError) as error:
            wanted = AttributeProto.AttributeType.Name(kind).lower() if kind else "a plain value"
            raise NotationError(f"The attribute {name!r} takes {wanted}, not {value!r}.") from error
    return Attribute.shared(proto.SerializeToString())


def _attribute_value(name: str, value: Any, kind: int | None) -> Any:
    if kind == AttributeProto.TENSOR or (kind is None and isinstance(value, np.ndarray)):
        array = np.atleast_1d(value) if kind else value
        narrow = array.dtype == np.float64 and not isinstance(value, np.ndarray)
        return numpy_helper.from_array(array.astype(np.float32) if narrow else array)
    if name in ("to", "dtype") and not isinstance(value, int | np.integer):
        return dtype_code(value)
    if kind in (
        AttributeProto.FLOAT,
        AttributeProto.FLOATS,
        AttributeProto.INT,
        AttributeProto.INTS,
    ):
        real = kind in (AttributeProto.FLOAT, AttributeProto.FLOATS)
        array = np.asarray(value)
        numbers = array.astype(
            float if real else np.int64, casting="same_kind" if array.size else "unsafe"
        )
        return (
            numbers.item()
            if kind in (AttributeProto.FLOAT, AttributeProto.INT)
            else numbers.ravel().tolist()
        )
    return value
