"""A place in a graph that can be edited: one node, or the nodes of one match."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from surgery.editing.building import Builder
from surgery.editing.draft import Draft
from surgery.editing.patterns import Pattern
from surgery.errors import EditError
from surgery.graph import schemas
from surgery.graph.index import Index
from surgery.graph.structure import Node, Tensor

_NOT_DIFFERENTIABLE = schemas.Schema.DifferentiationCategory.NonDifferentiable


class Site(NamedTuple):
    """`nodes` are in graph order. A match names its inputs after the pattern's parameters."""

    nodes: tuple[Node, ...]
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor | None, ...]
    names: tuple[str, ...] | None = None
    settings: Mapping[str, Any] | None = None  # Variables that matched an attribute.
    pattern: Pattern | None = None

    @staticmethod
    def of(node: Node) -> "Site":
        return Site((node,), node.inputs, node.outputs)

    @property
    def root(self) -> Node:
        return self.nodes[-1]

    @property
    def label(self) -> str:
        return self.root.label if len(self.nodes) == 1 else f"the match at {self.root.label}"

    @property
    def title(self) -> str:
        """What kind of thing this is, for the description of an edit."""
        if self.pattern is None:
            return self.root.op
        return (
            f"spelt-out {self.pattern.name}"
            if self.pattern.stands_for
            else "matched " + self.root.op
        )

    def builder(self, draft: Draft) -> Builder:
        first = next(filter(None, self.outputs), None)
        stem = self.root.name or (first.name if first else self.root.op)
        dtype = draft.fact(first).type.dtype if first else 0
        return Builder(draft, draft.index.home(self.root), stem, dtype)

    def parameter_names(self, index: Index) -> dict[int, str]:
        """Name, by position, the inputs that configure the operator, such as Clip's bounds."""
        schema = schemas.schema_of(self.root, index.opsets(index.home(self.root)))
        newest = schemas.schema_at(self.root.op, self.root.domain, schemas.NEWEST)
        if self.names is not None or schema is None or newest is None or not newest.inputs:
            return {}
        first = newest.inputs[0]
        # Comparisons and logic are not differentiable in any operand.
        like_first = first.type_str if first.differentiation_category == _NOT_DIFFERENTIABLE else ""
        settings = {
            formal.name
            for formal in newest.inputs[1:]
            if formal.differentiation_category == _NOT_DIFFERENTIABLE
            and formal.type_str != like_first
        }
        return {at: name for at, name in enumerate(schemas.input_names(schema)) if name in settings}

    def data_positions(self, index: Index) -> list[int]:
        parameters = self.parameter_names(index)
        return [at for at, tensor in enumerate(self.inputs) if tensor and at not in parameters]

    def live_positions(self, index: Index) -> list[int]:
        """Return the data inputs that are not weights, or all of them if all are."""
        data = self.data_positions(index)
        if len(data) < 2:
            return data
        return [at for at in data if self.inputs[at] not in index.fixed] or data

    def position_of(self, index: Index, choice: int | str) -> int:
        """Resolve an input that is given by position, tensor name or the operator's name for it."""
        schema = schemas.schema_of(self.root, index.opsets(index.home(self.root)))
        roles = self.names or (schemas.input_names(schema) if schema else ())
        for at, tensor in enumerate(self.inputs):
            aliases = (at, at - len(self.inputs), tensor and tensor.name, *roles[at : at + 1])
            if tensor and choice in aliases:
                return at
        raise EditError(f"it has no input {choice!r}. Its inputs are {self.describe_inputs()}.")

    def describe_inputs(self, positions: list[int] | None = None) -> str:
        shown = [
            (at, t) for at, t in enumerate(self.inputs) if positions is None or at in positions
        ]
        return ", ".join(f"{at}: {tensor.name!r}" for at, tensor in shown if tensor) or "none"


@contextlib.contextmanager
def refusing(action: str, site: Site) -> Iterator[None]:
    """Put the action and the node in front of any refusal."""
    try:
        yield
    except EditError as error:
        raise EditError(f"Cannot {action} {site.label}: {error}") from error.__cause__
