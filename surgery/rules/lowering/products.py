"""Gemm, MatMul and Einsum in each other's forms."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from surgery.editing.building import Value
from surgery.graph.inspection import NodeView
from surgery.rules.forms import (
    affine,
    need_in_range,
    rank,
    reshaped,
    sizes,
    swapped,
    transposed,
    values,
)
from surgery.rules.rule import float_rule, need


def _factors(op: Any, node: NodeView, a: Value, b: Value) -> tuple[Any, Any, float]:
    """Return a Gemm's operands the right way round, and what is left of alpha."""
    left = op.Transpose(a, perm=[1, 0]) if node.parameter("transA") else a
    right = op.Transpose(b, perm=[1, 0]) if node.parameter("transB") else b
    alpha = node.parameter("alpha")
    if not b.is_constant:
        return left, right, alpha
    if alpha != 1:
        need_in_range(values(b) * alpha, b.dtype)
    return left, affine(right, alpha), 1


@float_rule("Gemm")
def gemm_as_matmul(op: Any, a: Value, b: Value, c: Value, *, node: NodeView, beta: float) -> Any:
    """MatMul and Add."""
    left, right, alpha = _factors(op, node, a, b)
    product = affine(left @ right, alpha)
    return product if c is None or not beta else product + affine(c, beta)


@float_rule("Gemm")
def gemm_made_plain(op: Any, a: Value, b: Value, c: Value, *, node: NodeView, beta: float) -> Any:
    """Fold alpha and beta into the weights, and give it a bias with one value per column."""
    need(b.is_constant)
    columns = sizes(b)[0 if node.parameter("transB") else 1]
    unusual = node.parameter("transA") or (node.parameter("alpha"), beta) != (1, 1)
    need(unusual or c is None or c.shape != (columns,))
    bias = np.zeros(1) if c is None or not beta else values(c) * beta
    need(bias.ndim < 2 or len(bias) == 1)
    left, right, _ = _factors(op, node, a, b)
    return op.Gemm(left, right, np.broadcast_to(bias.ravel(), columns))


def _as_rows(op: Any, a: Value, b: Value) -> Any:
    need(rank(b) == 2 and rank(a))
    return reshaped(op, a, (math.prod(sizes(a)[:-1]), sizes(a)[-1]))


@float_rule("MatMul")
def matmul_of_rows(op: Any, a: Value, b: Value, *, node: NodeView) -> Any:
    """Merge the leading axes, where the second operand is a matrix."""
    need(rank(a) != 2)
    return reshaped(op, _as_rows(op, a, b) @ b, sizes(node))


@float_rule("MatMul")
def matmul_as_gemm(op: Any, a: Value, b: Value, *, node: NodeView) -> Any:
    """Gemm, where the second operand is a matrix."""
    return reshaped(op, op.Gemm(_as_rows(op, a, b), b, np.zeros(sizes(b)[1])), sizes(node))


@float_rule("MatMul")
def matmul_as_conv(op: Any, a: Value, b: Value, *, node: NodeView) -> Any:
    """A 1x1 Conv, where the second operand is a constant matrix."""
    need(b.is_constant)
    columns = swapped(op, _as_rows(op, a, b), 0, 1)
    (given, made), count = sizes(b), columns.shape[1]
    kernel = reshaped(op, swapped(op, b, 0, 1), (made, given, 1, 1))
    pixels = op.Conv(reshaped(op, columns, (1, given, 1, count)), kernel)
    return reshaped(op, swapped(op, reshaped(op, pixels, (made, count)), 0, 1), sizes(node))


@float_rule("MatMul")
def matmul_of_matrices(op: Any, a: Value, b: Value, *, node: NodeView) -> Any:
    """Turn a vector operand into a matrix of one row or column."""
    need(1 in (rank(a), rank(b)))
    left = reshaped(op, a, (1, *sizes(a))) if rank(a) == 1 else a
    right = reshaped(op, b, (*sizes(b), 1)) if rank(b) == 1 else b
    return reshaped(op, left @ right, sizes(node))


@float_rule("MatMul")
def matmul_with_one_batch_axis(op: Any, a: Value, b: Value, *, node: NodeView) -> Any:
    """Broadcast the batch axes of both operands, and merge them."""
    need(min(rank(a), rank(b)) > 1 and (rank(b) > 2 or not b.is_constant))
    batch = sizes(node)[:-2]
    need(len(batch) > 1 or sizes(a)[:-2] != sizes(b)[:-2])

    def stacked(x: Value) -> Any:
        lacks = math.prod(sizes(x)[:-2]) < math.prod(batch)
        whole = op.Expand(x, batch + sizes(x)[-2:]) if lacks else x
        return reshaped(op, whole, (math.prod(batch), *sizes(x)[-2:]))

    return reshaped(op, stacked(a) @ stacked(b), sizes(node))


@float_rule("Einsum")
def einsum_as_matmul(op: Any, *inputs: Value, equation: str) -> Any:
    """Transpose, Reshape, ReduceSum and MatMul."""
    terms, result = _letters(equation, inputs)
    size: dict[str, int] = {}
    for term, x in zip(terms, inputs, strict=True):
        need(len(set(term)) == len(term) == rank(x))
        need(all(size.setdefault(*pair) == pair[1] for pair in zip(term, sizes(x), strict=True)))

    def arranged(x: Any, term: str, *groups: Sequence[str]) -> Any:
        """Sum over the letters that no group has, and give each group an axis."""
        wanted = [letter for group in groups for letter in group]
        if summed := [at for at, letter in enumerate(term) if letter not in wanted]:
            x = op.ReduceSum(x, axes=summed, keepdims=0)
        kept = [letter for letter in term if letter in wanted]
        moved = transposed(op, x, [kept.index(letter) for letter in wanted])
        return reshaped(
            op, moved, [math.prod(size[letter] for letter in group) for group in groups]
        )

    total, own = inputs[0], terms[0]
    for at, (x, term) in enumerate(zip(inputs[1:], terms[1:], strict=True), 2):
        later = result + "".join(terms[at:])
        batch = [letter for letter in own if letter in term and letter in later]
        inner = [letter for letter in own if letter in term and letter not in later]
        rows = [letter for letter in own if letter not in term and letter in later]
        columns = [letter for letter in term if letter not in own and letter in later]
        lead = [batch] if batch else []
        product = arranged(total, own, *lead, rows, inner) @ arranged(
            x, term, *lead, inner, columns
        )
        own = "".join(batch + rows + columns)
        total = reshaped(op, product, [size[letter] for letter in own])
    return arranged(total, own, *result)


def _letters(equation: str, inputs: Sequence[Value]) -> tuple[list[str], str]:
    """Return a letter for each axis of the operands and the result. Digits spell an ellipsis."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [
        rank(x) - len(term) + 3 if "..." in term else 0
        for term, x in zip(terms, inputs, strict=True)
    ]
    digits = "0123456789"[: max(hidden)]
    if not arrow:
        counts = Counter(filter(str.isalpha, left))
        right = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    spelt = [
        t.replace("...", digits[len(digits) - n :]) for t, n in zip(terms, hidden, strict=True)
    ]
    return spelt, right.replace("...", digits)
