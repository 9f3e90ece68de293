"""The forms in which exporters spell out operators. Real files often hold only these."""

import math
from typing import Any

from surgery.editing.matching import match
from surgery.editing.patterns import Pattern
from surgery.errors import EditError
from surgery.graph.structure import Graph
from surgery.wording import counted, listed

TANH_GAIN, CUBIC_GAIN = math.sqrt(2 / math.pi), 0.044715


def _over(op: Any, x: Any, divisor: float) -> Any:
    return op.either(x / divisor, x * (1 / divisor))


def _product_over(op: Any, a: Any, b: Any, divisor: float) -> Any:
    """Match a * b / divisor, wherever the division comes."""
    return op.either(
        _over(op, a * b, divisor), a * _over(op, b, divisor), _over(op, a, divisor) * b
    )


def _relu6(op: Any, x: Any) -> Any:
    floored = op.either(op.Relu(x), op.Max(x, 0))
    return op.either(op.Clip(x, 0, 6), op.Min(floored, 6), op.Max(op.Min(x, 6), 0))


def _ramp(op: Any, x: Any) -> Any:
    return op.Clip(_over(op, x, 6) + 0.5, 0, 1)


def _hard_sigmoid(op: Any, x: Any) -> Any:
    return op.either(_over(op, _relu6(op, x + 3), 6), _ramp(op, x))


def _hard_swish(op: Any, x: Any) -> Any:
    gate = op.either(op.HardSigmoid(x, alpha=1 / 6, beta=0.5), _ramp(op, x))
    return op.either(x * gate, _product_over(op, x, _relu6(op, x + 3), 6))


def _mish(op: Any, x: Any) -> Any:
    return x * op.Tanh(op.either(op.Softplus(x), op.Log(op.Exp(x) + 1)))


def _gelu(op: Any, x: Any) -> Any:
    erf = op.Erf(_over(op, x, math.sqrt(2)))
    return op.either(_product_over(op, x, erf + 1, 2), x * (_over(op, erf, 2) + 0.5))


def _gelu_tanh(op: Any, x: Any) -> Any:
    square = op.either(x**2, x * x)
    cubic = op.either(op.either(x**3, square * x) * CUBIC_GAIN, square * (x * CUBIC_GAIN))
    factored = (x * TANH_GAIN) * (op.either(square * CUBIC_GAIN, (x * CUBIC_GAIN) * x) + 1)
    return _product_over(op, x, op.Tanh(op.either((x + cubic) * TANH_GAIN, factored)) + 1, 2)


def _layer_norm(op: Any, x: Any, epsilon: Any, scale: Any = None, bias: Any = None) -> Any:
    def mean(value: Any) -> Any:
        return op.ReduceMean(value, axes=[-1], keepdims=1)

    average = mean(x)
    centred = x - average
    spread = op.either(centred, x - average, x - mean(x))  # Some exporters subtract twice.
    deviation = op.Sqrt(mean(op.either(spread**2, spread * spread)) + epsilon)
    normal = op.either(centred / deviation, centred * op.Reciprocal(deviation))
    return op.either(normal * scale + bias, normal * scale, normal)


def _has_layer_norm_parameters(x: Any, epsilon: Any, scale: Any, bias: Any) -> bool:
    width = (x.shape or (None,))[-1]
    per_feature = all(
        part.constant is not None and len(part.shape) == 1 and width in (None, part.shape[0])
        for part in (scale, bias)
        if part is not None
    )
    return per_feature and epsilon.constant is not None and epsilon.constant.size == 1


def _fused_layer_norm(op: Any, x: Any, epsilon: Any, scale: Any = None, bias: Any = None) -> Any:
    if scale is None:
        width = (x.shape or (None,))[-1]
        scale = [1.0] * width if isinstance(width, int) else op.Expand(1.0, op.Shape(x, start=-1))
    return op.LayerNormalization(x, scale, bias, axis=-1, epsilon=epsilon)


def _spelling(name: str, form: Any, op_name: str = "", **attributes: Any) -> Pattern:
    def fused(op: Any, x: Any) -> Any:
        return getattr(op, op_name or name)(x, **attributes)

    return Pattern(form, name=name, stands_for=op_name or name, fused=fused)


DECOMPOSED = {
    pattern.name: pattern
    for pattern in (
        _spelling("HardSwish", _hard_swish),
        _spelling("HardSigmoid", _hard_sigmoid, alpha=1 / 6, beta=0.5),
        _spelling("SiLU", lambda op, x: x * op.Sigmoid(x), "Swish"),
        _spelling("Mish", _mish),
        _spelling("Gelu", _gelu),
        _spelling("GeluTanh", _gelu_tanh, "Gelu", approximate="tanh"),
        Pattern(
            _layer_norm,
            _has_layer_norm_parameters,
            "LayerNorm",
            "LayerNormalization",
            _fused_layer_norm,
        ),
    )
}


def decomposed_forms(name: str) -> list[Pattern]:
    """Return the pattern of that name first, then any other that spells out that operator."""
    folded = name.casefold()
    named = [pattern for pattern in DECOMPOSED.values() if pattern.name.casefold() == folded]
    others = [pattern for pattern in DECOMPOSED.values() if pattern.stands_for.casefold() == folded]
    return list(dict.fromkeys([*named, *others]))


def decomposed_hint(graph: Graph, op: str) -> str:
    """Point to the spelt-out forms of an operator, if the model has any."""
    counts = {pattern.name: len(match(graph, pattern).sites) for pattern in decomposed_forms(op)}
    return "".join(
        f" It is spelt out in {counted(count, 'place')}: use match({name!r})."
        for name, count in counts.items()
        if count
    )


def pattern_named(name: object) -> Pattern:
    if forms := decomposed_forms(str(name)):
        return forms[0]
    raise EditError(
        f"There is no pattern {name!r}. Choose from {listed(DECOMPOSED)}, or write one as a "
        "function: lambda op, x: x * op.Sigmoid(x). find() selects single operators."
    )
