"""Computes ahead of time what depends on no input, or only on shapes that are known."""

import dataclasses
from collections.abc import Callable, Collection, Iterable

import numpy as np

from surgery.editing.committing import commit
from surgery.editing.draft import Draft
from surgery.errors import RunError
from surgery.graph import walking
from surgery.graph.index import RANDOM, constant_weight, index_of
from surgery.graph.lineage import Rewrite
from surgery.graph.proven import proven_analysis_of
from surgery.graph.structure import Body, Graph, Node, Port, Reference, Tensor
from surgery.graph.types import known_sum, numpy_dtype
from surgery.graph.weights import Weight
from surgery.rules.applying import Pass, Rewritten
from surgery.runtime.sessions import Part, Session

FOLDING = Pass("fold-constants", "Its result, computed ahead of time.")
_LEAST_GROWTH_BYTES, _GROWTH_SHARE = 1 << 16, 0.01
_MOST_COMPUTED_BYTES = 1 << 28
_MOST_TRIFLING_BYTES = 256  # About what the node itself takes in the file.
_NEVER = {"DequantizeLinear", "Dropout", *RANDOM}


def foldable(graph: Graph, allowed: Callable[[Node], bool]) -> list[Node]:
    """Return the nodes whose results are the same in every run, Constants aside."""
    index, analysis = index_of(graph), proven_analysis_of(graph)
    known, found = set(index.initializers), []
    for node in index.nodes.values():
        if constant_weight(node):
            known.update(node.writes)
        elif node.kind == node.op and node.op not in _NEVER and not node.bodies and allowed(node):
            computable = known.issuperset(node.reads) and _is_affordable(graph, node)
            if node.writes and (
                computable or all(analysis.fact(t).is_constant for t in node.writes)
            ):
                known.update(node.writes)
                found.append(node)
    return found


def _is_affordable(graph: Graph, node: Node) -> bool:
    """A size that is still unknown may be huge, unless the node reads only stored constants."""
    index = index_of(graph)
    if index.callee(node) or any(isinstance(a.value, Reference) for a in node.attributes):
        return False
    size = known_sum(proven_analysis_of(graph).type(tensor).nbytes for tensor in node.writes)
    return all(map(index.constant, node.reads)) if size is None else size <= _MOST_COMPUTED_BYTES


def folded(graph: Graph, nodes: Collection[Node]) -> Rewritten | None:
    """Store what `foldable` nodes give, as far as the file grows by no more than 1% or 64 kB."""
    index, draft = index_of(graph), Draft(graph)
    chosen = _within_allowance(graph, nodes)
    wanted = [t for node in chosen for t in node.writes if _is_read_outside(graph, t, chosen)]
    results = _computed(graph, wanted)
    for node in chosen:
        needed = [tensor for tensor in node.writes if _is_read_outside(graph, tensor, chosen)]
        idle = (
            node.op == "Identity"
            and node.writes[0] in index.exits
            and index.constant(node.reads[0])
        )
        if needed and not idle and all(tensor in results for tensor in needed):
            draft.rewrite([node], [])
            for tensor in filter(index.is_used, node.writes):
                if tensor in results:
                    store(draft, index.home(node), tensor, results[tensor])
    if not draft.rewrites:
        return None
    edited = commit(draft, "fold constants")
    # Those that only fed the stored ones went as orphans, and belong in the record too.
    gone = [Rewrite((node,), ()) for node in chosen if node.id not in index_of(edited.graph).nodes]
    change = dataclasses.replace(edited.change, rewrites=tuple(gone))
    return Rewritten(edited._replace(change=change), [FOLDING] * len(gone))


def store(draft: Draft, body: Body, tensor: Tensor, weight: Weight) -> None:
    """Make a tensor whose node is gone a constant, under its own name where that is possible."""
    if can_hold(draft, body, tensor):
        draft.weights[body.id][tensor] = weight
        draft.maybe_orphans.append(tensor)
    else:
        draft.bypass(tensor, draft.constant(body, weight, f"{tensor.name}_value"))


def can_hold(draft: Draft, body: Body, tensor: Tensor) -> bool:
    """Say whether a tensor can be an initializer of its body."""
    index = draft.index
    nested_before_ir4 = draft.graph.ir_version < 4 and body is not index.main
    return not (tensor in index.exits or index.function_of(body) or nested_before_ir4)


def _is_read_outside(graph: Graph, tensor: Tensor, nodes: Collection[Node]) -> bool:
    """A node with several results goes whole, so all of those count that are read at all."""
    index = index_of(graph)
    readers = index.readers.get(tensor, ())
    several = readers and len(index.producer[tensor].writes) > 1
    return bool(several) or tensor in index.exits or any(n not in nodes for n in readers)


def _within_allowance(graph: Graph, nodes: Collection[Node]) -> dict[Node, None]:
    """From the last node back, leave out those whose results outgrow the weights that they free."""
    index = index_of(graph)
    size = sum(weight.nbytes for weight in index.all_weights()) if nodes else 0
    allowance = max(_LEAST_GROWTH_BYTES, _GROWTH_SHARE * size)
    chosen, freed = dict.fromkeys(walking.in_graph_order(index, nodes)), dict[Tensor, float]()

    def share(tensor: Tensor) -> float:
        weight = index.constant(tensor)
        stored = freed.get(tensor, weight.nbytes if weight else 0)
        readers = index.readers[tensor]
        return stored / len(readers) if all(reader in chosen for reader in readers) else 0

    for node in chosen:
        freed |= dict.fromkeys(node.writes, sum(map(share, node.reads)) / len(node.writes))
    for node in reversed(list(chosen)):
        stored = (t for t in node.writes if _is_read_outside(graph, t, chosen))
        growth = sum((proven_analysis_of(graph).type(t).nbytes or 0) - freed[t] for t in stored)
        if growth > max(allowance, _MOST_TRIFLING_BYTES):
            del chosen[node]
        else:
            allowance -= max(growth, 0)
    return chosen


def _computed(graph: Graph, tensors: list[Tensor]) -> dict[Tensor, Weight]:
    """Tiny values come from the analysis, and others from onnxruntime. Some may be missing."""
    index, analysis = index_of(graph), proven_analysis_of(graph)
    results = {t: weight for t in tensors if (weight := index.constant(t))}
    facts = {t: analysis.fact(t) for t in tensors if t not in results}
    results |= {t: Weight.of(fact.array()) for t, fact in facts.items() if fact.is_constant}
    if rest := [tensor for tensor in tensors if tensor not in results]:
        together = _run(graph, rest)
        for some in [together] if together else (_run(graph, [tensor]) for tensor in rest):
            results |= some
    return results


def _run(graph: Graph, tensors: list[Tensor]) -> dict[Tensor, Weight]:
    nodes, weights = _sources(graph, tensors)
    body = Body(tuple(nodes), (), tuple(map(Port, tensors)), weights)
    alone = dataclasses.replace(graph, main=body, functions=(), ir_version=max(4, graph.ir_version))
    try:
        arrays = Session(Part(alone, tensors)).run({})
    except RunError:
        return {}
    found = zip(tensors, arrays, strict=True)
    return {
        t: Weight.of(x)
        for t, x in found
        if isinstance(x, np.ndarray) and _is_as_foreseen(graph, t, x)
    }


def _is_as_foreseen(graph: Graph, tensor: Tensor, array: np.ndarray) -> bool:
    kind = proven_analysis_of(graph).type(tensor)
    small = kind.sizes is not None or array.nbytes <= _LEAST_GROWTH_BYTES
    return small and bool(kind.dtype) and array.dtype == numpy_dtype(kind.dtype)


def _sources(graph: Graph, tensors: Iterable[Tensor]) -> tuple[list[Node], dict[Tensor, Weight]]:
    index, analysis = index_of(graph), proven_analysis_of(graph)
    nodes, weights, pending = set[Node](), {}, list(tensors)
    while pending:
        fact = analysis.fact(tensor := pending.pop())
        node = index.producer.get(tensor)
        if weight := index.constant(tensor):
            weights[tensor] = weight
        elif fact.is_constant:
            weights[tensor] = Weight.of(fact.array())
        elif node and node not in nodes:
            nodes.add(node)
            pending += node.reads
    made = {tensor for node in nodes for tensor in node.writes}
    return walking.in_graph_order(index, nodes), {t: w for t, w in weights.items() if t not in made}
