"""Keeps what is derived from a graph for the last few graphs only, so old versions stay small."""

import functools
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

from surgery.forks import new_lock
from surgery.graph.structure import Graph

Result = TypeVar("Result")
_KEPT = 5  # One edit passes through up to three graphs, beside its parent and the original.


class Recent(Generic[Result]):
    """A cache for a function of one graph. Results must not refer to the graph itself."""

    def __init__(self, derive: Callable[[Graph], Result]) -> None:
        functools.update_wrapper(self, derive)
        self._derive = derive
        self._results: weakref.WeakKeyDictionary[Graph, Result] = weakref.WeakKeyDictionary()
        self._lock = new_lock()

    def __call__(self, graph: Graph) -> Result:
        result = self._results.get(graph)
        return self.remember(graph, self._derive(graph) if result is None else result)

    def remember(self, graph: Graph, result: Result) -> Result:
        with self._lock:
            self._results.pop(graph, None)
            self._results[graph] = result
            if len(self._results) > _KEPT:
                del self._results[next(iter(self._results))]
        return result
