"""Selects nodes by what they are."""

import fnmatch
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from surgery.editing.notation import split_kind
from surgery.errors import SurgeryError, did_you_mean
from surgery.graph.inspection import NodeView
from surgery.graph.schemas import first_versions
from surgery.graph.structure import Graph, Node
from surgery.graph.types import Dim, dtype_name, parse_dtype

Names = str | re.Pattern[str] | Collection[str | re.Pattern[str]]
Test = Callable[[Node], bool]


def filter_nodes(
    graph: Graph,
    nodes: Collection[Node],
    op: str | Collection[str] | None = None,
    *,
    name: Names | None = None,
    attrs: Mapping[str, Any] | None = None,
    shape: Sequence[Dim] | None = None,
    dtype: Any = None,
    scope: Names | None = None,
    where: Callable[[NodeView], object] | None = None,
) -> list[Node]:
    """Return the nodes that meet every condition given."""
    found = list(nodes)
    if op is not None:
        found = list(filter(_is_one_of(op), found))
    if name is not None:
        wanted = matching_names(name, {node.name for node in nodes})
        found = [node for node in found if node.name in wanted]
    if scope is not None:
        scopes = {node: NodeView(graph, node).scope for node in found}
        wanted = matching_names(scope, set(scopes.values()))
        found = [node for node in found if scopes[node] in wanted]
    tests: list[Callable[[NodeView], object]] = [
        lambda view, key=key, value=value: same_value(view.parameter(key), value)  # type: ignore[misc]
        for key, value in (attrs or {}).items()
    ]
    if shape is not None:
        tests.append(lambda view: _fits(view.shape, shape))
    if dtype is not None:
        tests.append(lambda view: view.dtype == dtype_name(parse_dtype(dtype)))
    if where is not None:
        tests.append(where)
    for test in tests:
        found = [node for node in found if test(NodeView(graph, node))]
    return found


def _is_one_of(op: str | Collection[str]) -> Test:
    """A bare operator matches in every domain; "ai.onnx.Gelu" only in the standard one."""
    kinds = [op] if isinstance(op, str) else op
    if not isinstance(kinds, Collection) or not all(isinstance(kind, str) for kind in kinds):
        raise SurgeryError(
            f"An operator is given by name, as in find('Relu'), not as {type(op).__name__}. Pass a "
            "test as where=, and a pattern to match()."
        )
    bare = {kind for kind in kinds if split_kind(kind)[1] == kind}
    qualified = {".".join(filter(None, split_kind(kind))) for kind in kinds if kind not in bare}
    return lambda node: node.op in bare or node.kind in qualified


def matching_names(wanted: Names, names: set[str]) -> set[str]:
    """Text is an exact name if there is one, and else a glob. A regex may match anywhere."""
    found: set[str] = set()
    for entry in [wanted] if isinstance(wanted, str | re.Pattern) else wanted:
        if isinstance(entry, re.Pattern):
            found.update(filter(entry.search, names))
        elif entry in names:
            found.add(entry)
        else:
            found.update(filter(re.compile(fnmatch.translate(entry)).match, names))
    return found


def same_value(actual: Any, wanted: Any, tolerance: float = 1e-6) -> bool:
    """Compare a parameter with what a user typed: 1/6 equals its float32 form."""
    if callable(wanted):
        return actual is not None and bool(wanted(actual))
    if actual is None or wanted is None:
        return actual is wanted
    have, want = np.asarray(actual), np.asarray(wanted)
    if have.shape != want.shape and not have.size == want.size == 1:
        return False
    if have.dtype.kind in "OUS" or want.dtype.kind in "OUS":
        return bool(have.ravel().tolist() == want.ravel().tolist())
    if have.dtype.kind in "iub" and want.dtype.kind in "iub":
        return bool((have == want).all())
    return bool(np.isclose(have.astype(float), want.astype(float), rtol=tolerance, atol=0).all())


def _fits(shape: Sequence[Dim] | None, wanted: Sequence[Dim]) -> bool:
    if shape is None or len(shape) != len(wanted):
        return False
    return all(want is None or want == dim for dim, want in zip(shape, wanted, strict=True))


def missing_op_hint(op: str, present: Collection[str]) -> str:
    """Propose an operator of the model for one that looks misspelt."""
    return "" if op in first_versions() or op in present else did_you_mean(op, present)
