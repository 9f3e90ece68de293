"""Edits of a model's inputs, outputs and names."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from surgery.editing import arguments
from surgery.editing.committing import Edited, commit
from surgery.editing.draft import Draft
from surgery.editing.setting import changed_weight, put_weight
from surgery.errors import EditError, did_you_mean
from surgery.graph.index import index_of
from surgery.graph.lineage import Feed
from surgery.graph.structure import Graph, Info, Port, Tensor
from surgery.graph.types import Dim, Type, parse_dtype, parse_shape
from surgery.graph.weights import Weight
from surgery.wording import listed

# Runs the model to learn a tensor's dtype and rank, where inference cannot.
Probe = Callable[[Tensor], Type]


def input_named(graph: Graph, name: str | None) -> Port:
    """Without a name, return the only input."""
    ports = {port.tensor.name: port for port in graph.main.feeds}
    if name is None and len(ports) == 1:
        return graph.main.feeds[0]
    if name not in ports:
        problem = "Name the input." if name is None else f"The model has no input {name!r}."
        raise EditError(
            f"{problem}{did_you_mean(name or '', ports)} It has {listed(map(repr, ports))}."
        )
    return ports[name]


def port_for(draft: Draft, tensor: Tensor, probe: Probe) -> Port:
    """Describe a tensor as an input or output of a model, which needs a dtype and a rank."""
    body = draft.index.defined_in.get(tensor, draft.graph.main)
    for port in (*draft.graph.main.feeds, *draft.graph.main.outputs):
        if port.tensor is tensor:
            return port
    kind = draft.analysis.type(tensor)
    if not kind.container and (not kind.dtype or kind.shape is None):
        kind = kind.refined(probe(tensor))
    if not kind.container and (not kind.dtype or kind.shape is None):
        raise EditError(
            f"The dtype or rank of {tensor.name!r} is unknown. State it with "
            f"model.declare({tensor.name!r}, dtype=..., shape=...)."
        )
    return Port(tensor, body.declared.get(tensor.id, Info()).retyped(kind))


def add_outputs(graph: Graph, names: Sequence[str], probe: Probe) -> Edited:
    draft = Draft(graph)
    outputs = {port.tensor: port for port in graph.main.outputs}
    for tensor in map(draft.index.tensor, names):
        body = draft.index.defined_in.get(tensor, graph.main)
        if body is not graph.main:
            raise EditError(
                f"{tensor.name!r} lives inside {draft.index.scope(body)}, which may run many times "
                "or never, so it cannot be an output. extract() can make a model of that part."
            )
        outputs[tensor] = port_for(draft, tensor, probe)
    draft.body_fields[graph.main.id]["outputs"] = tuple(outputs.values())
    return commit(draft, "add outputs")


def drop_outputs(graph: Graph, names: Sequence[str]) -> Edited:
    known = [port.tensor.name for port in graph.main.outputs]
    for name in set(names).difference(known):
        raise EditError(f"The model has no output {name!r}. It has {listed(map(repr, known))}.")
    draft = Draft(graph)
    kept = tuple(port for port in graph.main.outputs if port.tensor.name not in names)
    if not kept:
        raise EditError("A model needs an output. Call add_outputs() first, or use extract().")
    draft.body_fields[graph.main.id]["outputs"] = kept
    return commit(draft, "drop outputs")


def add_input(
    graph: Graph, name: str, dtype: Any, shape: Sequence[Dim] | None, probe: Probe
) -> Edited:
    """A tensor that has this name already is cut from its source, and keeps its readers."""
    draft, main = Draft(graph), graph.main
    tensor = draft.index.tensor(name) if name in draft.index.named else Tensor(name)
    if any(port.tensor is tensor for port in main.feeds):
        raise EditError(f"{name!r} is an input already. fix_shapes() changes its shape.")
    if draft.index.defined_in.get(tensor, main) is not main:
        raise EditError(
            f"{name!r} lives in a nested graph. Add an input by another name, and rewire()."
        )
    kind = _stated_type(dtype, shape).refined(draft.analysis.type(tensor))
    if tensor not in draft.index.defined_in and (not kind.dtype or kind.shape is None):
        raise EditError(f"A new input needs a type: add_input({name!r}, dtype=..., shape=...).")
    known = kind.dtype and kind.shape is not None
    port = Port(tensor, Info.of(kind)) if known else port_for(draft, tensor, probe)
    others = tuple(other for other in main.inputs if other.tensor is not tensor)
    draft.body_fields[main.id]["inputs"] = (*others, port)
    if tensor in main.weights:
        draft.weights[main.id][tensor] = None
    elif producer := draft.index.producer.get(tensor):
        unread = draft.new_tensor(f"{name}_unread", draft.fact(tensor))
        draft.update(
            producer, outputs=tuple(unread if t is tensor else t for t in producer.outputs)
        )
        draft.maybe_orphans.append(unread)
    return commit(draft, f"add the input {name!r}")


def drop_inputs(graph: Graph, names: Sequence[str]) -> Edited:
    draft = Draft(graph)
    dropped = [input_named(graph, name) for name in names]
    for tensor, _ in dropped:
        if draft.index.is_used(tensor):
            readers = listed(node.label for node in draft.index.readers.get(tensor, ()))
            raise EditError(
                f"Cannot drop {tensor.name!r}: it is read by {readers or 'an output'}. Give it a "
                f"fixed value with freeze({{{tensor.name!r}: value}})."
            )
    inputs = tuple(port for port in graph.main.inputs if port not in dropped)
    draft.body_fields[graph.main.id]["inputs"] = inputs
    return commit(draft, "drop inputs")


def freeze(graph: Graph, values: Mapping[str, Any]) -> Edited:
    draft, main = Draft(graph), graph.main
    frozen: dict[Tensor, Weight] = {}
    for name, value in values.items():
        tensor, info = input_named(graph, name)
        if not info.type.dtype:
            raise EditError(f"Cannot freeze {name!r}: it is {info.type}, not a tensor.")
        array = arguments.converted(arguments.as_array(value), info.type.dtype)
        if array.ndim == 0 and info.type.sizes:
            array = np.full(info.type.sizes, array)
        frozen[tensor] = Weight.of(array)
        if frozen[tensor].type.conflicts(info.type):
            raise EditError(
                f"Cannot freeze {name!r}: it takes {info.type}, not {frozen[tensor].type}."
            )
    draft.weights[main.id].update(frozen)
    draft.body_fields[main.id]["inputs"] = tuple(p for p in main.inputs if p.tensor not in frozen)
    draft.maybe_orphans += frozen

    def complete_feed(feed: Feed) -> Feed:
        return {tensor.id: weight.array() for tensor, weight in frozen.items()} | feed

    return commit(draft, "freeze inputs", change_outputs=True).mapping_feeds(complete_feed)


def set_weights(graph: Graph, values: Mapping[str, Any], change_outputs: bool) -> Edited:
    draft = Draft(graph)
    for name, value in values.items():
        tensor = draft.index.tensor(name)
        weight = draft.index.constant(tensor)
        if weight is None:
            raise EditError(f"{name!r} is not a weight. freeze() gives an input a fixed value.")
        try:
            put_weight(draft, tensor, changed_weight(weight, value))
        except EditError as error:
            raise EditError(f"Cannot set the weight {name!r}: {error}") from None
    return commit(draft, f"set {listed(map(repr, values), 3)}", change_outputs=change_outputs)


def declare(graph: Graph, name: str, dtype: Any, shape: Sequence[Dim] | None) -> Edited:
    draft = Draft(graph)
    tensor = draft.index.tensor(name)
    producer, inferred = draft.index.producer.get(tensor), draft.analysis.type(tensor)
    if producer is None:
        raise EditError(f"No node makes {name!r}. fix_shapes() changes the shape of an input.")
    body, stated = draft.index.home(producer), _stated_type(dtype, shape)
    if not producer.domain and stated.conflicts(inferred):
        raise EditError(f"{name!r} cannot be {stated}: {producer.label} makes it {inferred}.")
    kind = stated.refined(inferred if not stated.conflicts(inferred) else Type(inferred.dtype))
    if not kind.dtype:
        raise EditError(f"The dtype of {name!r} is unknown too. Pass dtype=.")
    draft.declared[body.id][tensor.id] = body.declared.get(tensor.id, Info()).retyped(kind)
    return commit(draft, f"declare {name!r}", change_outputs=True)


def _stated_type(dtype: Any, shape: Sequence[Dim] | None) -> Type:
    code = 0 if dtype is None else parse_dtype(dtype)
    return Type(code, None if shape is None else parse_shape(shape))


def rename(graph: Graph, names: Mapping[str, str]) -> Edited:
    """A name may be that of a tensor, of nodes, or of both."""
    draft = Draft(graph)
    nodes = [node for node in draft.index.nodes.values() if node.name and node.name in names]
    for node in nodes:
        draft.update(node, name=names[node.name])
    node_names = {node.name for node in nodes}
    for old, new in names.items():
        if not isinstance(new, str) or not new:
            raise EditError(f"Cannot rename {old!r} to {new!r}. A name is text, and not empty.")
        if old in draft.index.named or old not in node_names:
            draft.rename(draft.index.tensor(old), new)
    return commit(draft, "rename")


def rename_duplicates(graph: Graph) -> Edited:
    """The first to bear a name keeps it, unless another is an input or output of the model."""
    draft = Draft(graph)
    ports = [port.tensor for port in (*graph.main.outputs, *graph.main.feeds)]
    holders = {tensor.name: tensor for tensor in ports}
    for body in index_of(graph).bodies.values():
        node_names: set[str] = set()
        # Compilers call an unnamed node after its first output, which may be another's name.
        for node in sorted(body.nodes, key=lambda node: not node.name):
            name = node.name or next((tensor.name for tensor in node.writes), "")
            if name and name in node_names:
                draft.updated[node.id] = dataclasses.replace(node, name=draft.unique_name(name))
            node_names.add(node.name)
        for tensor in body.defined():
            if holders.setdefault(tensor.name, tensor) is not tensor:
                draft.rename(tensor, draft.unique_name(tensor.name))
    return commit(draft, "rename duplicates")
