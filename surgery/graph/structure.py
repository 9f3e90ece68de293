"""The immutable records that a graph is made of.

Versions share every record that an edit left alone. Ids are unique among related versions, and
are never saved. Within one version an id has one record, so records hash by identity; across
versions, compare ids. Each `rest` holds the encoded fields that surgery does not interpret, which
are written back as they came.
"""

import functools
import itertools
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onnx import AttributeProto, OperatorSetIdProto, ValueInfoProto, helper

from surgery.forks import in_forked_child
from surgery.graph import wire
from surgery.graph.types import Type, decode_type, encode_type
from surgery.graph.weights import Weight

_ids = itertools.count(1)


def new_id() -> int:
    return next(_ids)


def move_to_unused_ids() -> None:
    """Go on counting from a random place, out of the way of other processes' ids.

    Records of one model can be made in several processes, by forks and pickles. Ids stay under
    2**53, as JavaScript has to hold them.
    """
    global _ids
    _ids = itertools.count((1 << 40) + secrets.randbits(52))


in_forked_child(move_to_unused_ids)


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    """An edge of the graph. Its id survives a rename, and the replacement of its producer."""

    name: str
    id: int = field(default_factory=new_id)


class Info(NamedTuple):
    """What the file declares about a tensor: an encoded ValueInfoProto without its name."""

    encoded: bytes = b""

    @staticmethod
    def of(kind: Type) -> "Info":
        encoded = encode_type(kind)
        return Info(wire.field(ValueInfoProto.TYPE_FIELD_NUMBER, encoded) if encoded else b"")

    @property
    def type(self) -> Type:
        return _declared_type(self.encoded)

    def retyped(self, kind: Type) -> "Info":
        """Change the type, and keep doc string, metadata and denotations."""
        if kind == self.type:
            return self
        old = ValueInfoProto.FromString(self.encoded)
        new = ValueInfoProto.FromString(Info.of(kind).encoded)
        old_dims, new_dims = old.type.tensor_type.shape.dim, new.type.tensor_type.shape.dim
        if len(old_dims) == len(new_dims):
            for old_dim, new_dim in zip(old_dims, new_dims, strict=True):
                if old_dim.denotation:
                    new_dim.denotation = old_dim.denotation
        if old.type.denotation:
            new.type.denotation = old.type.denotation
        old.ClearField("type")
        return Info(old.SerializeToString() + new.SerializeToString())


@functools.lru_cache(maxsize=4096)
def _declared_type(encoded: bytes) -> Type:
    return decode_type(ValueInfoProto.FromString(encoded).type.SerializeToString())


class Port(NamedTuple):
    """An input or output of a body."""

    tensor: Tensor
    info: Info = Info()


@dataclass(frozen=True, eq=False)
class Attribute:
    """`encoded` is the AttributeProto, less any nested graphs or large tensor."""

    name: str
    encoded: bytes
    bodies: tuple["Body", ...] = ()
    large: Weight | None = None

    @staticmethod
    @functools.lru_cache(maxsize=8192)
    def shared(encoded: bytes) -> "Attribute":
        """Return one object for equal attributes, which makes them cheap keys."""
        return Attribute(AttributeProto.FromString(encoded).name, encoded)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.bodies or self.large:
            return Attribute, (self.name, self.encoded, self.bodies, self.large)
        return Attribute.shared, (self.encoded,)

    def renamed(self, name: str) -> "Attribute":
        encoded = self.encoded + wire.text(AttributeProto.NAME_FIELD_NUMBER, name)
        if self.bodies or self.large:
            return Attribute(name, encoded, self.bodies, self.large)
        return Attribute.shared(encoded)

    @functools.cached_property
    def proto(self) -> AttributeProto:
        return AttributeProto.FromString(self.encoded)

    @functools.cached_property
    def value(self) -> Any:
        """A number, text, `Weight`, `Body` or `Reference`, or a tuple of such."""
        if self.proto.ref_attr_name:
            return Reference(self.proto.ref_attr_name)
        if self.proto.type == AttributeProto.GRAPH and self.bodies:
            return self.bodies[0]
        return self.large or self.bodies or _plain(helper.get_attribute_value(self.proto))


class Reference(NamedTuple):
    """The value of an attribute, inside a function, that each call supplies."""

    name: str

    def __repr__(self) -> str:
        return f"@{self.name}"


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_plain, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return Weight.inline(value) if hasattr(value, "dims") else value


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """One operator. None stands for an omitted optional input or output."""

    op: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor | None, ...]
    attributes: tuple[Attribute, ...] = ()
    name: str = ""
    domain: str = ""
    overload: str = ""
    rest: bytes = b""
    id: int = field(default_factory=new_id)
    bodies: tuple["Body", ...] = field(init=False)

    def __post_init__(self) -> None:
        bodies = [body for attribute in self.attributes for body in attribute.bodies]
        object.__setattr__(self, "bodies", tuple(bodies))

    @property
    def kind(self) -> str:
        """The operator, with its domain unless that is the standard one."""
        return self.op if self.domain in ("", "ai.onnx") else f"{self.domain}.{self.op}"

    @property
    def label(self) -> str:
        """How messages name this node."""
        if self.name:
            return f"{self.op} {self.name!r}"
        made = next(filter(None, self.outputs), None)
        return f"the {self.op} that makes {made.name!r}" if made else f"an unnamed {self.op}"

    @property
    def reads(self) -> list[Tensor]:
        """The inputs, and the tensors that nested graphs take from outside."""
        reads = [tensor for tensor in self.inputs if tensor]
        for body in self.bodies:
            reads += body.captured
        return reads

    @property
    def writes(self) -> list[Tensor]:
        return [tensor for tensor in self.outputs if tensor]

    def role_of(self, body: "Body") -> str:
        """Return the name of the attribute that holds a nested graph, such as "then_branch"."""
        return next(attribute.name for attribute in self.attributes if body in attribute.bodies)

    def get(self, name: str, default: Any = None) -> Any:
        """Return the value of an attribute."""
        for attribute in self.attributes:
            if attribute.name == name:
                return attribute.value
        return default


@dataclass(frozen=True, eq=False)
class Body:
    """The main graph, a nested graph, or the inside of a function. Sorted, unless it has a cycle.

    `declared` holds value_info by tensor id. Entries of tensors that are gone are not saved;
    those that named no tensor in the file have negative keys and keep their names.
    """

    nodes: tuple[Node, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    weights: Mapping[Tensor, Weight] = field(default_factory=dict)
    declared: Mapping[int, Info] = field(default_factory=dict)
    annotations: tuple[bytes, ...] = ()
    rest: bytes = b""
    id: int = field(default_factory=new_id)

    @property
    def feeds(self) -> list[Port]:
        """The inputs that a caller must supply. Older files list weights as inputs too."""
        return [port for port in self.inputs if port.tensor not in self.weights]

    def defined(self) -> list[Tensor]:
        return [
            *(port.tensor for port in self.feeds),
            *self.weights,
            *[tensor for node in self.nodes for tensor in node.outputs if tensor],
        ]

    @functools.cached_property
    def captured(self) -> tuple[Tensor, ...]:
        """The tensors that are read in here but defined elsewhere, or nowhere."""
        defined = set(self.defined())
        reads = [tensor for node in self.nodes for tensor in node.reads]
        reads += [port.tensor for port in self.outputs]
        return tuple(dict.fromkeys([tensor for tensor in reads if tensor not in defined]))

    def walk(self) -> Iterator["Body"]:
        """Yield this body and all that are nested in it."""
        yield self
        for node in self.nodes:
            for body in node.bodies:
                yield from body.walk()


@dataclass(frozen=True, eq=False)
class Function:
    """A model-local function."""

    key: tuple[str, str, str]  # Domain, name and overload, as on the nodes that call it.
    body: Body
    opsets: Mapping[str, int]
    defaults: tuple[Attribute, ...] = ()


@dataclass(frozen=True, eq=False)
class Graph:
    """One version of a whole model."""

    main: Body
    opsets: Mapping[str, int]
    ir_version: int
    functions: tuple[Function, ...] = ()
    rest: bytes = b""

    @property
    def opset(self) -> int:
        return opset_of(self.opsets, "") or 0


class LoadedOpsets(dict[str, int]):
    """Opset versions by domain, with the entries exactly as the file spells them."""

    def __init__(self, entries: Sequence[OperatorSetIdProto]) -> None:
        super().__init__({entry.domain: entry.version for entry in entries})
        self.encoded = [entry.SerializeToString() for entry in entries]


def opset_of(opsets: Mapping[str, int], domain: str) -> int | None:
    """Return the imported version of a domain. The standard one has two spellings."""
    if domain in ("", "ai.onnx"):
        return opsets.get("", opsets.get("ai.onnx"))
    return opsets.get(domain)
