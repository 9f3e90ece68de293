"""Runs a version and its baseline side by side."""

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from surgery.drift.classification import class_scores
from surgery.drift.metrics import TensorDrift
from surgery.drift.report import Drift
from surgery.errors import RunError
from surgery.graph.lineage import Version
from surgery.runtime.feeding import Batch, batch_size, batches, rebatched, row_count
from surgery.runtime.samples import Samples
from surgery.runtime.sessions import Session
from surgery.runtime.synthetic import synthetic_samples


class Budget(NamedTuple):
    samples: float = math.inf
    seconds: float = math.inf


UNLIMITED = Budget()
GLANCE = Budget(samples=64, seconds=2)


def compare(
    baseline: Version, edited: Version, samples: Samples | None, budget: Budget = UNLIMITED
) -> Drift:
    drift = Drift()
    try:
        samples = synthetic_samples(baseline.graph) if samples is None else samples
        drift.available, drift.synthetic = len(samples), samples.synthetic
        outputs = [[port.tensor for port in v.graph.main.outputs] for v in (baseline, edited)]
        old, new = Session(baseline.graph, outputs[0]), Session(edited.graph, outputs[1])
        source = _counted(batches(samples, baseline.graph), drift, budget)
        for batch in rebatched(source, batch_size(baseline.graph)):
            results = zip(outputs[1], old.run(batch.feed), new.run(batch.feed), strict=True)
            classified = False
            for tensor, *values in results:
                before, after = (_without_padding(value, batch) for value in values)
                drift.outputs.setdefault(tensor.name, TensorDrift(tensor.name)).add(before, after)
                scores = class_scores(before), class_scores(after)
                if scores[0] is not None and scores[1] is not None and not classified:
                    drift.predictions.add(scores[0], scores[1], batch.labels)
                    classified = True
    except RunError as error:
        drift.obstacle = str(error)
    return drift


def _counted(source: Iterator[Batch], drift: Drift, budget: Budget) -> Iterator[Batch]:
    deadline = time.monotonic() + budget.seconds
    for batch in source:
        drift.checked += 1
        yield batch
        if drift.checked >= budget.samples or time.monotonic() > deadline:
            return


def _without_padding(value: Any, batch: Batch) -> Any:
    batched = isinstance(value, np.ndarray) and value.shape[:1] == (row_count(batch.feed),)
    return value[: batch.rows] if batched else value
