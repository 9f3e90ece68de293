"""Stores a graph as its difference from its parent, so that a long history costs little memory."""

import dataclasses
import itertools
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from surgery.graph.structure import Graph


class _Splice(NamedTuple):
    """A sequence, as another one with its middle replaced."""

    head: int
    middle: tuple[Any, ...]
    tail: int

    @staticmethod
    def between(before: Iterable[Any], after: Iterable[Any]) -> "_Splice":
        old, new = tuple(before), tuple(after)
        head = _shared_start(old, new)
        tail = _shared_start(old[head:][::-1], new[head:][::-1])
        return _Splice(head, new[head : len(new) - tail], tail)

    def applied(self, before: Iterable[Any]) -> tuple[Any, ...]:
        old = tuple(before)
        return old[: self.head] + self.middle + old[len(old) - self.tail :]


def _shared_start(old: tuple[Any, ...], new: tuple[Any, ...]) -> int:
    differing = itertools.compress(itertools.count(), map(operator.is_not, old, new))
    return next(differing, min(len(old), len(new)))


class Patch:
    """Only the main graph's long tables are spliced. All else is shared, or small."""

    def __init__(self, parent: Graph, graph: Graph) -> None:
        old, new = parent.main, graph.main
        self._nodes = _Splice.between(old.nodes, new.nodes)
        self._tables = {
            name: (_Splice.between(was, now), _Splice.between(was.values(), now.values()))
            for name in ("weights", "declared")
            if (was := getattr(old, name)) is not (now := getattr(new, name))
        }
        hollow = dataclasses.replace(new, nodes=(), weights={}, declared={})
        self._shell = dataclasses.replace(graph, main=hollow)

    def applied(self, parent: Graph) -> Graph:
        old = parent.main
        tables: dict[str, Mapping[Any, Any]] = {"weights": old.weights, "declared": old.declared}
        for name, (keys, values) in self._tables.items():
            pairs = zip(
                keys.applied(tables[name]), values.applied(tables[name].values()), strict=True
            )
            tables[name] = dict(pairs)
        main = dataclasses.replace(
            self._shell.main,
            nodes=self._nodes.applied(old.nodes),
            weights=tables["weights"],
            declared=tables["declared"],
        )
        return dataclasses.replace(self._shell, main=main)
