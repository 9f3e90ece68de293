"""A node in no opset's form: its data inputs, and its parameters by name."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from surgery.editing.building import Builder, Value
from surgery.errors import EditError
from surgery.graph.schemas import Schema, defaults, input_names


@dataclass
class Call:
    """A use of an operator, as opset `source` means it, on its way to opset `target`."""

    builder: Builder
    schema: Schema
    inputs: list[Any]  # Values, None where omitted, and the arrays that adapters fill in.
    attributes: dict[str, Any]
    outputs: int
    source: int
    target: int
    unused: Container[int] = ()  # The positions of outputs that nothing reads.

    @property
    def op(self) -> Any:
        return self.builder.op

    @property
    def x(self) -> Value:
        if not self.inputs or self.inputs[0] is None:
            raise EditError("it has no input")
        first: Value = self.inputs[0]
        return first

    @property
    def rank(self) -> int:
        if self.x.shape is None:
            raise EditError(f"the rank of {self.x.name!r} is unknown; declare() can state it")
        return len(self.x.shape)

    def gains(self, opset: int) -> bool:
        return self.source < opset <= self.target

    def loses(self, opset: int) -> bool:
        return self.target < opset <= self.source

    def get(self, name: str) -> Any:
        """Return an attribute or its default, or an input."""
        named = dict(zip(input_names(self.schema), self.inputs, strict=False))
        return named.get(name, self.attributes.get(name, defaults(self.schema).get(name)))

    def constant(self, name: str) -> Any:
        """Return a parameter as plain Python, whichever form it has."""
        value = self.get(name)
        if not isinstance(value, Value):
            return value
        if value.constant is None:
            raise EditError(f"its {name} is only known at run time")
        return value.constant.tolist()

    def require(self, name: str, *allowed: Any) -> None:
        if (value := self.get(name)) is not None and value not in allowed:
            raise EditError(f"{name}={value!r} does not exist at opset {self.target}")
