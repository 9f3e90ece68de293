import pytest

import surgery


def test_the_view_follows_a_model_that_is_set(tiny):
    bench = surgery.Workbench(tiny)
    bench.model = tiny.find("HardSwish").replace("Relu")
    assert "drifted" in bench._view.value
    bench._undo.click()
    assert bench.model is tiny


def test_a_refused_edit_shows_its_reason_and_changes_nothing(tiny):
    bench = surgery.Workbench(tiny)
    bench._operator.value = "MaxPool"
    bench._apply.click()
    assert bench.model is tiny
    assert "would change from" in bench._status.value


def test_a_path_is_not_a_model():
    with pytest.raises(surgery.SurgeryError, match=r"surgery\.load"):
        surgery.Workbench("model.onnx")
