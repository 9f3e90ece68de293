"""Works out which weights can repair an edit."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from surgery.display import Report
from surgery.editing.counterparts import same_meaning
from surgery.editing.pairing import Pairing, edited_nodes
from surgery.graph import schemas, walking
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.lineage import Version
from surgery.graph.structure import Graph, Node, Tensor
from surgery.graph.types import is_float
from surgery.repair.healing.activations import Activation, activation_after
from surgery.repair.healing.layers import LINEAR, Layer, layer_of
from surgery.wording import counted, tallied

_STEPWISE = {"Ceil", "Floor", "Hardmax", "Round", "Sign"}


@dataclass(frozen=True, repr=False)
class HealPlan(Report):
    """`trainable` layers are refitted, `frozen` ones are left out, and `blocked` cannot be."""

    graph: Graph
    layers: list[Layer]
    activations: dict[int, Activation]  # By the id of the layer before each.
    counterparts: dict[int, Tensor]  # The teacher's tensors, by the ids of the student's.
    frozen: list[NodeView]
    blocked: dict[NodeView, str]

    def _views(self, nodes: list[Node]) -> list[NodeView]:
        return [NodeView(self.graph, node) for node in nodes if node.op != "Constant"]

    @property
    def trainable(self) -> list[NodeView]:
        """The layers that are refitted, in order."""
        return self._views([layer.node for layer in self.layers])

    @cached_property
    def forward(self) -> list[NodeView]:
        """The nodes that the outputs need, in the order that they run."""
        return self._views(
            walking.upstream(index_of(self.graph), (t for t, _ in self.graph.main.outputs))
        )

    @cached_property
    def backward(self) -> list[NodeView]:
        """The nodes between the trainable weights and the outputs, last first."""
        weights = [layer.node.reads[1] for layer in self.layers]
        reached = {node.id for node in walking.downstream(index_of(self.graph), weights)}
        return [node for node in reversed(self.forward) if node.id in reached]

    @cached_property
    def blockers(self) -> list[NodeView]:
        """The nodes of `backward` that give steps or integers, and so have no gradient."""
        kinds, skipped = analysis_of(self.graph), {"Shape", "Size", *schemas.RELABELLING}

        def blocks(node: Node) -> bool:
            ends = (
                [is_float(kinds.type(t).dtype) for t in side]
                for side in (node.reads[:1], node.writes)
            )
            return node.op in _STEPWISE or (
                [any(end) for end in ends] == [True, False] and node.op not in skipped
            )

        return [node for node in self.backward if blocks(node._node)]

    def __str__(self) -> str:
        reasons: dict[str, list[str]] = {}
        for node, reason in self.blocked.items():
            reasons.setdefault(reason, []).append(node.op)
        lines = [
            f"{counted(len(self.layers), 'layer')} to refit, {len(self.activations):,} of them "
            "ahead of a new activation",
            f"{len(self.backward):,} of {counted(len(self.forward), 'node')} lie between those and "
            "the outputs",
            f"frozen: {tallied(node.op for node in self.frozen)}" * bool(self.frozen),
            *(f"cannot refit {tallied(ops)}: {reason}" for reason, ops in reasons.items()),
            f"errors pass in steps through {tallied(n.op for n in self.blockers)}"
            * bool(self.blockers),
        ]
        return "\n  ".join(filter(None, lines))


def plan_of(
    teacher: Version, student: Version, frozen: Collection[int], freed: Collection[int]
) -> HealPlan:
    """By default, every layer after an edit, and the one just ahead of each new activation."""
    graph, pairing = student.graph, Pairing(teacher, student)
    index, old = index_of(graph), index_of(teacher.graph)
    later = same_meaning(pairing)
    counterparts = {
        new.id: was for was, new in later.items() if old.defined_in.get(was) is old.main
    }
    counterparts |= {was.id: was for was in counterparts.values() if later[was].id == was.id}
    edited = {top for node in edited_nodes(pairing) for top in index.top_level(node)}
    gone = {t for node in old.nodes.values() if node not in pairing.nodes for t in node.writes}
    gone -= old.fixed
    bereft = {now for was, now in pairing.nodes.items() if not gone.isdisjoint(was.reads)}
    after = edited | bereft
    after |= set(walking.downstream(index, [tensor for node in after for tensor in node.writes]))
    plan = HealPlan(graph, [], {}, counterparts, [], {})
    for node in (node for node in index.nodes.values() if node.kind in LINEAR):
        layer = layer_of(graph, node)
        if isinstance(layer, Layer) and layer.result.id not in counterparts:
            layer = "the original has no tensor that matches its result"
        activation = (
            activation_after(graph, layer, edited, counterparts)
            if isinstance(layer, Layer)
            else None
        )
        if not layer or not (node in after or activation or node.id in freed):
            continue
        if isinstance(layer, str):
            plan.blocked[NodeView(graph, node)] = layer
        elif node.id in frozen and node.id not in freed:
            plan.frozen.append(NodeView(graph, node))
        else:
            plan.layers.append(layer)
            plan.activations.update({node.id: activation} if activation else {})
    return plan
