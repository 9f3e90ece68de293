import numpy as np
import onnx
import pytest
from support.models import all_nodes, assert_valid, hardswish, load, names, noise, ops, run

import surgery

X = noise(2, 4)


def model_of(body, weights=None, dtype="float", **header):
    return load(f"g ({dtype}[2,4] x) => ({dtype}[2,4] y) {{ {body} }}", weights, **header)


def scalars(**values):
    return {name: np.array(value, "f4") for name, value in values.items()}


def test_an_operator_keeps_the_data_and_drops_the_parameters():
    edited = model_of("y = Clip(x, low, top)", scalars(low=0, top=6)).find("Clip").replace("Relu")
    assert (edited.nodes[0].inputs, list(edited.weights)) == (["x"], [])
    leaky = model_of("y = Elu<alpha = 3.0>(x)").find("Elu").replace("LeakyRelu")
    assert leaky.nodes[0].attrs == {}
    assert model_of("y = Add(c, x)", {"c": (4,)}).find().replace("Sub").nodes[0].inputs == [
        "c",
        "x",
    ]
    assert model_of("y = Add(c, x)", {"c": (4,)}).find().replace("Relu").nodes[0].inputs == ["x"]


def test_ambiguous_wiring_names_the_argument_that_settles_it():
    add = model_of("n = Neg(x) [add] y = Add(n, x)").find("Add")
    with pytest.raises(surgery.EditError, match=r"Add 'add'.*0: 'n', 1: 'x'.*remove\(keep=0\)"):
        add.remove()
    for replacement in ("Relu", lambda op, x: op.Relu(x)):
        with pytest.raises(surgery.EditError, match=r"inputs=\[0\]"):
            add.replace(replacement)
    with pytest.raises(surgery.EditError, match="input="):
        add.insert_before("Relu")
    assert ops(add.remove(keep="n")) == ["Neg"]
    assert ops(add.replace("Relu", inputs=[1])) == ["Relu"]


@pytest.mark.parametrize(("opset", "ir"), [(7, 3), (11, 6), (13, 7), (18, 8), (21, 10)])
def test_parameters_take_the_form_that_the_opset_needs(opset, ir):
    def build(op, x):
        return op.Clip(x, 0, 6) + op.Unsqueeze(op.ReduceMean(x, axes=[1], keepdims=0), [1])

    edited = model_of("y = Relu(x)", opset=opset, ir_version=ir).find().replace(build)
    np.testing.assert_allclose(run(edited, x=X), X.clip(0, 6) + X.mean(1, keepdims=True), rtol=1e-6)
    assert edited.to_onnx().ir_version == ir


@pytest.mark.parametrize("dtype", ["float16", "double", "int32"])
def test_numbers_and_arrays_take_the_operands_dtype(dtype):
    edited = model_of("y = Neg(x)", dtype=dtype).find().replace(lambda op, x: np.arange(4) * x + 2)
    assert {array.dtype.name for array in edited.weights.values()} == {edited.inputs[0].dtype}
    assert_valid(edited)


def test_a_constant_that_would_not_survive_is_refused():
    with pytest.raises(surgery.EditError, match=r"int32 cannot hold 0\.5"):
        model_of("y = Neg(x)", dtype="int32").find().replace(lambda op, x: x * 0.5)
    with pytest.raises(surgery.EditError, match="float16 cannot hold"):
        model_of("y = Neg(x)", dtype="float16").find().replace(lambda op, x: x * 1e6)


def test_a_function_can_read_the_old_nodes_attributes():
    leaky = model_of("y = LeakyRelu<alpha = 0.25>(x)").find()
    assert (
        leaky.replace(lambda op, x, *, alpha: op.Max(x, x * alpha)).drift().verdict == "identical"
    )
    assert ops(leaky.replace(lambda op, x, *, node: op.Elu(x, **node.attrs))) == ["Elu"]


def test_a_default_argument_is_left_to_the_user():
    clip = model_of("y = Clip(x, low)", scalars(low=0)).find()
    np.testing.assert_array_equal(run(clip.replace(lambda op, x, gain=3: x * gain), x=X), X * 3)


def test_several_outputs():
    model = load("""g (float[2,4] x) => (float[2,2] a, float[2,2] b) {
        a, b = Split<axis = 1>(x)
    }""")
    slices = model.find().replace(lambda op, x: [op.Slice(x, [at], [at + 2], [1]) for at in (0, 2)])
    assert slices.drift().verdict == "identical"
    with pytest.raises(surgery.EditError, match="must return 2 tensors"):
        model.find().replace(lambda op, x: op.Slice(x, [0], [2], [1]))
    with pytest.raises(surgery.EditError, match="'b' is in use"):
        model.find().remove()
    with pytest.raises(surgery.EditError, match="output="):
        model.find().insert_after("Relu")
    assert model.find().insert_after("Relu", output="b").nodes[1].outputs == ["b"]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (
            lambda s: s.replace("Rellu"),
            "HardSwish 'act'.*not an ONNX operator. Did you mean 'Relu'",
        ),
        (lambda s: s.replace("Gelu"), r"needs opset 20 .* to_opset\(20\)"),
        (lambda s: s.replace("Elu", alpah=1), "Did you mean 'alpha'"),
        (lambda s: s.replace("Elu", alpha="big"), "takes float"),
        (lambda s: s.replace("MaxPool"), "also needs kernel_shape"),
        (lambda s: s.replace("Not"), "Not does not fit here"),
        (lambda s: s.replace("Cast", to=np.int32), "Conv 'conv2' would break"),
        (lambda s: s.replace("ReduceMean", axes=[1]), "Conv 'conv2' would break.*8 channels"),
        (lambda s: s.replace("GlobalMaxPool"), "output 'features' would change.*change_outputs"),
        (lambda s: s.replace(lambda op, x: None), "must return 1 tensor"),
        (lambda s: s.replace(lambda op, x, y: x), r"cannot be called with \(op, pooled\)"),
        (lambda s: s.replace(lambda op, x: max(x, 0)), "op.Max"),
        (lambda s: s.replace(lambda x: x * 2), "must take `op` first"),
        (lambda s: s.replace(3), "give an operator"),
        (lambda s: s.set(alpha=1), "no parameter 'alpha'"),
        (lambda s: s.rewire({0: "mixed"}), "cycle runs through"),
    ],
)
def test_refusals_name_the_node_and_change_nothing(tiny, edit, cause):
    before = tiny.to_onnx()
    with pytest.raises(surgery.EditError, match=cause):
        edit(tiny.find("HardSwish"))
    assert tiny.to_onnx() == before


def test_changing_an_output_on_purpose_updates_declared_shapes(tiny):
    inferred = surgery.load(onnx.shape_inference.infer_shapes(tiny.to_onnx()))
    edited = inferred.find("MaxPool").remove(change_outputs=True)
    assert edited.outputs[0].shape == (1, 16, 28, 28)
    assert_valid(edited)


def test_removing_the_only_node_keeps_both_names():
    edited = model_of("y = Relu(x)").find().remove()
    assert [(n.op, n.inputs, n.outputs) for n in edited.nodes] == [("Identity", ["x"], ["y"])]


def test_drift_compares_outputs_after_the_last_node_is_removed():
    edited = model_of("n = Neg(x) y = Relu(n)").find("Relu").remove()
    assert (edited.nodes[0].outputs, edited.drift().verdict) == (["y"], "drifted")


def test_an_edit_removes_what_it_orphaned_and_nothing_else():
    body = "dead = Abs(x) k = Constant<value_float = 2.0>() c = Mul(k, w) y = Add(x, c)"
    edited = model_of(body, {"w": (4,), "spare": (1,)}).find("Add").remove()
    assert (ops(edited), list(edited.weights)) == (["Abs", "Identity"], ["spare"])


def test_a_function_that_nothing_calls_any_more_goes(awkward):
    model = surgery.load(awkward["function_overloads"])
    assert [f.overload for f in model.find(name="first").remove().to_onnx().functions] == ["neg"]


def test_a_rewired_capture_is_not_taken_by_an_inner_namesake():
    model = load("""g (float[2,4] x) => (float[2,4] y) <int64 n = {2}, bool go = {1}> {
        h = Identity(x)
        y = Loop(n, go, h) <body = b (int64 i, bool c, float[2,4] x) => (bool d, float[2,4] s) {
            d = Identity(c)  s = Add(x, h)
        }>
    }""")
    np.testing.assert_allclose(run(model.find("Identity")[0].remove(), x=X), 3 * X)


def test_inserting_before_after_and_on_one_edge():
    model = model_of("[act] h = HardSwish(x) [neg] n = Neg(h) [sub] y = Sub(n, h)")
    act, h = model.find(name="act"), hardswish(X)
    cases = [
        (act.insert_before("Abs"), -2 * hardswish(abs(X))),
        (act.insert_after("Clip", min=1), -2 * h.clip(1)),
        (act.insert_after(lambda op, x: x * 3, reader="neg"), -4 * h),
        (model.find(name="sub").insert_before(lambda op, x: x * 0, input="B"), -h),
        (model.find().insert_after(lambda op, x: x + 1), -2 * h),
    ]
    for edited, expected in cases:
        np.testing.assert_allclose(run(edited, x=X), expected, atol=1e-5)


def test_setting_attributes_keeps_the_node():
    model = model_of("[act] y = HardSigmoid<beta = 0.25>(x)")
    edited = model.find().set(alpha=lambda alpha: alpha * 2, beta=None)
    assert edited.nodes[0].id == model.nodes[0].id
    assert dict(edited.nodes[0].attrs) == {"alpha": pytest.approx(0.4)}


@pytest.mark.parametrize("opset", [9, 17])
def test_set_finds_a_parameter_in_either_form(opset):
    edited = model_of("y = Clip(x)", opset=opset).find().set(max=1).find("Clip").set(min=0, max=2)
    np.testing.assert_array_equal(run(edited, x=X), X.clip(0, 2))
    np.testing.assert_array_equal(run(edited.find("Clip").set(max=None), x=X), X.clip(0))


def test_a_shared_weight_is_copied_for_one_node_and_changed_in_place_by_name(awkward):
    model = surgery.load(awkward["shared_initializer"])
    w = model.weights["w"]
    one = model.find(name="second").set(B=lambda weight: weight * 2)
    np.testing.assert_array_equal(one.weights["w"], w)
    np.testing.assert_allclose(run(one, x=X), hardswish(X @ w) @ (2 * w), atol=1e-5)
    both = model.set_weights({"w": np.eye(4)})
    np.testing.assert_allclose(run(both, x=X), hardswish(X), atol=1e-6)
    np.testing.assert_array_equal(model.find(name="first").parameter("B"), w)


def test_weights_cannot_be_changed_behind_a_versions_back(awkward):
    model, array = surgery.load(awkward["external_data"]), np.ones((32, 32), "f4")
    with pytest.raises(ValueError, match="read-only"):
        model.weights["w0"][0] = 1
    edited = model.set_weights({"w0": array})
    array[:] = 5
    assert edited.weights["w0"].max() == 1
    with pytest.raises(surgery.EditError, match="MatMul 'first' would break"):
        model.set_weights({"w0": np.ones((3, 3))})
    with pytest.raises(KeyError, match="no weight 'x'"):
        model.weights["x"]


@pytest.mark.parametrize(
    ("case", "weight"),
    [
        ("constant_nodes", "k"),
        ("sparse_initializer", "w"),
        ("ir3_initializers_as_inputs", "b"),
        ("metadata", "w"),
    ],
)
def test_every_form_of_weight_can_be_replaced(awkward, case, weight):
    model = surgery.load(awkward[case])
    edited = model.set_weights({weight: lambda values: values + 1})
    np.testing.assert_array_equal(edited.weights[weight], model.weights[weight] + 1)
    assert_valid(edited)
    assert (names(edited.diff().weights), edited.drift().verdict) == ([weight], "drifted")
    assert str(edited.to_onnx()).count("About the") == str(model.to_onnx()).count("About the")


def test_a_constant_in_a_function_is_a_node_and_reaches_every_call(awkward):
    edited = surgery.load(awkward["local_function"]).find("HardSwish").replace(lambda op, x: x * 0)
    assert [node.op_type for node in edited.to_onnx().functions[0].node][:2] == ["Constant", "Mul"]
    assert not run(edited, x=X).any()


def test_a_reference_attribute_can_be_carried_over(awkward):
    leaky = surgery.load(awkward["local_function"]).find("LeakyRelu")
    edited = leaky.replace(lambda op, x, *, alpha: op.LeakyRelu(op.Identity(x), alpha=alpha))
    assert edited.drift().verdict == "identical"


def test_edits_inside_a_scan_are_checked():
    model = load("""g (float[4] s, float[3,4] x) => (float[4] t, float[3,4] y) {
        t, y = Scan(s, x) <num_scan_inputs = 1, body = b (float[4] a, float[4] e) => (float[4] n, float[4] o) {
            n = Add(a, e)  o = HardSwish(n)
        }>
    }""")  # noqa: E501
    edited = model.find("HardSwish").replace(lambda op, x: x * op.Clip(x / 6 + 0.5, 0, 1))
    assert edited.drift().verdict in ("identical", "rounding")
    with pytest.raises(surgery.EditError, match=r"Scan.* would break"):
        model.find("Add").replace(lambda op, a, e: op.Concat(a, e, axis=0))


def test_new_nodes_inherit_metadata_and_take_unused_names(awkward):
    edited = surgery.load(awkward["metadata"]).find("HardSwish").replace(lambda op, x: op.Neg(-x))
    notes = [node.doc_string for node in all_nodes(edited.to_onnx()) if node.op_type == "Neg"]
    assert notes == ["About the edited node."] * 2
    again = edited.find("Neg").replace(lambda op, x: op.Neg(x * 1)).find("Neg").insert_after("Abs")
    assert len(set(names(again.nodes))) == len(again.nodes)
    assert_valid(again)


def test_a_custom_operator_can_be_put_in_and_typed(tiny, awkward):
    edited = tiny.find("HardSwish").replace("com.microsoft.Gelu")
    assert edited.outputs[0].shape == edited.find("Conv")[1].shape == (1, 16, 14, 14)
    assert run(edited, image=noise(1, 1, 28, 28)).shape == (1, 16, 14, 14)
    custom = surgery.load(awkward["custom_domain"])
    assert custom.find("Warp").shape is None
    assert "CastLike" in ops(custom.find("HardSwish").replace(lambda op, x: x * 2))
    declared = custom.declare("a", "float32", (2, 4))
    assert ops(declared.find("HardSwish").replace(lambda op, x: x * 2)) == ["Warp", "Mul"]


def test_new_tensors_in_a_qdq_model_are_calibrated(awkward):
    def relu6_form(op, x):
        return x * op.Clip(x / 6 + 0.5, 0, 1)

    model = surgery.load(awkward["qdq"])
    with pytest.raises(
        surgery.EditError, match=r"must be calibrated.*using\(samples=.*calibrate=False"
    ):
        model.find("HardSwish").replace(relu6_form)
    assert (
        len(model.find("HardSwish").replace(relu6_form, calibrate=False).find("QuantizeLinear"))
        == 3
    )
    sampled = model.using(samples=noise(64, 2))
    for edited in (
        sampled.find("HardSwish").replace(relu6_form),
        sampled.find("HardSwish").insert_before(lambda op, x: x * 1),
        sampled.find("MatMul").insert_after(lambda op, x: x + 0),
    ):
        floats = edited.find() - edited.find(["QuantizeLinear", "DequantizeLinear"])
        assert {node.op for node in floats.producers()} == {"DequantizeLinear"}
        assert {node.op for node in floats.consumers()} == {"QuantizeLinear"}
        assert edited.drift().outputs["y"].max_abs <= 0.101  # Two steps of the output's scale.
        assert_valid(edited)


def test_a_branch_may_not_silently_give_another_shape(awkward):
    branch = surgery.load(awkward["if_captures_outer"]).find("Neg")
    with pytest.raises(surgery.EditError, match=r"'negated' would change from float32\[2,4\]"):
        branch.replace("Transpose")
    assert branch.replace("Transpose", change_outputs=True).outputs[0].shape == (None, None)
