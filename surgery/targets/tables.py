"""A table of a profile, whose values are checked as they are read."""

import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from onnx import defs

from surgery.errors import TargetError, did_you_mean
from surgery.graph import schemas
from surgery.targets.conditions import COMPARISONS, TEST_WORDS, TRAITS, Conditions
from surgery.targets.properties import NODE_PROPERTIES
from surgery.targets.tensor_properties import TENSOR_GROUPS, TENSOR_PROPERTIES
from surgery.wording import listed

Kind = TypeVar("Kind")
Ops = frozenset[str] | None
_KINDS = {
    str: "text",
    bool: "true or false",
    int: "a whole number",
    list: "a list",
    dict: "a table",
}


@functools.cache
def _parameter_names() -> dict[str, set[str]]:
    """Return each standard operator's attributes and inputs, over all its versions."""
    names: dict[str, set[str]] = {}
    for schema in defs.get_all_schemas_with_history():
        if not schema.domain:
            own = (*schema.attributes, *schemas.input_names(schema))
            names.setdefault(schema.name, set()).update(own)
    return names


@functools.lru_cache(maxsize=256)
def _parameters_of(ops: Ops) -> set[str]:
    known = _parameter_names()
    return set().union(*(known[op] for op in ops or known))


@dataclass(frozen=True)
class ProfileTable:
    data: dict[str, Any]
    path: Path
    prefix: str = ""

    def fail(self, key: str, complaint: str) -> NoReturn:
        raise TargetError(f"In {self.path}, `{self.prefix}{key}` {complaint}")

    def allow_only(self, known: Collection[str]) -> None:
        for key in (key for key in self.data if key not in known):
            self.fail(key, f"is not known.{_options(key, known)}")

    def get(self, key: str, default: Kind) -> Kind:
        value: Kind = self.data.get(key, default)
        if type(value) is not type(default):
            self.fail(key, f"must be {_KINDS[type(default)]}, not {value!r}.")
        return value

    def choice(self, key: str, options: Collection[str]) -> str:
        if (value := self.get(key, "")) not in options:
            self.fail(key, f"cannot be {value!r}.{_options(value, options)}")
        return value

    def table(self, key: str) -> "ProfileTable":
        return ProfileTable(self.get(key, {}), self.path, f"{self.prefix}{key}.")

    def tables(self, key: str) -> Iterator[tuple[str, "ProfileTable"]]:
        outer = self.table(key)
        return ((name, outer.table(name)) for name in outer.data)

    def texts(self, key: str) -> list[str]:
        texts = self.data.get(key, [])
        texts = [texts] if isinstance(texts, str) else texts
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            self.fail(key, "must be a list of text in quotes.")
        return texts

    def operators(self, key: str) -> frozenset[str]:
        known = _parameter_names()
        for name in (name for name in self.texts(key) if "." not in name and name not in known):
            hint = did_you_mean(name, known) or ' A custom one is "domain.Op".'
            self.fail(key, f"lists {name!r}, which is not an ONNX operator.{hint}")
        return frozenset(self.texts(key))

    def conditions(self, key: str, ops: Ops, variables: Collection[str] = ()) -> Conditions | None:
        if key not in self.data:
            return None
        tables = self.data[key] if isinstance(self.data[key], list) else [self.data[key]]
        if not tables or not all(isinstance(table, dict) and table for table in tables):
            self.fail(key, "must be a table of tests, as { rank = 4 }, or a list of such tables.")
        alternatives = tuple(map(_flattened, tables))
        for name, test in (entry for tests in alternatives for entry in tests.items()):
            self.check_property(key, name, ops, variables)
            self._check_test(f"{key}.{name}", test, ops)
        return Conditions(alternatives)

    def _check_test(self, key: str, test: Any, ops: Ops) -> None:
        if not isinstance(test, dict):
            if isinstance(test, list) and any(isinstance(choice, dict) for choice in test):
                self.fail(key, "must list plain values.")
            return
        inner = ProfileTable(test, self.path, f"{self.prefix}{key}.")
        inner.allow_only(TEST_WORDS)
        for word, argument in test.items():
            if word in TRAITS:
                inner.get(word, True)
            elif word not in COMPARISONS:
                inner._check_test(word, argument, ops)
            elif isinstance(argument, str):
                inner.check_property(word, argument, ops)
            elif not isinstance(argument, int | float):
                inner.fail(word, "must be a number, or the name of a property.")

    def check_property(
        self, key: str, name: str, ops: Ops, variables: Collection[str] = ()
    ) -> None:
        if (
            ops and not ops <= _parameter_names().keys()
        ):  # A custom operator may have any attribute.
            return
        role, _, aspect = name.rpartition(".")
        parameters = _parameters_of(ops)
        if not role and (
            name in NODE_PROPERTIES or name in TENSOR_PROPERTIES or name in parameters
        ):
            return
        roles = {"input", "output", *TENSOR_GROUPS, *parameters, *variables}
        if role not in roles or aspect not in TENSOR_PROPERTIES:
            dotted = [f"{one}.{aspect}" for one in roles] + [
                f"{role}.{a}" for a in TENSOR_PROPERTIES
            ]
            plain = [*NODE_PROPERTIES, *TENSOR_PROPERTIES, *parameters]
            hint = did_you_mean(name, set(dotted if role else plain) - {name})
            owner = listed(sorted(ops or ["a node"]))
            self.fail(key, f"uses {name!r}, which is not a property of {owner}.{hint}")


def _options(word: str, known: Collection[str]) -> str:
    return did_you_mean(word, known) or f" Choose from {listed(sorted(filter(None, known)), 30)}."


def _flattened(table: dict[str, Any]) -> dict[str, Any]:
    """TOML reads `W.constant = true` as a nested table. Join such keys again."""
    flat: dict[str, Any] = {}
    for name, test in table.items():
        if isinstance(test, dict) and not TENSOR_PROPERTIES.keys().isdisjoint(test):
            flat |= {f"{name}.{aspect}": inner for aspect, inner in test.items()}
        else:
            flat[name] = test
    return flat
