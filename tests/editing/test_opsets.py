import numpy as np
import pytest
from support.models import assert_valid, load, names, noise, ops, run

import surgery


@pytest.mark.parametrize(("opset", "ir"), [(7, 4), (9, 4), (11, 6), (13, 7), (18, 8), (21, 10)])
def test_a_real_model_moves_with_the_matching_ir_version(fashion, opset, ir):
    moved = fashion.to_opset(opset)
    assert (moved.opset, moved.to_onnx().ir_version) == (opset, ir)
    assert ("HardSwish" in ops(moved)) == (opset >= 14)
    assert moved.drift(fashion.samples[:4]).verdict == "identical"
    assert_valid(moved)


@pytest.mark.parametrize("opset", [11, 13, 19, 22])
@pytest.mark.parametrize(
    "case",
    [
        *("opset7", "opset11", "opset13", "opset18", "opset21", "loop_body", "if_captures_outer"),
        *(
            "local_function",
            "constant_nodes",
            "ir3_initializers_as_inputs",
            "omitted_inputs",
            "qdq",
        ),
    ],
)
def test_awkward_models_keep_their_numbers(awkward, case, opset):
    moved = surgery.load(awkward[case]).to_opset(opset)
    assert moved.drift().verdict in ("identical", "rounding")
    assert_valid(moved)


def test_nodes_that_need_no_change_are_untouched(awkward):
    model = surgery.load(awkward["metadata"])
    assert model.to_opset(21).to_onnx().graph == model.to_onnx().graph


def test_weights_stop_being_inputs_once_the_ir_version_allows(awkward):
    moved = surgery.load(awkward["ir3_initializers_as_inputs"]).to_opset(13)
    assert names(moved.to_onnx().graph.input) == ["x"]


@pytest.mark.parametrize(("source", "target"), [(11, 13), (13, 11)])
def test_softmax_keeps_its_meaning(source, target):
    model = load(
        "g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis = 1>(x) }", opset=source
    )
    x = noise(2, 3, 4)
    np.testing.assert_allclose(run(model.to_opset(target), x=x), run(model, x=x), rtol=1e-5)


def test_gelu_and_layer_norm_lower_to_the_forms_that_accelerators_know():
    text = "g (float[2,8] x) => (float[2,8] y) { h = Gelu(x) y = LayerNormalization(h, s, b) }"
    lowered = load(text, {"s": (8,), "b": (8,)}, opset=20, ir_version=9).to_opset(13)
    assert ops(lowered)[:5] == ["Div", "Erf", "Add", "Mul", "Mul"]
    assert (len(lowered.match("Gelu")), len(lowered.match("LayerNorm"))) == (1, 1)
    assert lowered.drift().verdict in ("identical", "rounding")


def test_every_blocker_is_listed():
    model = load("""g (float[1,1,4,4] x, float[1,2,2,2] grid, float top) => (float[1,1,2,2] y) {
        [upper] a = Trilu(x)  [clip] b = Clip(a, "", top)  [fine] c = Identity(b)
        [warp] y = GridSample(c, grid)
    }""")
    with pytest.raises(surgery.EditError) as refusal:
        model.to_opset(10)
    assert str(refusal.value).splitlines() == [
        "Cannot go to opset 10. Replace 3 nodes first:",
        "- Trilu 'upper': it needs opset 14.",
        "- Clip 'clip': 'max' is an attribute at this opset, so it must be a constant.",
        "- GridSample 'warp': it needs opset 16.",
    ]
    with pytest.raises(surgery.EditError, match="from 7 to"):
        model.to_opset(99)


@pytest.mark.parametrize("opset", [7, 10, 11])
def test_a_dropout_mask_stays_true_where_old_opsets_leave_it_undefined(opset):
    masked = load("g (float[9] x) => (bool[9] mask) { y, mask = Dropout(x) }", opset=13)
    assert run(masked.to_opset(opset), x=noise(9)).all()
    unmasked = load("g (float[9] x) => (float[9] y) { y, mask = Dropout(x) }", opset=13)
    assert ops(unmasked.to_opset(opset)) == ["Dropout"]


def test_an_operator_that_both_opsets_share_is_left_alone_even_if_onnx_faults_it():
    text = """g (float[1,64] x) => (float[1,A,B,2] y) <int64 hop = {8}, int64 size = {16}> {
        y = STFT(x, hop, , size) }"""
    assert load(text, opset=20).to_opset(18).nodes[0].op == "STFT"
