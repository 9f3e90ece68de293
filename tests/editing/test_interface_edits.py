import numpy as np
import onnx
import pytest
from support.models import assert_valid, load, names, noise, ops, proto, run

import surgery

X = noise(2, 4)


@pytest.fixture(scope="module")
def gated():
    return load("""g (float[n,4] x, float[n,4] gate, float[1] spare) => (float[n,4] y) {
        [act] h = Relu(x)  [mul] m = Mul(h, gate)  [neg] y = Neg(m)
    }""")


def test_renaming_maps_the_feeds(fashion):
    edited = fashion.using(samples=[{"image": fashion.samples[0]}])
    edited = edited.rename({"image": "logits", "logits": "image", "/classify/Gemm": "last"})
    assert (names(edited.inputs), names(edited.outputs)) == (["logits"], ["image"])
    assert edited.nodes[-1].name == "last"
    assert (
        edited.drift().verdict
        == edited.drift([{"logits": fashion.samples[1]}]).verdict
        == "identical"
    )
    assert_valid(edited)


def test_renaming_reaches_nested_readers_and_annotations(awkward):
    assert_valid(surgery.load(awkward["if_captures_outer"]).rename({"h": "doubled", "two": "2"}))
    note = (
        surgery.load(awkward["qdq"])
        .rename({"h": "a1", "scale": "s"})
        .to_onnx()
        .graph.quantization_annotation[0]
    )
    assert (note.tensor_name, note.quant_parameter_tensor_names[0].value) == ("a1", "s")


def test_renaming_to_a_taken_name_is_refused(gated):
    with pytest.raises(surgery.EditError, match="2 tensors are named 'm'"):
        gated.rename({"h": "m"})
    with pytest.raises(surgery.SurgeryError, match=r"no tensor named 'gat'. Did you mean 'gate'"):
        gated.rename({"gat": "g"})


def test_outputs_are_added_and_dropped(gated):
    edited = gated.add_outputs("h")
    assert [(port.name, port.shape) for port in edited.outputs] == [
        ("y", ("n", 4)),
        ("h", ("n", 4)),
    ]
    shorter = edited.drop_outputs("y")
    assert (ops(shorter), len(shorter.inputs)) == (["Relu"], 3)
    assert (shorter.drift().verdict, list(shorter.drift().outputs)) == ("identical", ["h"])
    with pytest.raises(surgery.EditError, match="needs an output"):
        gated.drop_outputs("y")


def test_the_type_of_a_new_output_is_observed_if_it_cannot_be_inferred(awkward):
    edited = surgery.load(awkward["contrib_op"]).add_outputs("a")
    assert (edited.outputs[1].dtype, edited.outputs[1].shape) == ("float32", (None, None))
    with pytest.raises(surgery.EditError, match="declare"):
        surgery.load(awkward["custom_domain"]).add_outputs("a")
    with pytest.raises(surgery.EditError, match="lives inside loop/body"):
        surgery.load(awkward["loop_body"]).add_outputs("total")


def test_inputs_are_added_and_dropped(gated, awkward):
    assert names(gated.drop_inputs("spare").inputs) == ["x", "gate"]
    assert gated.drop_inputs("spare").drift().verdict == "identical"
    with pytest.raises(surgery.EditError, match=r"read by Mul 'mul'.*freeze"):
        gated.drop_inputs("gate")
    cut = gated.add_input("h")
    assert (ops(cut), names(cut.inputs)[-1], cut.drift().verdict) == (
        ["Mul", "Neg"],
        "h",
        "identical",
    )
    fed = surgery.load(awkward["shared_initializer"]).add_input("w")
    assert (names(fed.inputs), list(fed.weights), fed.drift().verdict) == (
        ["x", "w"],
        [],
        "identical",
    )
    assert_valid(fed)


def test_a_new_input_is_inconclusive_until_the_samples_have_it():
    model = load("g (float[2,4] x) => (float[2,4] y) { y = Add(x, x) }").using(samples=[X])
    edited = model.add_input("z", "float32", (2, 4)).find("Add").rewire({1: "z"})
    assert (edited.drift().verdict, "'z'" in edited.drift().cause) == ("inconclusive", True)
    assert edited.drift([{"x": X, "z": X}]).verdict == "identical"


def test_freezing(gated):
    frozen = gated.freeze({"gate": np.full((2, 4), 2), "spare": 0})
    np.testing.assert_array_equal(run(frozen, x=X), -2 * X.clip(0))
    assert (list(frozen.weights), frozen.drift([X]).verdict) == (["gate"], "identical")
    own = gated.using(samples=[{"x": X, "gate": X, "spare": X[0, :1]}])
    assert own.freeze({"gate": np.ones((2, 4))}).drift().verdict == "drifted"
    with pytest.raises(surgery.EditError, match=r"takes float32\[n,4\], not float32\[3\]"):
        gated.freeze({"gate": [1, 2, 3]})


def test_extract_feeds_the_baselines_inner_tensors(tiny):
    part = tiny.extract(["pooled"], ["mixed"])
    assert (ops(part), list(part.weights)) == (["HardSwish", "Conv"], ["w2", "b2"])
    assert (part.inputs[0].shape, part.drift().verdict) == ((1, 8, 14, 14), "identical")
    assert part.find("HardSwish").replace("Relu").drift(against=part).verdict == "drifted"
    assert part.using(samples=None).drift().verdict == "identical"
    assert_valid(part)


def test_extract_names_what_is_missing_or_spare(gated, awkward):
    with pytest.raises(surgery.EditError, match="also depends on 'gate'"):
        gated.extract("h", "y")
    with pytest.raises(surgery.EditError, match="do not depend on 'gate'"):
        gated.extract(["x", "gate"], "h")
    assert names(gated.extract(outputs="m").inputs) == ["x", "gate"]
    assert ops(surgery.load(awkward["output_also_consumed"]).extract("h", "y")) == ["Neg"]


@pytest.mark.parametrize(
    ("case", "output", "inputs"),
    [
        ("loop_body", "next_state", ["x", "state"]),
        ("if_captures_outer", "doubled", ["x"]),
        ("local_function", "n", ["v"]),
        ("ir3_initializers_as_inputs", "a", ["x"]),
    ],
)
def test_extract_reaches_into_bodies(awkward, case, output, inputs):
    part = surgery.load(awkward[case]).extract(outputs=output)
    assert names(part.inputs) == inputs
    assert run(part, **dict.fromkeys(inputs, X)).shape == (2, 4)


def test_shapes_are_fixed_by_input_or_by_name(awkward):
    model = surgery.load(awkward["symbolic_dims"])
    by_name, by_input = model.fix_shapes(batch=2, seq=3), model.fix_shapes({"x": (2, 3, 4)})
    assert by_name.to_onnx() == by_input.to_onnx()
    assert (by_name.inputs[1].shape, by_name.outputs[0].shape) == ((2, 3, None), (2, 6, 4))
    assert by_name.fix_shapes({"mask": (2, 3, 1)}).drift().verdict == "identical"
    assert surgery.load(awkward["negative_dim"]).fix_shapes(batch=3).outputs[0].shape == (3, 4)


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"x": (2, 3, 4), "mask": (5, 3, 4)}, "'batch' cannot be both 2 and 5"),
        ({"x": (2, 3)}, "same rank"),
        ({"sequ": 2}, "Did you mean 'seq'"),
        ({"x": (2, 3, 4.5)}, "whole number"),
        ({"mask": (2, 3, 3)}, "Mul 'mul' would break"),
    ],
)
def test_shapes_that_cannot_hold_are_refused(awkward, sizes, cause):
    with pytest.raises(surgery.EditError, match=cause):
        surgery.load(awkward["symbolic_dims"]).fix_shapes(sizes)


@pytest.mark.parametrize("batch", [3, "n"])
@pytest.mark.parametrize(
    "body",
    [
        "r = Reshape(x, s) y = Relu(r) <int64[2] s = {1, 24}>",
        "r = Reshape(x, s) y = Relu(r) <int64[2] s = {1, -1}>",
        "r = Reshape(x, s) t = Softmax(r) y = Reshape(t, u) "
        "<int64[2] s = {4, 6}, int64[2] u = {1, 24}>",
        """t = Transpose<perm = [1, 0, 2]>(x) r = Reshape(t, s) m = Softmax(r) b = Reshape(m, u)
        f = Transpose<perm = [1, 0, 2]>(b) y = Flatten(f)
        <int64[3] s = {4, 2, 3}, int64[3] u = {4, 1, 6}>""",
        "c = Concat<axis = 1>(k, x) d = Gather<axis = 1>(c, i) y = Flatten(d) "
        "<float[1,1,6] k = {1, 2, 3, 4, 5, 6}, int64[4] i = {0, 1, 2, 4}>",
    ],
)
def test_a_new_batch_size_updates_hard_coded_sizes(body, batch):
    nodes, _, constants = body.rpartition(" <")
    model = load(f"g (float[1,4,6] x) => (float[1,24] y) <{constants} {{ {nodes} }}")
    model = surgery.load(onnx.shape_inference.infer_shapes(model.to_onnx()))
    x = noise(3, 4, 6)
    edited = model.fix_shapes(batch=batch)
    expected = np.concatenate([run(model, x=row[None]) for row in x])
    np.testing.assert_allclose(run(edited, x=x), expected, rtol=1e-6)
    assert edited.drift(noise(7, 4, 6)).verdict == "identical"


@pytest.mark.parametrize("batch", [2, "n"])
def test_a_model_that_mixes_its_batch_is_refused(batch):
    model = load("""g (float[1,4] x) => (float[1,4] y) <int64[1] s = {4}, int64[2] u = {1, 4}> {
        r = Reshape(x, s)  t = Softmax(r)  y = Reshape(t, u)
    }""")
    with pytest.raises(surgery.EditError, match="mixes the samples"):
        model.fix_shapes(batch=batch)


def test_a_new_batch_size_keeps_the_accuracy(fashion):
    drift = fashion.fix_shapes(batch=16).drift(fashion.samples[:100])
    assert drift.accuracy.before == drift.accuracy.after > 0.9
    assert (drift.checked, drift.agreement) == (100, 1)


def test_a_new_resolution_needs_samples_for_both_sides(fashion):
    larger = fashion.fix_shapes({"image": (1, 1, 30, 30)})
    assert (larger.drift().verdict, "against=" in larger.drift().cause) == ("inconclusive", True)
    padded = np.pad(np.stack(list(fashion.samples[:20])), [(0, 0), (0, 0), (0, 2), (0, 2)])
    drift = larger.drift(padded, against=fashion.using(samples=fashion.samples[:20]))
    assert (drift.verdict, drift.agreement > 0.8) == ("drifted", True)


@pytest.mark.parametrize("shape", ["1,3,2,2", "1,2,2,3"])
def test_normalisation_moves_into_the_model(shape):
    model = load(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Neg(x) }}")
    mean, std = np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.25, 0.5])
    along = (3, 1, 1) if shape == "1,3,2,2" else (3,)
    pixels = np.arange(12, dtype="u1").reshape(model.inputs[0].shape) * 20
    normal = ((pixels / 255 - mean.reshape(along)) / std.reshape(along)).astype("f4")
    for uint8, raw in ((True, pixels), (False, (pixels / 255).astype("f4"))):
        edited = model.using(samples=[normal]).normalize_input(mean, std, uint8=uint8)
        np.testing.assert_allclose(run(edited, x=raw), -normal, atol=1e-5)
        assert {edited.drift().verdict, edited.drift([raw]).verdict} <= {"identical", "rounding"}
    with pytest.raises(surgery.EditError, match="std must not be 0"):
        model.normalize_input(0, 0)


def test_a_wrong_mean_shows_as_drift(fashion):
    few = fashion.using(samples=fashion.samples[:8])
    assert few.normalize_input(uint8=True).drift().verdict == "rounding"
    assert few.normalize_input(0.5, 1, uint8=True).drift().verdict == "drifted"


def test_a_new_name_may_not_clash_with_one_in_an_earlier_branch():
    model = load("""g (float[2,4] x, bool c) => (float[2,4] y, float[2,4] z) {
        h = Relu(x)
        y = If(c) <then_branch = a () => (float[2,4] u) { u = Neg(h) },
                   else_branch = b () => (float[2,4] u) { u = Abs(h) }>
        z = Tanh(x)
    }""")
    np.testing.assert_array_equal(run(model.rename({"z": "u"}), x=X, c=np.array(True)), -X.clip(0))


def test_dims_that_are_all_named_with_a_question_mark_may_differ():
    source = proto("g (float[Q,3,Q,Q] x) => (float[Q,3,Q,Q] y) { y = Relu(x) }")
    model = surgery.load(source.SerializeToString().replace(b"Q", b"?"))
    assert model.fix_shapes({"x": (1, 3, 48, 192)}).outputs[0].shape == (1, 3, 48, 192)
