import dataclasses
import re

import numpy as np
import pytest
from onnxruntime.tools.mobile_helpers import usability_checker
from support.models import load, names
from support.partitions import assert_contracts_without_a_cycle, partition, random_graph

import surgery


def groups(text, target, weights=None, **header):
    offload = load(text, weights, **header).offload(target)
    return [[node.op for node in group] for group in offload.subgraphs]


def test_onnxruntime_partitions_agree_with_its_usability_checker():
    class Verdicts:
        def is_op_supported(self, node):
            return node.op_type != "Softsign"

    for seed in range(200):
        model = random_graph(seed, size=16)
        theirs = usability_checker.check_partitioning(model.to_onnx().graph, Verdicts(), False)
        assert partition(model.offload("coreml")) == {
            frozenset(names(g)) for g in theirs.supported_groups
        }


@pytest.mark.parametrize(
    "target",
    [
        *("tidl-9.2", "tidl-11.0", "nnapi", ["xnnpack", "tidl-9.2", "coreml"]),
        surgery.target("tidl-11.2", deny="Softsign"),
        [
            surgery.target("nnapi", deny="Add"),
            surgery.target("tidl-11.2", deny=["Softsign"], max_subgraphs=2),
        ],
        dataclasses.replace(
            surgery.target("tidl-11.2"),
            limits={"subgraph_nodes": 4, "subgraph_inputs": 2, "subgraph_outputs": 2},
        ),
    ],
    ids=str,
)
def test_contracting_the_subgraphs_never_makes_a_cycle(target):
    for seed in range(150):
        model = random_graph(seed, size=20, scalars=True)
        assert_contracts_without_a_cycle(model, model.offload(target))


BRANCHES = """g (float[1,4] x) => (float[1,4] p, float[1,4] q) {
    a = Relu(x)  b = Tanh(a)  p = Softsign(b)  c = Sigmoid(x)  q = Elu(c)
}"""


def test_each_runtime_forms_its_own_subgraphs():
    assert groups(BRANCHES, "coreml") == [["Relu", "Tanh", "Sigmoid", "Elu"]]  # Not connected.
    assert groups(BRANCHES, "tidl-9.2") == [["Relu", "Tanh"], ["Sigmoid", "Elu"]]
    fork = """g (float[4] x) => (float[4] y) {
        a = Relu(x)  b = Tanh(a)  c = Elu(b)  d = Softsign(a)  y = Add(c, d)
    }"""
    assert groups(fork, "tidl-9.2") == [["Relu", "Tanh", "Elu"], ["Add"]]
    assert groups(fork, "tidl-11.0") == [["Relu", "Tanh"], ["Elu", "Add"]]


@pytest.mark.parametrize("target", ["nnapi", "tidl-11.0"])
def test_a_lone_reshape_is_not_worth_a_subgraph(target):
    offload = load("g (float[1,4] x) => (float[1,4] y) { a = Flatten(x) y = Softsign(a) }").offload(
        target
    )
    assert (offload.offloaded, offload.fallback[0].reason.startswith("supported, but")) == (0, True)


def test_nnapi_drops_a_subgraph_of_constants():
    text = "g (float[4] x) => (float[4] y) { a = Neg(w) b = Softsign(a) y = Add(b, x) }"
    assert groups(text, "nnapi", {"w": (4,)}) == [["Add"]]


def test_newer_tidl_keeps_scalars_from_the_cpu_and_the_costliest_groups():
    text = "g (float[4] x) => (float y) { a = Relu(x) s = ReduceSum<keepdims = 0>(a) y = Erf(s) }"
    assert groups(text, "tidl-11.2") == [["Relu"]]
    text = "g (float[4] x) => (float[4] y) { a = Relu(x) b = Erf(a) c = Tanh(b) y = Elu(c) }"
    assert groups(text, surgery.target("tidl-11.0", max_subgraphs=1)) == [["Tanh", "Elu"]]
    assert groups(text, surgery.target("tidl-9.2", max_subgraphs=1)) == [["Relu"]]


def test_newer_tidl_cuts_long_subgraphs_and_those_with_many_inputs():
    links = " ".join(f"t{at + 1} = Relu(t{at})" for at in range(1000))
    assert [
        len(g) for g in groups(f"g (float[4] t0) => (float[4] t1000) {{ {links} }}", "tidl-11.0")
    ] == [501, 499]
    inputs = ", ".join(f"float[4] x{at}" for at in range(40))
    sums = " ".join(f"t{at + 1} = Add(t{at}, x{at})" for at in range(40))
    assert [
        len(g)
        for g in groups(f"g (float[4] t0, {inputs}) => (float[4] t40) {{ {sums} }}", "tidl-11.2")
    ] == [31, 9]


def test_a_list_of_targets_is_an_order_of_preference(tiny):
    offload = tiny.offload([surgery.target("xnnpack", deny="relu"), "armnn-cpuacc"])
    placed = {
        node.name: device
        for group, device in zip(offload.subgraphs, offload.devices, strict=True)
        for node in group
    }
    assert [placed[node.name][:3] for node in tiny.nodes] == ["xnn", "xnn", "arm", "xnn", "arm"]
    assert (offload.fallback, offload.uncertain) == ([], [])
    [act] = tiny.offload(["xnnpack", "nnapi"]).fallback
    assert act.reason == "xnnpack: not a supported operator; nnapi: not a supported operator"


@pytest.mark.parametrize(
    ("choices", "fallback"),
    [
        ({"deny": "Conv"}, ["conv1", "conv2"]),
        ({"deny": ["pool", "*2"]}, ["pool", "conv2"]),
        ({"deny": re.compile("^re")}, ["relu"]),
        ({"deny": lambda op, x, w, b: op.Relu(op.Conv(x, w, b))}, ["conv2", "relu"]),
        ({"allow": ["Conv", "act"]}, ["pool", "relu"]),
        ({"stop_at": "HardSwish"}, ["act", "conv2", "relu"]),
    ],
)
def test_lists(tiny, choices, fallback):
    assert names(tiny.offload(surgery.target("tidl-11.0", **choices)).fallback) == fallback


def test_a_listed_name_that_matches_nothing_is_pointed_out(tiny):
    assert (
        "No node matches the listed 'cnov1'."
        in tiny.offload(surgery.target("rknn", deny=["cnov1", "Gelu"])).notes
    )


GELU = """g (float[1,4] x) => (float[1,4] y) <float root = {1.41421354}, float one = {1}, float half = {0.5}> {
    d = Div(x, root)  e = Erf(d)  a = Add(e, one)  """  # noqa: E501


@pytest.mark.parametrize("release", ["9.2", "11.0"])
def test_tidl_takes_gelu_only_in_its_own_order_and_whatever_the_lists_say(release):
    target = surgery.target(f"tidl-{release}", deny="Mul")
    whole = load(GELU + "m = Mul(x, a) y = Mul(m, half) }").offload(target)
    assert (whole.offloaded, whole.uncertain, list(whole.folds)) == (5, [], ["GELU"])
    other = load(GELU + "m = Mul(x, half) y = Mul(m, a) }").offload(f"tidl-{release}")
    assert "Erf" in [node.op for node in other.fallback]


def test_tidls_layer_norm_is_doubtful_from_opset_18():
    text = "g (float[1,4,8] x) => (float[1,4,8] y) { y = LayerNormalization(x, s) }"
    lowered = load(text, {"s": (8,)}).to_opset(13)
    old, new = lowered.offload("tidl-9.2"), lowered.to_opset(18).offload("tidl-9.2")
    assert (old.offloaded, len(old.uncertain), new.offloaded, len(new.uncertain)) == (8, 0, 8, 7)


def test_channel_shuffle_and_patch_merging():
    shuffle = """g (float[1,4,2,2] x) => (float[1,4,2,2] y) <int64[5] a = {1,2,2,2,2}, int64[4] b = {1,4,2,2}> {
        r = Reshape(x, a)  t = Transpose<perm = [0, 2, 1, 3, 4]>(r)  y = Reshape(t, b) }"""  # noqa: E501
    assert list(load(shuffle).offload("tidl-9.2").folds) == ["ChannelShuffle"]
    starts = [(0, 0), (1, 0), (0, 1), (1, 1)]
    slices = " ".join(
        f"h{at} = Slice(r, c{a}, c4, c1, c2) w{at} = Slice(h{at}, c{b}, c4, c2, c2)"
        for at, (a, b) in enumerate(starts)
    )
    text = f"g (float[1,16,3] x) => (float[1,2,2,12] y) {{ r = Reshape(x, s) {slices} y = Concat<axis = -1>(w0, w1, w2, w3) }}"  # noqa: E501
    weights = {f"c{n}": np.array([n]) for n in (0, 1, 2, 4)} | {"s": np.array([1, 4, 4, 3])}
    assert load(text, weights).offload("tidl-11.0").offloaded == 10


def test_constants_are_no_work(awkward):
    assert surgery.load(awkward["constant_nodes"]).offload("tidl-11.0").total == 4


def test_a_qdq_unit_stands_or_falls_as_one(awkward):
    model = surgery.load(awkward["qdq"])
    offload = model.offload("nnapi")
    assert names(offload.fallback) == ["dq_a", "act", "q_h"]
    assert [len(cause.nodes) for cause in offload.causes] == [3]
    assert names(offload.subgraphs[0]) == ["q_x", "dq_x", "dq_w", "matmul", "q_a"]
    assert (model.offload("tidl-11.0").offloaded, model.offload("tidl-9.2").offloaded) == (9, 0)


def test_control_flow_is_handled_as_each_target_does(awkward):
    loop = surgery.load(awkward["loop_body"])
    assert (loop.offload("tidl-11.0").offloaded, loop.offload("tidl-11.0").nested) == (0, {})
    assert loop.offload("tensorrt").offloaded == 1
    [refused] = loop.find("HardSwish").replace("com.example.Op").offload("tensorrt").fallback
    assert refused.reason == "Op 'act' in its body: not a supported operator"
    assert names(loop.offload("coreml").nested["loop/body"].subgraphs[0]) == ["add"]


def test_a_function_is_judged_by_what_it_holds(awkward):
    model = surgery.load(awkward["local_function"])
    assert (model.offload("tidl-11.0").offloaded, model.offload("tidl-9.2").offloaded) == (2, 0)


DETECTOR = """g (float[1,4,4] x) => (int64[n,3] kept, float[1,4,4] mask) {
    [boxes] b = Relu(x)  [scores] s = Sigmoid(x)  [other] mask = Softsign(x)
    [decode] e = Erf(b)  [nms] k = NonMaxSuppression(e, s)  [tail] kept = Abs(k)
}"""


def test_after_a_detectors_heads_tidls_own_layer_takes_over():
    model = load(DETECTOR)
    offload = model.offload(surgery.target("tidl-11.0", heads=["boxes", "s"]))
    assert names(offload.fallback) == ["other"]
    assert [names(chain) for chain in offload.folds["Detection output"]] == [
        ["decode", "nms", "tail"]
    ]
    with pytest.raises(surgery.TargetError, match="head 'box' is no node"):
        model.offload(surgery.target("tidl-11.0", heads="box"))


def test_nnapi_stops_at_non_max_suppression():
    assert "offloading stops" in load(DETECTOR).offload("nnapi").fallback[-1].reason
