"""Fits samples to a model's inputs: names, dtypes, shapes and batch size."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from surgery.errors import LimitError, SampleError, did_you_mean
from surgery.graph.lineage import Feed
from surgery.graph.structure import Graph
from surgery.graph.types import Array, Type, dtype_name, is_float, numpy_dtype, shape_text
from surgery.runtime.samples import Inputs, Samples
from surgery.runtime.sources import InOrder
from surgery.wording import listed

_MOST_MADE_UP = 1 << 28  # Values in one input: 1 GB of float32.


class Batch(NamedTuple):
    """The inputs of one run. Rows past `rows` only pad it to the model's batch size."""

    feed: Feed
    labels: Array | None = None
    rows: int | None = None


def batches(
    samples: Samples, graph: Graph, positions: Sequence[int] | None = None
) -> Iterator[Batch]:
    """Yield each sample, or those at some positions, by tensor id and in its own batch size."""
    positions = range(len(samples)) if positions is None else positions
    ports = graph.main.feeds
    size = batch_size(graph)
    inputs = {tensor.name: info.type for tensor, info in ports}
    stateless = {name: kind for name, kind in inputs.items() if name not in samples.state}
    for number, (data, labels) in zip(positions, samples.read(stateless, positions), strict=True):
        try:
            state = {name: _at_rest(name, inputs) for name in samples.state}
            named = {**state, **_by_name(data, list(stateless))}
            feed = {t.id: _fitted(t.name, named[t.name], info.type, size) for t, info in ports}
        except SampleError as error:
            raise SampleError(f"Sample {number} does not fit the model: {error}") from None
        yield Batch(feed, labels)


def batch_size(graph: Graph) -> int | None:
    """Return the fixed first dim that all inputs share, if there is one."""
    firsts = {(info.type.shape or (None,))[0] for _, info in graph.main.feeds}
    first = firsts.pop() if len(firsts) == 1 else None
    return first if isinstance(first, int) and first > 0 else None


def rebatched(source: Iterable[Batch], size: int | None) -> Iterator[Batch]:
    """Regroup rows into batches of `size`, repeating rows to fill the last."""
    waiting: list[Batch] = []
    for batch in source:
        rows = row_count(batch.feed)
        if size is None or (rows == size and not waiting):
            yield batch
            continue
        labels = batch.labels if batch.labels is not None and len(batch.labels) == rows else None
        for at in range(rows):
            row = {key: array[at : at + 1] for key, array in batch.feed.items()}
            waiting.append(Batch(row, None if labels is None else labels[at : at + 1]))
            if len(waiting) == size:
                yield _stacked(waiting, size)
                waiting = []
    if waiting and size:
        yield _stacked(waiting, size)


def row_count(feed: Feed) -> int:
    first = next(iter(feed.values()), None)
    return len(first) if isinstance(first, np.ndarray) and first.ndim else 1


def _stacked(rows: list[Batch], size: int) -> Batch:
    padded = rows + rows[-1:] * (size - len(rows))
    try:
        feed = {key: np.concatenate([row.feed[key] for row in padded]) for key in rows[0].feed}
    except ValueError:
        raise SampleError(
            f"The model takes batches of {size}, and these samples differ in shape. Pad them."
        ) from None
    labels = [row.labels for row in rows if row.labels is not None]
    return Batch(feed, np.concatenate(labels) if len(labels) == len(rows) else None, len(rows))


def _by_name(data: Any, names: list[str]) -> Mapping[str, Any]:
    if isinstance(data, InOrder):
        if len(data) != len(names):
            raise SampleError(f"it takes {listed(names)}, and the set has {len(data)} inputs.")
        return dict(zip(names, data, strict=True))
    if not isinstance(data, Mapping):
        if len(names) == 1:
            return {names[0]: data}
        raise SampleError(f"it has {len(names)} inputs ({listed(names)}). Give a dict by name.")
    for name in names:
        if name not in data:
            hint = did_you_mean(name, map(str, data)).replace("Did you mean", "Is it")
            raise SampleError(
                f"the input {name!r} is missing; the sample has {listed(map(repr, data))}."
                f"{hint or ' Add it.'}"
            )
    return data


def _fitted(name: str, value: Any, kind: Type, size: int | None) -> Any:
    if kind.container or not kind.dtype:
        return value
    array = _with_dtype(name, value, kind.dtype)
    if kind.shape is None:
        return array
    given = array.shape
    if array.ndim == len(kind.shape) - 1:
        array = array[None]
    wanted = kind._replace(shape=(None, *kind.shape[1:])) if size and array.size else kind
    if Type(kind.dtype, array.shape).conflicts(wanted):
        swapped = sorted(map(str, array.shape[1:])) == sorted(map(str, kind.shape[1:]))
        advice = "Transpose it" if swapped and array.ndim > 2 else "Resize or reshape it"
        raise SampleError(
            f"the input {name!r} takes {shape_text(kind.shape)} and gets {shape_text(given)}. "
            f"{advice}, or change the model with fix_shapes()."
        )
    return array


def _with_dtype(name: str, value: Any, dtype: int) -> Array:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise SampleError(f"the value for {name!r} is not an array ({error}).") from None
    wanted = numpy_dtype(dtype)
    if array.dtype == wanted or (dtype == TensorProto.STRING and array.dtype.kind in "US"):
        return array.astype(wanted, copy=False)
    # Bytes for a float input are pixels that nobody normalised.
    pixels = array.dtype == np.uint8 and is_float(dtype)
    if array.dtype.kind in "biuf" and not pixels and dtype != TensorProto.STRING:
        with np.errstate(all="ignore"):
            cast = array.astype(wanted)
        if is_float(dtype) or np.array_equal(cast, array):
            return cast
    raise SampleError(
        f"the input {name!r} takes {dtype_name(dtype)} and gets {array.dtype.name}. Preprocess it "
        "as in training."
    )


def in_batches(feed: Feed, size: int | None) -> list[Feed]:
    """Split a feed that holds several batches."""
    rows = row_count(feed)
    if not size or rows <= size or rows % size:
        return [feed]
    return [{key: x[at : at + size] for key, x in feed.items()} for at in range(0, rows, size)]


def _at_rest(name: str, inputs: Inputs) -> Array:
    """Return the state before the first sample."""
    if name not in inputs:
        raise SampleError(f"it has no input {name!r} to hold state.{did_you_mean(name, inputs)}")
    kind = inputs[name]
    sizes = tuple(dim if isinstance(dim, int) else 1 for dim in kind.shape or ())
    require_small_enough(name, kind._replace(shape=sizes))
    return np.zeros(sizes, numpy_dtype(kind.dtype or TensorProto.FLOAT))


def require_small_enough(name: str, kind: Type) -> None:
    """Refuse to make up values for an input that would fill the memory."""
    if (kind.elements or 0) > _MOST_MADE_UP:
        raise LimitError(
            f"The input {name!r} is {kind}, and at most {_MOST_MADE_UP:,} values are made up for "
            "one input. Give samples, or a smaller shape with fix_shapes()."
        )
