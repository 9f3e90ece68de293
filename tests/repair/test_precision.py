import logging

import ml_dtypes
import numpy as np
import pytest
from support.models import assert_valid, load, names, noise, ops, run

import surgery


@pytest.fixture(scope="module")
def model(fashion):
    return fashion.using(samples=fashion.samples[:128], target="tidl-11.0")


def scales(model):
    return [
        (node.parameter(f"{name}_scale"), node.parameter(f"{name}_zero_point"))
        for op, name in (("QuantizeLinear", "y"), ("DequantizeLinear", "x"))
        for node in model.find(op).nodes
    ]


@pytest.mark.parametrize(
    ("precision", "least_db"), [("fp16", 45), ("bf16", 25), ("int16", 50), ("int8", 10)]
)
def test_each_precision_runs_and_costs_what_it_should(model, precision, least_db):
    assert_valid(lower := model.to_precision(precision))
    assert (lower.inputs, lower.outputs) == (model.inputs, model.outputs)
    drift = lower.drift()
    assert least_db < drift.outputs["logits"].sqnr_db < least_db + 30
    assert len(drift.layers) >= len(model.nodes)


def test_fp16_halves_the_file_and_casts_only_at_the_borders(model):
    half = model.to_precision("fp16")
    assert half.to_onnx().ByteSize() < 0.6 * model.to_onnx().ByteSize()
    assert [at for at, op in enumerate(ops(half)) if op == "Cast"] == [0, len(half.nodes) - 1]


def test_what_overflows_fp16_stays_float32():
    model = load("""g (float[1,8] x) => (float[1,8] y) <float big = {3000}> { [in] a = Abs(x)
        [grow] b = Mul(a, big) [square] c = Mul(b, b) [root] d = Sqrt(c) [out] y = Neg(d) }""")
    half = model.using(samples=noise(8, 8)).to_precision("fp16", higher="out")
    assert names(half.report.higher) == ["square", "root", "out"]
    assert half.drift().outputs["y"].max_rel < 2e-3


@pytest.mark.parametrize(
    ("precision", "dtype"), [("bf16", ml_dtypes.bfloat16), ("fp16", np.float16)]
)
def test_a_simulation_rounds_every_result(precision, dtype):
    model = load(
        "g (float[1,64] x) => (float[1,64] y) { h = Mul(x, w) y = Mul(h, h) }", {"w": (64,)}
    )

    def rounded(value):
        return value.astype(dtype).astype("f4")

    x = noise(1, 64)
    expected = rounded(rounded(x * rounded(model.weights["w"])) ** 2)
    np.testing.assert_array_equal(run(model.to_precision(precision, simulate=True), x=x), expected)


def test_the_scheme_comes_from_the_target(model):
    tidl, nnapi = (
        scales(model.using(target=name).to_precision("int8")) for name in ("tidl-11.0", "nnapi")
    )
    assert all(np.size(scale) == 1 and not np.any(zero) for scale, zero in tidl)
    assert any(np.size(scale) > 1 for scale, _ in nnapi)
    assert any(np.any(zero) for _, zero in nnapi)


@pytest.mark.parametrize("per_channel", [False, True])
def test_scales_can_be_powers_of_two(model, per_channel):
    lower = model.to_precision("int8", power_of_two=True, per_channel=per_channel)
    assert not np.any(np.log2(np.hstack([scale for scale, _ in scales(lower)])) % 1)
    assert lower.drift().agreement > 0.7


def test_patterns_that_the_target_needs_stay_whole():
    model = load(
        "g (float[1,4,8] x) => (float[1,4,8] y) { h = MatMul(x, w) g = Gelu(h) y = MatMul(g, w) }",
        {"w": (8, 8)},
        opset=20,
    )
    lower = model.using(samples=noise(8, 4, 8)).fit("tidl-11.0").to_precision("int8")
    assert (len(lower.offload().folds["GELU"]), lower.offload().fallback) == (1, [])


def test_a_mask_of_huge_values_is_not_quantised():
    mask = {"mask": np.array([0, 0, 0, -3e38], "f4"), "w": (4, 4)}
    model = load(
        "g (float[1,4] x) => (float[1,4] y) { h = MatMul(x, w) m = Add(h, mask) y = Softmax(m) }",
        mask,
    )
    assert model.using(samples=noise(32, 4)).to_precision("int8").drift().outputs["y"].max_abs < 0.1


def test_the_report_says_when_the_target_cannot_import_it(model):
    assert "cannot import" not in str(model.to_precision("int8").report)
    assert "approximates the vendor's" in str(model.to_precision("int8").report)
    assert "takes only 8-bit QDQ" in str(model.to_precision("int16").report)
    assert "cannot import" in str(model.using(target="tidl-9.2").to_precision("int8").report)


def test_the_harmful_layer_is_found_kept_at_16_bits_and_listed_for_tidl():
    spread = np.diag([1000, 1, 1, 1]).astype("f4")
    model = load(
        """g (float[1,4] x) => (float[1,4] y) { [calm] a = Tanh(x) [wide] b = MatMul(a, w)
        [back] c = Mul(b, v) [last] y = Tanh(c) }""",
        {"w": spread, "v": 1 / spread.diagonal()},
    ).using(samples=noise(32, 4), target="tidl-11.0")
    assert model.int8_sensitivity().sites[0].node.name == "wide"
    lower = model.to_precision("int8", tolerance=0.1)
    assert names(lower.report.higher) == ["wide", "back"]
    assert lower.drift(against=model).outputs["y"].max_rel <= 0.1
    options = lower.report.tidl_options()["provider_options"]
    assert options["advanced_options:output_feature_16bit_names_list"] == "b,c"


def test_wrong_requests_are_refused(model):
    with pytest.raises(surgery.EditError, match="one of fp16, bf16"):
        model.to_precision("fp8")
    with pytest.raises(surgery.SampleError, match="real samples"):
        model.using(samples=None).to_precision("int8")
    with pytest.raises(surgery.EditError, match="quantised already"):
        model.to_precision("int8").to_precision("fp16")


def test_every_awkward_model_converts_or_says_why_not(awkward):
    converted = 0
    for name, path in awkward.items():
        model = surgery.load(path)
        if model.drift().verdict != "identical" or model.find("DequantizeLinear") or model.problems:
            continue
        feeds = list(surgery.drift.aligning.Sampled.synthetic(model._version).samples)
        for precision in ("fp16", "bf16", "int8"):
            if (name, precision) == ("fp16", "int8"):
                with pytest.raises(surgery.EditError, match="no float32"):
                    model.using(samples=feeds).to_precision(precision)
                continue
            lower = model.using(samples=feeds).to_precision(precision)
            assert lower.inputs == model.inputs, name
            assert lower.to_onnx().graph.output == model.to_onnx().graph.output, name
            assert lower.drift().checked, (name, precision, lower.drift().cause)
            converted += 1
    assert converted > 90


def test_one_table_compares_the_versions(model):
    relu = model.find("HardSwish").replace("Relu")
    rows = surgery.compare_versions({"original": model, "swapped": relu}).rows
    assert rows[0][3:] == ["Top-1, float", "Top-1, int8"]
    assert rows[2][3] == f"{relu.drift().accuracy.after:.1%}"
    assert rows[1][4] == f"{model.to_precision('int8').drift().accuracy.after:.1%}"


def test_the_quantiser_leaves_logging_as_it_was(model, monkeypatch, capsys):
    monkeypatch.setattr(logging.root, "handlers", [])
    model.to_precision("int16")
    assert (logging.root.handlers, capsys.readouterr().err) == ([], "")


def test_outliers_are_cut_off_only_where_that_helps():
    x = noise(16, 200_000) / 4
    x[3, 0] = 500
    bounded, spiky = (
        load(f"g (float[1,200000] x) => (float[1,200000] y) {{ y = {op}(x) }}")
        .using(samples=x)
        .to_precision("int8")
        for op in ("Tanh", "Neg")
    )
    assert bounded.drift().outputs["y"].max_abs < 0.05
    assert spiky.drift().outputs["y"].max_abs < 3


@pytest.mark.parametrize(("count", "passed"), [(9, False), (10, True)])
def test_an_int8_budget_is_unproven_on_too_few_samples(fashion, count, passed):
    few = fashion.using(samples=fashion.samples[:count])
    report = few.to_precision("int8", min_agreement=0.9).report
    assert (report.passed, "at least 10 samples" in str(report)) == (passed, not passed)
