"""Topological order and cycles, without recursion."""

import heapq
import itertools
from collections.abc import Sequence

from surgery.graph.structure import Node


def is_sorted(nodes: Sequence[Node]) -> bool:
    later = {tensor for node in nodes for tensor in node.outputs if tensor}
    for node in nodes:
        if not later.isdisjoint(node.reads if node.bodies else node.inputs):
            return False
        later.difference_update(node.outputs)
    return True


def _consumers(nodes: Sequence[Node]) -> list[list[int]]:
    """Return each node's consumers, as positions, with one entry per edge."""
    made_by = {tensor: at for at, node in enumerate(nodes) for tensor in node.outputs if tensor}
    producers = [[made_by[t] for t in node.reads if t in made_by] for node in nodes]
    consumers: list[list[int]] = [[] for _ in nodes]
    for at, sources in enumerate(producers):
        for source in sources:
            consumers[source].append(at)
    return consumers


def sort(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """Sort stably. Nodes on a cycle, or after one, come last in their present order."""
    if is_sorted(nodes):
        return tuple(nodes)
    order, stuck = stable_order(_consumers(nodes))
    return tuple(nodes[at] for at in (*order, *stuck))


def stable_order(consumers: Sequence[Sequence[int]]) -> tuple[list[int], list[int]]:
    """Return positions in topological order, and then those that a cycle keeps waiting."""
    waiting = [0] * len(consumers)
    for consumer in itertools.chain.from_iterable(consumers):
        waiting[consumer] += 1
    ready = [at for at, count in enumerate(waiting) if not count]
    order = []
    while ready:
        order.append(at := heapq.heappop(ready))
        for consumer in consumers[at]:
            waiting[consumer] -= 1
            if not waiting[consumer]:
                heapq.heappush(ready, consumer)
    return order, [at for at, count in enumerate(waiting) if count]


def cycles(nodes: Sequence[Node]) -> list[list[Node]]:
    """Return cycles that share no node, each in the order that data flows around it."""
    if is_sorted(nodes):
        return []
    consumers = _consumers(nodes)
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
