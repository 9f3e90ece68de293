"""Reads where a real TIDL compile put each node.

The formats are known from the code that writes them, and no real sample was at hand. So anything
unexpected is an error.
"""

import re
from pathlib import Path
from typing import NamedTuple, NoReturn

from surgery.errors import TargetError
from surgery.graph.structure import Graph, Node
from surgery.targets.lists import compiler_name
from surgery.targets.offload import Flagged, Offload, offload_of
from surgery.targets.placing import Placement
from surgery.targets.target import Objection, Target
from surgery.wording import listed

_HEAD = re.compile(r"(\d{1,9}) (.*) (\S+)")
_MAX_BYTES = 100 << 20


class _Compiled(NamedTuple):
    name: str
    op: str
    message: str


def compiled_offload(graph: Graph, target: Target, folder: Path) -> Offload:
    if target.toolchain != "tidl":
        raise TargetError(f"{target.name} is not a TIDL target. Name the release that compiled it.")
    info = folder / "tempDir" / "graphvizInfo.txt"
    entries = _read_nodes(
        info if info.exists() or not (folder / info.name).exists() else folder / info.name
    )
    numbers = _read_groups(folder / "allowedNode.txt", len(entries))
    nodes = _identified(graph, entries)
    groups = [[nodes[number] for number in sorted(group)] for group in numbers]
    placed = {node for group in groups for node in group}
    reasons = {node: _reason(entry.message) for node, entry in zip(nodes, entries, strict=True)}
    objections = {n: Objection(why, why) for n, why in reasons.items() if n not in placed}
    placement = Placement(groups, [target] * len(groups), objections)
    offload = Offload(graph, target, placement, "reported by a TIDL compile")
    predicted = {node.id: node.reason for node in offload_of(graph, target).fallback}
    for node in (node for node in nodes if (node in placed) == (node.id in predicted)):
        reason = f"on the CPU, though predicted to be offloaded: {reasons[node]}"
        if node in placed:
            reason = f"offloaded, though predicted to fall back: {predicted[node.id]}"
        offload.differences.append(Flagged(graph, node, Objection(reason, reason)))
    return offload


def _reason(message: str) -> str:
    """A node that the subgraph limit dropped still reads as supported."""
    text = re.sub(r"^(\[PARSER\] *)?(UNSUPPORTED|INFORMATION): *", "", message).strip()
    return (
        "TIDL gives no reason" if not text or re.match(r"(\[PARSER\] *)?SUPPORTED:", text) else text
    )


def _identified(graph: Graph, entries: list[_Compiled]) -> list[Node]:
    """Indices are those of onnxruntime's own copy of the graph, so go by name."""
    own = [node for node in graph.main.nodes if node.kind != "Constant"]
    by_name = {(compiler_name(node), node.op): node for node in own}
    keys = [(entry.name, entry.op) for entry in entries]
    if len(keys) != len(own) or set(keys) != by_name.keys() or len(by_name) < len(own):
        odd = listed((f"{op} {name!r}" for name, op in sorted(set(keys) ^ by_name.keys())), 3)
        raise TargetError(
            f"The compile saw {len(keys)} nodes and this model has {len(own)}; they differ in "
            f"{odd or 'repeated names'}. Compile this very model, with ORT_DISABLE_ALL."
        )
    return [by_name[key] for key in keys]


def _lines(path: Path) -> list[tuple[int, str]]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            _fail(path, 1, f"the file is over {_MAX_BYTES >> 20} MB")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TargetError(
            f"Cannot read {path}: {error.strerror}. Give TIDL's artifacts_folder."
        ) from error
    except UnicodeDecodeError:
        _fail(path, 1, "it is not UTF-8")
    return [(at, line.strip()) for at, line in enumerate(text.split("\n"), 1) if line.strip()]


def _number(path: Path, at: int, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        _fail(path, at, f"expected a number, not {text[:40]!r}")
    return int(text)


def _read_groups(path: Path, node_count: int) -> list[list[int]]:
    lines = iter(_lines(path))

    def take() -> tuple[int, int]:
        at, text = next(lines, None) or _fail(path, "the end", "the file stops early")
        return at, _number(path, at, text)

    groups, seen = [], set()
    for _ in range(take()[1]):
        group = [take() for _ in range(take()[1])]
        for at, number in group:
            if number >= node_count or number in seen:
                _fail(path, at, f"node {number} is listed twice, or is not among the {node_count}")
            seen.add(number)
        groups.append([number for _, number in group])
    for at, _ in lines:
        _fail(path, at, "there is more after the last subgraph")
    return [group for group in groups if group]


def _read_nodes(path: Path) -> list[_Compiled]:
    first, *lines = _lines(path) or _fail(path, 1, "the file is empty")
    if _number(path, *first) != len(lines):
        _fail(path, first[0], f"it announces {first[1]} nodes, and {len(lines)} follow")
    entries = []
    for number, (at, line) in enumerate(lines):
        head, _, rest = line.partition(" outputAdjNodes ")
        for keyword in (" inputAdjNodes ", " additionalOutput ", " diagInfo"):
            _, found, rest = rest.partition(keyword)
            if not found:
                _fail(path, at, f"{keyword.strip()} is missing")
        fields = _HEAD.fullmatch(head)
        if not fields or int(fields[1]) != number:
            _fail(path, at, f"expected the index {number}, a name and an operator")
        entries.append(_Compiled(fields[2], fields[3], rest.strip()))
    return entries


def _fail(path: Path, line: int | str, complaint: str) -> NoReturn:
    place = f"line {line}" if isinstance(line, int) else line
    raise TargetError(f"In {path}, at {place}: {complaint}. Use the file as TIDL wrote it.")
