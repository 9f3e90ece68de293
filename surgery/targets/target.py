"""A target that is described by a profile, and its verdict on one node."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from surgery.targets.conditions import Conditions, fill_in, in_words
from surgery.targets.properties import UNSETTLED, Subject
from surgery.wording import listed


class Objection(NamedTuple):
    """Why a node falls back or, if `uncertain`, why it may. `cause` is shared by like cases."""

    cause: str
    reason: str
    uncertain: bool = False


@dataclass(frozen=True)
class Rule:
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
        if applies is None or met is None:
            unknown = listed(name for name in names if subject[name] is UNSETTLED) or "its shape"
            return Objection("unknown-shape", f"cannot be checked, as {unknown} is unknown", True)
        found = ", ".join(f"{name} {in_words(subject[name])}" for name in names)
        reason = fill_in(self.reason, subject) or f"not supported with {found or 'this target'}"
        return Objection(self.name, reason, self.uncertain)


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    """An accelerator: what it takes, and how its runtime forms subgraphs."""

    name: str
    source: str = ""  # The name or path that finds this target again.
    title: str = ""
    sources: tuple[str, ...] = ()
    partitioner: str = "onnxruntime"
    accepts: frozenset[str] = frozenset()
    rules: Mapping[str, Rule] = field(default_factory=dict)
    limits: Mapping[str, int] = field(default_factory=dict)

    def objection(self, subject: Subject) -> Objection | None:
        """Return the first refusal, or else the first doubt."""
        kind = subject.node.kind
        if kind not in self.accepts:
            return Objection("unsupported", "not a supported operator")
        doubt = None
        for rule in self._rules_by_op[kind]:
            found = rule.objection(subject)
            if found and not found.uncertain:
                return found
            doubt = doubt or found
        return doubt

    @functools.cached_property
    def _rules_by_op(self) -> dict[str, list[Rule]]:
        rules = self.rules.values()
        return {op: [r for r in rules if r.ops is None or op in r.ops] for op in self.accepts}

    def __repr__(self) -> str:
        return f"<target {self.name}>"
