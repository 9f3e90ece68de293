"""Replays each edit of a history alone, to learn what it needs and that it can be repeated."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from surgery.graph.saving import fingerprint
from surgery.scripting.recording import Call, Elsewhere, StandIn, target_call
from surgery.scripting.rendering import Renderer, UnrecoverableError

if TYPE_CHECKING:
    from surgery.model import Model
    from surgery.targets.target import Target


@dataclass(eq=False)
class Step:
    """One edit. `parent` has the target and samples that it was made under.

    `fault` says why it cannot be written out, and `target_fault` why that target cannot.
    """

    made: "Model"
    parent: "Model"
    call: Call
    stand_ins: list[StandIn] = field(default_factory=list)
    needs_own_samples: bool = False
    fault: str = ""
    target_fault: str = ""


def steps_to(model: "Model") -> list[Step]:
    """Return the edits that lead to a model and to each relative that they refer to, in order."""
    root, steps = root_of(model)._version, dict[object, Step]()

    def add_history(last: "Model") -> None:
        pending = []
        while last._parent and last._call and last._version not in steps:
            pending.append(Step(last, last._parent, last._call))
            last = last._parent
        for step in reversed(pending):
            _examine(step)
            for other in step.stand_ins:
                if isinstance(other, Elsewhere) and root_of(other.model)._version is root:
                    add_history(other.model)
            steps[step.made._version] = step

    add_history(model)
    return list(steps.values())


def root_of(model: "Model") -> "Model":
    while model._parent and model._call:
        model = model._parent
    return model


def target_fault(target: "Target | None") -> str:
    """Say why a script cannot make a target again, if it cannot."""
    try:
        _remade(target)
    except (UnrecoverableError, RecursionError) as error:
        return str(error)
    return ""


def _remade(target: "Target | None") -> Any:
    return target and _evaluated(target_call(target), Renderer(), {})


def _examine(step: Step) -> None:
    step.target_fault = target_fault(step.parent.target)
    parent = step.parent.using(target=None if step.target_fault else _remade(step.parent.target))
    step.fault = _replay_fault(step, parent.using(samples=None))
    if step.fault and parent.samples:
        step.fault = _replay_fault(step, parent)
        step.needs_own_samples = not step.fault
    if step.fault:
        step.stand_ins = []


def _replay_fault(step: Step, parent: "Model") -> str:
    variables: dict[str, Any] = {"model": parent}
    step.stand_ins = []

    def name_of(stand_in: StandIn) -> str:
        step.stand_ins.append(stand_in)
        name = f"version_{len(step.stand_ins)}"
        variables[name] = stand_in.model if isinstance(stand_in, Elsewhere) else stand_in.samples
        return name

    try:
        result = _evaluated(step.call, Renderer(name_of), variables)
    except (UnrecoverableError, RecursionError) as error:
        return str(error)
    if fingerprint(result._graph) != fingerprint(step.made._graph):
        return "written out, it gives another model, so it has some hidden state"
    return ""


def _evaluated(call: Any, renderer: Renderer, variables: dict[str, Any]) -> Any:
    """Write a call out as a script would, and run that."""
    statement = f"model = {renderer.value(call)}"
    source = "\n".join(["import surgery", *renderer.imports, *renderer.preamble, statement])
    namespace = {"__name__": "replay", **variables}
    try:
        exec(compile(source, "<script>", "exec"), namespace)
    except Exception as error:  # It runs the user's own functions, which may raise anything.
        raise UnrecoverableError(f"written out, it fails with {error!r}") from error
    return namespace["model"]
