"""Resolves what a user lists for a target: nodes to deny or allow, and a detector's heads."""

import re
from collections.abc import Sequence
from typing import Any

from surgery.editing.finding import filter_nodes, matching_names
from surgery.editing.matching import match
from surgery.editing.patterns import Pattern
from surgery.errors import TargetError, did_you_mean
from surgery.graph import walking
from surgery.graph.index import index_of
from surgery.graph.schemas import first_versions
from surgery.graph.structure import Graph, Node


def compiler_name(node: Node) -> str:
    """Compilers call an unnamed node after its first output."""
    return node.name or next((tensor.name for tensor in node.writes), "")


def listed_nodes(graph: Graph, entries: Sequence[Any]) -> set[Node]:
    """An entry is an operator, a node's name or a glob or regex of it, or a pattern."""
    nodes = index_of(graph).nodes.values()
    found: set[Node] = set()
    for entry in entries:
        if isinstance(entry, Pattern):
            found.update(node for site in match(graph, entry).sites for node in site.nodes)
            continue
        names = matching_names(entry, set(map(compiler_name, nodes)))
        found.update(node for node in nodes if compiler_name(node) in names)
        if not isinstance(entry, re.Pattern):
            found.update(filter_nodes(graph, nodes, entry))
    return found


def stopped_nodes(graph: Graph, kind: str) -> list[Node]:
    """Return the nodes of one operator, and all that depend on them."""
    index = index_of(graph)
    own = [node for node in index.nodes.values() if node.kind == kind]
    return [*own, *walking.downstream(index, [tensor for node in own for tensor in node.writes])]


def idle_entries(graph: Graph, entries: Sequence[Any]) -> list[str]:
    """Return the names that match no node, which may be mistakes. An operator may be absent."""
    names = (entry for entry in entries if isinstance(entry, str) and entry not in first_versions())
    return [name for name in names if not listed_nodes(graph, [name])]


def detection_nodes(graph: Graph, heads: Sequence[str]) -> set[Node]:
    """Return the post-processing after a detector's heads, which are tensors or nodes.

    Outputs that owe nothing to any head stay with the backbone.
    """
    if not heads:
        return set()
    index, by_name = index_of(graph), {node.name: node.writes for node in graph.main.nodes}
    by_name |= {tensor.name: [tensor] for node in graph.main.nodes for tensor in node.writes}
    for head in (head for head in heads if head not in by_name):
        raise TargetError(
            f"The head {head!r} is no node or tensor of this model.{did_you_mean(head, by_name)}"
        )
    tensors = [tensor for head in heads for tensor in by_name[head]]
    after = {tensor for node in walking.downstream(index, tensors) for tensor in node.writes}
    unrelated = [tensor for tensor, _ in graph.main.outputs if tensor not in after]
    return set(graph.main.nodes).difference(walking.upstream(index, [*tensors, *unrelated]))
