"""The notation that patterns and replacements share: `op.Mul(x, y)`, or just `x * y`."""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from surgery.errors import EditError

Replacement = str | Callable[..., Any]
_signatures: WeakKeyDictionary[FunctionType, inspect.Signature] = WeakKeyDictionary()


class NotationError(EditError):
    """A pattern or replacement is written wrongly, so that it could work in no model."""


class SignatureError(NotationError):
    """A function's parameters do not fit a node's inputs."""


class Operators:
    """The `op` argument. Any attribute is an ONNX operator: `op.Relu(x)`.

    `_domain=` picks an operator outside the standard set, and `_outputs=` how many results it has.
    """

    def __init__(self, apply: Callable[..., Any]) -> None:
        self._apply = apply

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)
        return functools.partial(self._apply, name)


def _binary(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def forward(self: "Operand", other: Any) -> Any:
        return self._apply(name, self, other)

    def reflected(self: "Operand", other: Any) -> Any:
        return self._apply(name, other, self)

    return forward, reflected


class Operand:
    """A tensor, on which Python's arithmetic makes nodes."""

    __array_ufunc__ = None  # So that `array * x` comes here, too.

    def __init__(self, apply: Callable[..., Any]) -> None:
        self._apply = apply

    __add__, __radd__ = _binary("Add")
    __sub__, __rsub__ = _binary("Sub")
    __mul__, __rmul__ = _binary("Mul")
    __truediv__, __rtruediv__ = _binary("Div")
    __pow__, __rpow__ = _binary("Pow")
    __matmul__, __rmatmul__ = _binary("MatMul")
    __gt__, __lt__ = _binary("Greater")[0], _binary("Less")[0]
    __ge__, __le__ = _binary("GreaterOrEqual")[0], _binary("LessOrEqual")[0]

    def __neg__(self) -> Any:
        return self._apply("Neg", self)

    def __bool__(self) -> bool:
        raise NotationError(
            "A tensor has no truth value while the graph is being built. Use op.Where, op.Max or "
            "op.Min in place of Python's if, max or min."
        )

    def __iter__(self) -> Any:
        raise NotationError("This operator gives one result. Pass _outputs=N to get several.")


class Parameters(NamedTuple):
    """What a pattern or replacement function takes after `op`."""

    required: list[str]
    optional: list[str]
    takes_any: bool
    keywords: list[str]


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Rules are tried thousands of times, and working out a signature is slow."""
    if not isinstance(function, FunctionType):
        return inspect.signature(function)
    if function not in _signatures:
        _signatures[function] = inspect.signature(function)
    return _signatures[function]


def parameters_of(function: Callable[..., Any]) -> Parameters:
    found = signature_of(function).parameters.values()
    positional = [p for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if not positional or (len(found) == 1 and positional[0].name not in ("op", "_op", "_")):
        raise NotationError("The function must take `op` first, as in: lambda op, x: op.Relu(x).")
    return Parameters(
        [p.name for p in positional[1:] if p.default is p.empty],
        [p.name for p in positional[1:] if p.default is not p.empty],
        any(p.kind is p.VAR_POSITIONAL for p in found),
        [p.name for p in found if p.kind is p.KEYWORD_ONLY and p.default is p.empty],
    )


def split_kind(kind: str) -> tuple[str, str]:
    """Split "com.microsoft.Gelu" or "com.microsoft::Gelu" into domain and operator."""
    domain, _, op = kind.replace("::", ".").rpartition(".")
    return ("" if domain == "ai.onnx" else domain), op
