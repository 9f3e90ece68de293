"""Runs a version and its baseline side by side."""

import math
import time
from typing import Any, NamedTuple

import numpy as np

from surgery.drift.aligning import Sampled, paired_feeds, paired_outputs, synthetic_for
from surgery.drift.classification import class_scores
from surgery.drift.metrics import TensorDrift
from surgery.drift.report import Drift
from surgery.errors import RunError
from surgery.graph.analysis import analysis_of
from surgery.graph.index import index_of
from surgery.graph.lineage import Version
from surgery.graph.structure import Graph, Node
from surgery.runtime.feeding import Batch, row_count
from surgery.runtime.sessions import Session
from surgery.wording import listed

_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform"}
_RANDOM |= {"RandomUniformLike"}


class Budget(NamedTuple):
    samples: float = math.inf
    seconds: float = math.inf


UNLIMITED = Budget()
GLANCE = Budget(samples=64, seconds=2)


def compare(
    baseline: Version,
    edited: Version,
    sampled: Sampled | None,
    baseline_sampled: Sampled | None = None,
    budget: Budget = UNLIMITED,
) -> Drift:
    drift = Drift()
    try:
        _measure(
            drift,
            baseline,
            edited,
            sampled or synthetic_for(baseline, edited),
            baseline_sampled,
            budget,
        )
    except RunError as error:
        drift.obstacle = str(error)
    return drift


def harm_done(parent: Version, edited: Version) -> str:
    """Describe what an edit that should be exact breaks on synthetic inputs, if anything."""
    drift = compare(parent, edited, None)
    if drift.verdict == "drifted":
        return f"the model gives other results. {drift.cause}".strip()
    stopped = (
        drift.obstacle and not compare(parent, parent, None, budget=Budget(samples=1)).obstacle
    )
    return drift.obstacle if stopped else ""


def _measure(
    drift: Drift,
    baseline: Version,
    edited: Version,
    sampled: Sampled,
    baseline_sampled: Sampled | None,
    budget: Budget,
) -> None:
    deadline = time.monotonic() + budget.seconds
    drift.available, drift.synthetic = len(sampled.samples), sampled.samples.synthetic
    pairs, unmatched = paired_outputs(baseline, edited)
    if unmatched:
        message = (
            f"The baseline has nothing to compare {listed(repr(t.name) for t in unmatched)} with."
        )
        if len(pairs) < len(baseline.graph.main.outputs):
            drift.obstacle = message
        else:
            drift.notes.append(message)
    if not pairs:
        return
    old, new = (
        Session(v.graph, [pair[at] for pair in pairs]) for at, v in enumerate((baseline, edited))
    )
    drift.outputs = {tensor.name: TensorDrift(tensor.name) for _, tensor in pairs}
    for paired, drift.checked in paired_feeds(baseline, edited, sampled, baseline_sampled):
        results = zip(old.run(paired.before), new.run(paired.after), strict=True)
        values = [[_without_padding(value, paired.batch) for value in pair] for pair in results]
        for (_, tensor), (before, after) in zip(pairs, values, strict=True):
            drift.outputs[tensor.name].add(before, after)
        _score(drift, values, paired.batch, sampled.samples.class_count)
        if drift.checked >= budget.samples or time.monotonic() > deadline:
            break
    if random := _random_nodes(baseline.graph):
        drift.outputs = {
            name: output for name, output in drift.outputs.items() if not output.max_abs
        }
        if len(drift.outputs) < len(pairs):
            drift.obstacle = f"{random[0].label} draws random numbers, so any two runs differ."


def _score(drift: Drift, values: list[list[Any]], batch: Batch, class_count: int | None) -> None:
    """Score the first output that is a classification."""
    for pair in values:
        before, after = map(class_scores, pair)
        if before is None or after is None or before.shape != after.shape:
            continue
        numbered = class_count in (None, before.shape[1])
        drift.predictions.add(before, after, batch.labels if numbered else None)
        if not numbered and drift.predictions.rows == len(before):
            drift.notes.append(
                f"No accuracy: {class_count} class folders cannot number the model's "
                f"{before.shape[1]} classes. Pass images(..., classes=)."
            )
        return


def _random_nodes(graph: Graph) -> list[Node]:
    def is_training(node: Node) -> bool:
        mode = node.inputs[2] if node.op == "Dropout" and len(node.inputs) > 2 else None
        return mode is not None and analysis_of(graph).fact(mode).values != (False,)

    return [n for n in index_of(graph).nodes.values() if n.op in _RANDOM or is_training(n)]


def _without_padding(value: Any, batch: Batch) -> Any:
    batched = isinstance(value, np.ndarray) and value.shape[:1] == (row_count(batch.feed),)
    return value[: batch.rows] if batched else value
