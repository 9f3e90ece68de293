"""Reads what a user types into a field: only numbers, text, arithmetic and operators."""

import ast
import linecache
from collections.abc import Callable
from typing import Any

from surgery.errors import EditError

_MOST_CHARACTERS = 2000
_OPERANDS = ("x", "y", "z")
_SYNTAX: tuple[type, ...] = (
    ast.Expression,
    ast.Constant,
    ast.List,
    ast.Tuple,
    ast.Load,
    ast.keyword,
    ast.BinOp,
)
_SYNTAX += (ast.UnaryOp, ast.USub, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.MatMult)


def _parsed(text: str) -> ast.Expression:
    try:
        return ast.parse(text.strip() if len(text) <= _MOST_CHARACTERS else "", mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise EditError(
            f"Cannot read {text[:80]!r}. Write Relu, or a formula such as x * Sigmoid(x)."
        ) from None


def _operator(call: ast.Call) -> ast.Attribute:
    """Both Relu(x) and op.Relu(x) mean the operator."""
    name = ast.unparse(call.func).removeprefix("op.")
    if not name.isalnum() or not name[0].isupper():
        raise EditError(f"{name!r} is not an operator. Those start with a capital, as Relu does.")
    return ast.Attribute(ast.Name("op"), name)


def _operands(tree: ast.AST) -> set[str]:
    """Refuse anything that is not part of a formula, and return the operands that it names."""
    if isinstance(tree, ast.Name):
        if tree.id not in _OPERANDS:
            raise EditError(f"{tree.id!r} means nothing here. The inputs are x, y and z.")
        return {tree.id}
    if isinstance(tree, ast.Call):
        tree.func = _operator(tree)
        return set().union(*map(_operands, [*tree.args, *tree.keywords]))
    if not isinstance(tree, _SYNTAX):
        raise EditError(f"A formula cannot hold {ast.unparse(tree) or type(tree).__name__}.")
    found: set[str] = set().union(*map(_operands, ast.iter_child_nodes(tree)))
    if (
        isinstance(tree, ast.BinOp) and not found
    ):  # 9 ** 9 ** 9 or [0] * 10**12 would hang the kernel.
        sequences = (
            n
            for n in ast.walk(tree)
            if isinstance(n, ast.List | ast.Tuple | ast.Call)
            or isinstance(getattr(n, "value", 0), str | bytes)
        )
        if any(sequences) or (isinstance(tree.op, ast.Pow) and not _is_small_power(tree)):
            raise EditError(f"Write {ast.unparse(tree)} as a plain value.")
    return found


def _is_small_power(power: ast.BinOp) -> bool:
    base, exponent = power.left, power.right
    return (
        isinstance(base, ast.Constant)
        and isinstance(exponent, ast.Constant)
        and len(ast.unparse(exponent).partition(".")[0]) < 3
    )


def _evaluated(source: str) -> Any:
    """The source is registered, so that a script can quote it."""
    name = f"<formula {source}>"
    linecache.cache[name] = (len(source), None, [source + "\n"], name)
    try:
        return eval(compile(source, name, "eval"), {"__builtins__": {}})
    except (ArithmeticError, TypeError) as error:
        raise EditError(f"Cannot work out {source}: {error}.") from None


def replacement_of(text: str) -> str | Callable[..., Any]:
    """Return an operator's name as it is, and a formula in x, y and z as a function."""
    tree = _parsed(text)
    if isinstance(tree.body, ast.Name | ast.Attribute) and ast.unparse(tree) not in _OPERANDS:
        return ast.unparse(tree).removeprefix("op.")
    count = max(map(_OPERANDS.index, _operands(tree)), default=0) + 1
    function: Callable[..., Any] = _evaluated(
        f"lambda op, {', '.join(_OPERANDS[:count])}: {ast.unparse(tree)}"
    )
    return function


def value_of(text: str) -> Any:
    """Read an attribute: 1/6, [1, 1], or a word such as nearest. Nothing at all removes it."""
    if not text.strip() or text.strip().replace("_", "").isalpha():
        return {"": None, "None": None, "True": 1, "False": 0}.get(text.strip(), text.strip())
    tree = _parsed(text)
    if _operands(tree) or any(isinstance(node, ast.Call) for node in ast.walk(tree)):
        raise EditError(f"An attribute is a number, a list or a word, not {text!r}.")
    return _evaluated(ast.unparse(tree))
