"""Reads a TOML profile, and reports any mistake in it by file and key."""

import dataclasses
import functools
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from surgery.errors import EditError, TargetError, did_you_mean
from surgery.targets.conditions import PLACEHOLDER
from surgery.targets.forms import read_form
from surgery.targets.placing import PARTITIONERS
from surgery.targets.tables import ProfileTable
from surgery.targets.target import Constraint, Target, WholePattern

FORMAT = 1
_FOLDER = Path(__file__).with_name("profiles")
_MAX_BYTES = 1 << 20
_MAX_ANCESTORS = 20
_CHOICES = {
    "partitioner": PARTITIONERS,
    "bodies": ("cpu", "separate"),
    "toolchain": ("", "tidl"),
}
_OPERATOR_LISTS = ("stop_ops", "never_alone")
_KEYS = {
    "format",
    "extends",
    "title",
    "sources",
    "accepts",
    "refuses",
    "drops",
    "rules",
    "patterns",
}
_KEYS |= {
    "folds",
    "limits",
    "quantization",
    "chips",
    "needs_live_input",
    *_CHOICES,
    *_OPERATOR_LISTS,
}
_LIMITS = ("opset", "subgraphs", "subgraph_nodes", "subgraph_inputs", "subgraph_outputs")
_QUANTIZATION: dict[str, Any] = {"bits": [], "imports_qdq_bits": [], "symmetric_chips": []}
_QUANTIZATION |= dict.fromkeys(["symmetric", "per_channel", "power_of_two"], False)


@functools.cache
def profile_names() -> list[str]:
    names = (path.stem for path in _FOLDER.glob("*.toml"))
    return sorted(
        names,
        key=lambda name: (not name.startswith("tidl"), len(name) * name.startswith("tidl"), name),
    )


@functools.cache
def builtin_profile(name: str) -> Target:
    return dataclasses.replace(read_profile(_FOLDER / f"{name}.toml"), source=name)


def read_profile(path: Path, descendants: tuple[Path, ...] = ()) -> Target:
    table = ProfileTable(_parsed(path), path)
    _check_format(table)
    table.allow_only(_KEYS)
    base = _base(table, descendants)
    inherited = {*base.rules, *base.patterns}
    drops = table.texts("drops")
    for name in (name for name in drops if name not in inherited):
        table.fail(
            "drops", f"lists {name!r}, which it does not inherit.{did_you_mean(name, inherited)}"
        )
    rules = {name: rule for name, rule in base.rules.items() if name not in drops}
    patterns = {name: whole for name, whole in base.patterns.items() if name not in drops}
    accepts = (base.accepts | table.operators("accepts")) - table.operators("refuses")
    if not accepts:
        table.fail("accepts", 'must list the operators that it takes, as ["Conv", "Relu"].')
    limits, scheme, chips = map(table.table, ("limits", "quantization", "chips"))
    limits.allow_only(_LIMITS)
    scheme.allow_only(_QUANTIZATION)
    if "symmetric_chips" in scheme.data:
        scheme.data["symmetric_chips"] = [chip.lower() for chip in scheme.texts("symmetric_chips")]
    for name in (name for name in limits.data if limits.get(name, 0) < 1):
        limits.fail(name, "must be 1 or more.")
    fields: dict[str, Any] = {
        k: table.choice(k, options) for k, options in _CHOICES.items() if k in table.data
    }
    fields |= {key: table.operators(key) for key in _OPERATOR_LISTS if key in table.data}
    return dataclasses.replace(
        base,
        name=path.stem,
        source=str(path.absolute()),
        title=table.get("title", path.stem),
        sources=tuple(table.texts("sources")) or base.sources,
        accepts=accepts,
        rules=rules | {name: _rule(name, each, accepts) for name, each in table.tables("rules")},
        patterns=patterns | {name: _pattern(name, each) for name, each in table.tables("patterns")},
        folds=_folds(table) if "folds" in table.data else base.folds,
        limits={**base.limits, **limits.data},
        quantization={
            **base.quantization,
            **{k: scheme.get(k, _QUANTIZATION[k]) for k in scheme.data},
        },
        chips={
            **base.chips,
            **{n.lower(): tuple(a.lower() for a in chips.texts(n)) for n in chips.data},
        },
        needs_live_input=table.get("needs_live_input", base.needs_live_input),
        **fields,
    )


def _parsed(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise TargetError(
                f"{path} is over 1 MB, the limit for a profile. Is it the right file?"
            )
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise TargetError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise TargetError(f"{path} is not valid TOML in UTF-8: {error}.") from error


def _check_format(table: ProfileTable) -> None:
    line, given = f"`format = {FORMAT}`", table.data.get("format")
    if not table.data:
        raise TargetError(f"{table.path} is empty. A profile needs {line} and `accepts`.")
    if given is None:
        table.fail("format", f"is missing. Make {line} the first line, above any [table].")
    if isinstance(given, str):
        table.fail("format", f"must be a number, not the text {given!r}. Write {line}.")
    if isinstance(given, int) and given > FORMAT:
        table.fail("format", f"is {given}, which needs a newer surgery. This one reads {line}.")
    if given != FORMAT:
        table.fail("format", f"must be {FORMAT}, not {given!r}.")


def _base(table: ProfileTable, descendants: tuple[Path, ...]) -> Target:
    name = table.get("extends", "")
    if not name:
        return Target("")
    if name.lower() in profile_names():
        return builtin_profile(name.lower())
    if not name.lower().endswith(".toml") or "\0" in name:
        table.fail(
            "extends", f"is no built-in profile or .toml file.{did_you_mean(name, profile_names())}"
        )
    path, chain = (table.path.parent / name).resolve(), (*descendants, table.path.resolve())
    if path in chain or len(chain) > _MAX_ANCESTORS:
        table.fail("extends", f"leads back to itself, or through over {_MAX_ANCESTORS} profiles.")
    return read_profile(path, chain)


def _rule(name: str, table: ProfileTable, accepts: Collection[str]) -> Constraint:
    table.allow_only({"ops", "when", "unless", "require", "reason", "uncertain"})
    ops = table.operators("ops") if "ops" in table.data else None
    for op in sorted(op for op in ops or () if op not in accepts):
        table.fail("ops", f"lists {op}, which the profile does not accept. Add it to `accepts`.")
    reason = table.get("reason", "")
    for placeholder in PLACEHOLDER.findall(reason):
        table.check_property("reason", placeholder, ops)
    when, unless, require = (table.conditions(key, ops) for key in ("when", "unless", "require"))
    return Constraint(name, ops, when, unless, require, reason, table.get("uncertain", False))


def _pattern(name: str, table: ProfileTable) -> WholePattern:
    table.allow_only({"form", "require", "uncertain_when", "reason"})
    try:
        pattern = read_form(name, table.get("form", ""))
    except EditError as error:
        table.fail("form", f"cannot be read. {error}")
    require, doubt = (
        table.conditions(key, None, pattern.names) for key in ("require", "uncertain_when")
    )
    return WholePattern(pattern, require, doubt, table.get("reason", "the documents are unclear"))


def _folds(table: ProfileTable) -> tuple[tuple[str, ...], ...]:
    chains: list[Any] = table.get("folds", [])
    for chain in chains:
        if not isinstance(chain, list) or len(chain) < 2:
            table.fail("folds", 'must list chains of operators, as [["Conv", "Relu"]].')
        ProfileTable({"folds": chain}, table.path).operators("folds")
    return tuple(map(tuple, chains))
