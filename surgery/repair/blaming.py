"""Measures each rewrite of a trail by itself, by feeding its new nodes the old version's values."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from surgery.drift.aligning import Sampled
from surgery.drift.layers import can_read
from surgery.drift.metrics import TensorDrift, Verdict, measure
from surgery.drift.observing import observed
from surgery.drift.parts import layer_parts
from surgery.drift.randomness import random_tensors
from surgery.errors import RunError
from surgery.graph.index import index_of
from surgery.graph.lineage import followed
from surgery.graph.structure import Graph, Node, Tensor
from surgery.repair.trail import Step
from surgery.runtime.sessions import Session, part_of


class Region(NamedTuple):
    """One rewrite, as far as the main graph shows it. All is of the version before."""

    maker: str
    nodes: tuple[Node, ...]
    inputs: list[Tensor]
    outputs: list[Tensor]


class Finding(NamedTuple):
    """A rewrite that is not bit-exact."""

    region: Region
    verdict: Verdict
    detail: str


def findings(step: Step, sampled: Sampled, samples: int) -> Iterator[Finding]:
    assert step.version.parent
    old, new = step.version.parent.graph, step.version.graph
    now = {tensor.id: tensor for tensor in new.main.defined()}

    def heir(tensor: Tensor) -> Tensor | None:
        return now.get(followed(tensor.id, [step.version.change]))

    regions = [region for region in _regions(old, step) if any(map(heir, region.outputs))]
    wanted = list(dict.fromkeys(t for region in regions for t in region.inputs + region.outputs))
    drifts: list[dict[Tensor, TensorDrift]] = [{} for _ in regions]
    for run in observed(step.version.parent, wanted, sampled, samples) if wanted else ():
        known = dict(zip(wanted, run, strict=True))
        for region, totals in zip(regions, drifts, strict=True):
            feed = {t: known[was] for was in region.inputs if (t := heir(was))}
            heirs = {was: t for was in region.outputs if (t := heir(was))}
            try:
                results = _results(new, feed, list(heirs.values()))
            except RunError as error:
                yield Finding(region, "drifted", f"its result does not run: {error}")
                continue
            for was, result in zip(heirs, results, strict=True):
                drift = measure("", known[was], result, 0, layer_parts(old, was))
                totals.setdefault(was, TensorDrift("")).merge(drift)
    for region, totals in zip(regions, drifts, strict=True):
        for drift in (drift for drift in totals.values() if drift.max_abs):
            detail = drift.mismatch or f"it is off by {drift.max_abs:.3g}"
            yield Finding(region, drift.verdict, f"{detail}.")


def _regions(old: Graph, step: Step) -> Iterator[Region]:
    index, random = index_of(old), random_tensors(old)
    feeds = [port.tensor for port in old.main.feeds]
    for maker, rewrite in step.rewrites:
        nodes = dict.fromkeys(top for node in rewrite.old for top in index.top_level(node))
        made = [tensor for node in nodes for tensor in node.writes]
        read = [t for node in nodes for t in node.reads if t not in made and not index.constant(t)]
        outputs = [tensor for tensor in made if can_read(old, tensor) and tensor not in random]
        inputs = [tensor for tensor in read if can_read(old, tensor)]
        yield Region(maker.name, rewrite.old, inputs + feeds, outputs)


def _results(graph: Graph, feed: dict[Tensor, Any], wanted: list[Tensor]) -> list[Any]:
    session = Session(part_of(graph, wanted, feed))
    return session.run({tensor.id: value for tensor, value in feed.items()})
