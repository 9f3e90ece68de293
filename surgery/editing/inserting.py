"""Puts new nodes on the edges before or after a site."""

from collections.abc import Collection, Mapping
from typing import Any

from surgery.editing.building import Builder
from surgery.editing.draft import Draft
from surgery.editing.notation import Replacement, split_kind
from surgery.editing.sites import Site
from surgery.errors import EditError
from surgery.graph.lineage import Rewrite
from surgery.graph.structure import Info, Node, Tensor


def insert_before(
    draft: Draft,
    site: Site,
    new: Replacement,
    attributes: Mapping[str, Any],
    which: int | str | None,
) -> None:
    positions = site.live_positions(draft.index)
    if which is not None:
        positions = [site.position_of(draft.index, which)]
    tensors = {site.inputs[at] for at in positions}
    if len(tensors) != 1 or not (tensor := tensors.pop()):
        raise EditError(
            f"it is unclear which input is meant ({site.describe_inputs(positions)}). Choose one "
            "with input=."
        )
    result, nodes = _build(site.builder(draft), tensor, new, attributes)
    for node in site.nodes:
        for at, read in enumerate(node.inputs):
            if read is tensor and (site.names is not None or at in positions):
                draft.set_input(node, at, result)
    draft.ahead[site.nodes[0].id] += nodes
    draft.rewrites.append(Rewrite((), tuple(nodes)))


def insert_after(
    draft: Draft,
    site: Site,
    new: Replacement,
    attributes: Mapping[str, Any],
    which: int | str | None,
    readers: Collection[Node] | None,
) -> None:
    """With `readers`, only their edges get the new nodes. Else the tensor's name moves on."""
    tensor = _chosen_output(draft, site, which)
    producer, builder = draft.index.producer[tensor], site.builder(draft)
    if readers is None:
        earlier = draft.new_tensor(f"{tensor.name}_before", draft.fact(tensor))
        outputs = draft.current(producer).outputs
        draft.update(producer, outputs=tuple(earlier if t is tensor else t for t in outputs))
        if producer.domain and draft.fact(tensor).type.known:  # Inference may not know it.
            draft.declared[draft.index.home(producer).id][earlier.id] = Info.of(
                draft.fact(tensor).type
            )
        nodes = builder.finish(_apply(builder, earlier, new, attributes), [tensor])
    else:
        edges = [node for node in draft.index.readers.get(tensor, ()) if node in readers]
        if not edges:
            raise EditError(f"the reader does not read {tensor.name!r}. See consumers().")
        result, nodes = _build(builder, tensor, new, attributes)
        for node in edges:
            for at in (at for at, read in enumerate(node.inputs) if read is tensor):
                draft.set_input(node, at, result)
    draft.behind[producer.id] += nodes
    draft.rewrites.append(Rewrite((), tuple(nodes)))


def _chosen_output(draft: Draft, site: Site, which: int | str | None) -> Tensor:
    outputs = {at: tensor for at, tensor in enumerate(site.outputs) if tensor}
    if which is None:
        chosen = [t for t in outputs.values() if draft.index.is_used(t)] or [*outputs.values()][:1]
    else:
        chosen = [tensor for at, tensor in outputs.items() if which in (at, tensor.name)]
    if len(chosen) != 1:
        shown = ", ".join(f"{at}: {tensor.name!r}" for at, tensor in outputs.items())
        raise EditError(f"it is unclear which output is meant ({shown}). Choose one with output=.")
    return chosen[0]


def _apply(
    builder: Builder, tensor: Tensor, new: Replacement, attributes: Mapping[str, Any]
) -> Any:
    if isinstance(new, str):
        domain, op = split_kind(new)
        return builder.apply(op, builder.value(tensor), _domain=domain, **attributes)
    return builder.call(new, [builder.value(tensor)], attributes)


def _build(
    builder: Builder, tensor: Tensor, new: Replacement, attributes: Mapping[str, Any]
) -> tuple[Tensor, list[Node]]:
    result = builder.tensor_of(_apply(builder, tensor, new, attributes), like=tensor)
    return result, builder.needed({result: result})
