"""What differs between two versions."""

from dataclasses import dataclass

from surgery.display import Report
from surgery.graph.index import index_of
from surgery.graph.inspection import NodeView
from surgery.graph.lineage import Version
from surgery.wording import tallied


@dataclass(frozen=True, repr=False)
class Diff(Report):
    added: list[NodeView]
    removed: list[NodeView]

    def __str__(self) -> str:
        parts = {"removed": self.removed, "added": self.added}
        lines = [f"{verb} {tallied(n.op for n in nodes)}" for verb, nodes in parts.items() if nodes]
        return "; ".join(lines) or "no difference"


def diff(before: Version, after: Version) -> Diff:
    old, new = index_of(before.graph).nodes, index_of(after.graph).nodes
    return Diff(
        [NodeView(after.graph, node) for key, node in new.items() if key not in old],
        [NodeView(before.graph, node) for key, node in old.items() if key not in new],
    )
