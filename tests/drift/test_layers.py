import numpy as np
import pytest
from support.models import hardswish, load, noise

import surgery

TWO_SITES = """g (float[1,64] x) => (float[1,64] y) {
    [first] a = Neg(x) [second] b = HardSwish(a) [third] c = Neg(b) [last] y = HardSwish(c) }"""
X = noise(5, 64)


def relu(x):
    return np.maximum(x, 0)


def test_the_first_divergence_is_the_edited_node_whatever_its_tensors_are_called():
    drift = load(TWO_SITES).find("HardSwish").replace("Relu").rename({"b": "moved"}).drift(X)
    assert {name: layer.verdict for name, layer in drift.layers.items()} == {
        "a": "identical",
        **dict.fromkeys(["moved", "c", "y"], "drifted"),
    }
    assert drift.first_divergence.outputs[0] == "moved"
    errors = np.abs(relu(-X) - hardswish(-X)).max(axis=1) / np.abs(hardswish(-X)).max(axis=1)
    assert drift.layers["moved"].worst_sample == errors.argmax()


def test_introduced_error_is_told_from_inherited_error():
    layers = load(TWO_SITES).find("HardSwish").replace("Relu").drift(X).layers
    old_input, new_input = -hardswish(-X), -relu(-X)
    introduced = np.abs(relu(old_input) - hardswish(old_input)).max()
    inherited = np.abs(hardswish(new_input) - hardswish(old_input)).max()
    assert layers["y"].introduced.max_abs == pytest.approx(introduced, rel=1e-5)
    assert layers["y"].inherited.max_abs == pytest.approx(inherited, rel=1e-5)
    assert layers["b"].inherited.verdict == "identical"
    assert layers["c"].introduced is None


def test_two_unrelated_files_compare_layer_by_layer():
    other = load(TWO_SITES.replace("c = Neg(b)", "c = Abs(b)"))
    assert other.drift(X, against=load(TWO_SITES)).first_divergence.name == "third"


def test_an_exact_edit_has_no_divergence(fashion):
    exact = fashion.find("HardSwish").replace(lambda op, x: x * op.HardSigmoid(x, alpha=1 / 6))
    drift = exact.drift(fashion.samples[:4])
    assert drift.first_divergence is None
    assert len(drift.layers) == len(fashion.nodes)
    assert "No layer drifts" in drift.layers._repr_html_()


def test_values_of_an_inner_tensor(awkward):
    np.testing.assert_array_equal(np.concatenate(load(TWO_SITES).values("a", X)), -X)
    with pytest.raises(surgery.SurgeryError, match="lives inside"):
        surgery.load(awkward["loop_body"]).values("total")


def test_sensitivity_ranks_each_site_alone(fashion):
    samples, sites = fashion.samples[:48], fashion.find("HardSwish")
    ranked = sites.sensitivity("Relu", samples).sites
    alone = [site.replace("Relu").drift(samples).agreement for site in sites]
    assert [site.drift.agreement for site in ranked] == sorted(alone)
    assert [alone[site.position] for site in ranked] == sorted(alone)
    assert min(alone) < max(alone)


def test_names_stay_text_in_plots():
    model = load(TWO_SITES).rename({"b": "<img src=x>"}).using(samples=X)
    layers = model.find("HardSwish").replace("Relu").drift().layers
    assert "&lt;img" in layers._repr_html_()
    assert "<img" not in layers._repr_html_()


def test_a_histogram_counts_every_sample_on_shared_bins():
    drift = load(TWO_SITES).find("HardSwish").replace("Relu").drift(X)
    histogram = drift.histogram("b")
    assert histogram.before.sum() == X.size
    assert histogram.edges[0] == pytest.approx(hardswish(-X).min())
    np.testing.assert_array_equal(histogram.after, np.histogram(relu(-X), histogram.edges)[0])
    with pytest.raises(surgery.RunError, match="no layer 'bb'"):
        drift.histogram("bb")


def test_a_random_operator_is_not_blamed(awkward):
    edited = surgery.load(awkward["random_ops"]).find("HardSwish").insert_after("Identity")
    assert edited.drift().first_divergence is None


def test_models_that_cannot_run_are_not_said_to_agree(awkward):
    with pytest.raises(surgery.RunError, match="Warp"):
        assert surgery.load(awkward["custom_domain"]).drift().first_divergence


def test_all_values_are_saved_and_overwrite_nothing(tmp_path):
    model = load(TWO_SITES).rename({"a": "file", "b": "/block/b:0"})
    paths = model.save_values(tmp_path / "values", X)
    with np.load(paths[4]) as saved:
        assert list(saved) == ["file", "/block/b:0", "c", "y"]
        np.testing.assert_allclose(saved["/block/b:0"], hardswish(-X[4:]), atol=1e-6)
    with pytest.raises(surgery.SaveError, match="not empty"):
        model.save_values(tmp_path / "values", X)


def test_layers_of_unrelated_models_may_have_other_shapes():
    text = """g (float[1,4] x) => (float[1,2] y) {{
        h = MatMul(x, w) a = {}(h) s = Add(a, b) y = MatMul(s, v) }}"""
    narrow, wide = (
        load(text.format(op), {"w": (4, n), "b": (n,), "v": (n, 2)})
        for op, n in (("Relu", 3), ("Tanh", 5))
    )
    drift = wide.drift(against=narrow)
    assert drift.layers["s"].mismatch == "its shape is [1, 5], not [1, 3]"
    assert drift.first_divergence.outputs == ["h"]


def test_the_worst_sample_alone_shows_where_the_numbers_part():
    model = load("g (float[1,2] x) => (float[1,2] y) { a = Abs(x) [b] b = Abs(x) y = Add(a, b) }")
    samples = np.array([[1, 2], [3, 4], [-1, 5]], "f4")
    assert model.find(name="b").replace("Relu").drift(samples).worst_divergence().name == "b"


def spelled(activation, gain=1):
    text = f"""g (float[1,8] x) => (float[1,8] y) <float three = {{3}}, float zero = {{0}},
        float one = {{1}}, float six = {{6}}, float half = {{0.5}}, float low = {{-30}}> {{
        h = MatMul(x, u) {activation} g = MatMul(a, v) r = Tanh(g) logit = Add(r, low)
        y = Sigmoid(logit) }}"""
    return load(text, {"u": noise(8, 8), "v": noise(8, 8, seed=2) * np.float32(gain)})


BY_RELU6 = "s = Add(h, three) c = Clip(s, zero, six) p = Mul(h, c) a = Div(p, six)"
OTHER_SPELLINGS = [
    "c = HardSigmoid<alpha=0.16666667>(h) a = Mul(h, c)",
    "d = Div(h, six) s = Add(d, half) c = Clip(s, zero, one) a = Mul(h, c)",
    "s = Add(h, three) c = Clip(s, zero, six) p = Div(c, six) a = Mul(h, p)",
]


@pytest.mark.parametrize("activation", OTHER_SPELLINGS)
def test_files_are_compared_only_where_they_surely_correspond(activation):
    drift = spelled(activation).drift(against=spelled(BY_RELU6))
    assert (drift.passed, drift.first_divergence) == (True, None)
    assert {"h", "a", "g", "r"} <= drift.layers.keys()
    assert spelled(activation, 2).drift(against=spelled(BY_RELU6)).first_divergence.outputs == ["g"]
