"""The whole library over the test cases of the onnx package, whose expected outputs must hold."""

import contextlib

import numpy as np
import pytest
from support.models import assert_valid
from support.operator_cases import close, operator_cases, outputs_of

import surgery

pytestmark = pytest.mark.full
EXACT = [rule for rule in surgery.list_rules() if rule.exact]


def passes(model, case):
    found = outputs_of(model, case)
    return found is not None and close(found, list(case.data_sets[0][1]))


def variants(case):
    """The cases feed even weights and axes at run time. Most rules need those to be constants."""
    model = surgery.load(case.model)
    named = zip(model.inputs[1:], case.data_sets[0][0][1:], strict=False)
    arrays = {port.name: x for port, x in named if isinstance(x, np.ndarray | np.generic)}
    yield model
    if arrays:
        with contextlib.suppress(surgery.EditError):
            yield model.freeze(arrays)


def edits(model):
    present = {node.op for node in model.nodes}
    for rule in (r for r in EXACT if any(not isinstance(f, str) or f in present for f in r.forms)):
        with contextlib.suppress(surgery.EditError):
            yield rule.name, model.apply(rule)
    yield "simplify", model.simplify()


def test_expected_outputs_still_hold():
    broken, applied = [], 0
    for case in operator_cases():
        for model in (model for model in variants(case) if passes(model, case)):
            for name, edited in edits(model):
                applied += 1
                if not passes(edited, case) or any("not exact" in n for n in edited.report.notes):
                    broken.append((name, case.name))
                assert_valid(edited)
    assert broken == []
    assert applied > 3000
