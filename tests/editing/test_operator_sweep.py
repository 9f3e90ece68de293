import contextlib

import onnx
import pytest
from support.models import assert_valid
from support.operator_cases import close, operator_cases, outputs_of

import surgery

pytestmark = pytest.mark.full


def test_every_case_survives_an_edit_its_reversal_and_a_save(tmp_path):
    lost = []
    for case in operator_cases():
        model = surgery.load(case.model)
        output = model.outputs[0].name
        last = model.find(scope="", where=lambda node, name=output: name in node.outputs)
        edited = last.insert_after("com.example.Probe", output=output)
        saved = onnx.load(edited.find("Probe").remove().save(tmp_path / "case.onnx"))
        del saved.opset_import[-1]
        if saved != case.model or len(edited.nodes) != len(model.nodes) + 1:
            lost.append(case.name)
    assert lost == []
    assert len(operator_cases()) > 1500


def test_every_case_survives_graphsurgeon():
    changed = [
        case.name
        for case in operator_cases()
        if surgery.load(case.model).graphsurgeon(lambda graph: None).to_onnx() != case.model
    ]
    assert changed == []


def test_a_case_that_moves_to_another_opset_computes_the_same():
    wrong, moved_count = [], 0
    for case in operator_cases():
        model, expected = surgery.load(case.model), outputs_of(case.model, case)
        if expected is None or not close(expected, list(case.data_sets[0][1])):
            continue  # onnxruntime cannot run it, or disagrees with the standard.
        for opset in (7, 9, 10, 11, 13, 15, 17, 18, 19, 21, 23):
            try:
                moved = model.to_opset(opset)
            except surgery.EditError:
                continue
            if (found := outputs_of(moved, case)) is None:  # onnxruntime lacks some old kernels.
                onnx.checker.check_model(moved.to_onnx())
                continue
            assert_valid(moved)
            moved_count += 1
            with contextlib.suppress(surgery.EditError):
                found += outputs_of(moved.to_opset(23), case) or expected
            if not close(expected * (len(found) // len(expected)), found):
                wrong.append((case.name, opset))
    assert wrong == []
    assert moved_count > 5000
