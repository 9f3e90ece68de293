"""Gives two versions the same inputs and finds the outputs to compare, across any edits."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from surgery.editing.pairing import paired_ports
from surgery.errors import RunError, SampleError, did_you_mean
from surgery.graph.index import index_of
from surgery.graph.lineage import Feed, Version, followed
from surgery.graph.structure import Graph, Port, Tensor
from surgery.graph.types import Type, shape_text
from surgery.runtime.feeding import Batch, batch_size, batches, rebatched
from surgery.runtime.samples import Samples
from surgery.runtime.sessions import Session, part_of
from surgery.runtime.synthetic import synthetic_samples
from surgery.wording import listed


class Choice(NamedTuple):
    """Where some samples lie among all that the user gave."""

    positions: list[int]
    total: int


class Sampled(NamedTuple):
    """Samples, and the version whose inputs they were given for."""

    samples: Samples
    version: Version
    choice: Choice | None = None

    @staticmethod
    def fitting(samples: Samples, *versions: Version) -> "Sampled":
        """Attach samples to the first version that takes them, or else to an ancestor that does."""
        errors, tried = [], set()
        for version in (
            *versions,
            *(older for newer in versions for older in newer.ancestry()),
        ):
            if (feeds := tuple(version.graph.main.feeds)) not in tried:
                tried.add(feeds)
                try:
                    next(batches(samples, version.graph))
                except SampleError as error:
                    errors.append(error)
                else:
                    return Sampled(samples, version)
        raise errors[0]

    def spread(self, most: int) -> "Sampled":
        """Return at most so many samples, taken evenly through the set."""
        return self._replace(samples=self.samples[:: math.ceil(len(self.samples) / most)])

    @staticmethod
    def synthetic(version: Version) -> "Sampled":
        return Sampled(synthetic_samples(version.graph), version)


class Feeder:
    """Turns samples that were given for one version into the inputs of another."""

    def __init__(self, sampled: Sampled, version: Version) -> None:
        self.sampled, self._graph = sampled, version.graph
        source = sampled.version
        changes = version.changes_since(source)
        self._completions = [
            change.complete_feed
            for change in ([*changes[0][::-1], *changes[1]] if changes else [])
            if change.complete_feed
        ]
        ports = [] if changes else paired_ports(source.graph.main.feeds, self._graph.main.feeds)
        self._aliases = {new.id: old.id for old, new in ports}
        # Inputs that were inner tensors: the nearest version that has them computes them.
        self._stages = [v for v in (*version.ancestry(), *source.ancestry()) if v is not version]
        self._helpers: dict[tuple[int, ...], tuple[list[Tensor], Session] | None] = {}

    def feed(self, given: Feed) -> Feed:
        feed = functools.reduce(lambda known, complete: complete(known), self._completions, given)
        feed = feed | {new: feed[old] for new, old in self._aliases.items() if old in feed}
        ports = self._graph.main.feeds
        if missing := [tensor for tensor, _ in ports if tensor.id not in feed]:
            feed = feed | self._computed(missing, feed)
        any_batch = batch_size(self._graph) is not None
        for tensor, info in ports:
            value, shape = feed[tensor.id], info.type.shape
            wanted = Type(0, (None, *shape[1:]) if shape and any_batch else shape)
            if isinstance(value, np.ndarray) and wanted.conflicts(Type(0, value.shape)):
                raise RunError(
                    f"The samples give {tensor.name!r} the shape {shape_text(value.shape)}, and "
                    f"one of the models takes {info.type}. {_BOTH_SIDES}"
                )
        return {tensor.id: feed[tensor.id] for tensor, _ in ports}

    def _computed(self, missing: list[Tensor], feed: Feed) -> Feed:
        key = tuple(tensor.id for tensor in missing)
        if key not in self._helpers:
            self._helpers[key] = self._helper(key, feed)
        if not (helper := self._helpers[key]):
            names = listed(repr(tensor.name) for tensor in missing)
            raise RunError(f"The samples have nothing for the input {names}. {_BOTH_SIDES}")
        return dict(zip(key, helper[1].run(feed), strict=True))

    def _helper(self, wanted: tuple[int, ...], feed: Feed) -> tuple[list[Tensor], Session] | None:
        for version in self._stages:
            tensors = _main_tensors(version.graph)
            if all(key in tensors for key in wanted):
                outputs = [tensors[key] for key in wanted]
                if not any(port.tensor in outputs for port in version.graph.main.feeds):
                    given = {tensors[key] for key in feed if key in tensors}
                    session = Session(part_of(version.graph, outputs, given))
                    if all(tensor.id in feed for tensor in session.inputs):
                        return outputs, session
        return None


_BOTH_SIDES = "Give each its own samples: drift(samples, against=other.using(samples=...))."


class Paired(NamedTuple):
    before: Feed
    after: Feed
    batch: Batch


def paired_feeds(
    baseline: Version, edited: Version, sampled: Sampled, baseline_sampled: Sampled | None
) -> Iterator[tuple[Paired, int]]:
    """Yield the inputs of both sides, and how many samples have been read so far.

    One set of samples feeds both if it can. If not, the baseline may have its own.
    """
    old, new = Feeder(sampled, baseline), Feeder(sampled, edited)
    group = _rows_per_run(sampled.version, baseline, edited)
    read = 0

    def counted(source: Sampled) -> Iterator[Batch]:
        nonlocal read
        for number, batch in enumerate(batches(source.samples, source.version.graph), 1):
            read = max(read, number)
            yield batch

    stream = rebatched(counted(sampled), group)
    own: Iterator[Batch] | None = None
    for batch in stream:
        if own is None:
            try:
                yield Paired(old.feed(batch.feed), new.feed(batch.feed), batch), read
                continue
            except RunError:
                if baseline_sampled is None or baseline_sampled.samples is sampled.samples:
                    raise
                if len(baseline_sampled.samples) != len(sampled.samples):
                    raise SampleError("The two models need the same number of samples.") from None
                old, own = (
                    Feeder(baseline_sampled, baseline),
                    rebatched(counted(baseline_sampled), group),
                )
        yield Paired(old.feed(next(own).feed), new.feed(batch.feed), batch), read


def _rows_per_run(sampled: Version, baseline: Version, edited: Version) -> int | None:
    """Return a number of rows that each side's batch size divides, if any side fixes one."""
    given = {tensor.id for tensor, _ in sampled.graph.main.feeds}
    # Inner tensors that have become inputs need not be batch-first.
    direct = [
        version.graph
        for version in (sampled, baseline, edited)
        if not given.isdisjoint(tensor.id for tensor, _ in version.graph.main.feeds)
        or version.changes_since(sampled) is None
    ]
    sizes = set(filter(None, map(batch_size, direct)))
    firsts = [(info.type.shape or (0,))[0] for _, info in edited.graph.main.feeds]
    # A batch size that an edit has freed is put to the test with more than one batch.
    freed = batch_size(baseline.graph) and not any(isinstance(dim, int) for dim in firsts)
    return math.lcm(*sizes) * (2 if freed else 1) if sizes else None


def synthetic_for(baseline: Version, edited: Version) -> Sampled:
    """Make up the inputs that neither version works out for itself, in their most exact shapes."""
    if edited.changes_since(baseline) is None:
        return Sampled.synthetic(edited)
    ports: dict[int, Port] = {}
    for version, other in ((baseline, edited), (edited, baseline)):
        derived = _main_tensors(other.graph).keys() - {t.id for t, _ in other.graph.main.feeds}
        for port in version.graph.main.feeds:
            key, earlier = port.tensor.id, ports.get(port.tensor.id)
            if earlier and earlier.info.type.covers(port.info.type):
                ports[key] = earlier._replace(info=port.info)
            elif not earlier and key not in derived:
                ports[key] = port
    graph = baseline.graph
    main = dataclasses.replace(graph.main, inputs=tuple(ports.values()))
    return Sampled.synthetic(Version(dataclasses.replace(graph, main=main), baseline))


class OutputPairs(NamedTuple):
    pairs: list[tuple[Tensor, Tensor]]
    unmatched: list[Tensor]  # Outputs of the edited version that the baseline has nothing for.


def paired_outputs(baseline: Version, edited: Version) -> OutputPairs:
    old, new = baseline.graph.main.outputs, edited.graph.main.outputs
    changes = edited.changes_since(baseline)
    if changes is None:
        partners = {after: before for before, after in paired_ports(old, new)}
    else:
        inner = _main_tensors(baseline.graph)
        fork = list(edited.ancestry())[len(changes[1])]
        by_id = {followed(tensor.id, changes[1]): tensor for tensor, _ in old}
        for tensor, _ in fork.graph.main.outputs:
            if before := inner.get(followed(tensor.id, changes[0])):
                by_id[followed(tensor.id, changes[1])] = before
        by_name = {tensor.name: tensor for tensor, _ in old}
        found = {t: by_id.get(t.id) or inner.get(t.id) or by_name.get(t.name) for t, _ in new}
        partners = {after: before for after, before in found.items() if before}
    return OutputPairs(
        [(partners[tensor], tensor) for tensor, _ in new if tensor in partners],
        [tensor for tensor, _ in new if tensor not in partners],
    )


def _main_tensors(graph: Graph) -> dict[int, Tensor]:
    defined = index_of(graph).defined_in
    return {tensor.id: tensor for tensor, body in defined.items() if body is graph.main}


def state_loops(sampled: Sampled, version: Version) -> dict[int, Tensor]:
    """Return the output of a version that feeds each of its recurrent inputs, by input id."""
    if not (state := sampled.samples.state):
        return {}
    given, feeds = sampled.version.graph.main, version.graph.main.feeds
    own = {tensor.id for tensor, _ in feeds}
    inputs = {old.name: new.id for old, new in paired_ports(given.feeds, feeds)}
    inputs |= {tensor.name: tensor.id for tensor, _ in given.feeds if tensor.id in own}
    outputs = {old.name: new for old, new in paired_outputs(sampled.version, version).pairs}
    for name in (
        output for key, output in state.items() if key in inputs and output not in outputs
    ):
        raise SampleError(f"There is no output {name!r} to feed back.{did_you_mean(name, outputs)}")
    return {inputs[name]: outputs[output] for name, output in state.items() if name in inputs}
