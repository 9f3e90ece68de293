"""What a rule is: the things that it matches, and a function as `replace` takes."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from surgery.editing.patterns import Pattern
from surgery.editing.sites import Site
from surgery.errors import EditError
from surgery.graph.structure import Graph

Matched = str | Pattern | Callable[..., Any]
Condition = Callable[[Graph, Site], None]
Decorator = Callable[[Callable[..., Any]], "Rule"]
FLOATS = ("float32", "float16")  # Accelerators, and many of onnxruntime's kernels, take no others.


@dataclass(frozen=True, eq=False, repr=False)
class Rule:
    """Rewrites an operator, or the matches of a pattern, or any of a list of those.

    `replacement` is a function as `Selection.replace` takes, which may return None to decline.
    An `exact` rule gives the same numbers, up to rounding. It applies only where the first input
    has one of the `dtypes`, if any are given, and only from `opset` on. With `keep_shared`, it
    also applies where other nodes read the inside of a match. Each condition in `provided` looks
    at the graph around a match, and may decline it.
    """

    name: str
    matches: Matched | Sequence[Matched]
    replacement: Callable[..., Any]
    _: KW_ONLY
    exact: bool = True
    description: str = ""
    dtypes: Sequence[str] = ()
    opset: int = 0
    keep_shared: bool = False
    provided: Sequence[Condition] = ()

    def __post_init__(self) -> None:
        given = self.matches if isinstance(self.matches, list | tuple) else [self.matches]
        if not all(isinstance(m, str | Pattern) or callable(m) for m in given) or not given:
            raise EditError(f"The rule {self.name!r} must match operators or patterns.")
        if not callable(self.replacement):
            raise EditError(
                f"The replacement of {self.name!r} must be a function of op and inputs."
            )
        object.__setattr__(self, "matches", tuple(Pattern(m) if callable(m) else m for m in given))

    @property
    def forms(self) -> tuple[str | Pattern, ...]:
        """The operators and patterns that it matches."""
        assert isinstance(self.matches, tuple)
        return self.matches

    @property
    def is_built_in(self) -> bool:
        """Whether its replacement is part of surgery."""
        return str(getattr(self.replacement, "__module__", "")).startswith("surgery.")

    def __repr__(self) -> str:
        return f"<rule {self.name} ({'exact' if self.exact else 'approximate'})>"


class DeclinedError(EditError):
    """A rule does not hold at a site. The message, if any, tells the user why."""


def need(condition: object, reason: str = "") -> None:
    if not condition:
        raise DeclinedError(reason)


def rule(*matches: Matched, **settings: Any) -> Decorator:
    """Make a rule of a function, named after it and described by its docstring."""

    def decorate(function: Callable[..., Any]) -> Rule:
        name = function.__name__.replace("_", "-")
        description = (inspect.getdoc(function) or "").partition("\n")[0]
        return Rule(name, matches, function, description=description, **settings)

    return decorate


def float_rule(*matches: Matched, **settings: Any) -> Decorator:
    return rule(*matches, dtypes=FLOATS, **settings)
