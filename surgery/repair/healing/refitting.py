"""Goes through the layers in order, and fits each so that its input gives the teacher's result."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from surgery.editing.committing import Edited, commit
from surgery.editing.draft import Draft
from surgery.editing.setting import set_parameters
from surgery.editing.sites import Site
from surgery.errors import RunError
from surgery.graph import schemas
from surgery.graph.index import index_of
from surgery.graph.lineage import Change, Feed
from surgery.graph.structure import Graph, Tensor
from surgery.graph.types import Array
from surgery.repair.healing.activations import imitation
from surgery.repair.healing.frontier import Advance, alive_before
from surgery.repair.healing.layers import Layer
from surgery.repair.healing.material import Material
from surgery.repair.healing.plan import HealPlan
from surgery.repair.healing.regression import Regression, gains
from surgery.runtime.sessions import Session, part_of
from surgery.runtime.working import in_parallel, progress

_MOST_HELD_BYTES = 1000 << 20
_ROWS, _ROWS_PER_GROUP, _ROWS_FOR_GAINS, _ROWS_FOR_ACTIVATION = 30_000, 9_000, 8_000, 6_000
_CHUNK_ELEMENTS = 1 << 22


class _Stop(NamedTuple):
    """What each model must hold at one layer. `skip` is what the layer's result is added to."""

    layer: Layer
    skip: Tensor | None
    tensors: tuple[list[Tensor], list[Tensor]]  # The teacher's, and the student's.


class Refit:
    def __init__(self, teacher: Graph, plan: HealPlan, material: Material) -> None:
        self._teacher, self._graph, self._plan, self._material = teacher, plan.graph, plan, material
        self._held: list[list[Feed]] = []  # For each sample, the teacher's and the student's.

    def edited(self) -> Edited:
        stops = [self._stop(layer) for layer in self._plan.layers]
        with progress(len(stops), "layer") as report:
            for done, (stop, count) in enumerate(zip(stops, self._counts(stops), strict=True)):
                report(done)
                self._advance(stop, count)
                self._refit(stop)
        return Edited(self._graph, Change())

    def _theirs(self, tensor: Tensor | None) -> Tensor | None:
        return self._plan.counterparts.get(tensor.id) if tensor else None

    def _stop(self, layer: Layer) -> _Stop:
        alive, result = (
            alive_before(self._graph, layer.node),
            self._plan.counterparts[layer.result.id],
        )
        add = index_of(self._graph).sole_reader(layer.result)
        others = (
            [t for t in add.reads if t in alive and self._theirs(t)]
            if add and add.kind == "Add"
            else []
        )
        skip, maker = next(iter(others), None), index_of(self._teacher).producer.get(result)
        theirs = [result, *filter(None, map(self._theirs, (layer.source, skip)))]
        teacher = [*(alive_before(self._teacher, maker) if maker else ()), *theirs]
        return _Stop(layer, skip, (teacher, [*alive, layer.source]))

    def _counts(self, stops: list[_Stop]) -> list[int]:
        """Return how many samples fit in memory at each layer. Later layers take in more."""
        sizes: list[dict[int, int]] = []
        for side, graph in enumerate((self._teacher, self._graph)):
            values = Advance(graph, (t for stop in stops for t in stop.tensors[side]))(
                self._material[0][side]
            )
            sizes.append(
                {key: getattr(value, "nbytes", 0) for key, value in (values or {}).items()}
            )
        held = [
            sum(sizes[side][t.id] for side in (0, 1) for t in set(stop.tensors[side]))
            for stop in stops
        ]
        counts = np.clip(_MOST_HELD_BYTES // np.maximum(held, 1), 2, len(self._material))
        return list(np.minimum.accumulate(counts[::-1])[::-1].tolist())

    def _advance(self, stop: _Stop, count: int) -> None:
        steps = list(map(Advance, (self._teacher, self._graph), stop.tensors))
        self._held += [[{}, {}] for _ in range(count - len(self._held))]

        def advance(at: int) -> None:
            held = self._held[at]
            for side, step in enumerate(steps):
                held[side] = (
                    (held[side] and step(held[side])) or step(self._material[at][side]) or {}
                )

        list(in_parallel(advance, range(count)))

    def _refit(self, stop: _Stop) -> None:
        layer, (teacher, student) = stop.layer, self._held[0]
        result = self._plan.counterparts[layer.result.id]
        own = Session(part_of(self._graph, [layer.result], {layer.source})).run(student)[0]
        if own.shape != teacher[result.id].shape or not own.size:
            return
        regression = Regression(has_bias=layer.bias is not None)
        for x, y, is_held_back in self._chunks(stop):
            regression.add(layer.by_group(x), layer.by_group(y), is_held_back)
        matrix, bias = regression.solved(layer.matrix(index_of(self._graph)) * self._gains(layer))
        self._store(layer, matrix, bias)
        if activation := self._plan.activations.get(layer.node.id):
            with contextlib.suppress(RunError):  # The old activation read more than this layer.
                few = max(8, _ROWS_FOR_ACTIVATION * layer.channels // own.size)
                held = [pair for pair in self._held[:few] if pair[0][result.id].shape == own.shape]
                session = Session(part_of(self._graph, [layer.result], {layer.source}))
                results = [t[result.id] for t, _ in held], [session.run(s)[0] for _, s in held]
                graphs = self._teacher, self._graph
                scale, shift = imitation(
                    graphs, layer, activation, self._plan.counterparts, results
                )
                factors = layer.by_group(scale[None])
                self._store(layer, matrix * factors, bias.ravel() * scale + shift)

    def _places(self, at: int, shape: tuple[int, ...], rows: int) -> tuple[Array, ...]:
        """Choose this sample's share of so many rows."""
        count = math.prod(shape[:-1])
        chosen = np.random.default_rng(at).choice(
            count, min(count, -(-rows // len(self._held))), replace=False
        )
        return np.unravel_index(np.sort(chosen), shape[:-1]) if shape[1:] else (None,)  # type: ignore[return-value]

    def _chunks(self, stop: _Stop) -> Iterator[tuple[Array, Array, bool]]:
        """Yield rows of inputs and of wanted results, a few million numbers at a time."""
        layer, skip, theirs = stop.layer, stop.skip, self._plan.counterparts
        rows = _ROWS if layer.groups == 1 else _ROWS_PER_GROUP

        def rows_of(at: int) -> tuple[Array, Array]:
            teacher, student = self._held[at]
            wanted = teacher[theirs[layer.result.id].id]
            places = self._places(at, layer.by_channel(wanted).shape, rows)
            y = layer.by_channel(wanted)[places].astype(np.float32)
            if skip and student[skip.id].shape == teacher[theirs[skip.id].id].shape == wanted.shape:
                # It also makes up for the error in what it is added to.
                y += layer.by_channel(teacher[theirs[skip.id].id])[places]
                y -= layer.by_channel(student[skip.id])[places]
            return layer.inputs_at(student[layer.source.id], places).astype(
                np.float32, copy=False
            ), y

        # A chunk with few rows would spend its time adding to the sums.
        size = max(1, max(_CHUNK_ELEMENTS, layer.features**2 // 2) // rows_of(0)[0].size)
        for is_held_back in (False, True):
            fold = [
                at
                for at in range(len(self._held))
                if self._material.is_held_back(at) == is_held_back
            ]
            for start in range(0, len(fold), size):
                x, y = map(
                    np.concatenate, zip(*map(rows_of, fold[start : start + size]), strict=True)
                )
                yield x, y, is_held_back

    def _gains(self, layer: Layer) -> Array | float:
        """Return the factor for each feature by which the old weights suit the new input best."""
        theirs, (teacher, student) = self._theirs(layer.source), self._held[0]
        if theirs is None or teacher[theirs.id].shape != student[layer.source.id].shape:
            return 1.0
        new, old = [], []
        for at, (teacher, student) in enumerate(self._held):
            value = layer.by_channel(student[layer.source.id])
            places = self._places(at, value.shape, _ROWS_FOR_GAINS)
            new.append(value[places])
            old.append(layer.by_channel(teacher[theirs.id])[places])
        found = gains(*(np.concatenate(side, dtype=np.float32) for side in (new, old)))
        return np.repeat(found, layer.features * layer.groups // len(found)).reshape(
            layer.groups, -1, 1
        )

    def _store(self, layer: Layer, matrix: Array, bias: Array) -> None:
        if not (np.isfinite(matrix).all() and np.isfinite(bias).all()):
            return
        draft = Draft(self._graph)
        changes = [(layer.node, 1, layer.stored(matrix))]
        changes += [(*layer.bias, bias.ravel())] if layer.bias else []
        for old, position, value in changes:
            node = draft.index.nodes[old.id]
            weight = draft.index.constant((*node.inputs, None)[position])
            schema = schemas.schema_of(node, self._graph.opsets)
            assert schema
            shaped = value.reshape(weight.type.sizes or -1) if weight else value
            set_parameters(draft, Site.of(node), {schemas.input_names(schema)[position]: shaped})
        self._graph = commit(draft, "store refitted weights").graph
