"""Finds the paired tensors that should hold equal values, as against those that only look alike.

Two files may spell one activation in different ways, and a diff pairs their Clips. Comparing the
values of such a pair would blame a correct layer.
"""

from surgery.editing.pairing import Pairing, aligned_inputs, is_same_node, settings
from surgery.graph.analysis import analysis_of
from surgery.graph.index import Index, index_of
from surgery.graph.schemas import WEIGHTED, Q
from surgery.graph.structure import Node, Tensor

Pair = tuple[Tensor, Tensor]


def same_meaning(pairing: Pairing) -> dict[Tensor, Tensor]:
    """Related versions have a record. Between files, certainty spreads from ports and layers."""
    return pairing.certain if pairing.related else _Certainty(pairing).spread()


class _Certainty:
    def __init__(self, pairing: Pairing) -> None:
        self._pairing = pairing
        self._old, self._new = map(index_of, pairing.graphs)
        self._sure = dict(pairing.certain)
        self._new_weights = {weight.digest for weight in self._new.all_weights()}

    def spread(self) -> dict[Tensor, Tensor]:
        pairs = [(was, self._pairing.nodes.get(was)) for was in self._old.main.nodes]
        same = []
        for was, now in pairs:
            if now and is_same_node(self._pairing, was, now):
                same.append((was, now))
                if _is_layer(self._old, was):
                    self._trust([*self._inputs(was, now), *_results(was, now)])
            elif now and _is_layer(self._old, was):
                self._trust_reweighted_layer(was, now)
        count = 0
        while count < len(self._sure):
            count = len(self._sure)
            for was, now in same:
                if not self._unsure(self._inputs(was, now)):
                    self._trust(_results(was, now))
            for was, now in reversed(same):
                self._trust_inputs(was, now)
        return self._sure

    def _trust_reweighted_layer(self, was: Node, now: Node) -> None:
        kernel = self._old.constant(was.reads[1])
        if kernel and kernel.digest in self._new_weights and not self._reads(now, kernel.digest):
            return  # Its true twin is another layer, as when Q, K and V come in another order.
        if not self._may_be_folded(was, now):
            self._trust(_results(was, now))
        self._trust([(a, b) for a, b in self._inputs(was, now) if a.name == b.name])

    def _reads(self, node: Node, digest: bytes) -> bool:
        return any(w.digest == digest for w in map(self._new.constant, node.reads) if w)

    def _may_be_folded(self, was: Node, now: Node) -> bool:
        """Say whether a node that only one side has may finish the layer's work.

        A BatchNormalization scales and shifts, and a pool may stand in for a stride.
        """
        old, new = self._pairing.graphs
        has_other_settings = settings(old, was) != settings(new, now)
        for index, node, paired in (
            (self._old, was, self._pairing.nodes.keys()),
            (self._new, now, self._pairing.taken),
        ):
            readers = (n for tensor in node.writes for n in index.readers.get(tensor, ()))
            alone = (n for n in readers if n not in paired and n.op != Q)
            if any(has_other_settings or not index.fixed.isdisjoint(n.reads) for n in alone):
                return True
        return False

    def _trust_inputs(self, was: Node, now: Node) -> None:
        """Two unknown operands could make up for each other, except in a Concat."""
        unsure = self._unsure(self._inputs(was, now))
        if self._unsure(_results(was, now)) or (len(unsure) > 1 and was.op != "Concat"):
            return
        before, after = map(analysis_of, self._pairing.graphs)
        self._trust([(a, b) for a, b in unsure if not before.type(a).conflicts(after.type(b))])

    def _inputs(self, was: Node, now: Node) -> list[Pair]:
        pairs = aligned_inputs(self._old, self._new, was, now)
        return list(dict.fromkeys((a, b) for a, b in pairs if a and b and a not in self._old.fixed))

    def _unsure(self, pairs: list[Pair]) -> list[Pair]:
        return [(a, b) for a, b in pairs if self._sure.get(a) is not b]

    def _trust(self, pairs: list[Pair]) -> None:
        for old, new in pairs:
            self._sure.setdefault(old, new)


def _is_layer(index: Index, node: Node) -> bool:
    return node.kind in WEIGHTED and len(node.reads) > 1 and node.reads[1] in index.fixed


def _results(was: Node, now: Node) -> list[Pair]:
    return [(a, b) for a, b in zip(was.outputs, now.outputs, strict=False) if a and b]
