"""Finds a target by name or path, and applies the user's choices to it."""

import dataclasses
import importlib.util
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime

from surgery.editing.patterns import Pattern
from surgery.errors import TargetError, did_you_mean
from surgery.graph.inspection import NodeView
from surgery.runtime.providers import Compiler
from surgery.targets.reading import builtin_profile, profile_names, read_profile
from surgery.targets.target import Target
from surgery.wording import listed

TargetLike = str | os.PathLike[str] | Target | Sequence["TargetLike"]

_COMPILERS = {
    # Without a chip, QNN claims operators that it then fails to compile. 57 is the SM8650.
    "qnn-htp": Compiler(
        "QNN", "onnxruntime_qnn", (("backend_type", "htp"), ("soc_model", "57")), True, "float16"
    ),
    "openvino": Compiler("openvino", "openvino"),
}
_CHIP_OPTIONS = {"QNN": "soc_model", "openvino": "device"}
_PACKAGES = {"qnn-htp": "onnxruntime-qnn", "openvino": "openvino"}
_TITLES = {"qnn-htp": "Qualcomm's Hexagon Tensor Processor", "openvino": "Intel's OpenVINO"}


class Description(NamedTuple):
    name: str
    title: str
    basis: str
    available: bool


def target_names() -> list[str]:
    """Return the built-in targets: the profiles, then the real compilers."""
    return [*profile_names(), *_COMPILERS]


def describe_target(name: str) -> Description:
    """Describe a built-in target, whether or not its compiler is installed."""
    if name not in _COMPILERS:
        return Description(name, builtin_profile(name).title, "from documents", True)
    available = _is_installed(_COMPILERS[name])
    need = "" if available else f", after pip install {_PACKAGES[name]}"
    return Description(name, _TITLES[name], f"by the real compiler{need}", available)


def _is_installed(compiler: Compiler) -> bool:
    return not compiler.plugin or bool(importlib.util.find_spec(compiler.plugin))


def find_target(given: TargetLike) -> Target:
    """Resolve a name, the path of a profile, or a list of those in order of preference."""
    if isinstance(given, Target):
        return given
    if isinstance(given, list | tuple) and given:
        found = [find_target(each) for each in given]
        order = tuple(part for each in found for part in each.devices)
        return (
            order[0]
            if len(order) == 1
            else Target(" > ".join(t.name for t in order), preferred=order)
        )
    if not isinstance(given, str | os.PathLike):
        raise TargetError(
            f"A target is a name, the path of a profile or a list of them, not {given!r}."
        )
    name = os.fspath(given).strip()
    if (folded := name.lower()) in profile_names():
        return builtin_profile(folded)
    if folded.endswith(".toml"):
        return read_profile(Path(name).expanduser())
    if compiler := _COMPILERS.get(folded) or _provider(folded):
        if not _is_installed(compiler):
            raise TargetError(
                f"{folded} asks a real compiler. Install it: pip install {_PACKAGES[folded]}"
            )
        return Target(folded if folded in _COMPILERS else name, name, compiler=compiler)
    raise TargetError(
        f"There is no target {name!r}.{did_you_mean(name, target_names())} Choose from "
        f"{listed(target_names(), 50)}, an installed onnxruntime provider, or a .toml profile."
    )


def required(target: Target | None) -> Target:
    if target is None:
        raise TargetError('This model has no target. Name one, as in using(target="tidl-9.2").')
    return target


def _provider(name: str) -> Compiler | None:
    short = name.removesuffix("executionprovider")
    for provider in onnxruntime.get_available_providers():
        if provider.lower() == f"{short}executionprovider":
            return Compiler(provider)
    plugin = f"onnxruntime_ep_{short}"
    return (
        Compiler(short, plugin)
        if plugin.isidentifier() and importlib.util.find_spec(plugin)
        else None
    )


def target(
    name: TargetLike,
    *,
    chip: str | None = None,
    bits: int | None = None,
    deny: Any = None,
    allow: Any = None,
    heads: str | Sequence[str] | None = None,
    stop_at: str | Sequence[str] | None = None,
    max_subgraphs: int | None = None,
    check: Callable[[NodeView], str | None] | None = None,
    options: Mapping[str, Any] | None = None,
) -> Target:
    """Return a target with some choices made.

    `deny` and `allow` list operators, node names (exact, glob or regex) and patterns. `heads` are a
    detector's last layers, after which TIDL's detection layer takes over. `stop_at` lists operators
    from which on nothing is offloaded. `check` gets each node that the target would take, and
    returns a reason to refuse it or None. `options` go to a real compiler.
    """
    choices = {key: value for key, value in locals().items() if key != "name" and value is not None}
    base = find_target(name)
    if base.preferred:
        return find_target([target(each, **choices) for each in base.preferred])
    if options:
        choices["options"] = {**base.choices.get("options", {}), **options}
    # A script reads the choices later, when the caller's lists may have changed.
    copies = {k: v.copy() if isinstance(v, list | set) else v for k, v in choices.items()}
    changes: dict[str, Any] = {"choices": {**base.choices, **copies}}
    if base.compiler:
        chosen = {_CHIP_OPTIONS.get(base.compiler.provider, "chip"): chip} if chip else {}
        merged = {**dict(base.compiler.options), **chosen, **(options or {})}
        changes["compiler"] = base.compiler._replace(
            options=tuple((k, str(v)) for k, v in merged.items())
        )
    elif options:
        raise TargetError(f"{base.name} is a profile, and only real compilers take options.")
    elif chip:
        changes["chip"] = _chip(base, chip)
    if bits is not None:
        if bits not in (widths := base.quantization.get("bits", [8, 16])):
            raise TargetError(
                f"{base.name} runs in {' or '.join(map(str, widths))} bits, not {bits!r}."
            )
        changes["bits"] = bits
    if heads is not None and base.toolchain != "tidl":
        raise TargetError(
            f"Only TIDL has a detection layer. On {base.name}, use stop_at= or deny=."
        )
    if max_subgraphs is not None:
        most = base.limits.get("subgraphs", max_subgraphs)
        if not isinstance(max_subgraphs, int) or not 0 < max_subgraphs <= most:
            raise TargetError(f"max_subgraphs must be from 1 to {most}, not {max_subgraphs!r}.")
        changes["limits"] = {**base.limits, "subgraphs": max_subgraphs}
    lists = {"deny": deny, "allow": allow, "heads": heads}
    changes |= {key: _entries(value) for key, value in lists.items() if value is not None}
    if stop_at is not None:
        changes["stop_ops"] = frozenset(_entries(stop_at))
    label = (
        f"{base.name.partition(' on ')[0]} on {changes.get('chip', chip)}" if chip else base.name
    )
    return dataclasses.replace(base, name=label, check=check or base.check, **changes)


def _chip(base: Target, chip: str) -> str:
    known = {alias: name for name, aliases in base.chips.items() for alias in (name, *aliases)}
    if (folded := str(chip).lower()) not in known:
        choices = f"Choose from {listed(known, 30)}." if known else "Leave it out."
        raise TargetError(
            f"{base.name} has no chip {chip!r}.{did_you_mean(folded, known)} {choices}"
        )
    return known[folded]


def _entries(given: Any) -> tuple[Any, ...]:
    entries = []
    for entry in given if isinstance(given, list | tuple | set) else [given]:
        if not isinstance(entry, str | re.Pattern | Pattern) and not callable(entry):
            raise TargetError(f"List operators, names or patterns, not {entry!r}.")
        entries.append(Pattern(entry) if callable(entry) else entry)
    return tuple(entries)


def find_provider(given: TargetLike) -> Compiler:
    """Resolve a target that can run a model."""
    found = find_target(given)
    if found.compiler is None:
        raise TargetError(
            f"{found.name} is a profile, and cannot run a model. Name one of {listed(_COMPILERS)} "
            "or an installed onnxruntime provider."
        )
    return found.compiler
