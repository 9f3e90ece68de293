"""Lays candidate rewrites side by side in one graph, so that a target judges them all at once."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from surgery.editing.building import ExactDraft, Value
from surgery.editing.draft import Draft
from surgery.errors import TargetError
from surgery.graph.index import index_of
from surgery.graph.lineage import Version
from surgery.graph.structure import Body, Graph, Info, Node, Port, Tensor
from surgery.repair.simplifying import folded
from surgery.repair.trail import Limits, Trail
from surgery.rules.applying import Built, Use, built
from surgery.targets.placing import objections_of
from surgery.targets.target import Objection, Target


class Probe(NamedTuple):
    """`made` has the nodes of each use that did not decline."""

    graph: Graph
    made: dict[int, list[Node]]  # By the use's key.
    objections: dict[Node, Objection]


def probes(graph: Graph, uses: dict[int, Use], target: Target) -> list[Probe]:
    """A real compiler may fail on one candidate. The others are then tried in halves."""
    draft, made, results = ExactDraft(graph), {}, []
    for key, use in uses.items():
        if isinstance(done := built(draft, use), Built):
            own = [x.tensor for x in done.results if isinstance(x, Value)]
            made[key] = done.builder.needed({tensor: tensor for tensor in own})
            results += own
    probe = _alone(draft, [node for nodes in made.values() for node in nodes], results, target)
    index = index_of(probe)
    left = {
        key: [index.nodes[n.id] for n in nodes if n.id in index.nodes]
        for key, nodes in made.items()
    }
    try:
        return [Probe(probe, left, objections_of(probe, target) if any(left.values()) else {})]
    except TargetError:
        keys, half = list(made), len(made) // 2
        halves = (keys[:half], keys[half:]) if half else ()
        return [p for part in halves for p in probes(graph, {k: uses[k] for k in part}, target)]


def _alone(draft: Draft, nodes: Sequence[Node], results: list[Tensor], target: Target) -> Graph:
    """What the nodes read becomes an input or a weight, and their constant parts are folded."""
    made = {tensor for node in nodes for tensor in node.writes}
    read = dict.fromkeys(t for node in nodes for t in node.reads if t not in made)
    weights = {tensor: weight for tensor in read if (weight := draft.weight_of(tensor))}

    def ports(tensors: list[Tensor]) -> tuple[Port, ...]:
        return tuple(Port(t, Info.of(draft.fact(t).type)) for t in dict.fromkeys(tensors))

    inputs, outputs = [t for t in read if t not in weights], [t for t in results if t in made]
    if target.compiler is None:  # Profiles have rules about a model's own inputs and outputs.
        feeds = {port.tensor for port in draft.graph.main.feeds}
        twins = {
            t: draft.new_tensor(t.name, draft.fact(t)) for t in inputs + outputs if t not in feeds
        }
        before = [Node("Identity", (twins[t],), (t,)) for t in inputs if t in twins]
        nodes = [
            *before,
            *nodes,
            *(Node("Identity", (t,), (twins[t],)) for t in dict.fromkeys(outputs)),
        ]
        inputs, outputs = ([twins.get(t, t) for t in side] for side in (inputs, outputs))
    body = Body(tuple(nodes), ports(inputs), ports(outputs), weights)
    old = draft.graph
    needs = {d: v for imports in draft.imports.values() for d, v in imports.items()}
    graph = dataclasses.replace(
        old, main=body, opsets=needs | dict(old.opsets), ir_version=max(4, old.ir_version)
    )
    return folded(Trail.at(Version(graph)), Limits()).graph
