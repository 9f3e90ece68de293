"""Finds static shapes for a target that needs them."""

from onnx import parser

from surgery.drift.aligning import Feeder, Sampled
from surgery.errors import EditError
from surgery.graph.lineage import Version
from surgery.graph.loading import load_graph
from surgery.graph.structure import Graph
from surgery.graph.types import Shape, shape_text
from surgery.runtime.feeding import batches
from surgery.targets.placing import objections_of
from surgery.targets.target import Objection, Target
from surgery.wording import listed

_MOST_READ = 256
_CONV = """<ir_version: 8, opset_import: ["": 17]>
g (float[{0}] x) => (float[{0}] y) <float[1,1,1,1] w = {{2}}> {{ y = Conv(x, w) }}"""


def free_inputs(graph: Graph) -> dict[str, Shape]:
    kinds = {tensor.name: info.type for tensor, info in graph.main.feeds if info.type.dtype}
    return {name: kind.shape or () for name, kind in kinds.items() if kind.sizes is None}


def objection_to_free_sizes(graph: Graph, target: Target) -> Objection | None:
    """Ask the target about a plain Conv that is as dynamic as the model."""
    if not (free := free_inputs(graph)):
        return None
    only_batch = all(
        shape and all(isinstance(d, int) for d in shape[1:]) for shape in free.values()
    )
    conv, plain = (
        objections_of(load_graph(parser.parse_model(_CONV.format(dims))), target)
        for dims in ("N,1,8,8" if only_batch else "N,1,H,W", "1,1,8,8")
    )
    return None if plain else next(iter(conv.values()), None)


def shapes_to_pin(version: Version, target: Target, sampled: Sampled | None) -> dict[str, Shape]:
    """Return the shapes of the samples, if the target needs static ones. Ask if there are none."""
    graph = version.graph
    if not (objection := objection_to_free_sizes(graph, target)):
        return {}
    free = free_inputs(graph)
    seen = _shapes_seen(version, sampled) if sampled else {}
    varying = [name for name in free if len(seen.get(name, ())) != 1]
    if not varying or objection.uncertain:
        return {} if varying else {name: next(iter(seen[name])) for name in free}
    name = varying[0]
    lack = (
        f"the samples give it {listed(map(shape_text, seen[name]), 3)}"
        if seen
        else "there are no samples to take it from"
    )
    example = ", ".join(
        f"{n!r}: {[d if isinstance(d, int) else ... for d in shape]}" for n, shape in free.items()
    )
    raise EditError(
        f"{target.name} needs static shapes. The input {name!r} is {shape_text(free[name])}, and "
        f"{lack}. Fill in fit(shapes={{{example.replace('Ellipsis', '...')}}})."
    )


def _shapes_seen(version: Version, sampled: Sampled) -> dict[str, dict[Shape, None]]:
    """Read samples that are spread evenly through the set, and the last."""
    samples, feeder = sampled.samples, Feeder(sampled, version)
    seen: dict[str, dict[Shape, None]] = {}
    for some in (sampled.spread(_MOST_READ).samples, samples[-1:]):
        for batch in batches(some, sampled.version.graph):
            feed = feeder.feed(batch.feed)
            for tensor, _ in version.graph.main.feeds:
                seen.setdefault(tensor.name, {})[getattr(feed[tensor.id], "shape", ())] = None
    return seen
