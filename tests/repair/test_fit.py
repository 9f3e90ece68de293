import numpy as np
import pytest
from hypothesis import given, settings
from support.models import (
    assert_unharmed,
    assert_valid,
    load,
    names,
    noise,
    ops,
    plain_session,
    replayed,
)
from support.random_graphs import graphs

import surgery
from surgery.targets.reading import profile_names

BLOCK = """g (float[{0},8,16,16] x) => (float[{0},8,8,8] y) <int64[2] plane = {{2, 3}}> {{
    [down] a = Conv<group=8, strides=[2,2], pads=[2,2,2,2]>(x, w)  [act] b = HardSwish(a)
    [mean] m = ReduceMean(b, plane)  [gate] s = HardSigmoid(m)  [scale] y = Mul(b, s) }}"""


def block(batch=1, opset=18, **header):
    return load(BLOCK.format(batch), {"w": (8, 1, 5, 5)}, opset=opset, **header)


def assert_whole(fitted):
    offload = fitted.offload()
    assert (len(offload.subgraphs), offload.fallback, offload.uncertain) == (1, [], [])
    assert fitted.drift().verdict in ("identical", "rounding")
    assert_valid(fitted)


def used(fitted):
    return {applied.rule for applied in fitted.report.applied}


@pytest.mark.parametrize("target", sorted(set(profile_names()) - {"xnnpack"}))
def test_the_bundled_model_fits_every_profile(fashion, target):
    assert_whole(fashion.using(samples=fashion.samples[:16]).fit(target))


def test_each_target_gets_its_own_forms():
    tidl, nnapi = block().fit("tidl-9.2"), block().fit("nnapi")
    assert ops(tidl) == [
        *("Conv", "MaxPool", "HardSigmoid", "Mul", "GlobalAveragePool", "HardSigmoid", "Mul")
    ]
    assert used(nnapi) == {"hardswish-as-relu6", "hardsigmoid-as-relu6"}
    assert_whole(tidl)
    assert_whole(nnapi)


def test_what_the_target_takes_is_left_alone():
    model = load("""g (float[1,4] x) => (float[1,4] y) <int64[2] s = {2, 2}, int64[2] t = {1, 4}>
        { a = Reshape(x, s) b = Reshape(a, t) c = Relu(b) d = Relu(c) y = HardSwish(d) }""")
    assert [node.op for node in model.fit("tidl-9.2").diff().removed] == ["HardSwish"]
    untouched = model.fit("tensorrt")
    saved = untouched.to_onnx()
    del saved.graph.value_info[:]  # Only the shapes are new.
    assert (saved, untouched.report.applied) == (model.to_onnx(), [])


@pytest.mark.parametrize("keep", ["act", "b", ["a*t"]])
def test_kept_nodes_and_tensors_stay(keep):
    assert names(block().fit("tidl-9.2", keep=keep).find("HardSwish").nodes) == ["act"]


def test_a_misspelt_name_to_keep_is_refused():
    with pytest.raises(surgery.EditError, match="Did you mean 'scale'"):
        block().fit("nnapi", keep="scael")


def test_rules_chain():
    model = load("g (float[1,4,8,8] x) => (float[1,4,8,8] y) { y = Mish(x) }", opset=18)
    fitted = model.fit("onert-acl-neon")
    assert used(fitted) == set()  # It has no Log.
    assert_whole(fitted := model.fit("nnapi"))
    assert used(fitted) == {"mish-as-softplus", "softplus-as-log"}


def test_a_certain_form_replaces_an_uncertain_one():
    text = "{ y = MaxPool<kernel_shape=[5,5], pads=[2,2,2,2]>(x) }"
    model = load(f"g (float[1,4,8,8] x) => (float[1,4,8,8] y) {text}")
    assert model.offload("tidl-9.2").uncertain
    assert_whole(model.fit("tidl-9.2"))


def test_a_rewrite_that_would_only_add_crossings_is_not_made():
    model = load(
        """g (float[1,8,64,64] x) => (float[1,8,64,64] y) { a = Conv(x, w) b = HardSwish(a)
        c = Acos(b) [lonely] d = Neg(c) y = Acos(d) }""",
        {"w": (8, 8, 1, 1)},
    )
    fitted = model.fit("tidl-9.2")
    assert [node.op for node in fitted.offload().fallback] == ["Acos", "Neg", "Acos"]
    advice = {s.cause.nodes[0].op: s.advice for s in fitted.report.remaining}
    assert "would not pay" in advice["Neg"]
    assert "No rule helps" in advice["Acos"]


def test_the_targets_opset_and_ir_version_are_met():
    for opset in (17, 21):
        text = (
            "g (float[1,8,16] x) => (float[1,8,16] y) { h = LayerNormalization(x, w) y = Relu(h) }"
        )
        model = load(text, {"w": (16,)}, opset=opset, ir_version=10)
        assert_whole(fitted := model.fit("tidl-9.2"))
        assert (fitted.opset, fitted.to_onnx().ir_version) == (17, 8)


def test_static_shapes_come_from_the_user_or_from_samples_that_agree():
    model = block("N")
    with pytest.raises(surgery.EditError, match=r"no samples.*shapes={'x': \[\.\.\., 8, 16, 16\]}"):
        model.fit("tidl-9.2")
    with pytest.raises(surgery.EditError, match=r"give it \[1,8,16,16\], \[2,8,16,16\]"):
        model.using(samples=[noise(1, 8, 16, 16), noise(2, 8, 16, 16)]).fit("tidl-9.2")
    assert model.fit("tidl-9.2", shapes={"N": 3}).inputs[0].shape == (3, 8, 16, 16)
    assert_whole(fitted := model.using(samples=noise(3, 8, 16, 16)).fit("tidl-9.2"))
    assert "fixed x to [1,8,16,16]" in fitted.report.notes[0]
    assert model.fit("coreml").inputs[0].shape == ("N", 8, 16, 16)


def test_a_rule_that_wrongly_claims_to_be_exact_is_found_and_dropped():
    wrong = surgery.Rule("cheap", "HardSwish", lambda op, x: op.Relu(x))
    assert_whole(fitted := block().fit("tidl-9.2", rules=[wrong]))
    assert "cheap" not in used(fitted)
    assert "Dropped cheap, which is not exact: at HardSwish 'act'" in str(fitted.report)


def test_rounding_that_the_model_magnifies_is_undone_where_it_matters():
    model = load(
        """g (float[1,512] x) => (float[1,512] y) <float big = {1e6}, float three = {3}> {
        [early] a = Div(x, three) b = Mul(a, big) c = Sin(b) [late] y = Div(c, three) }"""
    )
    target = surgery.target("tensorrt", deny="Div")
    rule = surgery.Rule("by-mul", "Div", lambda op, x, y: x * (1 / y.constant))
    fitted = model.fit(target, rules=rule)
    assert fitted.drift().verdict == "rounding"
    assert (names(fitted.find("Div").nodes), "magnifies" in str(fitted.report)) == (["early"], True)


def test_a_model_that_cannot_run_is_said_to_be_unchecked(awkward):
    model = surgery.load(awkward["custom_domain"], target="tidl-9.2")
    assert "declare()" in str(model.fit().report)
    fitted = model.declare("a", "float32", (2, 4)).fit()
    assert not fitted.find("HardSwish")
    assert "The result is unchecked" in str(fitted.report)


def test_a_users_rule_serves_and_is_written_into_the_script():
    model = load("g (float[1,4] x) => (float[1,4] y) { h = Tanh(x) y = Sinh(h) }")
    rule = surgery.Rule("sinh", "Sinh", lambda op, x: (op.Exp(x) - op.Exp(-x)) / 2)
    assert_whole(fitted := model.fit("tidl-10.1", rules=[rule, "neg-as-mul"]))
    assert replayed(fitted).to_onnx() == fitted.to_onnx()
    assert [step.description for step in fitted.history] == ["Fit to tidl-10.1"]


def test_suggest_lists_options_and_changes_nothing():
    found = {s.cause.nodes[0].op: s.options for s in block().suggest("tidl-9.2")}
    assert list(found) == ["Conv", "HardSwish", "ReduceMean"]
    assert [(option.rule, option.exact) for option in found["HardSwish"]] == [
        ("hardswish-as-hardsigmoid", True),
        ("hardswish-as-relu6", True),
        ("activation-to-relu", False),
    ]


def test_every_awkward_model_fits_without_harm(awkward):
    for name, path in awkward.items():
        if (model := surgery.load(path)).problems:
            continue
        for target in ("coreml", "tidl-9.2"):
            try:
                fitted = model.fit(target)
            except surgery.EditError as error:
                assert "needs static shapes" in str(error), name  # noqa: PT017
                continue
            assert_unharmed(name, fitted)
            assert "not exact" not in str(fitted.report), name
            assert (fitted.inputs, fitted.outputs) == (model.inputs, model.outputs), name


@settings(max_examples=40)
@given(graphs(most=16))
def test_random_graphs_keep_their_numbers(model):
    feed = {"x": noise(2, 4), "z": noise(2, 4, seed=2), "flag": np.array(True)}
    feed = {port.name: feed[port.name] for port in model.inputs}
    expected = plain_session(model).run(None, feed)
    for edited in (model.simplify(), model.fit("tidl-9.2"), model.fit("nnapi")):
        assert_valid(edited)
        assert not [note for note in edited.report.notes if "not exact" in note]
        for want, got in zip(expected, plain_session(edited).run(None, feed), strict=True):
            np.testing.assert_allclose(got, want, 1e-4, 1e-4)
