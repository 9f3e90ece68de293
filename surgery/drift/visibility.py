"""Works out from the graph alone where a change surely shows, and where it may be held back."""

from collections.abc import Container, Iterable

from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.schemas import RELABELLING, WEIGHTED, Q
from surgery.graph.structure import Graph, Node, Tensor
from surgery.graph.types import is_float
from surgery.graph.walking import downstream

_SIZED_BY_DATA = {"Compress", "NonMaxSuppression", "NonZero", "Unique"}
# These choose between their inputs, or keep little of them.
_GATES = {*_SIZED_BY_DATA, "Where", "Max", "Min", "TopK", "ArgMax", "ArgMin", "Hardmax"}
_GATES |= {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsInf", "IsNaN"}
_GATES |= {"And", "Or", "Sign", "Round", "Floor", "Ceil", "Shape", "Size", "SequenceAt"}
_GATES |= {"Scatter", "ScatterElements", "ScatterND", "RoiAlign", "MaxRoiPool", "Optional"}
_PICKERS = {"Gather", "GatherElements", "GatherND", "Slice", "Split"}
_CLAMPS = {"Clip", "Relu", "ThresholdedRelu"}
# A trained model has none of these behind an activation that is always off.
_LAYERS = {*WEIGHTED, "MaxPool", "AveragePool", "GlobalAveragePool", "ReduceMean", Q}
_MOST_STEPS_TO_A_LAYER = 3
_KEEP_ZEROS = {*RELABELLING, "Cast", "Expand", "Transpose", "Tile", "Sub", "Gather", "Slice"}


class Visibility:
    def __init__(self, graph: Graph) -> None:
        self._index, self._analysis = index_of(graph), analysis_of(graph)
        sized = (t for node in graph.main.nodes if node.op in _SIZED_BY_DATA for t in node.writes)
        self._perhaps_empty = set(downstream(self._index, sized))

    def showing_in(
        self, ends: Iterable[Tensor], through: Container[Node] = (), stop_at: Container[Tensor] = ()
    ) -> set[Node]:
        """Return the nodes whose results show in some tensors. No node in `through` holds back."""
        pending, found = [(tensor, True) for tensor in ends], set[Node]()
        while pending:
            tensor, is_end = pending.pop()
            node = self._index.producer.get(tensor)
            if node is None or node in found or (tensor in stop_at and not is_end):
                continue
            found.add(node)
            inputs = node.reads if node in through else self.passed_on(node, is_end)
            pending += [(source, False) for source in inputs]
        return found

    def passed_on(self, node: Node, is_end: bool = False) -> list[Tensor]:
        """Return the inputs of a node whose change would show in its result."""
        index, reads = self._index, node.reads
        if node.bodies or index.callee(node) or node.op in _GATES or self._truncates(node):
            return [tensor for tensor in reads if tensor in index.fixed]
        if node in self._perhaps_empty:
            return []
        if node.op in _PICKERS and reads and self._may_leave_out_all(node):
            return reads[1:]
        if node.op in _CLAMPS and not is_end and not self._feeds_a_layer(node):
            return reads[1:]
        if node.op == "Mul" and len(reads) == 2:
            return [own for own, other in (reads, reads[::-1]) if not self._is_switch(other)]
        return reads

    def may_ignore_constants(self, node: Node) -> bool:
        """Say whether it depends on the data if a node uses a constant, or all of it."""
        if node.op == "Mul":
            return any(self._is_switch(t) for t in node.reads if t not in self._index.fixed)
        return node.op in {*_GATES, *_CLAMPS, *_PICKERS}

    def _may_be_float(self, tensor: Tensor) -> bool:
        """The type is unknown after a custom operator."""
        dtype = self._analysis.type(tensor).dtype
        return not dtype or is_float(dtype)

    def _truncates(self, node: Node) -> bool:
        types = [self._analysis.type(tensor).dtype for tensor in (*node.reads, *node.writes)]
        return node.op == "Cast" and is_float(types[0]) and not is_float(types[-1])

    def _may_leave_out_all(self, picker: Node) -> bool:
        source = self._index.producer.get(picker.reads[0])
        chosen_by_data = picker.op != "Slice" and not self._index.fixed.issuperset(picker.reads[1:])
        return chosen_by_data or (source is not None and source.op == "Concat")

    def _feeds_a_layer(self, node: Node, steps: int = _MOST_STEPS_TO_A_LAYER) -> bool:
        """Nodes in between do not count if they join it with nothing else."""
        readers = [n for tensor in node.writes for n in self._index.readers.get(tensor, ())]
        if any(reader.op in _LAYERS for reader in readers):
            return True
        alone = (n for n in readers if len(set(n.reads) - self._index.fixed) == 1)
        return steps > 0 and any(self._feeds_a_layer(reader, steps - 1) for reader in alone)

    def _is_switch(self, factor: Tensor) -> bool:
        """Say whether a factor may be all zeros: a mask, a flag that is fed, or such a constant."""
        if weight := self._index.constant(factor):
            return not weight.array().any()
        node = self._index.producer.get(factor)
        if node is None or not self._may_be_float(factor):
            return True
        sources = node.reads[: 2 if node.op == "Sub" else 1] if node.op in _KEEP_ZEROS else []
        return any(self._is_switch(source) for source in sources if source not in self._index.fixed)
