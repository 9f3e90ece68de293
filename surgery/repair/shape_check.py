"""Checks that a model with new input shapes still computes what it did, by running it."""

import contextlib
import dataclasses
from collections.abc import Hashable, Iterator, Mapping
from typing import NoReturn

from surgery.drift.aligning import Sampled
from surgery.drift.comparing import Settings, can_run, compare
from surgery.drift.free_sizes import other_size
from surgery.drift.observing import observed
from surgery.drift.report import Drift
from surgery.editing.baked_sizes import baked_size
from surgery.editing.resizing import fix_shapes
from surgery.errors import EditError, LimitError, RunError, SampleError
from surgery.graph.analysis import Analysis, analysis_of
from surgery.graph.index import index_of
from surgery.graph.lineage import Version
from surgery.graph.structure import Graph, Info, Node, Port
from surgery.graph.types import Dim, Shape, Type, shape_text
from surgery.runtime.feeding import batch_size
from surgery.runtime.synthetic import static_inputs

Shapes = Mapping[str, Shape]  # By input.
_RECURRENT = {"GRU", "LSTM", "RNN", "Scan"}


def check_new_shapes(
    parent: Version, edited: Version, sampled: Sampled | None, means_batch: bool
) -> None:
    """Raise an `EditError` that names the node at fault. A model that never ran is not run.

    With `means_batch`, the user has called the first axis a batch, so its rows must not mix.
    """
    old, new = _shapes(parent.graph), _shapes(edited.graph)
    if old == new:
        return
    is_repaired = bool(edited.change.rewrites)
    for shapes in _with_freed_sizes_filled(old, new):
        trial = _at(edited, shapes)
        reference = parent
        if rebatched := _with_new_batch_only(parent, trial):
            rows_only = _at(trial, rebatched)
            _require_same_rows(parent, rows_only, means_batch or is_repaired)
            reference = rows_only
        elif is_repaired and can_run(parent, None):
            node = edited.change.rewrites[0].old[0]
            _refuse(
                f"{node.label} holds the old batch size, and a repair cannot be checked where the "
                "inputs share no first axis."
            )
        if reference is not trial:
            _require_no_baked_size(reference.graph, trial.graph)
            _require_sound_run(parent, trial, sampled)


def _shapes(graph: Graph) -> Shapes:
    feeds = graph.main.feeds
    return {t.name: info.type.shape for t, info in feeds if info.type.shape is not None}


def _at(version: Version, shapes: Shapes) -> Version:
    if shapes == _shapes(version.graph):
        return version
    graph, change = fix_shapes(version.graph, shapes)
    return Version(graph, version, change)


def _with_freed_sizes_filled(old: Shapes, new: Shapes) -> Iterator[Shapes]:
    """Yield the new shapes, with two choices for the sizes that were fixed and are now free."""
    freed: dict[tuple[str, int], Hashable] = {}
    sizes: dict[Hashable, tuple[int, int]] = {}
    for name in filter(old.__contains__, new):
        for axis, (was, now) in enumerate(zip(old[name], new[name], strict=False)):
            if isinstance(was, int) and not isinstance(now, int):
                dim = freed[name, axis] = now or (axis, was)
                other = other_size(was, axis)
                sizes.setdefault(dim, (2 * was, 3 * was) if axis == 0 else (was, other))
    for choice in range(2 if freed else 1):
        yield {
            name: tuple(
                sizes[freed[name, axis]][choice] if (name, axis) in freed else dim
                for axis, dim in enumerate(shape)
            )
            for name, shape in new.items()
        }


def _with_new_batch_only(parent: Version, trial: Version) -> Shapes | None:
    """Return the new batch size with the other fixed sizes as they were, if it has changed."""
    was, now = batch_size(parent.graph), batch_size(trial.graph)
    if was is None or now is None or was == now:
        return None
    old = _shapes(parent.graph)

    def size(before: Dim, after: Dim) -> Dim:
        return before if isinstance(before, int) else after

    return {
        name: (now, *map(size, old[name][1:], shape[1:]))
        for name, shape in _shapes(trial.graph).items()
    }


def _require_same_rows(parent: Version, rebatched: Version, is_batch: bool) -> None:
    """Each row must give what it gave before, unless the first axis may be time or the like."""
    drift = compare(parent, rebatched, Settings(None))
    if failure := drift.failure_at_other_sizes:
        drift = failure.drift
    if not drift.checked:
        if not drift.is_beyond_limits and can_run(parent, None):
            _refuse(drift.obstacle)
        return
    if drift.verdict != "drifted":
        return
    _require_no_baked_size(parent.graph, rebatched.graph)
    node = _first_to_differ(drift)
    is_sequence = batch_size(parent.graph) != 1 or (node is not None and node.op in _RECURRENT)
    if is_batch or not is_sequence:
        place = f" from {node.label} on" if node else ""
        _refuse(
            f"the model gives other results{place}. It mixes the samples of a batch, or holds "
            "their number in a form that cannot be followed."
        )


def _first_to_differ(drift: Drift) -> Node | None:
    with contextlib.suppress(RunError):
        if found := drift.worst_divergence():
            return found._node
    return None


def _require_no_baked_size(old: Graph, new: Graph) -> None:
    """Sizes that are free in the old graph get the same values in both."""
    new_ports, old_types = static_inputs(new), {t.id: info.type for t, info in old.main.feeds}
    old_ports = [
        Port(tensor, Info.of(_filled(old_types[tensor.id], info.type)))
        for tensor, info in new_ports
    ]
    if [port.info.type for port in old_ports] == [port.info.type for port in new_ports]:
        return
    before, after = _analysis_with(old, old_ports), _analysis_with(new, new_ports)
    if cause := baked_size(index_of(new), before, after):
        _refuse(cause)


def _filled(kind: Type, example: Type) -> Type:
    if kind.shape is None or example.shape is None:
        return example
    pairs = zip(kind.shape, example.shape, strict=True)
    return kind._replace(shape=tuple(own if isinstance(own, int) else size for own, size in pairs))


def _analysis_with(graph: Graph, inputs: list[Port]) -> Analysis:
    main = dataclasses.replace(graph.main, inputs=tuple(inputs))
    return Analysis(dataclasses.replace(graph, main=main), graph)


def _require_sound_run(parent: Version, trial: Version, sampled: Sampled | None) -> None:
    """The model must run, and its outputs must have the sizes that it promised by name."""
    outputs, failure = [tensor for tensor, _ in trial.graph.main.outputs], None
    for given in [sampled, None] if sampled else [None]:
        try:
            values = next(observed(trial, outputs, given, 1, lambda x: getattr(x, "shape", None)))
        except LimitError:
            return
        except (RunError, SampleError) as error:
            failure = error
        else:
            _require_promised_sizes(parent.graph, trial.graph, values)
            return
    if can_run(parent, None):
        _refuse(str(failure))


def _require_promised_sizes(old: Graph, new: Graph, shapes: list[Shape | None]) -> None:
    """A file may call the batch free, and yet have been traced with one row."""
    given, now = _shapes(old), _shapes(new)
    batches = {shape[0]: now[name][0] for name, shape in given.items() if shape}
    for (tensor, info), shape in zip(old.main.outputs, shapes, strict=True):
        batch = (info.type.shape or (None,))[0]
        rows = batches.get(batch) if isinstance(batch, str) else None
        # Exporters also give the batch's name to sizes that depend on the data.
        has_one_row = (analysis_of(new).type(tensor).shape or ())[:1] == (1,)
        if isinstance(rows, int) and rows > 1 and has_one_row and shape and shape[0] == 1:
            single = {n: (1, *own[1:]) if own[:1] == (batch,) else own for n, own in given.items()}
            with contextlib.suppress(EditError):
                old = fix_shapes(old, single).graph
            _require_no_baked_size(old, new)
            _refuse(f"the output {tensor.name!r} would be {shape_text(shape)}, for {rows} rows.")


def _refuse(cause: str) -> NoReturn:
    raise EditError(f"Cannot change the shapes, as {cause} Export the model again at the new size.")
