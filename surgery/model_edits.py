"""The edits of a `Model` that concern it as a whole: its interface, names, weights and opset."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from surgery.drift.aligning import Sampled
from surgery.drift.observing import observed_type
from surgery.editing import extracting, interface, preprocessing, resizing
from surgery.editing.committing import Edited
from surgery.editing.opsets.converting import to_opset
from surgery.graph.lineage import Version
from surgery.graph.structure import Graph, Tensor
from surgery.graph.types import Channels, Dim, Type
from surgery.recorded import recorded
from surgery.repair.shape_check import check_new_shapes
from surgery.scripting.recording import Call, Verbatim
from surgery.wording import called, listed


class WholeModelEdits(ABC):
    _version: Version
    _sampled: Sampled | None

    @recorded
    def graphsurgeon(self, function: Callable[[Any], Any]) -> Self:
        """Hand a function an onnx-graphsurgeon `Graph` to change, as one checked edit."""
        from surgery.editing.bridge import edit_with  # Slow to import, and seldom needed.

        name = called(function)
        return self._edited(edit_with(self._graph, function), f"Apply {name} through graphsurgeon")

    @recorded
    def set_weights(self, values: Mapping[str, Any], *, change_outputs: bool = False) -> Self:
        """Replace weights, for all their readers, by arrays or by functions of the old values."""
        edited = interface.set_weights(self._graph, values, change_outputs)
        return self._edited(edited, f"Set the weights {listed(values, 3)}")

    @recorded
    def rename(self, names: Mapping[str, str]) -> Self:
        """Rename inputs, outputs, inner tensors or nodes: {old: new}."""
        pairs = listed((f"{old} to {new}" for old, new in names.items()), 3)
        return self._edited(interface.rename(self._graph, names), f"Rename {pairs}")

    @recorded
    def rename_duplicates(self) -> Self:
        """Give every node and tensor that shares its name one of its own."""
        return self._edited(interface.rename_duplicates(self._graph), "Rename duplicates")

    @recorded
    def add_outputs(self, names: str | Sequence[str]) -> Self:
        """Make inner tensors outputs too."""
        edited = interface.add_outputs(self._graph, as_names(names), self._probe)
        return self._edited(edited, f"Add the outputs {listed(as_names(names), 3)}")

    @recorded
    def drop_outputs(self, names: str | Sequence[str]) -> Self:
        """Drop outputs, and the nodes that only they needed."""
        edited = interface.drop_outputs(self._graph, as_names(names))
        return self._edited(edited, f"Drop the outputs {listed(as_names(names), 3)}")

    @recorded
    def add_input(self, name: str, dtype: Any = None, shape: Sequence[Dim] | None = None) -> Self:
        """Add an input. A tensor, weight or dangling input of that name becomes it."""
        edited = interface.add_input(self._graph, name, dtype, shape, self._probe)
        return self._edited(edited, f"Add the input {name}")

    @recorded
    def drop_inputs(self, names: str | Sequence[str]) -> Self:
        """Drop inputs that nothing reads."""
        edited = interface.drop_inputs(self._graph, as_names(names))
        return self._edited(edited, f"Drop the inputs {listed(as_names(names), 3)}")

    @recorded
    def freeze(self, values: Mapping[str, Any]) -> Self:
        """Turn inputs into constants: {input: value}."""
        return self._edited(interface.freeze(self._graph, values), f"Freeze {listed(values, 3)}")

    @recorded
    def extract(
        self, inputs: str | Sequence[str] | None = None, outputs: str | Sequence[str] | None = None
    ) -> Self:
        """Cut out the part between some tensors. Either end defaults to the model's own."""
        starts, ends = (None if names is None else as_names(names) for names in (inputs, outputs))
        edited = extracting.extract(self._graph, starts, ends, self._probe)
        span = f"from {listed(starts or ['the inputs'], 3)} to {listed(ends or ['the outputs'], 3)}"
        return self._edited(edited, f"Extract {span}")

    @recorded
    def fix_shapes(self, sizes: resizing.Sizes | None = None, /, **dims: Dim) -> Self:
        """Set shapes by input, {"image": (1, 3, 224, 224)}, or sizes by dim name, batch=4.

        A new batch size also updates the sizes that the exporter hard-coded. The result is run, and
        refused if it computes something else.
        """
        sizes = {**(sizes or {}), **dims}
        edited = resizing.fix_shapes(self._graph, sizes)
        model = self._edited(edited, f"Fix {listed((f'{k} to {v}' for k, v in sizes.items()), 3)}")
        check_new_shapes(self._version, model._version, self._sampled, "batch" in sizes)
        return model

    @recorded
    def normalize_input(
        self,
        mean: Channels = 0,
        std: Channels = 1,
        *,
        input: str | None = None,
        uint8: bool = False,
        axis: int | None = None,
    ) -> Self:
        """Compute (x - mean) / std inside the model. With `uint8`, x is the bytes over 255."""
        edited = preprocessing.normalize_input(self._graph, input, mean, std, axis, uint8)
        return self._edited(edited, f"Normalise {'uint8 ' * uint8}input inside the model")

    @recorded
    def declare(self, name: str, dtype: Any = None, shape: Sequence[Dim] | None = None) -> Self:
        """State the type of a tensor that inference cannot work out, as after a custom operator."""
        return self._edited(interface.declare(self._graph, name, dtype, shape), f"Declare {name}")

    @recorded
    def to_opset(self, opset: int) -> Self:
        """Move to a newer or older opset and its IR version, spelling out what the older lacks."""
        return self._edited(to_opset(self._graph, opset), f"Go to opset {opset}")

    @property
    def _graph(self) -> Graph:
        return self._version.graph

    def _probe(self, tensor: Tensor) -> Type:
        return observed_type(self._version, tensor, self._sampled)

    @abstractmethod
    def _edited(self, edited: Edited, description: str) -> Self: ...

    @abstractmethod
    def _expression(self, subject: Any) -> Verbatim | None: ...

    @abstractmethod
    def _made_by(self, call: Call) -> Self: ...


def as_names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)
