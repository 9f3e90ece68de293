"""Records the calls of the fluent API, from which `to_script()` repeats a history."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar

from surgery.editing.decomposed import DECOMPOSED
from surgery.editing.patterns import Pattern
from surgery.rules.library import LIBRARY
from surgery.rules.rule import Rule
from surgery.scripting.recording import Call, Recorder, Verbatim
from surgery.targets.target import Target


class Scriptable(Protocol):
    def _expression(self, subject: Any) -> Call | Verbatim | None:
        """Return how a script names this, in an edit of `subject`; None if it cannot."""

    def _made_by(self, call: Call) -> Self: ...


Receiver = TypeVar("Receiver", bound=Scriptable)
Result = TypeVar("Result", bound=Scriptable)
Arguments = ParamSpec("Arguments")


def target_call(target: Target) -> Call | Verbatim:
    """Return the call that makes a target again, with the choices that were made for it."""
    if target.preferred:
        return Call(Verbatim("surgery"), "target", ([*map(target_call, target.preferred)],))
    if not target.choices:
        return Verbatim(repr(target.source))
    choices = Recorder(lambda _: None).snapshot(dict(target.choices))
    return Call(Verbatim("surgery"), "target", (target.source,), choices)


def recorded(
    method: Callable[Concatenate[Receiver, Arguments], Result],
) -> Callable[Concatenate[Receiver, Arguments], Result]:
    @functools.wraps(method)
    def recording(self: Receiver, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        def special(value: Any) -> Call | Verbatim | None:
            if isinstance(value, Target):
                return target_call(value)
            if isinstance(value, Pattern) and DECOMPOSED.get(value.name) is value:
                return Verbatim(repr(value.name))
            if isinstance(value, Rule) and LIBRARY.get(value.name) is value:
                return Verbatim(repr(value.name))
            scriptable = hasattr(type(value), "_expression")
            return value._expression(self) if scriptable else None

        recorder, receiver = Recorder(special), self._expression(self)
        call = Call(receiver, method.__name__, recorder.snapshot(args), recorder.snapshot(kwargs))
        return method(self, *args, **kwargs)._made_by(call)

    return recording
