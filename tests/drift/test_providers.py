import pytest
from support.models import load, noise

import surgery

X = noise(3, 4, 8, 8)
TAKEN_BUT_WRONG = {
    "Pad": '<int64[8] p = {0,0,1,1,0,0,1,1}> { h = Neg(x) y = Pad<mode="edge">(h, p) }',
    "AveragePool": """{ h = Neg(x)
        y = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(h) }""",
    "Resize": """<float[4] s = {1,1,2,2}> { h = Neg(x) y = Resize<mode="nearest",
        coordinate_transformation_mode="asymmetric", nearest_mode="round_prefer_ceil"
        >(h, "", s) }""",
}


def test_a_provider_runs_the_edited_side(tiny):
    relu = tiny.find("HardSwish").replace("Relu")
    drift = relu.drift(provider="cpu")
    assert drift.to_json() == relu.drift().to_json()
    assert drift.evidence.endswith("against the CPU")
    assert drift.first_divergence.op == "Relu"


def test_a_profile_cannot_run_a_model(tiny):
    with pytest.raises(surgery.TargetError, match="is a profile, and cannot run"):
        tiny.drift(provider="tidl-9.2")


@pytest.mark.full
@pytest.mark.parametrize("op", TAKEN_BUT_WRONG)
def test_operators_that_qualcomm_takes_and_gets_wrong_are_found(op):
    model = load(f"g (float[1,4,8,8] x) => (float[1,4,H,W] y) {TAKEN_BUT_WRONG[op]}", opset=20)
    drift = model.drift(X, provider="qnn-htp")
    assert (drift.verdict, drift.first_divergence.op) == ("drifted", op)


@pytest.mark.full
@pytest.mark.parametrize("provider", ["qnn-htp", "openvino"])
def test_a_providers_own_rounding_raises_no_alarm(fashion, provider):
    assert fashion.drift(fashion.samples[:8], provider=provider).verdict == "rounding"


@pytest.mark.full
def test_a_provider_that_takes_nothing_proves_nothing():
    model = load("g (float[N,4,8,8] x) => (float[N,4,8,8] y) { y = Relu(x) }")
    drift = model.drift(X, provider="qnn-htp")
    assert (drift.verdict, "takes no node" in drift.cause) == ("inconclusive", True)
