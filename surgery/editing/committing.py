"""Turns a draft into a new graph, or refuses it: an edit applies wholly and adds no problem."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

from surgery.editing.draft import Draft
from surgery.editing.rebuilding import Rebuilder
from surgery.editing.tidying import inputs_at_any_depth, without_orphans, without_shadowing
from surgery.errors import EditError
from surgery.graph.analysis import Analysis, analysis_of
from surgery.graph.index import index_of
from surgery.graph.lineage import Change, Feed
from surgery.graph.problems import problems_of
from surgery.graph.structure import Function, Graph, Node, Port, Tensor
from surgery.graph.types import Type
from surgery.wording import listed


class Edited(NamedTuple):
    graph: Graph
    change: Change

    def mapping_feeds(self, complete_feed: Callable[[Feed], Feed]) -> "Edited":
        return Edited(self.graph, dataclasses.replace(self.change, complete_feed=complete_feed))


def commit(draft: Draft, action: str, *, change_outputs: bool = False) -> Edited:
    """`action` finishes the sentence "Cannot ...", for a refusal."""
    rebuilder = Rebuilder(draft)
    graph = without_orphans(rebuilder.graph(), _suspects(draft, rebuilder), draft.index)
    graph = without_shadowing(graph, draft.index)
    change = Change(tuple(draft.rewrites), rebuilder.successors)
    return checked(draft.parent, Edited(graph, change), action, change_outputs=change_outputs)


def checked(parent: Graph, edited: Edited, action: str, *, change_outputs: bool) -> Edited:
    """Refuse new faults, then bring declared types in line with the new ones."""
    graph = edited.graph
    known = {subject for fault in problems_of(parent) for subject in fault.subjects}
    for fault in problems_of(graph):
        if known.isdisjoint(fault.subjects):
            raise EditError(f"Cannot {action}, as the result would be invalid. {fault.cause}")
    analysis = analysis_of.remember(graph, Analysis(graph, parent))
    _refuse_type_errors(parent, edited, action)
    retyped = set(analysis.retyped)
    for tensor, was, now in _retyped_outputs(parent, edited):
        if was.conflicts(now) and not change_outputs:
            raise EditError(
                f"Cannot {action}: the output {tensor.name!r} would change from {was} to {now}. "
                "Pass change_outputs=True if that is what you want."
            )
        retyped.add(tensor)
    if retyped:
        graph = _redeclared(graph, retyped, change_outputs)
        analysis_of.remember(graph, analysis)
    return Edited(graph, edited.change)


def _retyped_outputs(parent: Graph, edited: Edited) -> Iterator[tuple[Tensor, Type, Type]]:
    """Yield the model's changed outputs, and a nested graph's if the node holding it hides that.

    An If whose branches come to disagree, for one, merely has an output of unknown shape.
    """
    before, after = analysis_of(parent), analysis_of(edited.graph)
    old_bodies, index = index_of(parent).bodies, index_of(edited.graph)
    for key, body in index.bodies.items():
        holder = index.owner.get(key)
        shows = isinstance(holder, Node) and any(
            before.type(t).conflicts(after.type(t)) for t in holder.writes
        )
        if key not in old_bodies or isinstance(holder, Function) or shows:
            continue
        earlier = {edited.change.successors.get(t.id, t.id): t for t, _ in old_bodies[key].outputs}
        for tensor, _ in body.outputs:
            if tensor.id in earlier and before.type(earlier[tensor.id]) != after.type(tensor):
                yield tensor, before.type(earlier[tensor.id]), after.type(tensor)


def _suspects(draft: Draft, rebuilder: Rebuilder) -> set[int]:
    """Return the ids of tensors that may have lost their last reader."""
    old_nodes = [draft.index.nodes[node_id] for node_id in draft.updated]
    tensors = [tensor for node in old_nodes for tensor in inputs_at_any_depth(node)]
    tensors += draft.maybe_orphans
    for body_id, fields in draft.body_fields.items():
        if "outputs" in fields:
            tensors += [port.tensor for port in draft.index.bodies[body_id].outputs]
    return {rebuilder.successors.get(tensor.id, tensor.id) for tensor in tensors}


def _refuse_type_errors(parent: Graph, edited: Edited, action: str) -> None:
    errors, nodes = analysis_of(edited.graph).errors, index_of(edited.graph).nodes
    excused = set(analysis_of(parent).errors)
    for old, new in edited.change.rewrites:
        if any(node.id in excused for node in old):
            excused.update(node.id for node in new)
    broken = [nodes[key] for key in errors if key in nodes and key not in excused]
    if broken:
        others = f" It also breaks {listed(node.label for node in broken[1:])}." * (len(broken) > 1)
        raise EditError(
            f"Cannot {action}, as {broken[0].label} would break: {errors[broken[0].id]}.{others} "
            "Keep the type and shape that it needs, or change that node in the same edit."
        )


def _redeclared(graph: Graph, retyped: set[Tensor], change_outputs: bool) -> Graph:
    draft = Draft(graph)

    def inferred(tensor: Tensor, declared: Type) -> Type:
        kind = draft.analysis.type(tensor)
        return kind if kind.known else Type(declared.dtype, kind.shape, declared.container)

    def port(old: Port, needs_rank: bool) -> Port:
        if old.tensor not in retyped or not old.info.type.known:
            return old
        kind = inferred(old.tensor, old.info.type)
        if needs_rank and kind.shape is None and old.info.type.shape is not None:
            kind = kind._replace(shape=(None,) * len(old.info.type.shape))
        return Port(old.tensor, old.info.retyped(kind))

    by_id = {tensor.id: tensor for tensor in retyped}
    for body in draft.index.bodies.values():
        for key in by_id.keys() & body.declared.keys():
            info = body.declared[key]
            draft.declared[body.id][key] = info.retyped(inferred(by_id[key], info.type))
        is_main = body is graph.main
        if not is_main:
            draft.body_fields[body.id]["inputs"] = tuple(port(p, False) for p in body.inputs)
        if change_outputs or not is_main:
            draft.body_fields[body.id]["outputs"] = tuple(port(p, is_main) for p in body.outputs)
    return Rebuilder(draft).graph()
