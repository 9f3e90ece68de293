"""Changes the shapes of a model's inputs, by input or by the name of a dim."""

from collections.abc import Iterable, Mapping, Sequence

from surgery.editing.committing import Edited, commit
from surgery.editing.draft import Draft
from surgery.editing.interface import input_named
from surgery.editing.rebatching import follow_batch_size
from surgery.errors import EditError, did_you_mean
from surgery.graph.structure import Graph, Info, Port, Tensor
from surgery.graph.types import Dim, Shape, parse_shape, shape_text
from surgery.wording import listed

Sizes = Mapping[str, Dim | Sequence[Dim]]


def fix_shapes(graph: Graph, sizes: Sizes) -> Edited:
    """A key is an input, with a shape, or the name of a dim, with a size."""
    shapes, named = _requested(graph, sizes)
    draft = Draft(graph)

    def resized(info: Info, shape: Shape | None = None) -> Info:
        old = info.type.shape if shape is None else shape
        if old is None:
            return info
        new = tuple(named.get(dim, dim) if isinstance(dim, str) else dim for dim in old)
        return info.retyped(info.type._replace(shape=new))

    for body in draft.index.bodies.values():
        fields = draft.body_fields[body.id]
        fields["inputs"] = tuple(Port(t, resized(info, shapes.get(t))) for t, info in body.inputs)
        fields["outputs"] = tuple(Port(tensor, resized(info)) for tensor, info in body.outputs)
        draft.declared[body.id] = {
            key: new for key, info in body.declared.items() if (new := resized(info)) != info
        }
    follow_batch_size(draft)
    return commit(draft, "change the shapes", change_outputs=True)


def _requested(graph: Graph, sizes: Sizes) -> tuple[dict[Tensor, Shape], dict[str, Dim]]:
    """Return new shapes by input, and new sizes by name. Dims that share a name change together."""
    feeds = graph.main.feeds
    dim_names = {dim for _, info in feeds for dim in info.type.shape or () if isinstance(dim, str)}
    shapes: dict[Tensor, Shape] = {}
    named: dict[str, Dim] = {}

    def bind(name: str, size: Dim) -> None:
        if named.setdefault(name, size) != size:
            raise EditError(
                f"The dim {name!r} cannot be both {named[name]} and {size}. Choose one."
            )

    for key, value in sizes.items():
        if isinstance(value, str) or not isinstance(value, Iterable):
            size = parse_shape([value])[0]
            if key in dim_names:
                bind(key, size)
            elif key == "batch":
                shapes = _with_batch(feeds, size) | shapes
            else:
                inputs = listed(f"{tensor.name}: {info.type}" for tensor, info in feeds)
                hint = did_you_mean(key, dim_names)
                raise EditError(f"No input has a dim named {key!r}.{hint} The inputs are {inputs}.")
            continue
        tensor, info = input_named(graph, key)
        shapes[tensor] = parse_shape(value)
        if not info.type.dtype or len(info.type.shape or shapes[tensor]) != len(shapes[tensor]):
            raise EditError(
                f"{key!r} is {info.type}, so it cannot take {shape_text(shapes[tensor])}. Give a "
                "shape of the same rank."
            )
    for tensor, info in feeds:
        for old, new in zip(info.type.shape or (), shapes.get(tensor, ()), strict=False):
            if isinstance(old, str) and old != new and new is not None:
                bind(old, new)
    return shapes, named


def _with_batch(feeds: list[Port], size: Dim) -> dict[Tensor, Shape]:
    shapes = {tensor: info.type.shape for tensor, info in feeds if len(info.type.shape or ()) > 1}
    if len({shape[0] for shape in shapes.values() if shape}) != 1:
        raise EditError("The inputs share no batch dim. Give each its shape: {name: shape}.")
    return {tensor: (size, *shape[1:]) for tensor, shape in shapes.items() if shape}
