"""Rewrites each node for another opset, and lists every one that cannot be."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import FunctionProto, NodeProto, TensorProto, defs, helper

from surgery.editing import arguments
from surgery.editing.building import Builder, ExactDraft, Value
from surgery.editing.committing import Edited, commit
from surgery.editing.draft import Draft
from surgery.editing.opsets.adapters import ADAPTERS, standardised
from surgery.editing.opsets.call import Call
from surgery.editing.replacing import put_in_place
from surgery.editing.reshapes import reshaped_exactly
from surgery.editing.sites import Site
from surgery.errors import EditError
from surgery.graph import schemas
from surgery.graph.analysis import analysis_of
from surgery.graph.index import constant_weight, index_of
from surgery.graph.structure import Attribute, Graph, Node, Port, Reference, opset_of
from surgery.graph.types import encode_type
from surgery.graph.weights import Weight
from surgery.wording import counted, listed

OLDEST = 7  # The oldest that onnxruntime runs.
_RESHAPE_RANK_OPSET = 14  # Before it, onnx infers no rank for a Reshape to a computed shape.
_IR_OF_DTYPES = {  # The IR version that introduced each run of element types.
    9: TensorProto.FLOAT8E4M3FN,
    10: TensorProto.UINT4,
    11: TensorProto.FLOAT4E2M1,
    12: TensorProto.FLOAT4E2M1 + 1,
    13: TensorProto.FLOAT4E2M1 + 2,
}
# Attributes that only concern training, float8 or legacy runtimes.
_INERT = {"consumed_inputs", "is_test"}


def to_opset(graph: Graph, target: int) -> Edited:
    newest = defs.onnx_opset_version()
    if not isinstance(target, int | np.integer) or not OLDEST <= target <= newest:
        raise EditError(
            f"The opset must be a whole number from {OLDEST} to {newest}, not {target!r}."
        )
    target = int(target)
    functions = tuple(
        dataclasses.replace(f, opsets=_moved(f.opsets, target)) for f in graph.functions
    )
    moved = dataclasses.replace(graph, opsets=_moved(graph.opsets, target), functions=functions)
    draft = ExactDraft(
        dataclasses.replace(moved, ir_version=_ir_version(graph, moved.opsets)), graph
    )
    if graph.ir_version < 4 <= draft.graph.ir_version:  # Listed weights would become overridable.
        draft.body_fields[graph.main.id]["inputs"] = tuple(graph.main.feeds)
    blockers: dict[tuple[str, str], list[Node]] = {}
    before = index_of(graph)
    for node in before.nodes.values():
        source = opset_of(before.opsets(before.home(node)), "")
        if node.kind == node.op and source and source != target and not before.callee(node):
            try:
                _convert(draft, node, source, target)
            except EditError as error:
                blockers.setdefault((node.op, str(error).rstrip(".")), []).append(node)
    if blockers:
        lines = [
            f"\n- {listed((node.label for node in nodes), 50)}: {reason}."
            for (_, reason), nodes in blockers.items()
        ]
        count = counted(sum(map(len, blockers.values())), "node")
        raise EditError(f"Cannot go to opset {target}. Replace {count} first:{''.join(lines)}")
    if target < _RESHAPE_RANK_OPSET <= graph.opset:
        _declare_scan_results(draft)
    return commit(draft, f"go to opset {target}")


def _declare_scan_results(draft: Draft) -> None:
    """onnxruntime runs a Scan only if it knows the rank of each result of its body."""

    def declared(port: Port) -> Port:
        kind = draft.analysis.type(port.tensor)
        if port.info.type.shape is not None or kind.shape is None:
            return port
        shape = tuple(dim if isinstance(dim, int) else None for dim in kind.shape)
        return Port(port.tensor, port.info.retyped(kind._replace(shape=shape)))

    for node in draft.index.nodes.values():
        if node.kind == "Scan" and node.bodies:
            body = node.bodies[0]
            draft.body_fields[body.id]["outputs"] = tuple(map(declared, body.outputs))


def _moved(opsets: Mapping[str, int], target: int) -> Mapping[str, int]:
    return {domain: target if domain in ("", "ai.onnx") else v for domain, v in opsets.items()}


def _ir_version(graph: Graph, opsets: Mapping[str, int]) -> int:
    """Return the opset's own IR version, or a later one if the model uses what that introduced."""
    entries = [helper.make_opsetid(*entry) for entry in opsets.items()]
    dtypes = {fact.type.dtype for fact in analysis_of(graph).facts.values()}
    needs = {
        4: graph.ir_version >= 4,
        6: any(weight.sparse for weight in index_of(graph).initializers.values()),
        8: bool(graph.functions),
        9: any(function.defaults for function in graph.functions),
        10: any(function.key[2] for function in graph.functions),
    }
    return max(
        helper.find_min_ir_version_for(entries, ignore_unknown=True),
        *(version for version, needed in needs.items() if needed),
        *(version for version, first in _IR_OF_DTYPES.items() if max(dtypes, default=0) >= first),
        3,
    )


def _convert(draft: Draft, node: Node, source: int, target: int) -> None:
    schema = schemas.schema_at(node.op, "", source)
    later = schemas.schema_at(node.op, "", target)
    if schema is None or (
        later and later.since_version == schema.since_version and not later.deprecated
    ):
        return
    site = Site.of(node)
    builder = site.builder(draft)
    if weight := constant_weight(node):
        if target < 9 or (target < 12 and node.attributes[0].name != "value"):
            _convert_constant(draft, node, weight)
        return
    call = _call(builder, node, schema, source, target)
    if node.bodies:
        call.inputs += map(builder.value, node.outputs)  # Their types matter as much.
        if adapter := ADAPTERS.get(node.op):
            adapter(call)
        if not schemas.schema_at(node.op, "", target):
            raise EditError(f"it needs opset {schemas.first_versions()[node.op]}")
        return
    result = _emit(call)
    first = result[0] if isinstance(result, tuple) else result
    was, now = draft.analysis.type(node.outputs[0]), draft.fact(first.tensor).type
    if was.conflicts(now):
        raise EditError(f"at opset {target} it would give {now}, not {was}")
    nodes = builder.finish(result, node.outputs)
    if len(nodes) == 1 and nodes[0].op == node.op:
        kept = {attribute.name: attribute for attribute in node.attributes}
        same = tuple(
            kept[a.name] if _plain_equal(kept.get(a.name), a) else a for a in nodes[0].attributes
        )
        if (nodes[0].reads, set(same)) != (node.reads, set(node.attributes)):
            draft.update(node, inputs=nodes[0].inputs, attributes=same)
    else:
        put_in_place(draft, [node], nodes)


def _call(builder: Builder, node: Node, schema: schemas.Schema, source: int, target: int) -> Call:
    attributes = {attribute.name: _plain(attribute) for attribute in node.attributes}
    inputs = [builder.value(tensor) for tensor in node.inputs]
    used = builder.draft.index.is_used
    unused = [at for at, tensor in enumerate(node.outputs) if not tensor or not used(tensor)]
    return Call(builder, schema, inputs, attributes, len(node.outputs), source, target, unused)


def by_definition(builder: Builder, node: Node, opset: int) -> Any:
    """Build a node from the function by which ONNX defines its operator."""
    schema = schemas.schema_at(node.op, "", opset)
    return schema and _expanded(_call(builder, node, schema, opset, opset))


def _convert_constant(draft: Draft, node: Node, weight: Weight) -> None:
    """Old Constants take only the tensor form and, before opset 9, only floats."""
    builder = Site.of(node).builder(draft)
    holder = draft.constant(draft.index.home(node), weight, f"{node.writes[0].name}_value")
    put_in_place(draft, [node], builder.finish(builder.value(holder), node.outputs))


def _plain(attribute: Attribute) -> Any:
    return attribute.value.array() if isinstance(attribute.value, Weight) else attribute.value


def _plain_equal(old: Attribute | None, new: Attribute) -> bool:
    return old is not None and bool(np.array_equal(_plain(old), _plain(new)))


def _emit(call: Call) -> Any:
    name = call.schema.name
    if name in ADAPTERS and (result := ADAPTERS[name](call)) is not None:
        return result
    schema = schemas.schema_at(name, "", call.target)
    if schema is None or schema.deprecated:
        return _expanded(call)
    old_defaults, new_defaults = schemas.defaults(call.schema), schemas.defaults(schema)
    new_names = {*schemas.attribute_types(schema), *schemas.input_names(schema)}
    named = {
        key: default
        for key, default in old_defaults.items()
        if key in new_defaults and new_defaults[key] != default
    } | call.attributes
    # Inputs that the target has as attributes, or lacks, go by name.
    surplus = zip(
        schemas.input_names(call.schema)[schema.max_input :],
        call.inputs[schema.max_input :],
        strict=False,
    )
    named |= {key: value for key, value in surplus if value is not None}
    for key in [key for key in named if schemas.spelled_for(schema, key) not in new_names]:
        value = named.pop(key)
        if key not in _INERT and (isinstance(value, Value) or value != old_defaults.get(key)):
            raise EditError(f"its {key} does not exist at opset {call.target}")
    for key, value in named.items():
        if isinstance(value, Reference) and key not in schemas.attribute_types(schema):
            raise EditError(f"each call of its function sets its {key}, which must become an input")
    if call.loses(11):
        named |= _without_negative_axes(call, named)
    if call.outputs > schema.max_output:
        raise EditError(
            f"it has only {counted(schema.max_output, 'output')} at opset {call.target}"
        )
    inputs = call.inputs[: schema.max_input]
    return call.builder.apply(name, *inputs, _outputs=call.outputs, **named)


def _without_negative_axes(call: Call, named: Mapping[str, Any]) -> dict[str, Any]:
    found = {}
    for key in {"axis", "axes"}.intersection(named):
        axes = np.asarray(call.constant(key) if isinstance(named[key], Value) else named[key])
        if axes.size and axes.min() < 0:
            rank = call.rank + {"Unsqueeze": axes.size, "OneHot": 1}.get(call.schema.name, 0)
            found[key] = np.where(axes < 0, axes + rank, axes).tolist()
    return found


def _expanded(call: Call) -> Any:
    """Build an operator that the target lacks from the function by which ONNX defines it."""
    if call.schema.name == "MeanVarianceNormalization":
        return standardised(call)
    function = _definition(call)
    version = next(entry.version for entry in function.opset_import if not entry.domain)
    values: dict[str, Any] = dict(zip(function.input, call.inputs, strict=False))
    for node in function.node:
        attributes = {}
        for proto in node.attribute:
            value = _plain(Attribute(proto.name, proto.SerializeToString()))
            value = call.get(value.name) if isinstance(value, Reference) else value
            if value is not None:
                attributes[proto.name] = value
        values |= _inlined(
            call, node, [values.get(name) for name in node.input], attributes, version
        )
    return tuple(values[name] for name in function.output[: call.outputs])


def _inlined(
    call: Call, node: NodeProto, inputs: list[Any], attributes: dict[str, Any], version: int
) -> dict[str, Any]:
    builder: Builder = call.builder
    if node.op_type == "Constant":
        [(form, value)] = attributes.items()
        array = np.asarray(value, np.float32 if "float" in form else None)
        return {node.output[0]: builder.constant(array)}
    if node.op_type == "Reshape" and _holds_only_sizes(inputs[1]):
        return {node.output[0]: reshaped_exactly(call.op, inputs[0], inputs[1], call.target)}
    schema = arguments.find_schema(node.op_type, node.domain, version)
    if schema is None or any(proto.HasField("g") for proto in node.attribute):
        raise EditError(f"it needs opset {schemas.first_versions()[call.schema.name]}")
    result = _emit(
        Call(builder, schema, inputs, attributes, len(node.output), version, call.target)
    )
    return dict(zip(node.output, result if isinstance(result, tuple) else [result], strict=False))


def _holds_only_sizes(shape: Value) -> bool:
    """ONNX's definitions reshape to measured sizes as if none of them could be 0."""
    known = shape.known or ()
    return any(not isinstance(size, int) for size in known) and {0, -1}.isdisjoint(known)


def _definition(call: Call) -> FunctionProto:
    schema: Any = call.schema
    encoded = b""
    if schema.has_function:
        encoded = schema.get_function_with_opset_version(min(schema.function_opset_versions))
    elif schema.has_context_dependent_function:
        names = ["" if value is None else value.name for value in call.inputs]
        node = helper.make_node(schema.name, names, [f"result{at}" for at in range(call.outputs)])
        given = (arguments.make_attribute(schema, *item) for item in call.attributes.items())
        node.attribute.extend(attribute.proto for attribute in given)
        facts = call.builder.draft.fact
        types = [b"" if x is None else encode_type(facts(x.tensor).type) for x in call.inputs]
        encoded = schema.get_context_dependent_function_with_opset_version(
            min(schema.context_dependent_function_opset_versions), node.SerializeToString(), types
        )
    if not encoded:
        raise EditError(f"it needs opset {schemas.first_versions()[schema.name]}")
    return FunctionProto.FromString(encoded)
