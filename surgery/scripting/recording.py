"""Keeps each call with its arguments as they were then, whatever the user changes later."""

import contextlib
import dataclasses
import dis
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from surgery.model import Model
    from surgery.runtime.samples import Samples
    from surgery.targets.target import Target

# A larger array is kept by reference. If it changes, replaying the script shows that.
_MOST_BYTES_COPIED = 1 << 26
_MAX_DEPTH = 30
_OWN_RECORDS = ("surgery.editing", "surgery.rules")
_LIBRARIES = {Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")}


@dataclass(frozen=True, eq=False)
class Call:
    """`receiver.method(*args, **kwargs)`. No receiver stands for the model being edited."""

    receiver: "Call | Verbatim | None"
    method: str
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    def on(self, start: "Call") -> "Call":
        """Return the same chain of calls, starting from something else than the model."""
        inner = self.receiver.on(start) if isinstance(self.receiver, Call) else start
        return dataclasses.replace(self, receiver=inner)


@dataclass(eq=False)
class Captured:
    """A user's function, with the values that it took from around it."""

    code: CodeType
    variables: dict[str, Any] = field(default_factory=dict)
    defaults: tuple[Any, ...] = ()
    keyword_defaults: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Verbatim:
    """Stands for a value whose Python is known."""

    source: str


SUBJECT = Verbatim("model")  # The model that is being edited.


@dataclass(frozen=True, eq=False)
class Elsewhere:
    """Another model than the one being edited, or with `call` a selection from it."""

    model: "Model"
    call: Call | Verbatim = SUBJECT


@dataclass(frozen=True, eq=False)
class GivenSamples:
    """Samples that were passed to an edit."""

    samples: "Samples"


StandIn = Elsewhere | GivenSamples  # What a script refers to, as it cannot spell it out.


def target_call(target: "Target") -> Call | Verbatim:
    """Return the call that makes a target again, with the choices that were made for it."""
    if target.preferred:
        return Call(Verbatim("surgery"), "target", ([*map(target_call, target.preferred)],))
    if not target.choices:
        return Verbatim(repr(target.source))
    choices = Recorder(lambda _: None).snapshot(dict(target.choices))
    return Call(Verbatim("surgery"), "target", (target.source,), choices)


class Recorder:
    """`special` says how a script names one of the product's own objects, or returns None."""

    def __init__(self, special: Callable[[Any], Call | Verbatim | StandIn | None]) -> None:
        self._special = special
        self._functions: dict[FunctionType, Captured] = {}

    def snapshot(self, value: Any, depth: int = 0) -> Any:
        if depth > _MAX_DEPTH or isinstance(value, str | int | float | None):
            return value
        if (known := self._special(value)) is not None:
            return known
        if isinstance(value, FunctionType) and not is_importable(value):
            return self._captured(value, depth)
        if type(value) in (list, tuple, set, frozenset):
            return type(value)(self.snapshot(item, depth + 1) for item in value)
        if isinstance(value, Mapping) and isinstance(value, dict):
            return {key: self.snapshot(item, depth + 1) for key, item in value.items()}
        if isinstance(value, np.ndarray) and value.nbytes <= _MOST_BYTES_COPIED:
            return value.copy()
        if dataclasses.is_dataclass(value) and type(value).__module__.startswith(_OWN_RECORDS):
            parts = {
                f.name: self.snapshot(getattr(value, f.name)) for f in dataclasses.fields(value)
            }
            return Call(Verbatim("surgery"), type(value).__name__, (), parts)
        return value

    def _captured(self, function: FunctionType, depth: int) -> Captured:
        if function not in self._functions:
            captured = self._functions[function] = Captured(function.__code__)
            names = _global_names(function.__code__)
            around = {
                name: function.__globals__[name] for name in names if name in function.__globals__
            }
            for name, cell in zip(
                function.__code__.co_freevars, function.__closure__ or (), strict=True
            ):
                with contextlib.suppress(ValueError):  # The variable has no value yet.
                    around[name] = cell.cell_contents
            captured.variables = self.snapshot(around, depth + 1)
            captured.defaults = self.snapshot(function.__defaults__ or (), depth + 1)
            captured.keyword_defaults = self.snapshot(function.__kwdefaults__ or {}, depth + 1)
        return self._functions[function]


def _global_names(code: CodeType) -> Iterator[str]:
    loads = (op for op in dis.get_instructions(code) if op.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    yield from (load.argval for load in loads)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def is_importable(value: Any) -> bool:
    """Say whether a function or class comes from an installed library, under its own name."""
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    if module is None or getattr(module, getattr(value, "__name__", ""), None) is not value:
        return False
    if (
        module.__name__.partition(".")[0] == "surgery"
        or module.__name__ in sys.builtin_module_names
    ):
        return True
    location = Path(getattr(module, "__file__", None) or "")
    return module.__name__ != "__main__" and any(map(location.is_relative_to, _LIBRARIES))
