"""Reads the form of a pattern in a profile. It is parsed like Python, and never evaluated."""

import ast
import functools
import inspect
from typing import Any

from surgery.editing.patterns import Pattern
from surgery.errors import EditError

# A compiler compares a pattern's constants exactly, in float32.
_FLOAT32_ROUNDING = 1e-7
_MAX_LENGTH = 10_000


def read_form(name: str, text: str) -> Pattern:
    """Lines such as `d = Sub(x, y)` name a result. The last line is the pattern."""
    try:
        *named, last = ast.parse(inspect.cleandoc(text)).body if len(text) < _MAX_LENGTH else []
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise EditError(f"It must be nested calls of operators ({error}).") from None
    steps = {}
    for line in named:
        if not isinstance(line, ast.Assign) or not isinstance(line.targets[0], ast.Name):
            raise EditError("Each line but the last must be `name = Operator(...)`.")
        steps[line.targets[0].id] = line.value
    if not isinstance(last, ast.Expr):
        raise EditError("Its last line must be the call of an operator.")
    parts = [part for tree in (*steps.values(), last) for part in ast.walk(tree)]
    operators = {part.func for part in parts if isinstance(part, ast.Call)}
    used = (part.id for part in parts if isinstance(part, ast.Name) and part not in operators)
    variables = [variable for variable in dict.fromkeys(used) if variable not in steps]

    def form(op: Any, *values: Any) -> Any:
        known = dict(zip(variables, values, strict=True))
        for step, tree in steps.items():
            known[step] = _term(op, known, tree)
        return _term(op, known, last.value)

    kind = inspect.Parameter.POSITIONAL_ONLY
    form.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter(variable, kind) for variable in ("_op", *variables)]
    )
    pattern = Pattern(form, name=name, tolerance=_FLOAT32_ROUNDING)
    _ = pattern.root  # Traces it, which finds any unknown operator.
    return pattern


def _term(op: Any, known: dict[str, Any], tree: ast.expr) -> Any:
    term = functools.partial(_term, op, known)
    if isinstance(tree, ast.Name) and tree.id in known:
        return known[tree.id]
    if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name) and tree.func.id[0] != "_":
        named = {str(keyword.arg): term(keyword.value) for keyword in tree.keywords}
        return getattr(op, tree.func.id)(*map(term, tree.args), **named)
    try:
        return ast.literal_eval(tree)
    except (ValueError, TypeError):
        raise EditError(f"`{ast.unparse(tree)}` is no operator, variable or plain value.") from None
