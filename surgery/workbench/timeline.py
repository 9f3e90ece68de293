"""The versions that a workbench has shown, with what is known of each."""

from dataclasses import dataclass

from surgery.drift.report import Drift
from surgery.model import Model
from surgery.targets.offload import Offload
from surgery.workbench.choosing import line_of


@dataclass(eq=False)
class Entry:
    """`line` is the Python that made it. Its drift is against the first entry."""

    model: Model
    description: str
    line: str = ""
    offload: Offload | None = None
    drift: Drift | None = None


class Timeline:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.at = 0

    @property
    def current(self) -> Entry:
        return self.entries[self.at]

    def add(self, entry: Entry) -> None:
        """What was undone can no longer be redone."""
        self.entries[self.at + 1 :] = [entry]
        self.at = len(self.entries) - 1

    def go_to(self, model: Model) -> None:
        """Jump to a model, or take in its history, keeping what is known of the shared part."""
        for at in (self.at, *range(len(self.entries))):
            if self.entries and self.entries[at].model is model:
                self.at = at
                return
        steps = [("Loaded", model.original), *model.history]
        known = {_identity(entry.model): entry for entry in self.entries}
        self.entries = [
            known.get(_identity(version)) or Entry(version, text, edit_line(version) * bool(at))
            for at, (text, version) in enumerate(steps)
        ]
        self.at = len(steps) - 1
        self.current.model = model


def edit_line(model: Model) -> str:
    return f"model = {line}" if (line := line_of(model._call)) else ""


def _identity(model: Model) -> tuple[int, ...]:
    return tuple(map(id, (model._version, model.target, model.samples)))
