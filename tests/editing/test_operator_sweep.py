import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel
from support.models import assert_valid, plain_session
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


def lacks_a_kernel(model):
    """onnxruntime has no kernel for some types at some opsets. Any other failure is a fault."""
    try:
        plain_session(model)
    except Exception as error:
        return isinstance(error, NoKernel)
    return False


def test_a_case_that_moves_to_another_opset_computes_the_same():
    wrong, moved_count, returned_count = [], 0, 0
    for case in operator_cases():
        model, expected = surgery.load(case.model), outputs_of(case.model, case)
        if expected is None or not close(expected, list(case.data_sets[0][1])):
            continue  # onnxruntime cannot run it, or disagrees with the standard.
        for opset in (7, 9, 10, 11, 13, 15, 17, 18, 19, 21, 23):
            try:
                moved = model.to_opset(opset)
            except surgery.EditError:
                continue
            if lacks_a_kernel(moved):
                onnx.checker.check_model(moved.to_onnx())
                continue
            assert_valid(moved)
            moved_count += 1
            if (found := outputs_of(moved, case)) is None or not close(expected, found):
                wrong.append((case.name, opset))
            try:
                returned = moved.to_opset(23)
            except surgery.EditError:
                continue
            if lacks_a_kernel(returned):
                continue
            returned_count += 1
            if (found := outputs_of(returned, case)) is None or not close(expected, found):
                wrong.append((case.name, opset, 23))
    assert wrong == []
    assert min(moved_count, returned_count) > 5000
