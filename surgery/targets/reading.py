"""Reads a TOML profile, and reports any mistake in it by file and key."""

import dataclasses
import functools
import os
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from onnx import defs

from surgery.errors import TargetError, did_you_mean
from surgery.graph import schemas
from surgery.targets.conditions import COMPARISONS, PLACEHOLDER, TEST_WORDS, TRAITS, Conditions
from surgery.targets.partitioning import PARTITIONERS
from surgery.targets.properties import NODE_PROPERTIES, TENSOR_GROUPS, TENSOR_PROPERTIES
from surgery.targets.target import Rule, Target
from surgery.wording import listed

FORMAT = 1
_FOLDER = Path(__file__).with_name("profiles")
_KEYS = {"format", "title", "sources", "partitioner", "accepts", "rules", "limits"}
_RULE_KEYS = {"ops", "when", "unless", "require", "reason", "uncertain"}
_LIMITS = {"subgraphs", "opset"}
_KINDS = {
    str: "text",
    bool: "true or false",
    int: "a whole number",
    list: "a list",
    dict: "a table",
}

TargetLike = str | os.PathLike[str] | Target
Kind = TypeVar("Kind")


def builtin_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def find_target(target: TargetLike) -> Target:
    """Resolve the name of a built-in target, or the path of a profile."""
    if isinstance(target, Target):
        return target
    if not isinstance(target, str | os.PathLike):
        raise TargetError(f"A target is a name or the path of a profile, not {target!r}.")
    name = os.fspath(target)
    if name.strip().lower() in builtin_names():
        return _builtin(name.strip().lower())
    if name.lower().endswith(".toml"):
        return _ProfileReader(Path(name).expanduser()).read()
    raise TargetError(
        f"There is no target {name!r}.{did_you_mean(name, builtin_names())} Choose from "
        f"{listed(builtin_names(), 50)}, or give the path of a .toml profile."
    )


@functools.cache
def _builtin(name: str) -> Target:
    return _ProfileReader(_FOLDER / f"{name}.toml").read()


@functools.cache
def _parameter_names() -> dict[str, set[str]]:
    """Return each standard operator's attributes and inputs, over all its versions."""
    names: dict[str, set[str]] = {}
    for schema in defs.get_all_schemas_with_history():
        if not schema.domain:
            names.setdefault(schema.name, set()).update(
                schema.attributes, schemas.input_names(schema)
            )
    return names


class _ProfileReader:
    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> Target:
        try:
            data = tomllib.loads(self._path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise TargetError(
                f"Cannot read {self._path}: {error.strerror}. Check the path."
            ) from error
        except (ValueError, RecursionError) as error:
            raise TargetError(f"{self._path} is not valid TOML in UTF-8: {error}.") from error
        if data.get("format") != FORMAT:
            self._fail("format", f"must be {FORMAT}. A higher one needs a newer surgery.")
        self._only(data, _KEYS, "")
        limits: dict[str, Any] = self._get(data, "limits", {})
        self._only(limits, _LIMITS, "limits.")
        target = Target(
            self._path.stem, self._path.stem if self._path.parent == _FOLDER else str(self._path)
        )
        partitioner = self._get(data, "partitioner", target.partitioner)
        self._only([partitioner], PARTITIONERS, "partitioner = ")
        rules: dict[str, Any] = self._get(data, "rules", {})
        return dataclasses.replace(
            target,
            title=self._get(data, "title", target.name),
            sources=tuple(self._texts(data, "sources")),
            partitioner=partitioner,
            accepts=self._operators(data, "accepts"),
            rules={name: self._rule(name, self._get(rules, name, {}, "rules.")) for name in rules},
            limits={name: self._get(limits, name, 0, "limits.") for name in limits},
        )

    def _rule(self, name: str, table: dict[str, Any]) -> Rule:
        at = f"rules.{name}."
        self._only(table, _RULE_KEYS, at)
        ops = self._operators(table, "ops", at) if "ops" in table else None
        reason = self._get(table, "reason", "", at)
        for placeholder in PLACEHOLDER.findall(reason):
            self._check_property(placeholder, ops, f"{at}reason")
        when, unless, require = (
            self._conditions(table[key], ops, at + key) if key in table else None
            for key in ("when", "unless", "require")
        )
        return Rule(
            name, ops, when, unless, require, reason, self._get(table, "uncertain", False, at)
        )

    def _conditions(self, given: Any, ops: frozenset[str] | None, key: str) -> Conditions:
        tables = given if isinstance(given, list) else [given]
        if not tables or not all(isinstance(table, dict) and table for table in tables):
            self._fail(key, "must be a table of tests, as { rank = 4 }, or a list of such tables.")
        alternatives = tuple(_flattened(table) for table in tables)
        for tests in alternatives:
            for name, test in tests.items():
                self._check_property(name, ops, key)
                self._check_test(test, ops, f"{key}.{name}")
        return Conditions(alternatives)

    def _check_test(self, test: Any, ops: frozenset[str] | None, key: str) -> None:
        if not isinstance(test, dict):
            if isinstance(test, list) and any(isinstance(choice, dict) for choice in test):
                self._fail(key, "must list plain values.")
            return
        self._only(test, TEST_WORDS, f"{key}.")
        for word, argument in test.items():
            if word == "not":
                self._check_test(argument, ops, f"{key}.not")
            elif word in TRAITS:
                self._get(test, word, True, f"{key}.")
            elif isinstance(argument, str):
                self._check_property(argument, ops, f"{key}.{word}")
            elif word in COMPARISONS and not isinstance(argument, int | float):
                self._fail(f"{key}.{word}", "must be a number, or the name of a property.")

    def _check_property(self, name: str, ops: frozenset[str] | None, key: str) -> None:
        known = _parameter_names()
        if ops and not ops <= known.keys():  # A custom operator may have any attribute.
            return
        parameters = set().union(*(known[op] for op in ops or known))
        role, _, aspect = name.rpartition(".")
        roles = {"input", "output", *TENSOR_GROUPS, *parameters}
        plain = {*NODE_PROPERTIES, *TENSOR_PROPERTIES, *parameters}
        if not (role in roles and aspect in TENSOR_PROPERTIES) if role else name not in plain:
            dotted = [f"{one}.{other}" for one in roles for other in TENSOR_PROPERTIES]
            hint = did_you_mean(name, dotted if role else plain) or " See docs/profiles.md."
            self._fail(
                key, f"uses {name!r}, which is not a property of {listed(ops or ['a node'])}.{hint}"
            )

    def _operators(self, table: dict[str, Any], key: str, at: str = "") -> frozenset[str]:
        names = self._texts(table, key, at)
        for name in names:
            if "." not in name and name not in _parameter_names():
                hint = did_you_mean(name, _parameter_names()) or ' A custom one is "domain.Op".'
                self._fail(at + key, f"lists {name!r}, which is not an ONNX operator.{hint}")
        return frozenset(
            name.removeprefix("ai.onnx.") if name.count(".") == 2 else name for name in names
        )

    def _texts(self, table: dict[str, Any], key: str, at: str = "") -> list[str]:
        texts = table.get(key, [])
        texts = [texts] if isinstance(texts, str) else texts
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            self._fail(at + key, "must be a list of text in quotes.")
        return texts

    def _get(self, table: Mapping[str, Any], key: str, default: Kind, at: str = "") -> Kind:
        value: Kind = table.get(key, default)
        if type(value) is not type(default):
            self._fail(at + key, f"must be {_KINDS[type(default)]}, not {value!r}.")
        return value

    def _only(self, given: Collection[str], known: Collection[str], at: str) -> None:
        for key in given:
            if key not in known:
                hint = did_you_mean(key, known) or f" Choose from {listed(sorted(known), 30)}."
                self._fail(at + key, f"is not known.{hint}")

    def _fail(self, key: str, complaint: str) -> NoReturn:
        raise TargetError(f"In {self._path}, `{key}` {complaint}")


def _flattened(table: dict[str, Any]) -> dict[str, Any]:
    """TOML reads `W.constant = true` as a nested table. Join such keys again."""
    flat: dict[str, Any] = {}
    for name, test in table.items():
        if isinstance(test, dict) and test and not TENSOR_PROPERTIES.keys().isdisjoint(test):
            flat |= {f"{name}.{aspect}": inner for aspect, inner in test.items()}
        else:
            flat[name] = test
    return flat
