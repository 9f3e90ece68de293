"""Cuts a graph into segments that run, and are cached, one by one.

Versions of a model share their cuts, and a segment that an edit left alone keeps its session.
"""

import itertools
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

from onnx import TensorProto

from surgery.forks import new_lock
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.lineage import Feed, Version
from surgery.graph.structure import Graph, Tensor
from surgery.graph.types import dtype_name
from surgery.graph.walking import upstream
from surgery.runtime.providers import Compiler
from surgery.runtime.sessions import Part, Session, may_hold_a_shape, part_of

Cuts = list[list[int]]  # For each segment but the last, the ids of the tensors that it hands on.

_MOST_SEGMENTS = 32
_FEWEST_NODES = 4
_MOST_KEPT = 256
_UNKNOWN_SIZE = 1 << 16
_serials = itertools.count()


class Segment:
    """Its `serial` stands for all that it computes from its inputs."""

    def __init__(self, part: Part, provider: Compiler | None = None) -> None:
        self._part, self._provider = part, provider
        self.inputs, self.outputs, self.nodes = part.inputs, part.outputs, part.graph.main.nodes
        self.serial = next(_serials)
        self._session: Session | None = None
        self._lock = new_lock()

    def run(self, feed: Feed) -> list[Any]:
        with self._lock:
            if self._session is None:
                self._session = Session(self._part, self._provider)
        return self._session.run(feed)

    def __reduce__(self) -> tuple[Any, ...]:
        return Segment, (self._part, self._provider)


class Workspace:
    """What the versions of one loaded model share. It goes with the last of them."""

    def __init__(self, original: Graph) -> None:
        self.cuts = _choose_cuts(original)
        self._segments: dict[Hashable, Segment] = {}
        self._lock = new_lock()

    def segment(self, graph: Graph, outputs: list[Tensor], given: set[Tensor]) -> Segment:
        index, analysis = index_of(graph), analysis_of(graph)
        nodes = upstream(index, outputs, stop_at=given)
        reads = dict.fromkeys([*(tensor for node in nodes for tensor in node.reads), *outputs])
        inputs = [tensor for tensor in reads if tensor in given]
        weights = tuple([graph.main.weights.get(tensor) for tensor in reads])
        types = tuple([analysis.type(tensor) for tensor in inputs])
        setting = (tuple(graph.opsets.items()), graph.functions)
        key = (tuple(nodes), tuple(inputs), tuple(outputs), weights, types, setting)
        with self._lock:
            segment = self._segments.pop(key, None) or Segment(part_of(graph, outputs, given))
            self._segments[key] = segment
            if len(self._segments) > _MOST_KEPT:
                del self._segments[next(iter(self._segments))]
        return segment

    def plan(self, graph: Graph, wanted: Sequence[Tensor]) -> list[Segment]:
        """Return segments, in order, that between them make the wanted tensors."""
        main, analysis = graph.main, analysis_of(graph)
        made = {tensor.id: tensor for node in main.nodes for tensor in node.outputs if tensor}
        given = {port.tensor for port in main.feeds}
        pending, plan = dict.fromkeys(wanted), []
        for cut in self.cuts:
            outputs = [
                made[key]
                for key in cut
                if key in made and can_cross(analysis.type(made[key]).dtype)
            ]
            if not outputs:
                continue
            segment = self.segment(graph, outputs, given)
            inner = [
                t
                for node in segment.nodes
                for t in node.outputs
                if t in pending and t not in outputs
            ]
            plan.append(self.segment(graph, outputs + inner, given) if inner else segment)
            given.update(outputs)
            for tensor in plan[-1].outputs:
                pending.pop(tensor, None)
        if rest := [tensor for tensor in pending if tensor not in given]:
            plan.append(self.segment(graph, rest, given))
        return plan


_workspaces: weakref.WeakKeyDictionary[Version, Workspace] = weakref.WeakKeyDictionary()


def workspace_of(version: Version) -> Workspace:
    *_, original = version.ancestry()
    if original not in _workspaces:
        _workspaces[original] = Workspace(original.graph)
    return _workspaces[original]


def can_cross(dtype: int) -> bool:
    """Say whether NumPy can carry a tensor from one session to the next, bit for bit.

    onnxruntime computes float16 in float32 and rounds only where a session ends.
    """
    plain = dtype_name(dtype) in ("float32", "float64", "bool") or dtype_name(dtype).startswith(
        ("int", "uint")
    )
    return plain and dtype <= TensorProto.UINT64


def _choose_cuts(graph: Graph) -> Cuts:
    """In each stretch of nodes, cut where the least data is alive."""
    index, analysis = index_of(graph), analysis_of(graph)
    nodes = [node for node in graph.main.nodes if not index.fixed.issuperset(node.writes)]
    last_read = {tensor: at for at, node in enumerate(nodes) for tensor in node.reads}
    stretch = max(_FEWEST_NODES, -(-len(nodes) // _MOST_SEGMENTS))
    alive: dict[Tensor, float] = {}
    cuts: Cuts = []
    handed: set[Tensor] = set()
    for start in range(0, len(nodes) - stretch, stretch):
        best: tuple[float, list[Tensor]] = (float("inf"), [])
        for at in range(start, start + stretch):
            for tensor in nodes[at].writes:
                kind = analysis.type(tensor)
                lacks_length = may_hold_a_shape(kind) and kind.elements is None
                can_be_cut = can_cross(kind.dtype) and not lacks_length
                alive[tensor] = kind.elements or _UNKNOWN_SIZE if can_be_cut else float("inf")
            for tensor in (*nodes[at].reads, *nodes[at].writes):
                if last_read.get(tensor, 0) <= at:
                    alive.pop(tensor, None)
            if (size := sum(alive.values())) <= best[0] and size < float("inf"):
                best = (size, list(alive))
        if fresh := [tensor for tensor in best[1] if tensor not in handed]:
            handed.update(fresh)
            cuts.append([tensor.id for tensor in fresh])
    return cuts
