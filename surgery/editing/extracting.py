"""Cuts out the part of a model that lies between some tensors."""

import dataclasses
from collections.abc import Sequence

from surgery.editing.committing import Edited, checked
from surgery.editing.draft import Draft
from surgery.editing.interface import Probe, port_for
from surgery.editing.rebuilding import with_live_annotations
from surgery.editing.tidying import without_uncalled_functions
from surgery.errors import EditError
from surgery.graph import ordering
from surgery.graph.index import index_of
from surgery.graph.lineage import Change
from surgery.graph.structure import Graph, Info, Node, Port, Reference, Tensor
from surgery.graph.walking import upstream
from surgery.wording import listed


def extract(
    graph: Graph,
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
    probe: Probe,
) -> Edited:
    """The outputs may lie in a nested graph or a function, whose own inputs then need feeding."""
    inputs, outputs = (
        None if names is None else list(dict.fromkeys(map(index_of(graph).tensor, names)))
        for names in (input_names, output_names)
    )
    own_outputs = [port.tensor for port in graph.main.outputs]
    return extract_tensors(graph, inputs, own_outputs if outputs is None else outputs, probe)


def extract_tensors(
    graph: Graph, given: list[Tensor] | None, outputs: list[Tensor], probe: Probe
) -> Edited:
    draft, main, cuts = Draft(graph), graph.main, given or []
    index = draft.index
    if not outputs:
        raise EditError("Cannot extract a part with no outputs. Name at least one.")
    nodes = upstream(index, outputs, stop_at=set(cuts))
    _check_self_contained(nodes)
    read = dict.fromkeys([*(tensor for node in nodes for tensor in node.reads), *outputs])
    made = {tensor for node in nodes for tensor in node.writes}
    weights = {t: w for t, w in index.initializers.items() if t in read and t not in cuts}
    needed = [t for t in read if t not in made and t not in weights and t not in cuts]
    if given is not None and needed:
        raise EditError(
            f"Cannot extract that part: it also depends on {listed(repr(t.name) for t in needed)}. "
            "Add that to the inputs, or cut after it."
        )
    if unread := [tensor for tensor in cuts if tensor not in read]:
        body = index.defined_in.get(unread[0], main)
        place = "" if body is main else f", which lives inside {index.scope(body)}"
        raise EditError(
            f"Cannot extract that part: its outputs do not depend on {unread[0].name!r}{place}. "
            "Leave that out of the inputs."
        )
    order = {port.tensor: at for at, port in enumerate(main.inputs)}
    fed = cuts or sorted(needed, key=lambda tensor: order.get(tensor, len(order)))
    inputs = [port_for(draft, tensor, probe) for tensor in fed]
    inputs += [port for port in main.inputs if port.tensor in weights]
    if graph.ir_version < 4:
        inputs += [Port(t, Info.of(w.type)) for t, w in weights.items() if t not in order]
    homes = {main.id: main} | {index.home(node).id: index.home(node) for node in nodes}
    body = dataclasses.replace(
        main,
        nodes=ordering.sort([_not_defining(draft, node, cuts) for node in nodes]),
        inputs=tuple(inputs),
        outputs=tuple(port_for(draft, tensor, probe) for tensor in outputs),
        weights=weights,
        declared={k: v for home in homes.values() for k, v in home.declared.items() if k > 0},
    )
    opsets = index.opsets(index.defined_in.get(outputs[0], main))
    part = dataclasses.replace(graph, main=with_live_annotations(main, body), opsets=opsets)
    edited = Edited(without_uncalled_functions(part, index), Change())
    return checked(graph, edited, "extract that part", change_outputs=True)


def _not_defining(draft: Draft, node: Node, cuts: list[Tensor]) -> Node:
    """A node that is kept for one output may also make a tensor that is now an input."""
    if not any(tensor in cuts for tensor in node.outputs):
        return node
    spare = {
        t: draft.new_tensor(f"{t.name}_unread", draft.fact(t)) for t in node.writes if t in cuts
    }
    return dataclasses.replace(node, outputs=tuple(t and spare.get(t, t) for t in node.outputs))


def _check_self_contained(nodes: list[Node]) -> None:
    for node in nodes:
        for attribute in node.attributes:
            if attribute.proto.ref_attr_name and isinstance(attribute.value, Reference):
                raise EditError(
                    f"Cannot extract {node.label}: each call of its function sets its "
                    f"{attribute.name}. Give it a value first, with set()."
                )
