"""Folds a large graph into few enough boxes to read, by name scope and then by partition."""

import heapq
import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from surgery.graph.structure import Node

_MOST_CHILDREN = 32
_FEWEST_FOLDED = 3
_FEWEST_BOXES = 48  # Up to here even unremarkable groups are opened.


@dataclass(frozen=True, eq=False)
class Group:
    """Its `key` stays the same across edits as far as it can."""

    key: str
    title: str
    children: Sequence["Group | Node"]

    @cached_property
    def nodes(self) -> list[Node]:
        return [node for child in self.children for node in nodes_of(child)]


Item = Group | Node


def nodes_of(item: Item) -> list[Node]:
    return item.nodes if isinstance(item, Group) else [item]


def tree_of(nodes: Sequence[Node], place: Callable[[Node], Hashable]) -> list[Item]:
    """Neighbours with the same `place` may share a group, if their names give them none."""

    def scoped(members: Sequence[Node], depth: int) -> list[Item]:
        scopes: dict[Hashable, list[Node]] = {}
        for node in members:
            scopes.setdefault(paths[node][: depth + 1] if paths[node][depth:] else node, []).append(
                node
            )
        items: list[Item] = []
        for path, inside in scopes.items():
            if not isinstance(path, tuple) or len(inside) < _FEWEST_FOLDED:
                items += inside
            elif len(scopes) == 1:
                return scoped(inside, depth + 1)
            else:
                items.append(Group("/".join(path), "/".join(path[-2:]), scoped(inside, depth + 1)))
        return _narrowed(_by_partition(items, place)) if len(items) > _MOST_CHILDREN else items

    paths = {node: tuple(filter(None, node.name.split("/", 50)[:-1])) for node in nodes}
    return scoped(nodes, 0)


def _by_partition(items: list[Item], place: Callable[[Node], Hashable]) -> list[Item]:
    found: list[Item] = []
    for _, group in itertools.groupby(items, lambda x: x if isinstance(x, Group) else place(x)):
        run = list(group)
        found += run if len(run) < _FEWEST_FOLDED else [_range(_narrowed(run))]
    return found


def _narrowed(items: list[Item]) -> list[Item]:
    while len(items) > _MOST_CHILDREN:
        size = min(_MOST_CHILDREN, max(8, -(-len(items) // _MOST_CHILDREN)))
        parts = (items[at : at + size] for at in range(0, len(items), size))
        items = [_range(part) if part[1:] else part[0] for part in parts]
    return items


def _range(items: list[Item]) -> Group:
    first, last = nodes_of(items[0])[0], nodes_of(items[-1])[-1]
    return Group(f"#{first.id}-{last.id}", f"{first.op} … {last.op}", items)


def chosen_open(
    tree: list[Item], notable: Collection[Node], urgent: Collection[Node], most: int
) -> set[str]:
    """Open groups while there is room: those with `urgent` nodes first, then `notable` ones."""
    opened, count, order = set[str](), len(tree), itertools.count()
    pending: list[tuple[int, int, int, Group]] = []

    def offer(items: Sequence[Item], depth: int) -> None:
        for group in (item for item in items if isinstance(item, Group)):
            kinds = (any(node in some for node in group.nodes) for some in (urgent, notable))
            heapq.heappush(
                pending,
                (next((at for at, has in enumerate(kinds) if has), 2), depth, next(order), group),
            )

    offer(tree, 0)
    while pending:
        rank, depth, _, group = heapq.heappop(pending)
        if count + len(group.children) - 1 <= (most if rank < 2 else _FEWEST_BOXES):
            opened.add(group.key)
            count += len(group.children) - 1
            offer(group.children, depth + 1)
    return opened


def visible(
    items: Sequence[Item], is_open: Callable[[Group], bool], parent: Group | None = None
) -> Iterator[tuple[Item, Group | None]]:
    """Yield each closed group and each node outside those, with the group around it."""
    for item in items:
        if isinstance(item, Group) and is_open(item):
            yield from visible(item.children, is_open, item)
        else:
            yield item, parent
