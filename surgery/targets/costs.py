"""What a placement costs: the arithmetic on each side, and the tensors that cross between them."""

from collections.abc import Sequence
from typing import NamedTuple

from surgery.graph.analysis import Analysis
from surgery.graph.index import Index
from surgery.graph.structure import Body, Node, Tensor
from surgery.graph.types import Shape, Type, known_sum

_WEIGHT_POSITIONS = {"Conv": 1, "ConvInteger": 1, "DeformConv": 1, "QLinearConv": 3}
_PRODUCTS = {"MatMul", "MatMulInteger", "QLinearMatMul"}


class Boundary(NamedTuple):
    """A tensor that is copied between subgraphs, by number, or the CPU, as None."""

    name: str
    type: Type
    source: int | None
    destinations: tuple[int | None, ...]

    @property
    def bytes(self) -> int | None:
        """The size of one copy, in the model's own dtype. None if the shape is not static."""
        return self.type.nbytes


def boundaries(
    index: Index, analysis: Analysis, body: Body, groups: Sequence[Sequence[Node]]
) -> list[Boundary]:
    """The model's own inputs and outputs are left out, as no edit spares those copies."""
    number = {node: at for at, group in enumerate(groups) for node in group}
    crossing: dict[Tensor, dict[int | None, None]] = {}
    for node in body.nodes:
        for tensor in node.reads:
            producer = index.producer.get(tensor)
            if producer and producer.op != "Constant" and number.get(producer) != number.get(node):
                crossing.setdefault(tensor, {})[number.get(node)] = None
    return [
        Boundary(
            tensor.name, analysis.type(tensor), number.get(index.producer[tensor]), tuple(places)
        )
        for tensor, places in crossing.items()
    ]


def multiply_accumulates(index: Index, analysis: Analysis, node: Node) -> int | None:
    """Count those of convolutions, matrix products and recurrent layers; a body's, once.

    A free batch size counts as 1. Any other unknown size gives None.
    """
    function = index.callee(node)
    if bodies := [function.body] if function else node.bodies:
        inner = [
            n
            for body in bodies
            for n in body.nodes
            if not function or index.callee(n) is not function
        ]
        return known_sum(multiply_accumulates(index, analysis, each) for each in inner)
    shapes = [analysis.type(tensor).shape for tensor in (*node.inputs, None, None, None)]
    result = analysis.type(next(iter(node.writes), None)).shape
    if node.op in _WEIGHT_POSITIONS:
        weight = shapes[_WEIGHT_POSITIONS[node.op]]
        return _product(result, weight and weight[1:])
    if node.op == "ConvTranspose":
        return _product(shapes[0], shapes[1] and shapes[1][1:])
    if node.op in _PRODUCTS or node.op == "Gemm":
        return _product(result, shapes[0] and (shapes[0][0 if node.get("transA") else -1],))
    if node.op in ("LSTM", "GRU", "RNN"):
        steps = shapes[0] and shapes[0][1::-1]
        return known_sum(_product(steps, weight) for weight in shapes[1:3])
    return 0


def _product(positions: Shape | None, each: Shape | None) -> int | None:
    if positions is None or each is None:
        return None
    batch = positions[:1] if positions and isinstance(positions[0], int) else ()
    return Type(0, (*batch, *positions[1:], *each)).elements


def folded(index: Index, group: Sequence[Node], folds: Sequence[Sequence[str]]) -> list[list[Node]]:
    """Return the chains of a subgraph that become one layer. Longer kinds of fold come first."""
    free, chains = set(group), []
    for node in group:
        for fold in sorted(
            (f for f in folds if f[0] == node.kind and node in free), key=len, reverse=True
        ):
            chain = [node]
            while len(chain) < len(fold) and (follower := _sole_reader(index, chain[-1])):
                if follower not in free or follower.kind != fold[len(chain)]:
                    break
                chain.append(follower)
            if len(chain) == len(fold):
                free.difference_update(chain)
                chains.append(chain)
                break
    return chains


def _sole_reader(index: Index, node: Node) -> Node | None:
    return index.sole_reader(node.writes[0]) if len(node.writes) == 1 else None
