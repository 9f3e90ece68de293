"""Changes a node's attributes, weights or wiring, and leaves it the same node."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from surgery.editing import arguments
from surgery.editing.draft import Draft, constant_node
from surgery.editing.sites import Site
from surgery.errors import EditError
from surgery.graph import schemas
from surgery.graph.index import constant_weight
from surgery.graph.inspection import NodeView
from surgery.graph.structure import Node, Tensor
from surgery.graph.weights import Weight


def set_parameters(draft: Draft, site: Site, values: Mapping[str, Any]) -> None:
    """A value may be a function of the present one. None removes it."""
    node = _only_node(site)
    schema = schemas.schema_of(node, draft.index.opsets(draft.index.home(node)))
    inputs = schemas.input_names(schema) if schema else ()
    attributes = {attribute.name: attribute for attribute in node.attributes}
    for given_name, value in values.items():
        name = schemas.spelled_for(schema, given_name) if schema else given_name
        if schema:
            arguments.arrange(schema, (), {name: 0})  # Refuses a name that it does not have.
        if name in inputs:
            _set_input(draft, site, schema, inputs.index(name), value)
            continue
        value = value(NodeView(draft.graph, node).parameter(name)) if _is_function(value) else value
        if value is None:
            attributes.pop(name, None)
        else:
            attributes[name] = arguments.make_attribute(schema, name, value)
    if tuple(attributes.values()) != node.attributes:
        draft.update(node, attributes=tuple(attributes.values()))


def _set_input(draft: Draft, site: Site, schema: Any, position: int, value: Any) -> None:
    node, index = site.root, draft.index
    old = node.inputs[position] if position < len(node.inputs) else None
    weight = index.constant(old)
    if old and weight and value is not None:
        changed = changed_weight(weight, value, schema, position)
        if index.readers[old] == [node] and old not in index.exits:
            put_weight(draft, old, changed)
        else:  # Others read it too, so this node gets its own copy.
            draft.set_input(node, position, draft.constant(index.home(node), changed, old.name))
        return
    if _is_function(value):
        raise EditError(f"its input {position} is not a constant, so give the new value itself.")
    builder = site.builder(draft)
    operands: list[Any] = [builder.value(tensor) for tensor in draft.current(node).inputs]
    operands += [None] * (position + 1 - len(operands))
    operands[position] = value
    inputs = builder.tensors(schema, operands)
    draft.ahead[node.id] += builder.needed({tensor: tensor for tensor in inputs if tensor})
    last = max((at for at, tensor in enumerate(inputs) if tensor), default=-1)
    draft.update(node, inputs=inputs[: last + 1])


def changed_weight(old: Weight, value: Any, schema: Any = None, position: int = 0) -> Weight:
    """Return a weight with new values, and the old one's dtype, doc string and storage."""
    value = value(old.array().copy()) if _is_function(value) else value
    array = arguments.converted(arguments.as_array(value, schema, position), old.type.dtype)
    return old.with_values(array)


def put_weight(draft: Draft, tensor: Tensor, weight: Weight) -> None:
    """Give a constant tensor new values, for all that read it."""
    index = draft.index
    if tensor in index.initializers:
        draft.weights[index.defined_in[tensor].id][tensor] = weight
        return
    producer = index.producer[tensor]
    if constant_weight(producer) or index.function_of(index.home(producer)):
        holder = constant_node(tensor, weight)
        draft.update(producer, op=holder.op, inputs=(), attributes=holder.attributes)
    else:  # An Identity of a weight that others may share.
        copy = draft.constant(index.home(producer), weight, tensor.name)
        draft.updated[producer.id] = dataclasses.replace(producer, inputs=(copy,))


def rewire(draft: Draft, site: Site, sources: Mapping[int | str, str]) -> None:
    node, index = _only_node(site), draft.index
    for which, name in sources.items():
        draft.set_input(node, site.position_of(index, which), index.tensor(name, index.home(node)))


def _only_node(site: Site) -> Node:
    if site.names is not None:
        raise EditError("this applies to single nodes. Narrow the match with find().")
    return site.root


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)
