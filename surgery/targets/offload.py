"""Where each node of a model runs on a target, and why."""

from dataclasses import dataclass

from surgery.display import Report
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.structure import Graph, Node
from surgery.targets.partitioning import PARTITIONERS
from surgery.targets.properties import Subject
from surgery.targets.target import Objection, Target
from surgery.wording import counted, tallied

SUBGRAPH_LIMIT = "subgraph-limit"


class Flagged(NodeView):
    """A node that falls back or is uncertain, with the `reason`."""

    def __init__(self, graph: Graph, node: Node, objection: Objection) -> None:
        super().__init__(graph, node)
        self.reason, self.cause = objection.reason, objection.cause

    @property
    def refused(self) -> bool:
        """False for a node that the target supports but has no subgraph left for."""
        return self.cause != SUBGRAPH_LIMIT

    def __repr__(self) -> str:
        return f"<{self._node.label}: {self.reason}>"


@dataclass(frozen=True, repr=False, eq=False)
class Offload(Report):
    """Top-level nodes, Constants aside. Uncertain ones count as offloaded."""

    graph: Graph
    target: Target
    subgraphs: list[list[NodeView]]
    fallback: list[Flagged]
    uncertain: list[Flagged]

    @property
    def offloaded(self) -> int:
        """How many nodes run on the accelerator."""
        return sum(map(len, self.subgraphs))

    @property
    def total(self) -> int:
        """How many nodes there are."""
        return self.offloaded + len(self.fallback)

    @property
    def basis(self) -> str:
        """What the placement rests on."""
        return "predicted from documents"

    @property
    def summary(self) -> str:
        """The counts, in one line."""
        doubts = f" ({len(self.uncertain):,} uncertain)" if self.uncertain else ""
        subgraphs = counted(len(self.subgraphs), "subgraph")
        return f"{subgraphs}, {self.offloaded:,} of {self.total:,} nodes offloaded{doubts}"

    def __str__(self) -> str:
        lines = [f"{self.target.name}: {self.summary}, {self.basis}"]
        for heading, nodes in (("CPU fallback", self.fallback), ("uncertain", self.uncertain)):
            for reason, group in by_reason(nodes):
                lines.append(f"  {heading}: {tallied((n.op for n in group), 3)}: {reason}")
        return "\n".join(lines)


def by_reason(nodes: list[Flagged]) -> list[tuple[str, list[Flagged]]]:
    """Group nodes that share an operator and a reason: most first, and the subgraph limit last."""
    groups: dict[tuple[bool, str, str], list[Flagged]] = {}
    for node in nodes:
        capped = not node.refused
        groups.setdefault((capped, "" if capped else node.op, node.reason), []).append(node)
    ranked = sorted(groups.items(), key=lambda item: (item[0][0], -len(item[1])))
    return [(key[2], group) for key, group in ranked]


def predict(graph: Graph, target: Target) -> Offload:
    index, analysis = index_of(graph), analysis_of(graph)
    nodes = [node for node in graph.main.nodes if node.kind != "Constant"]
    judged = ((node, target.objection(Subject(index, analysis, node))) for node in nodes)
    objections = {node: objection for node, objection in judged if objection}
    accepted = {node for node in nodes if node not in objections or objections[node].uncertain}
    groups = PARTITIONERS[target.partitioner](index, nodes, accepted)
    limit = target.limits.get("subgraphs", len(groups))
    capped = Objection(SUBGRAPH_LIMIT, f"supported, but past the limit of {limit} subgraphs")
    objections.update({node: capped for group in groups[limit:] for node in group})
    flagged = [(Flagged(graph, n, objections[n]), objections[n]) for n in nodes if n in objections]
    return Offload(
        graph,
        target,
        [[NodeView(graph, node) for node in group] for group in groups[:limit]],
        [node for node, objection in flagged if not objection.uncertain],
        [node for node, objection in flagged if objection.uncertain],
    )
