"""The tests that a profile puts to properties. They are data: no text is ever evaluated."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from surgery.targets.properties import Extent
from surgery.targets.subject import RUN_TIME, UNSETTLED, Subject

Answer = bool | None  # None where the graph does not tell.
PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
# Their argument may be a number, or the name of another property.
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "min": operator.ge,
    "max": operator.le,
    "above": operator.gt,
    "same_as": operator.eq,
    "multiple_of": lambda value, factor: factor and value % factor == 0,
}
TRAITS: dict[str, Callable[[tuple[Any, ...]], bool]] = {
    "whole_ratio": lambda values: all(v > 0 and _is_whole(max(v, 1 / v)) for v in values),
    "uniform": lambda values: len(set(values)) <= 1,
    "power_of_two": lambda values: all(v > 0 and math.log2(v).is_integer() for v in values),
}
TEST_WORDS = {*COMPARISONS, *TRAITS, "not", "excludes"}


@dataclass(frozen=True)
class Conditions:
    """Holds if every test of any one alternative does."""

    alternatives: tuple[Mapping[str, Any], ...]

    def hold(self, subject: Subject, absent: bool) -> Answer:
        """`absent` is the answer for a property that does not apply to the node."""
        overall: Answer = False
        for tests in self.alternatives:
            answer: Answer = True
            for name, test in tests.items():
                value = subject[name]
                passed = absent if value is None else _passes(value, test, subject)
                if passed is False:
                    answer = False
                    break
                answer = answer and passed
            if answer:
                return True
            overall = None if answer is None else overall
        return overall

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for tests in self.alternatives for name in tests))


def _passes(value: Any, test: Any, subject: Subject) -> Answer:
    """A test of a vector applies to each element, unless it names a whole: "3x3", or [[0, 6]]."""
    if value is UNSETTLED or value is RUN_TIME:
        return None if value is UNSETTLED else False
    values = _elements(value)
    if not isinstance(test, dict):
        return _is_among(value, values, test if isinstance(test, list) else [test])
    for word, argument in test.items():
        if word == "not":
            passed = _passes(value, argument, subject) is False
        elif word == "excludes":
            passed = not any(_passes(element, argument, subject) for element in values)
        elif word in TRAITS:
            passed = _holds(TRAITS[word], values) == argument
        else:
            bound = subject[argument] if isinstance(argument, str) else argument
            if bound is UNSETTLED or bound is RUN_TIME:
                return None
            passed = bound is None or _compares(values, COMPARISONS[word], _elements(bound))
        if not passed:
            return False
    return True


def _compares(
    values: tuple[Any, ...], test: Callable[[Any, Any], Any], bounds: tuple[Any, ...]
) -> bool:
    bounds = bounds * len(values) if len(bounds) == 1 else bounds
    values = values * len(bounds) if len(values) == 1 else values
    return len(values) == len(bounds) and _holds(lambda each: all(map(test, each, bounds)), values)


def _holds(test: Callable[[tuple[Any, ...]], bool], values: tuple[Any, ...]) -> bool:
    try:
        return test(values)
    except (TypeError, OverflowError):  # A test for numbers, put to something else.
        return False


def _is_whole(number: float) -> bool:
    return math.isclose(number, round(number), rel_tol=1e-6)


def _elements(value: Any) -> tuple[Any, ...]:
    if isinstance(value, np.ndarray):
        return tuple(value.ravel().tolist())
    return value if isinstance(value, tuple) else (value,)


def _is_among(value: Any, values: tuple[Any, ...], choices: list[Any]) -> bool:
    for element in values:
        if element not in choices and not (
            isinstance(element, float) and _is_near(element, choices)
        ):
            return list(values) in choices or (
                isinstance(value, Extent) and Extent.__str__(value) in choices
            )
    return True


def _is_near(number: float, choices: list[Any]) -> bool:
    """An attribute is float32, and a number in a profile is not."""
    return any(
        isinstance(c, int | float) and math.isclose(number, c, rel_tol=1e-6) for c in choices
    )


def fill_in(template: str, subject: Subject) -> str:
    """Put the node's values in place of each {property}."""
    return PLACEHOLDER.sub(lambda found: in_words(subject[found[1]]), template)


def in_words(value: Any) -> str:
    if isinstance(value, tuple) and not isinstance(value, Extent):
        return ", ".join(map(in_words, value))
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else "unset" if value is None else str(value)
