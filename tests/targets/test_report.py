import subprocess
import sys

import numpy as np
import pytest
from support.models import assert_valid, load, names, noise, plain_session, replayed
from support.partitions import random_graph

import surgery


def test_costs_of_the_five_node_model(tiny):
    offload = tiny.offload(surgery.target("tidl-9.2", deny="conv1"))
    first, second = 8 * 28 * 28 * 9, 16 * 14 * 14 * 8 * 9
    assert offload.mac_share == second / (first + second)
    assert [(b.name, b.bytes, b.source, b.destinations) for b in offload.boundaries] == [
        ("convolved", 8 * 28 * 28 * 4, None, (0,)),
        ("pooled", 8 * 14 * 14 * 4, 0, (None,)),
        ("activated", 8 * 14 * 14 * 4, None, (1,)),
    ]
    assert [names(chain) for chain in offload.folds["Conv + Relu"]] == [["conv2", "relu"]]
    assert ">Conv + Relu<" in offload._repr_html_()


def test_causes_are_ranked_by_the_subgraphs_that_a_fix_saves():
    model = load("""g (float[4] x) => (float[4] y) {
        a = Abs(x) b = Abs(a) c = Abs(b) d = Relu(c) e = Neg(d) f = Relu(e) g = Neg(f) y = Relu(g)
    }""")
    assert [(cause.what, cause.saves) for cause in model.offload("tidl-9.2").causes] == [
        ("2 Neg", 2),
        ("3 Abs", 0),
    ]


def test_a_predicted_saving_is_what_the_fix_gives(fashion):
    offload = fashion.offload()
    fixed = fashion.find("HardSwish").replace("Relu").offload()
    assert offload.causes[0].saves == len(offload.subgraphs) - len(fixed.subgraphs) == 4


def test_a_newer_opset_than_the_target_reads_is_pointed_out(tiny):
    assert (
        tiny.to_opset(20).offload().notes[0] == "tidl-9.2 reads up to opset 18: use to_opset(18)."
    )


def test_one_call_compares_every_target(fashion):
    comparison = fashion.compare_targets()
    assert list(comparison.offloads) == surgery.target_names()[:-2]
    assert comparison.rows[1][:3] == ["tidl-9.2", "6", "28 of 35"]
    assert comparison._repr_html_().count('class="sg-strip"') == 13


def test_tidl_options_name_nodes_as_the_saved_file_does(awkward):
    model = surgery.load(awkward["unnamed_nodes"]).rename({"c": "act/1"})
    target = surgery.target("tidl-11.0", chip="TDA4VM", bits=16, deny=["Neg", "act/*"])
    options = model.offload(target).tidl_options()
    assert options["provider_options"] == {
        "tensor_bits": 16,
        "max_num_subgraphs": 16,
        "deny_list:layer_type": "Neg",
        "deny_list:layer_name": "act/1",
    }
    assert (options["environment"], options["graph_optimization_level"]) == (
        {"SOC": "am68pa"},
        "ORT_DISABLE_ALL",
    )
    allowed = model.offload(surgery.target("tidl-11.0", allow="HardSwish")).tidl_options()
    assert allowed["provider_options"]["deny_list:layer_name"] == "b,y"
    with pytest.raises(surgery.TargetError, match="has a comma"):
        model.rename({"act/1": "act/a,b"}).offload(target).tidl_options()


def test_a_script_repeats_the_choices_of_a_target(tiny):
    edited = (
        tiny.using(target=[surgery.target("tidl-11.0", deny="relu")]).find(offloaded=False).remove()
    )
    assert names(replayed(edited.using(target=None)).nodes) == ["conv1", "pool", "act", "conv2"]


INFO = """5
0 conv1 Conv outputAdjNodes 1 1 inputAdjNodes 0 image additionalOutput 0 diagInfo SUPPORTED: fine
1 the pool MaxPool outputAdjNodes 1 2 inputAdjNodes 1 0 additionalOutput 0 diagInfo [PARSER] UNSUPPORTED: Bad kernel
2 act HardSwish outputAdjNodes 1 3 inputAdjNodes 1 1 additionalOutput 0 diagInfo
3 conv2 Conv outputAdjNodes 1 4 inputAdjNodes 1 2 additionalOutput 0 diagInfo
4 relu Relu outputAdjNodes 0 features inputAdjNodes 1 3 additionalOutput 1 diagInfo
"""  # noqa: E501
ALLOWED = "2\n1\n0\n3\n4\n2\n3\n\n"


def compiled(model, folder, info=INFO, allowed=ALLOWED):
    (folder / "tempDir").mkdir(exist_ok=True)
    (folder / "tempDir/graphvizInfo.txt").write_text(info, "utf-8", newline="")
    (folder / "allowedNode.txt").write_text(allowed, "utf-8", newline="")
    return model.rename({"pool": "the pool"}).offload(artifacts=folder)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_tidl_compile_is_shown_with_its_differences(tiny, tmp_path, newline):
    offload = compiled(tiny, tmp_path, INFO.replace("\n", newline), ALLOWED.replace("\n", newline))
    assert [names(group) for group in offload.subgraphs] == [["conv1"], ["act", "conv2", "relu"]]
    assert [(node.name, node.reason) for node in offload.fallback] == [("the pool", "Bad kernel")]
    assert names(offload.differences) == ["the pool", "act"]
    assert "reported by a TIDL compile" in offload._repr_html_()
    assert compiled(tiny, tmp_path, allowed="0").offloaded == 0


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"allowed": "2\n1\n0\n"}, "allowedNode.txt, at the end"),
        ({"allowed": "1\n2\n0\n0"}, "line 4: node 0 is listed twice"),
        ({"allowed": "1\n1\n5"}, "not among the 5"),
        ({"allowed": "0\n1"}, "line 2: there is more"),
        ({"allowed": "1, 1, 0"}, "expected a number"),
        ({"info": ""}, "empty"),
        ({"info": INFO.replace("5", "6", 1)}, "announces 6"),
        ({"info": INFO.replace("additionalOutput", "")}, "line 2: additionalOutput is missing"),
        ({"info": INFO.replace("HardSwish", "Relu")}, "differ in HardSwish 'act', Relu 'act'"),
    ],
)
def test_the_artifact_reader_is_strict(tiny, tmp_path, files, complaint):
    with pytest.raises(surgery.TargetError, match=complaint):
        compiled(tiny, tmp_path, **files)


def test_split_parts_chain_to_the_originals_outputs(fashion, tmp_path):
    split, image = fashion.split(), fashion.samples[0][None]
    expected = plain_session(fashion).run(None, {"image": image})[0]
    assert [part.device for part in split.parts].count("tidl-9.2") == 6
    for part in split.parts:
        assert_valid(part.model)
        assert part.device == "cpu" or len(part.model.offload().fallback) == 0
    np.testing.assert_allclose(split.run(image)["logits"], expected, atol=1e-4)
    folder = split.save(tmp_path / "parts")
    np.savez(tmp_path / "in.npz", image=image)
    subprocess.run(
        [sys.executable, folder / "runner.py", "in.npz", "out.npz"], cwd=tmp_path, check=True
    )
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["logits"], expected, atol=1e-4)
    with pytest.raises(surgery.SaveError, match="not empty"):
        split.save(folder)


@pytest.mark.parametrize("target", ["tidl-9.2", "tidl-11.0", "nnapi"])
@pytest.mark.parametrize("largest", [False, True])
def test_any_graph_splits_to_the_same_outputs(target, largest):
    for model in map(random_graph, range(25)):
        found = model.split(target, largest=largest).run(noise(1, 8))
        np.testing.assert_array_equal(
            [*found.values()], plain_session(model).run(None, {"x": noise(1, 8)})
        )


def test_the_largest_loop_free_part_is_cut_out():
    text = """g (float[1,4] x, bool c) => (float[1,4] y, float[1,4] x, float k) {
        k = Constant<value_float = 2.0>()  a = Mul(x, k)
        b = If(c) <then_branch = p () => (float[1,4] u) { u = Neg(a) }, else_branch = q () => (float[1,4] v) { v = Abs(x) }>
        d = MatMul(b, w)  e = Mul(d, k)
        y = If(c) <then_branch = p () => (float[1,4] u) { u = Add(e, a) }, else_branch = q () => (float[1,4] v) { v = Abs(e) }>
    }"""  # noqa: E501
    model, feed = load(text, {"w": (4, 4)}), {"x": noise(1, 4), "c": np.array(True)}
    split = model.split("tensorrt", largest=True)
    assert [part.device for part in split.parts] == ["cpu", "tensorrt", "cpu"]
    assert [node.op for node in split.parts[1].model.nodes] == ["Constant", "MatMul", "Mul"]
    for found, expected in zip(
        split.run(feed).values(), plain_session(model).run(None, feed), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-6)
