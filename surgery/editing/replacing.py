"""Replaces or removes the nodes at a site."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from surgery.editing import arguments
from surgery.editing.building import Builder
from surgery.editing.draft import Draft
from surgery.editing.notation import Replacement, SignatureError, parameters_of, split_kind
from surgery.editing.sites import Site
from surgery.errors import EditError
from surgery.graph import schemas
from surgery.graph.inspection import NodeView
from surgery.graph.structure import Node, Tensor, opset_of

SPECIAL_KEYWORDS = ("node", "nodes", "builder")


def replace(
    draft: Draft,
    site: Site,
    replacement: Replacement,
    attributes: Mapping[str, Any],
    inputs: Sequence[int | str] | None = None,
    keep_shared: bool = False,
) -> None:
    builder = site.builder(draft)
    chosen = None if inputs is None else [site.position_of(draft.index, entry) for entry in inputs]
    pattern = site.pattern
    if (
        pattern
        and pattern.fused
        and replacement == pattern.stands_for
        and not (attributes or chosen)
    ):
        replacement = pattern.fused
    if isinstance(replacement, str):
        result = _apply_operator(builder, site, replacement, attributes, chosen)
    else:
        result = apply_function(builder, site, replacement, attributes, chosen)
    nodes = builder.finish(result, site.outputs)
    put_in_place(draft, unshared(draft, site, keep_shared), nodes)


def put_in_place(draft: Draft, old: Sequence[Node], new: Sequence[Node]) -> None:
    """New nodes inherit the metadata, and the last one the name, which deny lists go by."""
    root = old[-1]
    names = [root.name if node is new[-1] or not root.name else node.name for node in new]
    pairs = zip(new, names, strict=True)
    draft.rewrite(
        old, [dataclasses.replace(node, name=name, rest=root.rest) for node, name in pairs]
    )


def remove(draft: Draft, site: Site, keep: int | str | None, keep_shared: bool = False) -> None:
    index = draft.index
    used = [tensor for tensor in site.outputs if tensor and index.is_used(tensor)]
    if extra := [tensor for tensor in used if tensor is not site.outputs[0]]:
        raise EditError(
            f"its output {extra[0].name!r} is in use and has no input to stand for it. Use "
            "replace() with a function that returns each output."
        )
    if used:
        draft.bypass(used[0], _surviving_input(draft, site, keep))
    draft.rewrite(unshared(draft, site, keep_shared), [])


def unshared(draft: Draft, site: Site, keep_shared: bool) -> list[Node]:
    """Return the nodes to take out. One that is also needed outside the match stays, if allowed."""
    index, leaving = draft.index, set(site.nodes)
    for node in reversed(site.nodes):
        for tensor in set(node.writes).difference(site.outputs):
            outside = [n.label for n in index.readers.get(tensor, ()) if n not in leaving]
            if not outside and tensor not in index.exits:
                continue
            if not keep_shared or not set(site.outputs).isdisjoint(node.writes):
                raise EditError(
                    f"{node.label} also feeds {outside[0] if outside else 'an output'}. Include "
                    "that in the pattern, or pass keep_shared=True to keep the intermediate."
                )
            leaving.discard(node)
    return [node for node in site.nodes if node in leaving]


def _surviving_input(draft: Draft, site: Site, keep: int | str | None) -> Tensor:
    index = draft.index
    positions = site.live_positions(index) if keep is None else [site.position_of(index, keep)]
    candidates = {site.inputs[at] for at in positions}
    source = candidates.pop() if len(candidates) == 1 else None
    if source is None and not positions:
        raise EditError("it has no input to pass on. Use replace(), or remove what reads it.")
    if source is None:
        raise EditError(
            f"any of its inputs could take its place ({site.describe_inputs(positions)}). Choose "
            f"one with remove(keep={positions[0]})."
        )
    return source


def _apply_operator(
    builder: Builder, site: Site, kind: str, attributes: Mapping[str, Any], chosen: list[int] | None
) -> Any:
    index = builder.draft.index
    domain, op = split_kind(kind)
    version = opset_of(index.opsets(index.home(site.root)), domain) or 1
    schema = arguments.find_schema(op, domain, version)
    carried = {}
    if chosen is None:
        chosen = site.data_positions(index)
        if schema:
            chosen = _fitting(builder.draft, site, op, _data_capacity(schema, attributes))
            required = {f.name for f in schema.inputs if f.option == schemas.Option.Single}
            carried = {
                name: builder.value(site.inputs[at])
                for at, name in site.parameter_names(index).items()
                if name in required and at < len(site.inputs)
            }
    used = [at for at, t in enumerate(site.outputs) if t and index.is_used(t)]
    count = max(max(used, default=0) + 1, schema.min_output if schema else 1)
    if schema and count > schema.max_output:
        raise EditError(
            f"{count} of its outputs are in use and {op} has {schema.max_output}. Use a function "
            "that returns each of them."
        )
    operands = [builder.value(site.inputs[at]) for at in chosen]
    named = {"_domain": domain, "_outputs": count, **carried, **attributes}
    result = builder.apply(op, *operands, **named)
    return result[: len(site.outputs)] if isinstance(result, tuple) else result


def _data_capacity(schema: schemas.Schema, attributes: Mapping[str, Any]) -> int:
    """Count the inputs that can take data: neither optional settings nor given by keyword."""
    for at, formal in enumerate(schema.inputs):
        is_setting = (
            formal.differentiation_category == schema.DifferentiationCategory.NonDifferentiable
        )
        if formal.name in attributes or (formal.option == schemas.Option.Optional and is_setting):
            return at
    return schema.max_input


def _fitting(draft: Draft, site: Site, taker: str, capacity: int) -> list[int]:
    """Choose the data inputs to hand over: all if they fit, else those that are not weights."""
    data = site.data_positions(draft.index)
    if len(data) <= capacity:
        return data
    live = site.live_positions(draft.index)
    if len(live) <= capacity:
        return sorted([*live, *[at for at in data if at not in live][: capacity - len(live)]])
    if capacity == 1 and len({site.inputs[at] for at in live}) == 1:
        return live[:1]
    raise SignatureError(
        f"it has {len(live)} data inputs ({site.describe_inputs(live)}) and {taker} takes "
        f"{capacity}. Choose with inputs={live[:capacity]}."
    )


def apply_function(
    builder: Builder,
    site: Site,
    function: Any,
    attributes: Mapping[str, Any],
    chosen: list[int] | None,
) -> Any:
    """Parameters named as in the pattern get those variables; otherwise inputs go in order."""
    if not callable(function):
        return builder.call(function, [], attributes)
    required, optional, takes_any, keywords = parameters_of(function)
    draft, names = builder.draft, site.names or ()
    known = {name: builder.value(site.inputs[at]) for at, name in enumerate(names)}
    known |= site.settings or {}
    named = {
        name: known[name] if name in known else _keyword(builder, site, name) for name in keywords
    }
    if chosen is None and required and not takes_any and set(required) <= set(names):
        named |= {name: known[name] for name in optional if name in known}
        return builder.call(function, [known[name] for name in required], attributes, **named)
    if chosen is None:
        capacity = len(site.inputs) if takes_any else len(required)
        chosen = list(range(min(capacity, len(site.inputs))))
        if 0 < capacity < len(site.data_positions(draft.index)):
            chosen = _fitting(draft, site, "the function", capacity)
    operands = [builder.value(site.inputs[at]) for at in chosen]
    schema = schemas.schema_of(site.root, draft.index.opsets(draft.index.home(site.root)))
    if schema and site.names is None:
        formal = schemas.input_names(schema)
        present = dict(zip(formal, site.inputs, strict=False))
        named |= {name: builder.value(present[name]) for name in optional if name in present}
        operands += [None] * (min(len(required), len(formal)) - len(operands))
    return builder.call(function, operands, attributes, **named)


def _keyword(builder: Builder, site: Site, name: str) -> Any:
    """A keyword-only parameter gets the old node or nodes, or its attribute of that name."""
    views = [NodeView(builder.draft.graph, node) for node in site.nodes]
    special = dict(zip(SPECIAL_KEYWORDS, (views[-1], views, builder), strict=True))
    return special[name] if name in special else views[-1].parameter(name)
