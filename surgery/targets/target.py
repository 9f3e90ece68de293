"""What a target is made of: its rules and patterns, and what the user has chosen for it."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from surgery.editing.patterns import Pattern
from surgery.graph.inspection import NodeView
from surgery.runtime.providers import Compiler
from surgery.targets.conditions import PLACEHOLDER, Conditions, fill_in, in_words
from surgery.targets.properties import PARTICULAR
from surgery.targets.subject import UNSETTLED, Subject
from surgery.wording import listed


class Objection(NamedTuple):
    """Why a node falls back or, if `uncertain`, why it may. `cause` is shared by like cases."""

    cause: str
    reason: str
    uncertain: bool = False
    culprit: str = ""  # The operator at fault, if it is another in the same unit.


@dataclass(frozen=True)
class Constraint:
    """A constraint. A node that meets `when` but not `unless` must meet `require`."""

    name: str
    ops: frozenset[str] | None = None
    when: Conditions | None = None
    unless: Conditions | None = None
    require: Conditions | None = None
    reason: str = ""
    uncertain: bool = False

    def objection(self, subject: Subject) -> Objection | None:
        applies = self.when is None or self.when.hold(subject, absent=False)
        if applies is False or (self.unless and self.unless.hold(subject, absent=False)):
            return None
        met = self.require.hold(subject, absent=True) if self.require else False
        if met:
            return None
        names = [name for part in (self.require, self.when) if part for name in part.names]
        found = ", ".join(f"{name} {in_words(subject[name])}" for name in names)
        reason = fill_in(self.reason, subject) or f"not supported with {found or 'this target'}"
        if applies and met is False:
            return Objection(self.name, reason, self.uncertain)
        unknown = [name for name in names if subject[name] is UNSETTLED]
        if unknown == ["chip"]:
            return Objection(self.name, f"{reason}; name your chip to settle it", True)
        return Objection(
            "unknown", f"cannot be checked, as its {listed(unknown) or 'shape'} is unknown", True
        )

    @property
    def is_particular(self) -> bool:
        """Say whether nodes of one signature may still get different verdicts."""
        parts = filter(None, (self.when, self.unless, self.require))
        names = [
            *PLACEHOLDER.findall(self.reason),
            *(name for part in parts for name in part.names),
        ]
        return any(name.rpartition(".")[2] in PARTICULAR for name in names)


class WholePattern(NamedTuple):
    """Nodes that the target takes together, whatever it says of each alone."""

    pattern: Pattern
    require: Conditions | None = None
    uncertain_when: Conditions | None = None
    reason: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    """An accelerator: what it takes, and how its runtime forms subgraphs."""

    name: str
    source: str = ""  # The name or path that finds this target again.
    title: str = ""
    sources: tuple[str, ...] = ()
    toolchain: str = ""
    partitioner: str = "onnxruntime"
    accepts: frozenset[str] = frozenset()
    rules: Mapping[str, Constraint] = field(default_factory=dict)
    patterns: Mapping[str, WholePattern] = field(default_factory=dict)
    folds: tuple[tuple[str, ...], ...] = ()
    limits: Mapping[str, int] = field(default_factory=dict)
    quantization: Mapping[str, Any] = field(default_factory=dict)
    chips: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    bodies: str = "cpu"
    never_alone: frozenset[str] = frozenset()
    needs_live_input: bool = False
    stop_ops: frozenset[str] = frozenset()
    compiler: Compiler | None = None
    preferred: tuple["Target", ...] = ()  # If set, this is only a list of others, in order.
    # Chosen by the user, as `choices` records.
    choices: Mapping[str, Any] = field(default_factory=dict)
    chip: str | None = None
    bits: int = 8
    deny: tuple[Any, ...] = ()
    allow: tuple[Any, ...] | None = None
    heads: tuple[str, ...] = ()
    check: Callable[[NodeView], str | None] | None = None

    def objection(self, subject: Subject) -> Objection | None:
        """Return the first refusal, or else the first doubt."""
        kind = subject.node.kind
        if kind not in self.accepts:
            return UNSUPPORTED
        doubt = None
        for rule in self._rules_by_op[kind]:
            found = rule.objection(subject)
            if found and not found.uncertain:
                return found
            doubt = doubt or found
        return doubt

    @functools.cached_property
    def _rules_by_op(self) -> dict[str, list[Constraint]]:
        rules = self.rules.values()
        return {op: [r for r in rules if r.ops is None or op in r.ops] for op in self.accepts}

    @functools.cached_property
    def particular_ops(self) -> set[str]:
        particular = {rule.name for rule in self.rules.values() if rule.is_particular}
        return {
            op
            for op, rules in self._rules_by_op.items()
            if any(r.name in particular for r in rules)
        }

    @property
    def devices(self) -> tuple["Target", ...]:
        """This target, or those that it lists."""
        return self.preferred or (self,)

    @functools.cached_property
    def opset_causes(self) -> set[str]:
        """The rules and patterns whose verdict depends on the opset."""
        parts = {name: (r.when, r.unless, r.require) for name, r in self.rules.items()}
        parts |= {name: (p.require, p.uncertain_when, None) for name, p in self.patterns.items()}
        return {name for name, own in parts.items() if any(c and "opset" in c.names for c in own)}

    def __repr__(self) -> str:
        return f"<target {self.name}>"


UNSUPPORTED = Objection("unsupported", "not a supported operator")
