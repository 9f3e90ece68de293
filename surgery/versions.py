"""Several versions of a model in one table: what the target takes, and what accuracy is left."""

from collections.abc import Mapping
from typing import Any

from surgery.drift.report import Drift
from surgery.drift.sensitivity import harm_of
from surgery.errors import SurgeryError
from surgery.model import Model
from surgery.views.tables import Table
from surgery.wording import percentage


def compare_versions(
    versions: Mapping[str, Model], samples: Any = None, precision: str = "int8"
) -> Table:
    """Tabulate offload, and accuracy in float and at a lower precision, against the first version.

    Each is calibrated on its own samples, and measured on `samples` if those are given. A healed
    model should be measured on others than it was healed on.
    """
    if (
        not isinstance(versions, Mapping)
        or not all(isinstance(m, Model) for m in versions.values())
        or not versions
    ):
        raise SurgeryError('Give the versions by name: {"original": model, "swapped": relu}.')
    first, rows = next(iter(versions.values())), []
    measured = first.using(samples=samples).samples if samples is not None else first.samples
    for name, model in versions.items():
        offload = model._offload_if_any()
        placed = (
            [f"{len(offload.subgraphs):,}", percentage(offload.offloaded / (offload.total or 1))]
            if offload
            else ["", ""]
        )
        lower = (model if model.samples else model.using(samples=measured)).to_precision(precision)
        drifts = [each.drift(measured, against=first) for each in (model, lower)]
        rows.append([str(name), *placed, *(_score(drift)[1] for drift in drifts)])
    figure = _score(drifts[0])[0]
    headings = ["Version", "Subgraphs", "Offloaded", f"{figure}, float", f"{figure}, {precision}"]
    return Table(
        [headings, *rows],
        f"On {drifts[0].evidence}. {precision} approximates the vendor's own conversion.",
    )


def _score(drift: Drift) -> tuple[str, str]:
    if drift.accuracy:
        return "Top-1", f"{drift.accuracy.after:.1%}"
    if drift.agreement is not None:
        return "Agreement", f"{drift.agreement:.1%}"
    return "Error", f"{harm_of(drift).noise:.3g}" if drift.outputs else drift.verdict
