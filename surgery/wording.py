"""Small pieces of English that messages and reports share."""

from collections import Counter
from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    """Return "1 node" or "3 nodes"."""
    ending = "" if count == 1 else "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{ending}"


def listed(items: Iterable[object], most: int = 8) -> str:
    """Join items with commas, and count those past the first few."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def shortened(name: str, most: int = 32) -> str:
    """Keep the end, where the names of a model differ."""
    return name if len(name) <= most else "…" + name[1 - most :]


def tallied(items: Iterable[str], most: int = 8) -> str:
    """Return "3 Conv, 1 Relu", commonest first."""
    return listed((f"{count:,} {item}" for item, count in Counter(items).most_common()), most)


def columns(rows: Iterable[Iterable[str]]) -> str:
    """Align rows of cells as plain text."""
    table = [list(row) for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def without_empty_columns(headings: list[str], rows: list[list[str]]) -> list[list[str]]:
    """Return the headings and then the rows."""
    filled = [at for at in range(len(headings)) if any(row[at] for row in rows)]
    return [[row[at] for at in filled] for row in (headings, *rows)]


def in_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} GB"


def in_thousands(count: float) -> str:
    """Return "950", "1.2M" or "17G"."""
    return in_bytes(count).replace(" ", "").removesuffix("B")


def percentage(share: float) -> str:
    """Only the whole is 100%."""
    return "100%" if share == 1 else f"{min(share, 0.999):.1%}"


def called(given: object) -> str:
    """Name an operator or a function, for a history."""
    name = given if isinstance(given, str) else getattr(given, "__name__", "<lambda>")
    return name.replace("<lambda>", "a function")
