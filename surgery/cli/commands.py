"""check, fit, compare and targets, in terms of the API."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from surgery.api import Model, SurgeryError, load, target, target_names
from surgery.cli import tables
from surgery.cli.sample_files import require_spared, samples_of
from surgery.drift.report import Drift
from surgery.graph.problems import fatal_fault
from surgery.repair.approximating import Allowance
from surgery.repair.report import Rewriting
from surgery.targets.choosing import describe_target
from surgery.targets.offload import Offload
from surgery.views.markup import Markup, page
from surgery.wording import columns


class Outcome(NamedTuple):
    passed: bool
    data: Any
    text: Callable[[], str]
    html: Callable[[], str] = str


def run(given: Namespace) -> Outcome:
    if path := getattr(given, "html", None):
        _require_page(path)
    outcome = _COMMANDS[given.command](given)
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(outcome.html(), encoding="utf-8")
    return outcome


def _check(given: Namespace) -> Outcome:
    model = _loaded(given)
    model = model.fix_shapes(sizes) if (sizes := _sizes(given, model)) else model
    offload = model.offload(artifacts=given.artifacts)
    return Outcome(
        _is_taken(offload, given),
        offload.to_dict(),
        lambda: tables.offload_text(offload),
        (lambda: _page(model.name, offload)) if given.artifacts or model.parent else model.to_html,
    )


def _fit(given: Namespace) -> Outcome:
    require_spared(given, "samples", "labels", "target")
    model = _loaded(given).using(samples=samples_of(given))
    fitted = model.fit(
        shapes=_sizes(given, model),
        keep=given.keep,
        min_agreement=given.min_agreement,
        tolerance=given.tolerance,
        heal=given.heal,
    )
    report, offload, path = fitted.report, fitted.offload(), fitted.save(given.output)
    assert isinstance(report, Rewriting)
    return Outcome(
        report.passed and _is_taken(offload, given),
        {"output": str(path), **report.to_dict(), "offload": offload.to_dict()},
        lambda: f"{tables.fit_text(report, offload)}\n\nSaved {path}",
        fitted.to_html,
    )


def _compare(given: Namespace) -> Outcome:
    before, after = _valid(load(given.before)), _valid(load(given.after))
    samples = samples_of(given)
    allowance = Allowance(given.min_agreement, given.tolerance)
    allowance.require_in_range()
    if given.min_agreement is not None and samples is None:
        raise SurgeryError("Agreement is measured on real samples. Give --samples.")
    drift = after.drift(samples, against=before, provider=given.provider)
    is_exact = drift.passed
    if given.tolerance is not None:
        drift = drift.with_tolerance(given.tolerance)
    passed = drift.passed if given.min_agreement is None else _agrees(drift, allowance, is_exact)
    layers = given.layers and drift.repeat is not None

    reports = [drift, *([drift.layers] if layers else [])]
    return Outcome(
        passed,
        {"passed": passed, **drift.to_dict(layers)},
        lambda: tables.drift_text(drift, layers, locates=not passed),
        lambda: _page(f"{after.name} against {before.name}", after.diff(before), *reports),
    )


def _targets(given: Namespace) -> Outcome:
    found = [describe_target(name) for name in target_names()]
    rows = [["Target", "Answers", "Is"], *([t.name, t.basis, t.title] for t in found)]
    return Outcome(True, [each._asdict() for each in found], lambda: columns(rows))


_COMMANDS = {"check": _check, "fit": _fit, "compare": _compare, "targets": _targets}


def _loaded(given: Namespace) -> Model:
    chosen = target(given.target, chip=given.chip, bits=given.bits, deny=given.deny)
    model = _valid(load(given.model, target=chosen))
    return model.freeze(dict(given.freeze)) if given.freeze else model


def _valid(model: Model) -> Model:
    if fault := fatal_fault(model._graph):
        raise SurgeryError(f"{model.name} is not a valid model. {fault}")
    return model


def _sizes(given: Namespace, model: Model) -> dict[str, Any]:
    """One number is a shape for an input, and a size for a dim."""
    inputs = {port.name for port in model.inputs}
    return {name: dims if name in inputs or dims[1:] else dims[0] for name, dims in given.shapes}


def _is_taken(offload: Offload, given: Namespace) -> bool:
    return offload.complete and not (given.strict and offload.uncertain)


def _agrees(drift: Drift, allowance: Allowance, is_exact: bool) -> bool:
    """Say whether the budget is proven. Where the figures alone would say so, note why not."""
    is_met = allowance.is_met(drift)
    if is_met and is_exact:
        return True
    reason = allowance.lack_of_proof(drift) if is_met else allowance.judged(drift).cause
    if reason and reason != drift.cause:
        drift.notes.append(reason)
    return is_met and not reason


def _require_page(path: Path) -> None:
    """`--html model.onnx` is an easy slip, and would destroy the model."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise SurgeryError(f"--html takes the page to write, as report.html, not {path.name!r}.")


def _page(title: str, *reports: Any) -> str:
    return page(title, Markup("".join(report._repr_html_() for report in reports)))
