"""The built-in rules, by purpose and by name."""

from collections.abc import Iterable
from types import ModuleType

from surgery.display import Report
from surgery.errors import EditError, did_you_mean
from surgery.rules import approximations
from surgery.rules.lowering import (
    activations,
    arithmetic,
    convolutions,
    definitions,
    indexing,
    joining,
    layout,
    loops,
    normalization,
    pooling,
    products,
    recurrent,
    reductions,
    resizing,
)
from surgery.rules.rule import Rule
from surgery.rules.simplifying import fusions, idle, shapes
from surgery.wording import columns, listed


def _defined_in(*modules: ModuleType) -> list[Rule]:
    return [x for module in modules for x in vars(module).values() if isinstance(x, Rule)]


REARRANGING = _defined_in(idle, shapes)
SIMPLIFYING = [*REARRANGING, *_defined_in(fusions), loops.if_inlined]
_LOWERING = [
    *activations.FUSIONS,
    *_defined_in(activations, arithmetic, reductions, convolutions, pooling, normalization),
    *_defined_in(indexing, joining, layout, resizing, products, recurrent, loops, definitions),
]
LIBRARY = {rule.name: rule for rule in (*SIMPLIFYING, *_LOWERING, *_defined_in(approximations))}


class RuleList(Report, list[Rule]):
    """Rules, shown as a table."""

    @property
    def rows(self) -> list[list[str]]:
        """A row of headings, and one per rule."""
        rows = (
            [r.name, "exact" if r.exact else "approximate", listed(_last_ops(r), 4), r.description]
            for r in self
        )
        return [["Rule", "Kind", "Applies at", "What it writes"], *rows]

    def __str__(self) -> str:
        return columns(self.rows)


def _last_ops(rule: Rule) -> list[str]:
    ops = (
        [f] if isinstance(f, str) else [f.stands_for] if f.stands_for else sorted(f.root_ops)
        for f in rule.forms
    )
    return list(dict.fromkeys(op for some in ops for op in some))


def list_rules(op: str | None = None) -> RuleList:
    """Return the built-in rules, or those that apply at one operator."""
    return RuleList(rule for rule in LIBRARY.values() if op is None or op in _last_ops(rule))


def find_rules(given: str | Rule | Iterable[str | Rule]) -> list[Rule]:
    """Resolve rules that are given by name, or as they are."""
    found = []
    for entry in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        if not isinstance(entry, Rule) and not (isinstance(entry, str) and entry in LIBRARY):
            hint = did_you_mean(str(entry), LIBRARY) or " surgery.list_rules() lists them."
            raise EditError(f"There is no rule {entry!r}.{hint}")
        found.append(entry if isinstance(entry, Rule) else LIBRARY[entry])
    return found
