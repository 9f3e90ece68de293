"""One model on many targets."""

from dataclasses import dataclass

from surgery.display import Report
from surgery.targets.offload import Offload, by_cause
from surgery.wording import columns, in_bytes, listed, percentage


@dataclass(frozen=True, repr=False)
class TargetComparison(Report):
    """The offload on each target, by name."""

    offloads: dict[str, Offload]

    def __getitem__(self, name: str) -> Offload:
        return self.offloads[name]

    @property
    def rows(self) -> list[list[str]]:
        """A row of headings, and one per target."""
        headings = ["Target", "Subgraphs", "Nodes", "MACs", "Copied", "Uncertain", "Refused"]
        return [headings, *(_row(name, offload) for name, offload in self.offloads.items())]

    @property
    def bases(self) -> str:
        """What the rows rest on."""
        names: dict[str, list[str]] = {}
        for name, offload in self.offloads.items():
            names.setdefault(offload.basis, []).append(name)
        if len(names) == 1:
            return f"All {next(iter(names))}."
        return " ".join(
            f"{basis.capitalize()}: {listed(some, 50)}." for basis, some in names.items()
        )

    def __str__(self) -> str:
        return f"{columns(self.rows)}\n{self.bases}"


def _row(name: str, offload: Offload) -> list[str]:
    refused = by_cause([node for node in offload.fallback if node.refused])
    return [
        name,
        str(len(offload.subgraphs)),
        f"{offload.offloaded:,} of {offload.total:,}",
        "?" if offload.mac_share is None else percentage(offload.mac_share),
        "?" if offload.boundary_bytes is None else in_bytes(offload.boundary_bytes),
        str(len(offload.uncertain)),
        listed((cause.what for cause in refused), 3),
    ]
