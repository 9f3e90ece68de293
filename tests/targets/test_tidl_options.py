import ast
import re

import pytest
from support.models import load, noise, proto

import surgery

SCALE_TYPE = "advanced_options:quantization_scale_type"
FEATURES = "advanced_options:output_feature_16bit_names_list"
PARAMETERS = "advanced_options:params_16bit_names_list"
LAYERS = """g (float[1,4,8,8] x) => (float[1,4,8,8] y) {
    [conv] c = Conv(x, w)  [relu] r = Relu(c)  [gate] s = Sigmoid(r)  [last] y = Conv(s, v) }"""


@pytest.fixture(scope="module")
def model():
    model = load(LAYERS, {"w": (4, 4, 1, 1), "v": (4, 4, 1, 1)})
    return model.using(target="tidl-11.0", samples=noise(4, 4, 8, 8))


def measured(model, *args, **choices):
    return model.to_precision(*args, **choices).report.tidl_options()["provider_options"]


def denied(model, **choices):
    options = model.offload(surgery.target("tidl-11.0", **choices)).tidl_options()
    return options["provider_options"]["deny_list:layer_name"]


def advised_renaming(refusal):
    return ast.literal_eval(re.search(r"rename\((\{.*\})\)", str(refusal.value))[1])


@pytest.mark.parametrize(
    ("precision", "scheme", "expected"),
    [
        ("int8", {}, (8, 0)),
        ("int16", {}, (16, 0)),
        ("int8", {"power_of_two": True}, (8, 1)),
        ("int8", {"symmetric": False, "per_channel": True}, (8, 4)),
    ],
)
@pytest.mark.parametrize("bits", [8, 16])
def test_the_options_hold_the_measured_scheme(model, bits, precision, scheme, expected):
    target = surgery.target("tidl-11.0", chip="am62a", bits=bits)
    options = measured(model.using(target=target), precision, **scheme)
    assert (options["tensor_bits"], options[SCALE_TYPE]) == expected
    assert "advanced_options:prequantized_model" not in options


@pytest.mark.parametrize(
    ("precision", "scheme", "advice"),
    [
        ("fp16", {}, 'Measure to_precision."int16"'),
        ("bf16", {}, 'Measure to_precision."int16"'),
        ("int8", {"symmetric": False}, "asymmetric, weights per tensor.*symmetric=False, per_c"),
        ("int8", {"per_channel": True}, "symmetric, weights per channel.*per_channel=False"),
    ],
)
def test_what_tidl_cannot_compile_is_refused(model, precision, scheme, advice):
    with pytest.raises(surgery.TargetError, match=advice):
        measured(model, precision, **scheme)


def test_a_chip_without_asymmetric_scales_is_offered_none(model):
    old_chip = model.using(target=surgery.target("tidl-11.2", chip="tda4vm"))
    report = old_chip.to_precision("int8", symmetric=False, per_channel=True).report
    with pytest.raises(surgery.TargetError, match="am68pa has no option") as refusal:
        report.tidl_options()
    assert "symmetric=False" not in str(refusal.value)
    assert str(refusal.value) in str(report)


@pytest.mark.parametrize("precision", ["int16", "fp16"])
def test_a_file_that_tidl_cannot_import_gets_no_options(model, precision):
    with pytest.raises(surgery.TargetError, match="Compile the float32 model"):
        model.to_precision(precision).offload().tidl_options()


@pytest.mark.parametrize(
    ("higher", "expected"),
    [(["conv", "relu"], ("r", "r")), ("conv", ("", "r")), (["gate", "last"], ("s,y", "y"))],
)
@pytest.mark.parametrize("opset", [11, 17])
def test_a_merged_layer_is_listed_by_its_last_output(model, opset, higher, expected):
    options = measured(model.to_opset(opset), "int8", higher=higher)
    assert (options[FEATURES], options[PARAMETERS]) == expected


@pytest.mark.parametrize("name", ["head relu", "head\trelu", " head", "head,relu"])
@pytest.mark.parametrize(
    "choices",
    [
        {"deny": "*head*"},
        {"allow": ["Conv", "Sigmoid"]},
        {"check": lambda node: "no" if node.op == "Relu" else None},
        {"stop_at": "Relu"},
    ],
)
def test_a_name_that_tidl_would_misread_is_refused_with_a_way_out(model, name, choices):
    model = model.rename({"relu": name, "c": "head_relu"})
    with pytest.raises(surgery.TargetError, match="a comma or a space") as refusal:
        denied(model, **choices)
    assert str(refusal.value) in model.offload(surgery.target("tidl-11.0", **choices)).notes
    renamed = model.rename(advised_renaming(refusal))
    assert denied(renamed, **choices).split(",")[0] == renamed.find("Relu").name != "head_relu"


def test_a_16_bit_tensor_with_a_space_is_refused_with_a_way_out(model):
    model = model.rename({"s": "gate out"})
    with pytest.raises(surgery.TargetError, match="'gate out'") as refusal:
        measured(model, "int8", higher="gate")
    renamed = model.rename(advised_renaming(refusal))
    assert measured(renamed, "int8", higher="gate")[FEATURES] == "gate_out"


def test_an_unnamed_node_whose_output_has_anothers_name_can_be_told_apart():
    model = surgery.load(proto("g (float[4] x) => (float[4] y) { a = Relu(x) [a] y = Tanh(a) }"))
    with pytest.raises(surgery.TargetError, match="rename_duplicates"):
        denied(model, allow="Tanh")
    assert denied(model.rename_duplicates(), allow="Tanh") == "a_1"
