"""Records the calls of the fluent API, from which `to_script()` repeats a history."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar

from surgery.editing.decomposed import DECOMPOSED
from surgery.editing.patterns import Pattern
from surgery.rules.library import LIBRARY
from surgery.rules.rule import Rule
from surgery.runtime.samples import Samples, as_samples
from surgery.scripting.recording import Call, GivenSamples, Recorder, StandIn, Verbatim, target_call
from surgery.targets.target import Target


class Scriptable(Protocol):
    def _expression(self, subject: Any) -> Call | Verbatim | None:
        """Return how a script names this, in an edit of `subject`; None if it cannot."""

    def _made_by(self, call: Call) -> Self: ...


Receiver = TypeVar("Receiver", bound=Scriptable)
Result = TypeVar("Result", bound=Scriptable)
Arguments = ParamSpec("Arguments")


def recorded(
    method: Callable[Concatenate[Receiver, Arguments], Result],
) -> Callable[Concatenate[Receiver, Arguments], Result]:
    signature = inspect.signature(method)

    @functools.wraps(method)
    def recording(self: Receiver, /, *args: Any, **kwargs: Any) -> Result:
        def special(value: Any) -> Call | Verbatim | StandIn | None:
            if isinstance(value, Target):
                return target_call(value)
            if isinstance(value, Samples):
                is_own = value is getattr(self, "samples", None)
                return Verbatim("model.samples") if is_own else GivenSamples(value)
            if isinstance(value, Pattern) and DECOMPOSED.get(value.name) is value:
                return Verbatim(repr(value.name))
            if isinstance(value, Rule) and LIBRARY.get(value.name) is value:
                return Verbatim(repr(value.name))
            scriptable = hasattr(type(value), "_expression")
            return (value._expression(self) or value._elsewhere()) if scriptable else None

        if "samples" in signature.parameters:
            # Read here, so that a script asks for samples in place of holding a copy of them.
            bound = signature.bind(self, *args, **kwargs)
            if (given := bound.arguments.get("samples")) is not None:
                bound.arguments["samples"] = as_samples(given)
            args, kwargs = bound.args[1:], bound.kwargs
        recorder, receiver = Recorder(special), self._expression(self)
        call = Call(receiver, method.__name__, recorder.snapshot(args), recorder.snapshot(kwargs))
        return method(self, *args, **kwargs)._made_by(call)

    return recording
