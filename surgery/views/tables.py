"""A plain table that shows itself."""

from dataclasses import dataclass

from surgery.views.markup import Markup, fragment, table, tag
from surgery.wording import columns


@dataclass(frozen=True, repr=False)
class Table:
    """`rows` start with the headings."""

    rows: list[list[str]]
    note: str = ""

    def _repr_html_(self) -> Markup:
        return fragment(
            tag("div.card", table(self.rows[0], self.rows[1:]), tag("div.note.faint", self.note))
        )

    def __repr__(self) -> str:
        return f"{columns(self.rows)}\n{self.note}"
