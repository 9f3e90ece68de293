"""The chores after an edit: remove what it orphaned, and keep names from shadowing each other."""

import dataclasses
from collections import Counter
from collections.abc import Iterable

from onnx import TensorAnnotation

from surgery.editing.draft import Draft
from surgery.editing.rebuilding import Rebuilder
from surgery.graph.index import Index, index_of
from surgery.graph.structure import Body, Graph, Node, Tensor


def without_orphans(graph: Graph, suspects: set[int], before: Index) -> Graph:
    """Remove the suspected tensors that nothing reads, and then what only they needed."""
    index = index_of(graph)
    uses = Counter([t.id for node in index.nodes.values() for t in node.inputs if t])
    uses.update(tensor.id for tensor in index.exits)
    uses.update(_annotated_parameters(index))
    pending = [tensor_id for tensor_id in suspects if not uses[tensor_id]]
    if pending:
        draft = Draft(graph)
        weights = {t.id: (body, t) for body in index.bodies.values() for t in body.weights}
        producers = {tensor.id: node for tensor, node in index.producer.items()}
        while pending:
            node = producers.get(tensor_id := pending.pop())
            if tensor_id in weights:
                body, tensor = weights[tensor_id]
                draft.weights[body.id][tensor] = None
            elif node and node.id not in draft.updated and not any(uses[t.id] for t in node.writes):
                inside = (
                    inner for body in node.bodies for each in body.walk() for inner in each.nodes
                )
                leaving = [node, *(inner for inner in inside if inner.id not in draft.updated)]
                draft.drop(leaving)
                released = [tensor.id for gone in leaving for tensor in gone.inputs if tensor]
                uses.subtract(released)
                pending += [freed for freed in released if not uses[freed]]
        if draft.updated or draft.weights:
            graph = Rebuilder(draft).graph()
    return without_uncalled_functions(graph, before)


def inputs_at_any_depth(node: Node) -> list[Tensor]:
    inputs = [tensor for tensor in node.inputs if tensor]
    for body in node.bodies:
        inputs += [tensor for inner in body.nodes for tensor in inputs_at_any_depth(inner)]
    return inputs


def _annotated_parameters(index: Index) -> Iterable[int]:
    for body in index.bodies.values():
        entries = map(TensorAnnotation.FromString, body.annotations)
        names = {pair.value for entry in entries for pair in entry.quant_parameter_tensor_names}
        if names:
            yield from (tensor.id for tensor in body.weights if tensor.name in names)


def without_uncalled_functions(graph: Graph, before: Index) -> Graph:
    while graph.functions:
        calls = index_of(graph).calls
        kept = tuple(f for f in graph.functions if f.key in calls or f.key not in before.calls)
        if kept == graph.functions:
            break
        graph = dataclasses.replace(graph, functions=kept)
    return graph


def without_shadowing(graph: Graph, before: Index) -> Graph:
    """Rename a nested tensor if the edit gave its name a meaning in the enclosing graph.

    Files connect by name, so otherwise the saved model would differ from the one in memory.
    """
    index = index_of(graph)
    if len(index.bodies) == 1 + len(index.functions):
        return graph
    harmless = {tensor.id for tensor, captures in _shadowing(before) if not captures}
    guilty = [t for t, captures in _shadowing(index) if captures or t.id not in harmless]
    if not guilty:
        return graph
    draft = Draft(graph)
    for tensor in guilty:
        draft.rename(tensor, draft.unique_name(tensor.name))
    return Rebuilder(draft).graph()


def _shadowing(index: Index) -> list[tuple[Tensor, bool]]:
    """List nested tensors named like an outer one, and whether their body reads that one too.

    Later outer tensors count as well, as onnxruntime may sort them first.
    """
    found = []

    def visit(body: Body, outer: list[tuple[set[str], Node]]) -> None:
        captured = {tensor.name for tensor in body.captured} if outer else set()
        for tensor in body.defined() if outer else ():
            holders = [holder for names, holder in outer if tensor.name in names]
            taken = any(tensor.name not in [t.name for t in holder.writes] for holder in holders)
            if taken or tensor.name in captured:
                found.append((tensor, tensor.name in captured))
        names = {tensor.name for tensor in body.defined()}
        for node in body.nodes:
            for inner in node.bodies:
                visit(inner, [*outer, (names, node)])

    for root in (index.main, *(function.body for function in index.functions.values())):
        visit(root, [])
    return found
