"""Topological order and cycles, without recursion."""

import heapq
from collections.abc import Sequence

from surgery.graph.structure import Node


def is_sorted(nodes: Sequence[Node]) -> bool:
    later = {tensor for node in nodes for tensor in node.outputs if tensor}
    for node in nodes:
        if not later.isdisjoint(node.reads if node.bodies else node.inputs):
            return False
        later.difference_update(node.outputs)
    return True


def dependencies(nodes: Sequence[Node]) -> tuple[list[list[int]], list[list[int]]]:
    """Return each node's producers and consumers, as positions, with one entry per edge."""
    made_by = {tensor: at for at, node in enumerate(nodes) for tensor in node.outputs if tensor}
    producers = [[made_by[t] for t in node.reads if t in made_by] for node in nodes]
    consumers: list[list[int]] = [[] for _ in nodes]
    for at, sources in enumerate(producers):
        for source in sources:
            consumers[source].append(at)
    return producers, consumers


def sort(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """Sort stably. Nodes on a cycle, or after one, come last in their present order."""
    if is_sorted(nodes):
        return tuple(nodes)
    producers, consumers = dependencies(nodes)
    waiting = [len(sources) for sources in producers]
    ready = [at for at, count in enumerate(waiting) if not count]
    order = []
    while ready:
        order.append(at := heapq.heappop(ready))
        for consumer in consumers[at]:
            waiting[consumer] -= 1
            if not waiting[consumer]:
                heapq.heappush(ready, consumer)
    order += [at for at, count in enumerate(waiting) if count]
    return tuple(nodes[at] for at in order)


def cycles(nodes: Sequence[Node]) -> list[list[Node]]:
    """Return cycles that share no node, each in the order that data flows around it."""
    if is_sorted(nodes):
        return []
    _, consumers = dependencies(nodes)
    found: list[list[Node]] = []
    seen: set[int] = set()
    for start in range(len(nodes)):
        if start in seen:
            continue
        seen.add(start)
        path, depth_of = [(start, iter(consumers[start]))], {start: 0}
        while path:
            following = next(path[-1][1], None)
            if following is None:
                depth_of.pop(path.pop()[0], None)
            elif following in depth_of:
                members = [at for at, _ in path[depth_of[following] :]]
                found.append([nodes[at] for at in members])
                depth_of.clear()
            elif following not in seen:
                seen.add(following)
                depth_of[following] = len(path)
                path.append((following, iter(consumers[following])))
    return found
