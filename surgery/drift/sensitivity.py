"""What one edit costs at each site alone."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from surgery.display import Report
from surgery.drift.report import Drift
from surgery.graph.inspection import NodeView
from surgery.wording import columns, without_empty_columns


class Harm(NamedTuple):
    """Sorts from the harmless to what could not be run."""

    unknown: bool
    damage: float
    noise: float


def harm_of(drift: Drift) -> Harm:
    outputs = list(drift.outputs.values())
    # The distance between two class numbers means nothing, so floats speak if they can.
    floats = [o for o in outputs if o.mismatch or (o.tolerance and o.max_abs)]
    ratios = [10 ** (-output.sqnr_db / 20) for output in floats or outputs]
    noise = max((math.inf if math.isnan(ratio) else ratio for ratio in ratios), default=math.nan)
    damage = noise if drift.agreement is None else 1 - drift.agreement
    return Harm(drift.verdict == "inconclusive", damage, noise)


class SiteDrift(NamedTuple):
    """`position` is the site's index in the selection."""

    position: int
    node: NodeView
    drift: Drift

    @property
    def noise(self) -> float:
        """The error's size as a share of the signal's, in the worst output."""
        return harm_of(self.drift).noise

    @property
    def damage(self) -> float:
        """The share of predictions that change or, if there are none, the `noise`."""
        return harm_of(self.drift).damage


@dataclass(frozen=True, repr=False)
class Sensitivity(Report):
    """The `sites`, from the most harmful to the least. One that could not be run comes first."""

    sites: list[SiteDrift]
    by_noise: bool = False

    @staticmethod
    def ranked(nodes: list[NodeView], drifts: list[Drift]) -> "Sensitivity":
        """Rank nodes by the drift that goes with each."""
        sites = map(SiteDrift, range(len(nodes)), nodes, drifts)
        return Sensitivity(sorted(sites, key=lambda site: harm_of(site.drift), reverse=True))

    @property
    def evidence(self) -> str:
        """Which samples the ranking rests on."""
        return self.sites[0].drift.evidence

    @property
    def rows(self) -> list[list[str]]:
        """A row of headings, and one per site. Columns with nothing to say are left out."""
        rows = []
        for site in self.sites:
            drift, accuracy = site.drift, site.drift.accuracy
            rows.append(
                [
                    str(site.position),
                    site.node.name or site.node.outputs[0],
                    "" if drift.agreement is None else f"{drift.agreement:.1%}",
                    f"{100 * (accuracy.after - accuracy.before):+.1f} points" if accuracy else "",
                    f"{site.noise:.3g}",
                    drift.verdict,
                ]
            )
        headings = ["#", "Site", "Agreement", "Accuracy", "Noise", "Verdict"]
        return without_empty_columns(headings, rows)

    def __str__(self) -> str:
        return f"{columns(self.rows)}\nOn {self.evidence}."
