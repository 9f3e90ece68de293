"""Builds the nodes that a function such as `lambda op, x: x * op.Sigmoid(x)` describes."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from surgery.editing import arguments
from surgery.editing.draft import Draft
from surgery.editing.notation import NotationError, Operand, Operators, SignatureError, signature_of
from surgery.errors import EditError
from surgery.graph.analysis import Analysis, analysis_of
from surgery.graph.inference import Inferred, infer
from surgery.graph.proven import proven_analysis_of
from surgery.graph.schemas import Schema
from surgery.graph.structure import Attribute, Body, Info, Node, Reference, Tensor, opset_of
from surgery.graph.symbolic import Fact, Values
from surgery.graph.types import Array, Dim, Shape, Type, dtype_code, dtype_name
from surgery.graph.weights import Weight
from surgery.wording import counted

_CAST_LIKE_OPSET = 15


class ExactDraft(Draft):
    """An edit that must keep the model's meaning, and so believes no name of a dim."""

    @functools.cached_property
    def analysis(self) -> Analysis:
        return proven_analysis_of(self.parent)


class Value(Operand):
    """A tensor, as a replacement function or a guard sees it."""

    def __init__(self, builder: "Builder", tensor: Tensor) -> None:
        super().__init__(builder.apply)
        self.tensor, self._draft = tensor, builder.draft

    @property
    def name(self) -> str:
        return self.tensor.name

    @property
    def type(self) -> Type:
        return self._draft.fact(self.tensor).type

    @property
    def shape(self) -> Shape | None:
        """A dim is a size, a name or None. The whole is None if the rank is unknown."""
        return self.type.shape

    @property
    def dtype(self) -> str | None:
        return dtype_name(self.type.dtype) if self.type.dtype else None

    @property
    def constant(self) -> Array | None:
        """The values, if this is a weight or a Constant."""
        weight = self._draft.weight_of(self.tensor)
        return None if weight is None else weight.array()

    @property
    def is_constant(self) -> bool:
        """Unlike `constant`, this reads no weight."""
        return self._draft.weight_of(self.tensor) is not None

    @property
    def known(self) -> Values | None:
        """For a tensor that holds a shape: its sizes, names of dims, or None for each unknown."""
        return self._draft.fact(self.tensor).values

    def is_size(self, size: Dim, dim: Dim) -> bool:
        """Say whether two sizes are surely equal."""
        is_proven = isinstance(size, int) or isinstance(self._draft, ExactDraft)
        return size is not None and size == dim and is_proven

    def __repr__(self) -> str:
        return f"<{self.name}: {self.type}>"


class Builder:
    """Makes nodes for one place in a body, and infers each as it is made."""

    def __init__(self, draft: Draft, body: Body, stem: str, dtype: int = 0) -> None:
        """New names start with `stem`. Constants that no operand types get `dtype`."""
        self.draft, self._body, self._stem, self._dtype = draft, body, stem, dtype
        self._opsets = draft.index.opsets(body)
        self._nodes: list[Node] = []
        self._uninferred: set[int] = set()
        self.op = Operators(self.apply)

    def value(self, tensor: Tensor | None) -> Value | None:
        return Value(self, tensor) if tensor else None

    def apply(
        self,
        op: str,
        /,
        *positional: Any,
        _domain: str = "",
        _version: int = 1,
        _outputs: int | None = None,
        **named: Any,
    ) -> Any:
        version = opset_of(self._opsets, _domain) or _version
        self.draft.imports[self._body.id][_domain] = version
        schema = arguments.find_schema(op, _domain, version)
        operands, values = (list(positional), named)
        if schema:
            operands, values = arguments.arrange(schema, positional, named)
            arguments.check_complete(schema, operands, values)
        inputs = self.tensors(schema, operands)
        given = {name: _attribute_value(name, value) for name, value in values.items()}
        attributes = tuple(
            arguments.make_attribute(schema, *item) for item in given.items() if item[1] is not None
        )
        count = _outputs or named.get("num_outputs") or max(1, schema.min_output if schema else 1)
        facts, error = self._infer(schema, attributes, inputs, count)
        if error:
            raise EditError(f"{op} does not fit here: {error}.")
        name = self.draft.unique_name(f"{self._stem}/{op}")
        outputs = tuple(
            self.draft.new_tensor(f"{name}_output_{at}", fact) for at, fact in enumerate(facts)
        )
        self._nodes.append(node := Node(op, inputs, outputs, attributes, name, _domain))
        if schema is None:
            self._uninferred.add(node.id)
        results = tuple(Value(self, tensor) for tensor in outputs)
        return results[0] if count == 1 else results

    def tensors(self, schema: Schema | None, operands: Sequence[Any]) -> tuple[Tensor | None, ...]:
        """Resolve operands, making constants of the numbers and arrays among them."""
        live = {at: x for at, x in enumerate(operands) if isinstance(x, Value)}
        if any(value._draft is not self.draft for value in live.values()):
            raise NotationError(
                "A tensor from another edit was used. Take them from the arguments."
            )
        peers = {at: self.draft.fact(value.tensor).type.dtype for at, value in live.items()}
        tensors: list[Tensor | None] = []
        for at, operand in enumerate(operands):
            if at in live or operand is None:
                tensors.append(live[at].tensor if at in live else None)
                continue
            array = arguments.as_array(operand, schema, at)
            if dtype := arguments.constant_dtype(schema, at, array, peers, self._dtype):
                tensors.append(self._constant(array, dtype))
                peers[at] = dtype
            else:
                like = next(value for at, value in live.items() if not peers[at])
                tensors.append(self._cast_like(array, like))
        return tuple(tensors)

    def tensor_of(self, result: Any, like: Tensor) -> Tensor:
        """Resolve one result. A number or array becomes a constant with the dtype of `like`."""
        if isinstance(result, Value):
            return result.tensor
        array = arguments.as_array(result)
        dtype = self.draft.fact(like).type.dtype
        return self._constant(array, dtype or arguments.constant_dtype(None, 0, array, {}, 0))

    def call(
        self, function: Any, operands: Sequence[Any], attributes: Mapping[str, Any], **named: Any
    ) -> Any:
        """Run a user's function, which takes no attributes from outside."""
        if not callable(function):
            raise EditError('give an operator, as "Relu", or a function, as lambda op, x: -x.')
        if attributes:
            raise EditError(
                f"a function sets its own attributes, so leave out {next(iter(attributes))}=."
            )
        try:
            signature_of(function).bind(self.op, *operands, **named)
        except TypeError as error:
            given = ", ".join(["op", *(getattr(x, "name", "None") for x in operands)])
            raise SignatureError(
                f"the function cannot be called with ({given}): {error}."
            ) from None
        return function(self.op, *operands, **named)

    def constant(self, array: Array) -> Value:
        """Add a constant with the array's own dtype."""
        return Value(self, self._constant(array, dtype_code(array.dtype)))

    def stored(self, weight: Weight, name: str) -> Tensor:
        return self.draft.constant(self._body, weight, name)

    def add(self, nodes: Sequence[Node]) -> None:
        """Take in nodes that were made elsewhere."""
        self._nodes += nodes

    def _constant(self, array: Array, dtype: int) -> Tensor:
        return self.stored(Weight.of(arguments.converted(array, dtype)), f"{self._stem}/constant")

    def _cast_like(self, array: Array, like: Value) -> Tensor:
        if (opset_of(self._opsets, "") or 0) < _CAST_LIKE_OPSET:
            raise EditError(
                f"The dtype of {like.name!r} is unknown, so a constant cannot be made to match it. "
                f"State it with model.declare({like.name!r}, dtype=...)."
            )
        own = self._constant(array, arguments.constant_dtype(None, 0, array, {}, 0))
        cast: Value = self.apply("CastLike", Value(self, own), like)
        return cast.tensor

    def _infer(
        self,
        schema: Schema | None,
        attributes: tuple[Attribute, ...],
        inputs: tuple[Tensor | None, ...],
        count: int,
    ) -> Inferred:
        if schema is None:
            return Inferred((Fact(),) * count)
        settled = tuple(entry for entry in attributes if not isinstance(entry.value, Reference))
        facts = tuple(tensor and self.draft.fact(tensor) for tensor in inputs)
        inferred = infer(schema, settled, facts, (True,) * count)
        return inferred if settled == attributes else Inferred(inferred.outputs)

    def finish(self, returned: Any, outputs: Sequence[Tensor | None]) -> list[Node]:
        """Make what a function returned define `outputs`, and return the nodes that are needed."""
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        used = [at for at, t in enumerate(outputs) if t and self.draft.index.is_used(t)]
        if returned is None or not max(used, default=0) < len(results) <= len(outputs):
            raise EditError(
                f"The function must return {counted(max(used, default=0) + 1, 'tensor')}, not "
                f"{'nothing' if returned is None else len(results)}."
            )
        made = {tensor: node for node in self._nodes for tensor in node.writes}
        adopted: dict[Tensor, Tensor] = {}
        for result, output in zip(results, outputs, strict=False):
            if output is None:
                continue
            source = self.tensor_of(result, like=output)
            if source not in made or source in adopted:
                self.draft.bypass(output, adopted.get(source, source))
                continue
            adopted[source] = output
            if made[source].id in self._uninferred and self.draft.fact(output).type.known:
                self._declare(output)
        return self.needed(adopted)

    def _declare(self, tensor: Tensor) -> None:
        """A custom operator is taken to give what the tensor was, as nothing can infer it."""
        if tensor.id not in self._body.declared and tensor not in self.draft.index.exits:
            # The names that an exact edit gives to sizes do not belong in the file.
            fact = self.draft.new_facts.get(tensor) or analysis_of(self.draft.parent).fact(tensor)
            self.draft.declared[self._body.id][tensor.id] = Info.of(fact.type)

    def needed(self, results: dict[Tensor, Tensor]) -> list[Node]:
        """Return the nodes behind some results, each result swapped for the tensor it maps to."""
        wanted, nodes = set(results), []
        for node in reversed(self._nodes):
            if not wanted.isdisjoint(node.outputs):
                wanted.update(node.reads)
                inputs = tuple(tensor and results.get(tensor, tensor) for tensor in node.inputs)
                outputs = tuple(tensor and results.get(tensor, tensor) for tensor in node.outputs)
                nodes.append(dataclasses.replace(node, inputs=inputs, outputs=outputs))
        return nodes[::-1]


def _attribute_value(name: str, value: Any) -> Any:
    if not isinstance(value, Value):
        return value
    if value.constant is None:
        raise EditError(f"{name!r} is an attribute at this opset, so it must be a constant.")
    return value.constant
