"""fix_shapes runs its result, and refuses one that is wrong without failing."""

import numpy as np
import pytest
from support.models import load, noise, run

import surgery

PICTURE = "g (float[1,4,8,8] x) => (float[{}] y) <{}> {{ c = Conv(x, w) {} }}"
BAKED = {
    "pixel shuffle": (
        "1,1,16,16",
        "int64[6] a = {1,-1,2,2,8,8}, int64[4] b = {1,-1,16,16}",
        "[culprit] g = Reshape(c, a) t = Transpose<perm=[0,1,4,2,5,3]>(g) y = Reshape(t, b)",
    ),
    "tokens back to rows": (
        "1,4,8,8",
        "int64[3] a = {1,4,-1}, int64[4] b = {1,4,-1,8}",
        "t = Reshape(c, a) [culprit] y = Reshape(t, b)",
    ),
    "upsampling": ("1,4,16,16", "int64[4] s = {1,4,16,16}", "[culprit] y = Resize(c, , , s)"),
    "global pool": (
        "1,4,1,1",
        "float unused = {0}",
        "[culprit] y = AveragePool<kernel_shape=[8,8], strides=[8,8]>(c)",
    ),
    "last rows": (
        "1,4,2,8",
        "int64[1] s = {6}, int64[1] e = {9223372036854775807}, int64[1] a = {2}",
        "[culprit] y = Slice(c, s, e, a)",
    ),
    "centre": ("1,4,8", "int64 at = {4}", "[culprit] y = Gather<axis=2>(c, at)"),
    "pooled and spread": (
        "1,4,8,8",
        "int64[4] s = {1,1,8,8}",
        "p = GlobalAveragePool(c) [culprit] y = Expand(p, s)",
    ),
    "padded to a multiple": (
        "1,4,12,12",
        "int64[8] p = {0,0,0,0,0,0,4,4}",
        "[culprit] y = Pad(c, p)",
    ),
    "crop": (
        "1,4,7,8",
        "int64[1] s = {1}, int64[1] e = {8}, int64[1] a = {2}",
        "[culprit] y = Slice(c, s, e, a)",
    ),
}
SOUND = {
    "tokens": ("1,4,64", "int64[3] a = {1,4,-1}", "y = Reshape(c, a)"),
    "anchors": (
        "1,128,2",
        "int64[3] a = {1,-1,2}",
        "t = Transpose<perm=[0,2,3,1]>(c) y = Reshape(t, a)",
    ),
    "by scales": ("1,4,16,16", "float[4] s = {1,1,2,2}", "y = Resize(c, , s)"),
    "pooled": ("1,4", "int64[2] a = {-1,4}", "p = GlobalAveragePool(c) y = Reshape(p, a)"),
}


def picture_model(parts):
    return load(PICTURE.format(*parts), {"w": (4, 4, 1, 1)})


@pytest.mark.parametrize("shape", [(1, 4, 16, 16), (2, 4, 16, 24), (1, 4, "H", "W")])
@pytest.mark.parametrize("case", BAKED)
def test_a_size_that_is_written_into_a_node_is_refused_by_name(case, shape):
    with pytest.raises(surgery.EditError, match="'culprit'"):
        picture_model(BAKED[case]).fix_shapes({"x": shape})


@pytest.mark.parametrize("shape", [(1, 4, 16, 16), (2, 4, 16, 24), ("N", 4, "H", "W")])
@pytest.mark.parametrize("case", SOUND)
def test_sizes_that_follow_are_accepted(case, shape):
    resized = picture_model(SOUND[case]).fix_shapes({"x": shape})
    sizes = [dim if isinstance(dim, int) else 6 for dim in shape]
    assert len(run(resized, x=noise(*sizes))) == sizes[0]


@pytest.mark.parametrize("batch", [4, "n"])
def test_a_batch_that_is_lost_without_any_repair_is_refused(batch):
    model = load("""g (float[1,4] x) => (float[1,4] y) <int64[1] flat = {-1},
        int64[1,4] places = {0,1,2,3}> {
        row = Reshape(x, flat) [culprit] y = Gather(row, places) }""")
    with pytest.raises(surgery.EditError, match="'culprit'"):
        model.fix_shapes(batch=batch)


def test_rows_that_mix_are_refused_unless_they_may_be_a_sequence():
    text = "g (float[{0},4] x) => (float[{0},4] y) {{ [culprit] y = Softmax<axis=0>(x) }}"
    with pytest.raises(surgery.EditError, match="from Softmax 'culprit' on"):
        load(text.format(1)).fix_shapes({"x": (4, 4)})
    with pytest.raises(surgery.EditError, match="from Softmax 'culprit' on"):
        load(text.format(5)).fix_shapes(batch=10)
    assert load(text.format(5)).fix_shapes({"x": (7, 4)}).outputs[0].shape == (7, 4)


def test_a_batch_need_not_be_the_first_axis_of_an_output():
    model = load("""g (float[1,4] x) => (float[4,1] y, float[2] priors) <float[2] p = {1, 2}> {
        y = Transpose(x) priors = Identity(p) }""")
    assert model.fix_shapes(batch=3).drift().verdict == "identical"


def test_a_batch_that_is_free_only_in_name_is_refused():
    model = load("""g (float[N,2,2] x) => (float[N,4] y) <int64[2] s = {1,-1}> {
        [culprit] y = Reshape(x, s) }""")
    assert model.fix_shapes(N=1).outputs[0].shape == (1, 4)
    with pytest.raises(surgery.EditError, match="'culprit'"):
        model.fix_shapes(N=3)


def test_a_size_at_which_the_model_cannot_run_is_refused():
    text = """g (float[1,N] x) => (float[1,1] y) <int64[1] at = {20}> {
        [culprit] y = Gather<axis=1>(x, at) }"""
    model = load(text)
    assert run(model.fix_shapes(N=21), x=np.ones((1, 21), "f4")).shape == (1, 1)
    with pytest.raises(surgery.EditError, match="'culprit'"):
        model.fix_shapes(N=8)


@pytest.mark.parametrize("batch", [1, 3])
def test_detections_that_borrow_the_batchs_name_are_no_lost_rows(batch):
    model = load("""g (float[N,4] x) => (float[N] y) <float far = {99}, int64[1] flat = {-1}> {
        row = Reshape(x, flat) found = Greater(row, far) y = Compress(row, found) }""")
    assert model.fix_shapes(N=batch).inputs[0].shape == (batch, 4)


def test_a_repair_that_cannot_be_compared_is_refused():
    model = load("""g (float[1,2,2] x, float[2,1,4] state) => (float[2,1,4] y) <int64[2] s = {1,4}>
        { [culprit] r = Reshape(x, s) y = Add(r, state) }""")
    with pytest.raises(surgery.EditError, match="'culprit' holds the old batch size"):
        model.fix_shapes({"x": (3, 2, 2), "state": (2, 3, 4)})
