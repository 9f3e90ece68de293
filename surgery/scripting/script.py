"""Assembles the script of a history. Each step is replayed first, so none can silently differ.

A script sets the target and the samples wherever the history changed them.
"""

import textwrap
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from surgery.errors import SampleError
from surgery.scripting.recording import Call, Elsewhere, StandIn, target_call
from surgery.scripting.rendering import Renderer, UnrecoverableError
from surgery.scripting.sample_sets import SampleSets
from surgery.scripting.steps import Step, root_of, steps_to, target_fault

if TYPE_CHECKING:
    from surgery.drift.aligning import Sampled
    from surgery.model import Model
    from surgery.runtime.origins import Origin
    from surgery.runtime.samples import Samples
    from surgery.targets.target import Target

FORMAT = 2  # Scripts of the first form state none, and call only the public edits.
_TEMPLATE = '''"""Repeats edits made with surgery: python SCRIPT MODEL.onnx EDITED.onnx{options}"""

{imports}


def edit({parameters}):
{body}


# In a notebook cell, this only defines edit().
if __name__ == "__main__" and "__file__" in globals() and "get_ipython" not in globals():
    surgery.run_script(edit, {terms})
'''
_CALLERS: Any = object()  # Whatever the model had that edit() was given.


class _Setting(NamedTuple):
    """What the script's `model` carries at some point."""

    target: Any = _CALLERS
    sampled: Any = _CALLERS


def write_script(model: "Model", origin_of: Callable[["Samples"], "Origin"]) -> str:
    writer = _Writer(model, origin_of)
    script = writer.script()
    for message in dict.fromkeys(writer.warnings):
        warnings.warn(message, stacklevel=3)
    return script


class _Writer:
    def __init__(self, model: "Model", origin_of: Callable[["Samples"], "Origin"]) -> None:
        self._final, self._root, self._steps = model, root_of(model)._version, steps_to(model)
        self._sets = SampleSets(self._steps, origin_of)
        self._variables = self._versions_used_later()
        self._unrelated: object = None  # The version that `against` stands for.
        self._imports = {"import surgery"}
        self._lines: list[str] = []
        self._setting = _Setting()
        self.warnings: list[str] = []

    def script(self) -> str:
        current, settings = self._root, {self._root: self._setting}
        self._keep(current)
        for number, step in enumerate(self._steps, 1):
            if step.parent._version is not current:
                self._lines.append(f"model = {self._variables[step.parent._version]}")
                self._setting = settings[step.parent._version]
            self._add_step(number, step)
            current = step.made._version
            settings[current] = self._setting
            self._keep(current)
        target = self._writable(self._final.target, target_fault(self._final.target))
        if target or self._setting.target is not _CALLERS:
            self._switch_to(self._setting._replace(target=target))
        return self._assembled()

    def _versions_used_later(self) -> dict[object, str]:
        """Name each version that an edit starts from or refers to, other than the latest."""
        order = [self._root, *(step.made._version for step in self._steps)]
        used = set()
        for latest, step in zip(order, self._steps, strict=False):
            used |= {s.model._version for s in step.stand_ins if isinstance(s, Elsewhere)}
            used |= {step.parent._version} - {latest}
        return {version: f"version_{at}" for at, version in enumerate(order) if version in used}

    def _keep(self, version: object) -> None:
        if version in self._variables:
            self._lines.append(f"{self._variables[version]} = model")

    def _add_step(self, number: int, step: Step) -> None:
        try:
            self._prepare(step)
            if step.fault:
                raise UnrecoverableError(step.fault)
            self._add_statement(step.call)
        except UnrecoverableError as error:
            edit = f"Edit {number} ({step.made._description})"
            self.warnings.append(f"{edit} must be written here by hand: {error}.")
            self._lines.append(f"raise NotImplementedError({self.warnings[-1]!r})")
        if step.call.method == "fit":
            self._setting = self._setting._replace(target=_target_after(step))

    def _prepare(self, step: Step) -> None:
        """Give the model the target and samples that a step was made under."""
        target: Any = self._writable(step.parent.target, step.target_fault)
        # Only edits with a report read the target unasked, so others keep the caller's.
        if target is None and self._setting.target is _CALLERS and step.made.report is None:
            target = _CALLERS
        sampled = self._sets.attached_for(step)
        is_new = sampled != self._setting.sampled
        self._switch_to(_Setting(target, sampled if self._sets.are_used else _CALLERS))
        if sampled and is_new and self._sets.are_needed and not _attach_alike(sampled, step.parent):
            raise UnrecoverableError("its samples were given for another version's inputs")

    def _writable(self, target: "Target | None", fault: str) -> "Target | None":
        if target and fault:
            self.warnings.append(f"The target {target.name} must be set by hand: {fault}.")
            return None
        return target

    def _switch_to(self, wanted: _Setting) -> None:
        changes: dict[str, Any] = {}
        if wanted.target is not self._setting.target:
            changes["target"] = wanted.target and target_call(wanted.target)
        if wanted.sampled != self._setting.sampled:
            changes["samples"] = wanted.sampled and self._sets.reading(wanted.sampled.samples)
        if changes:
            self._add_statement(Call(None, "using", (), changes))
        self._setting = wanted

    def _add_statement(self, call: Call) -> None:
        renderer = Renderer(self._name_of)
        statement = f"model = {renderer.call(call)}"
        self._lines += [*renderer.preamble, statement]
        self._imports |= renderer.imports

    def _name_of(self, stand_in: StandIn) -> str | Call:
        if not isinstance(stand_in, Elsewhere):
            return self._sets.reading(stand_in.samples)
        version = stand_in.model._version
        if version in self._variables:
            return self._variables[version]
        if self._unrelated not in (None, version):
            raise UnrecoverableError("a script takes only one model that was loaded apart")
        self._unrelated = version
        return "replay.against"

    def _assembled(self) -> str:
        names, needs = self._sets.names, []
        if self._sets.are_needed:
            needs.append("samples")
        if self._unrelated:
            names.append("against")
            needs.append("against")
        terms = f"format={FORMAT}, needs={needs!r}" if needs else f"format={FORMAT}"
        passed = ", ".join(f"{name}={name}" for name in names)
        opening = [f"replay = surgery.Replay(model, {terms}, {passed})"] if names else []
        return _TEMPLATE.format(
            options="".join(f" --{name} {name.upper()}" for name in needs),
            imports="\n".join(sorted(self._imports)),
            parameters=", ".join(["model", *(f"{name}=None" for name in names)]),
            body=textwrap.indent("\n".join([*opening, *self._lines, "return model"]), "    "),
            terms=terms,
        )


def _attach_alike(sampled: "Sampled", model: "Model") -> bool:
    """Say whether samples, if given to this model, stand for the inputs that they did before."""
    try:
        again = model.using(samples=None).using(samples=sampled.samples)._sampled
    except SampleError:
        return False
    return again is not None and again.version.graph.main.feeds == sampled.version.graph.main.feeds


def _target_after(fit: Step) -> Any:
    """Return the target that a fit() leaves on the model, or else a value unlike any target."""
    named = fit.call.args[0] if fit.call.args else fit.call.kwargs.get("target")
    target = fit.made.target  # using() may have changed this since.
    is_named = target and not target.choices and named in (target.source, target_call(target))
    return target if is_named else object()
