"""A pattern is a function, `lambda op, x: x * op.Sigmoid(x)`, traced once into a tree of terms."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from surgery.editing import arguments
from surgery.editing.notation import Operand, Operators, parameters_of
from surgery.errors import EditError
from surgery.graph import schemas


class Variable(Operand):
    """Matches any tensor, and the same one wherever it appears again."""

    def __init__(self, name: str, optional: bool) -> None:
        super().__init__(_trace)
        self.name, self.optional = name, optional


class Either(Operand):
    def __init__(self, forms: Sequence[Any]) -> None:
        super().__init__(_trace)
        self.forms = forms


@dataclass(frozen=True, eq=False)
class Step:
    """One operator of a pattern. Its operands are terms, or numbers that stand for constants."""

    op: str
    domain: str
    operands: tuple[Any, ...]
    named: Mapping[str, Any]


class Result(Operand):
    def __init__(self, step: Step, position: int) -> None:
        super().__init__(_trace)
        self.step, self.position = step, position


def _trace(op: str, /, *operands: Any, _domain: str = "", _outputs: int = 0, **named: Any) -> Any:
    if op == "either":
        return Either(operands)
    schema = arguments.find_schema(op, _domain, schemas.NEWEST)
    if schema:
        arguments.arrange(schema, operands, named)  # Refuses a misspelt parameter.
    step = Step(op, _domain, operands, named)
    count = _outputs or (schema.min_output if schema else 1)
    return tuple(Result(step, at) for at in range(count)) if count > 1 else Result(step, 0)


@dataclass(frozen=True, eq=False)
class Pattern:
    """A form to look for, with an optional guard that takes some of its variables by name.

    A pattern that spells out one operator names it as `stands_for`. `fused` then builds that
    operator from the variables, so that replacing a match by it keeps what the match computed.
    """

    form: Callable[..., Any]
    guard: Callable[..., object] | None = None
    name: str = "the pattern"
    stands_for: str = ""
    fused: Callable[..., Any] | None = None
    tolerance: float = 1e-5  # Exporters write the root of 2 to as few as six digits.

    @functools.cached_property
    def variables(self) -> list[Variable]:
        """One for each parameter of the form, after `op`."""
        required, optional, _, _ = parameters_of(self.form)
        return [Variable(name, name in optional) for name in (*required, *optional)]

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """Those of the variables."""
        return tuple(variable.name for variable in self.variables)

    @functools.cached_property
    def results(self) -> tuple[Any, ...]:
        """What the form returns, as terms."""
        returned = self.form(Operators(_trace), *self.variables)
        results = tuple(returned) if isinstance(returned, tuple | list) else (returned,)
        kinds = Result if len(results) > 1 else Result | Either
        if not results or not all(isinstance(result, kinds) for result in results):
            raise EditError("A pattern returns an operator's result, as lambda op, x: op.Relu(x).")
        return results

    @functools.cached_property
    def root(self) -> Any:
        """The result that all the others lead to."""
        for candidate in self.results:
            inside = set(steps_of(candidate))
            if all(other is candidate or other.step in inside for other in self.results):
                return candidate
        raise EditError("A pattern's results must all lead to one of them. Match them one by one.")

    @functools.cached_property
    def root_ops(self) -> set[str]:
        """The operators that a match may end in."""
        return {step.op for step in _first_steps(self.root)}

    @functools.cached_property
    def needed_ops(self) -> set[str]:
        """The operators that a model must have for any match."""
        return _needed_ops(self.root)

    def __repr__(self) -> str:
        return f"<pattern {self.name}>"


def _first_steps(term: Any) -> list[Step]:
    if isinstance(term, Either):
        return [step for form in term.forms for step in _first_steps(form)]
    return [term.step] if isinstance(term, Result) else []


def _needed_ops(term: Any) -> set[str]:
    if isinstance(term, Either):
        return set.intersection(*map(_needed_ops, term.forms))
    return (
        {term.step.op}.union(*map(_needed_ops, term.step.operands))
        if isinstance(term, Result)
        else set()
    )


def steps_of(term: Any) -> Iterator[Step]:
    seen: set[Step] = set()
    pending = _first_steps(term)
    while pending:
        if (step := pending.pop()) not in seen:
            seen.add(step)
            yield step
            for operand in (*step.operands, *step.named.values()):
                pending += _first_steps(operand)
