import itertools

import numpy as np
import onnx
import pytest
from support.models import load, noise

import surgery
from surgery.runtime import sources
from surgery.runtime.synthetic import synthetic_samples

SQUARE = load("g (float[N,4] x) => (float[N,4] y) { y = Softmax(x) }")
TWO_INPUTS = load("g (float[1,4] b, float[1,4] a) => (float[1,4] y) { h = Neg(b) y = Sub(h, a) }")
X = noise(12, 4)


def fed(model, name, samples):
    return np.concatenate(model.values(name, samples))


def test_a_generator_serves_every_later_check_even_if_it_reuses_its_buffer():
    def stream():
        buffer = np.empty(4, "f4")
        for row in X:
            buffer[:] = row
            yield buffer

    model = SQUARE.using(samples=stream())
    for _ in range(2):
        np.testing.assert_array_equal(fed(model, "x", None), X)
    np.testing.assert_array_equal(fed(model, "x", model.samples[2:5]), X[2:5])


def test_a_loader_gives_batches_with_labels_and_is_read_once():
    class Loader:
        def __iter__(self):
            order = np.random.default_rng().permutation(12).reshape(3, 4)
            return ([X[rows], X[rows].argmax(axis=1)] for rows in order)

    drift = SQUARE.find().insert_before("Neg").drift(Loader())
    assert drift.accuracy == (1, 0)
    assert drift.first_divergence is not None


def test_an_endless_stream_is_refused(monkeypatch):
    monkeypatch.setattr(sources, "_MOST_STREAMED", 50)
    with pytest.raises(surgery.SampleError, match="islice"):
        SQUARE.drift(itertools.repeat(X[0]))


def test_numpy_files(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.savez(tmp_path / "one.npz", X)
    np.savez(tmp_path / "two.npz", a=X, b=-X)
    upper = (tmp_path / "x.npy").rename(tmp_path / "X.NPY")
    for path in (upper, str(tmp_path / "one.npz")):
        np.testing.assert_array_equal(fed(SQUARE, "x", path), X)
    np.testing.assert_array_equal(fed(TWO_INPUTS, "b", tmp_path / "two.npz"), -X)


def test_test_data_sets_go_by_number_and_position(tmp_path):
    for at, row in enumerate(X):
        (folder := tmp_path / f"test_data_set_{at}").mkdir()
        for number, value in enumerate((row, -row)):
            tensor = onnx.numpy_helper.from_array(value[None])
            onnx.save_tensor(tensor, folder / f"input_{number}.pb")
    np.testing.assert_array_equal(fed(TWO_INPUTS, "b", tmp_path), X)
    np.testing.assert_array_equal(fed(TWO_INPUTS, "a", folder), -X[-1:])
    with pytest.raises(surgery.SampleError, match="has 2 inputs"):
        SQUARE.drift(tmp_path)


@pytest.mark.parametrize("content", [b"", b"text", b"PK\x03\x04cut", b"\x93NUMPY\x01\x00"])
@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.txt"])
def test_a_bad_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(surgery.SampleError, match=name):
        SQUARE.drift(tmp_path / name)


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{"x": X}]))
    with pytest.raises(surgery.SampleError, match="pickle"):
        SQUARE.drift(tmp_path / "x.npy")


def test_synthetic_indices_span_their_table_and_masks_pad_the_end():
    model = load(
        "g (int64[1,32] ids, int64[1,32] mask) => (float[1,32,2] y) { y = Gather(table, ids) }",
        {"table": (9, 2)},
    )
    feeds = list(synthetic_samples(model._graph))
    assert set(np.concatenate([feed["ids"] for feed in feeds]).flat) == set(range(9))
    for [mask] in (feed["mask"].tolist() for feed in feeds):
        assert mask == sorted(mask, reverse=True)
        assert sum(mask) >= 16


def test_each_row_of_a_loaders_batches_is_a_sample():
    class Loader:
        batch_size = 5

        def __iter__(self):
            return ([X[at : at + 5], X[at : at + 5].argmax(axis=1)] for at in range(0, 12, 5))

    drift = SQUARE.find().insert_before("Neg").drift(Loader())
    assert (drift.checked, drift.accuracy) == (12, (1, 0))
