"""Shapes in which two sizes have one name only if they are equal in every run.

A file may give one name to dims that differ at run time, and onnxruntime does not mind. So here
each free dim of an input has a name of its own, and the names in other declarations are ignored.
In return, a size that cannot be inferred gets a name too, by which it is known further on.
"""

from surgery.graph.analysis import Analysis, Frame, analysis_of
from surgery.graph.index import index_of
from surgery.graph.inference import Inferred
from surgery.graph.recent import Recent
from surgery.graph.structure import Graph, Info, Node, Tensor
from surgery.graph.symbolic import Fact
from surgery.graph.types import Dim, Shape, Type

_BROADCASTING = {"Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_BROADCASTING |= {"Max", "Mean", "Min", "Mod", "Mul", "Or", "Pow", "Sub", "Sum", "Where", "Xor"}
_OR = "|"  # "a|b" is the size that a and b broadcast to.


class _Proven(Analysis):
    def __init__(self, graph: Graph) -> None:
        self._input_names = _first_uses(graph)
        self._in_main = set(graph.main.defined())
        super().__init__(graph)

    def _declared(self, info: Info) -> Type:
        if info.type.shape is None:
            return info.type
        sizes = tuple(dim if isinstance(dim, int) else None for dim in info.type.shape)
        return info.type._replace(shape=sizes)

    def _infer(self, node: Node, inputs: tuple[Fact | None, ...], frame: Frame) -> Inferred:
        if node.kind == "Reshape" and len(inputs) == 2 and node.get("allowzero") != 1:
            inputs = inputs[0], _unless_zero(inputs[0] or Fact(), inputs[1] or Fact())
        inferred = super()._infer(node, inputs, frame)
        if not inferred.outputs or not (shapes := _broadcast_operands(node, inputs)):
            return inferred
        kind, values = inferred.outputs[0]
        shape = tuple(
            _broadcast(shapes, at) if dim is None else dim
            for at, dim in enumerate(kind.shape or (), -len(kind.shape or ()))
        )
        return Inferred((Fact(kind._replace(shape=shape), values),)) if shape else inferred

    def _record(self, tensor: Tensor, fact: Fact, trusted: bool = True) -> None:
        """A tensor in a loop or a function has many sizes, so one name would not do there."""
        if tensor in self._in_main and None in (fact.type.shape or ()):
            shape = tuple(
                self._name(tensor, axis) if dim is None else dim
                for axis, dim in enumerate(fact.type.shape or ())
            )
            fact = fact._replace(type=fact.type._replace(shape=shape))
        super()._record(tensor, fact, trusted)

    def _name(self, tensor: Tensor, axis: int) -> str:
        return self._input_names.get((tensor, axis)) or f"size {axis} of tensor {tensor.id}"


def _first_uses(graph: Graph) -> dict[tuple[Tensor, int], str]:
    """The first input dim with a name keeps that."""
    places: dict[str, tuple[Tensor, int]] = {}
    for tensor, info in graph.main.feeds:
        for axis, dim in enumerate(info.type.shape or ()):
            if isinstance(dim, str) and _OR not in dim:
                places.setdefault(dim, (tensor, axis))
    return {place: name for name, place in places.items()}


def _unless_zero(data: Fact, target: Fact) -> Fact:
    """Forget the free sizes in a Reshape's target that would copy another size if they were 0."""
    if target.values is None:
        return target
    copied = (None,) * len(target.values) if data.type.shape is None else data.type.shape
    sizes = tuple(
        None if isinstance(size, str) and at < len(copied) and size != copied[at] else size
        for at, size in enumerate(target.values)
    )
    return target._replace(values=sizes)


def _broadcast_operands(node: Node, inputs: tuple[Fact | None, ...]) -> list[Shape]:
    """Return the shapes that a node broadcasts, if it does and they are all known."""
    facts = [fact or Fact() for fact in inputs]
    shapes = [fact.type.shape for fact in facts]
    if node.kind == "Expand" and len(facts) == 2:
        shapes[1] = facts[1].values
    elif node.kind == "MatMul" and all(len(shape or ()) > 1 for shape in shapes):
        shapes = [(*shape[:-2], None, None) for shape in shapes if shape]
    elif node.kind not in _BROADCASTING:
        return []
    return [] if None in shapes else [shape for shape in shapes if shape is not None]


def _broadcast(shapes: list[Shape], axis: int) -> Dim:
    """Name the size of an axis, which is counted from the end."""
    dims = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
    if not dims or not all(isinstance(dim, str) for dim in dims):
        return None
    return _OR.join(sorted({name for dim in dims for name in str(dim).split(_OR)}))


def _proven(graph: Graph) -> Analysis:
    usual = analysis_of(graph)
    inputs = (usual.type(tensor).shape or () for tensor, _ in graph.main.feeds)
    shapes = (usual.type(tensor).shape or () for tensor in index_of(graph).defined_in)
    is_free = any(None in shape for shape in inputs) or any(
        isinstance(dim, str) for shape in shapes for dim in shape
    )
    return _Proven(graph) if is_free else usual


proven_analysis_of: Recent[Analysis] = Recent(_proven)
