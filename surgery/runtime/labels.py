"""Finds the class of each picture in a folder, from a CSV file or from sub-folders."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Literal, NamedTuple

from surgery.errors import SampleError
from surgery.runtime.picture_files import composed
from surgery.wording import listed

_SEPARATORS = ",;\t| "
_LABEL_HEADINGS = re.compile(r"(label|class|target|category|y)s?( ?(id|index|idx|number))?")
_NUMBER = re.compile(
    r"\+?\d{1,9}([.,]0{0,2}|[.]0*|([.,]\d*)?[eE]\+?0*\d)?"
)  # numpy.savetxt writes 7.0e+00.


class Labels(NamedTuple):
    """`class_count` is set if the numbers are only the alphabetical order of some names."""

    numbers: Sequence[int] | None
    class_count: int | None = None


def find_labels(
    root: Path,
    paths: list[Path],
    given: str | os.PathLike[str] | Sequence[int] | Literal[False] | None,
    classes: Sequence[str] | None,
) -> Labels:
    if given is False:
        return Labels(None)
    if given is not None and not isinstance(given, str | os.PathLike):
        return Labels(given)
    classes = classes and [composed(str(name)) for name in classes]
    beside = (path for path in root.iterdir() if path.name.lower() == "labels.csv")
    table = next(beside, None) if given is None else Path(given).expanduser()
    if table is not None:
        table = table if table.exists() else root / table
        return Labels(_read_table(table, root, paths, classes))
    folders = [composed(path.relative_to(root).parts[0]) for path in paths if path.parent != root]
    names = sorted(set(folders))
    numbered = all(name.isdecimal() for name in names)
    if len(folders) < len(paths) or (len(names) < 2 and not classes and not numbered):
        return Labels(None)
    if classes or numbered:
        return Labels([_class_number(name, classes, f"The folder {name!r}") for name in folders])
    order = {name: number for number, name in enumerate(names)}
    return Labels([order[name] for name in folders], len(names))


def _class_number(text: str, classes: Sequence[str] | None, where: str) -> int:
    if classes and text in classes:
        return list(classes).index(text)
    if _NUMBER.fullmatch(text) and (number := float(text.replace(",", "."))).is_integer():
        return int(number)
    if classes:
        raise SampleError(f"{where} has the class {text!r}, which is not in classes=. Add it.")
    raise SampleError(
        f"{where} has the label {text!r}, which is not a class number. Correct it, or pass the "
        "class names in the model's order as classes=."
    )


class _Row(NamedTuple):
    line: int
    cells: list[str]


def _read_table(
    table: Path, root: Path, paths: list[Path], classes: Sequence[str] | None
) -> list[int]:
    spellings = _spellings(root, paths)

    def picture(cell: str) -> Path | None:
        parts = PureWindowsPath(_folded(cell)).parts
        tails = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((spellings[tail] for tail in tails if tail in spellings), None)

    def file_columns(rows: list[_Row]) -> Counter[int]:
        wide = [row.cells for row in rows[:200] if len(row.cells) > 1]
        return Counter(at for cells in wide for at, cell in enumerate(cells) if picture(cell))

    readings = _readings(table)
    rows = max(readings, key=lambda reading: max(file_columns(reading).values(), default=0))
    if not file_columns(rows):
        raise SampleError(
            f"{table} names none of the pictures in {root}. Write one per line, as: "
            f"{paths[0].name},7"
        )
    file_column = file_columns(rows).most_common(1)[0][0]
    entries = [
        (picture(row.cells[file_column]), row) for row in rows if len(row.cells) > file_column
    ]
    named = [(path, row) for path, row in entries if path]
    headings = [row for row in rows if row.line < named[0][1].line and len(row.cells) > 1]
    column = _label_column(table, headings, [row for _, row in named], file_column)
    numbers: dict[Path, int] = {}
    for path, (line, cells) in named:
        where = f"Line {line} of {table}"
        number = _class_number("".join(cells[column : column + 1]), classes, where)
        if numbers.setdefault(path, number) != number:
            raise SampleError(f"{where} gives {path.name} a second, different label. Keep one.")
    if missing := [path.name for path in paths if path not in numbers]:
        raise SampleError(
            f"{table} has no label for {listed(missing, 3)}. Add it, or pass labels=False."
        )
    return [numbers[path] for path in paths]


def _readings(table: Path) -> list[list[_Row]]:
    """Read the file once with each separator."""
    try:
        text = composed(table.read_text(encoding="utf-8-sig"))
        readers = [
            csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            for separator in _SEPARATORS
        ]
        return [
            [
                _Row(reader.line_num, [cell.strip() for cell in cells])
                for cells in reader
                if any(cells)
            ]
            for reader in readers
        ]
    except OSError as error:
        raise SampleError(f"Cannot read {table}: {error.strerror}. Check the path.") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise SampleError(f"{table} is not CSV text in UTF-8. Save it as CSV UTF-8.") from error


def _spellings(root: Path, paths: list[Path]) -> dict[str, Path]:
    """Map each way to write a picture's name to it, unless it would mean two pictures."""
    full = {_folded(path.relative_to(root).as_posix()): path for path in paths}
    short = [(_folded(name), path) for path in paths for name in (path.name, path.stem)]
    counts = Counter(name for name, _ in short)
    return {name: path for name, path in short if counts[name] == 1} | full


def _folded(name: str) -> str:
    return composed(name).casefold()


def _label_column(table: Path, headings: list[_Row], rows: list[_Row], file_column: int) -> int:
    filled = {at for row in rows for at, cell in enumerate(row.cells) if cell} - {file_column}
    titles = (
        [re.sub(r"[\W_]+", " ", cell).strip().casefold() for cell in headings[-1].cells]
        if headings
        else []
    )
    titled = {at for at, title in enumerate(titles) if _LABEL_HEADINGS.fullmatch(title)} & filled
    numeric = {
        at
        for at in titled or filled
        if all(_NUMBER.fullmatch("".join(row.cells[at : at + 1])) for row in rows)
    }
    if not filled:
        raise SampleError(f"{table} names the pictures but holds no labels. Add them.")
    for candidates in (titled, filled, numeric):
        if len(candidates) == 1:
            return candidates.pop()
    raise SampleError(f"It is unclear which column of {table} holds the labels. Head it 'label'.")
