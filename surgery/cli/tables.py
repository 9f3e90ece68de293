"""Reports as tables for a terminal."""

import itertools
import textwrap
from collections.abc import Iterable

from surgery.drift.metrics import TensorDrift
from surgery.drift.report import Drift
from surgery.repair.report import Rewriting
from surgery.targets.offload import Cause, Offload, by_cause
from surgery.wording import columns, counted, listed, shortened, without_empty_columns

_MOST_CAUSES = 20
_WIDTH = 44  # Of a cell.


def offload_text(offload: Offload) -> str:
    head = f"{offload.target.name}: {offload.summary}, {offload.basis}"
    return _paragraphs([head, offload.cost_summary], *_flagged(offload), offload.notes)


def fit_text(report: Rewriting, offload: Offload) -> str:
    rows = [
        [done.rule, "exact" if done.exact else "approximate", done.replaced]
        for done in report.applied
    ]
    by_advice: dict[str, list[str]] = {}
    for cause, _, options, words in report.remaining:
        text = " ".join(map(str, [*options[:1], words])).strip()
        by_advice.setdefault(text, []).append(cause.what)
    advice = [f"{listed(causes, 5)}: {text}" for text, causes in by_advice.items()]
    return _paragraphs(
        [f"{report.title}, {offload.basis}", offload.cost_summary],
        _table(["Rule", "Kind", "Replaced"], rows) or ["No rule applied."],
        [report.check, *report.notes, *offload.notes],
        *_flagged(offload),
        ["What to try", textwrap.indent("\n".join(advice), "  ")] * bool(advice),
    )


def drift_text(drift: Drift, with_layers: bool, locates: bool) -> str:
    node = None
    if locates and drift.verdict == "drifted" and drift.repeat:
        node = drift.first_divergence if with_layers else drift.worst_divergence()
    return _paragraphs(
        drift.summary,
        _figures("Output", drift.outputs.values()),
        _figures("Layer", drift.layers.values()) if with_layers else [],
        [f"The numbers part at {str(node)[1:-1]}."] if node else [],
    )


def _flagged(offload: Offload) -> list[list[str]]:
    def row(cause: Cause) -> list[str]:
        names = listed((shortened(n.name or n.outputs[0], _WIDTH - 14) for n in cause.nodes), 1)
        return [
            cause.what,
            cause.reason,
            counted(cause.saves, "subgraph") if cause.saves else "",
            names,
        ]

    kinds = {
        "CPU fallback": offload.causes,
        "Uncertain": by_cause(offload.uncertain),
        "Not as predicted": by_cause(offload.differences),
    }
    return [
        _table([kind, "Why", "A fix saves", "Nodes"], list(map(row, causes[:_MOST_CAUSES])))
        + [f"And {len(causes) - _MOST_CAUSES} more causes, which --json lists."]
        * (len(causes) > _MOST_CAUSES)
        for kind, causes in kinds.items()
    ]


def _figures(heading: str, tensors: Iterable[TensorDrift]) -> list[str]:
    rows = [
        [
            t.name,
            t.verdict,
            f"{t.max_abs:.3g}",
            f"{t.max_rel:.3g}",
            f"{t.cosine:.6f}",
            f"{t.sqnr_db:.1f}",
        ]
        for t in tensors
    ]
    return _table([heading, "Verdict", "Max abs", "Max rel", "Cosine", "SQNR, dB"], rows)


def _table(headings: list[str], rows: list[list[str]]) -> list[str]:
    def wrapped(row: list[str]) -> Iterable[Iterable[str]]:
        cells = (
            textwrap.wrap(c, _WIDTH, break_long_words=False, break_on_hyphens=False) for c in row
        )
        return itertools.zip_longest(*cells, fillvalue="")

    lines = (line for row in without_empty_columns(headings, rows) for line in wrapped(row))
    return [columns(lines)] if rows else []


def _paragraphs(*groups: Iterable[str]) -> str:
    return "\n\n".join(filter(None, ("\n".join(filter(None, lines)) for lines in groups)))
