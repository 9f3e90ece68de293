"""Removes the nodes that nothing needs, and those that repeat another."""

from collections.abc import Callable, Hashable

from surgery.editing.committing import commit
from surgery.editing.draft import Draft
from surgery.editing.pairing import settings
from surgery.graph import schemas
from surgery.graph.index import RANDOM, constant_weight
from surgery.graph.structure import Body, Graph, Node, Tensor
from surgery.graph.symbolic import is_tracked
from surgery.rules.applying import Pass, Rewritten
from surgery.rules.folding import can_hold

DEAD = Pass("drop-dead-code", "Nothing, as no node reads it.")
DUPLICATE = Pass("merge-duplicates", "Nothing, as another node computes the same.")
STORED = Pass("store-constants", "An initializer.")
# Quantisers give each reader a DequantizeLinear of its own on purpose.
_NEVER_MERGED = {"DequantizeLinear", "QuantizeLinear", "Dropout", *RANDOM}


def without_dead_code(graph: Graph, allowed: Callable[[Node], bool]) -> Rewritten | None:
    """Also turns Constant nodes into initializers. The commit removes what the dead alone read."""
    draft, makers = Draft(graph), []
    index = draft.index
    for node in filter(allowed, index.nodes.values()):
        weight = constant_weight(node)
        if not any(map(index.is_used, node.writes)) and node.kind == node.op:
            makers.append(DEAD)
        elif weight and not weight.sparse and can_hold(draft, index.home(node), node.writes[0]):
            draft.weights[index.home(node).id][node.writes[0]] = weight
            makers.append(STORED)
        else:
            continue
        draft.rewrite([node], [])
    listed = {port.tensor for port in graph.main.inputs if graph.ir_version >= 4}
    draft.maybe_orphans += [
        t for t in index.initializers if not index.is_used(t) and t not in listed
    ]
    changes = makers or draft.maybe_orphans
    return Rewritten(commit(draft, "drop dead code"), makers) if changes else None


def without_duplicates(graph: Graph, allowed: Callable[[Node], bool]) -> Rewritten | None:
    draft = Draft(graph)
    for body in draft.index.bodies.values():
        _merge(draft, body, allowed)
    makers = [DUPLICATE] * len(draft.rewrites)
    return Rewritten(commit(draft, "merge duplicates"), makers) if makers else None


def _merge(draft: Draft, body: Body, allowed: Callable[[Node], bool]) -> None:
    index, seen = draft.index, dict[Hashable, list[Node]]()

    def source(tensor: Tensor | None) -> Hashable:
        weight = index.initializers.get(tensor) if tensor else None
        if weight and is_tracked(weight.type) and not weight.sparse:
            return weight.type, weight.array().tobytes()
        return weight or (tensor and draft.aliases.get(tensor, tensor))

    for node in body.nodes:
        plain = node.kind == node.op and not node.bodies and not index.callee(node)
        if not plain or node.op in _NEVER_MERGED or node.op == "Constant" or not allowed(node):
            continue
        inputs = tuple(map(source, node.inputs))
        either_way = node.op in schemas.COMMUTATIVE and len(inputs) == 2
        key = node.op, frozenset(inputs) if either_way else inputs, tuple(map(bool, node.outputs))
        alike = seen.setdefault(key, [])
        first = next(
            (n for n in alike if settings(draft.graph, n) == settings(draft.graph, node)), None
        )
        if first is None or not index.exits.keys().isdisjoint(node.writes):
            alike.append(node)
            continue
        draft.rewrite([node], [])
        for old, new in zip(node.writes, first.writes, strict=True):
            draft.bypass(old, new)
