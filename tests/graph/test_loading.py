import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.models import ROOT, noise, proto, run

import surgery

TINY = (ROOT / "sample_models/tiny.onnx").read_bytes()
MATMUL = "g (float[2,32] x) => (float[2,32] y) { y = MatMul(x, w) }"


def zipped(member):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(member, "content")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (TINY[:2000], "is truncated"),
        (TINY[:-6], "has no opset"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (zipped("archive/data.pkl"), "PyTorch checkpoint.*torch.onnx.export"),
        (zipped("metadata.json"), "Keras.*tf2onnx"),
        (pickle.dumps({"weight": 1}), "pickle"),
        (b"\x1c\0\0\0TFL3\0\0", "TensorFlow Lite"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (b"\n\x14\n\x05input\x12\x0bPlaceholder", "TensorFlow graph"),
        (b"\x08\x01\x12\x02\n\0", "SavedModel"),
        (b'\x08\0\0\0\0\0\0\0{"a":1} ', "safetensors"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"just some notes", "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, content, cause):
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(surgery.LoadError, match=f"model.onnx.*{cause}"):
        surgery.load(path)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "model.onnx").write_bytes(TINY)
    with pytest.raises(surgery.LoadError, match=r"no file .*modle.onnx.*'model.onnx'"):
        surgery.load(tmp_path / "modle.onnx")
    with pytest.raises(surgery.LoadError, match="is a folder"):
        surgery.load(tmp_path)


def test_other_objects_and_unknown_samples_are_refused():
    with pytest.raises(surgery.LoadError, match="Cannot load a dict"):
        surgery.load({})
    with pytest.raises(surgery.LoadError, match="Did you mean 'fashion'"):
        surgery.sample_model("fashon")


@given(st.integers(0, len(TINY) - 1))
def test_every_truncation_is_refused(length):
    with pytest.raises(surgery.LoadError):
        surgery.load(TINY[:length])


@given(st.lists(st.tuples(st.integers(0, 900), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_file_is_refused_or_can_be_listed(damage):
    content = bytearray(TINY)
    for at, byte in damage:
        content[at] = byte
    try:
        model = surgery.load(bytes(content), target="tidl-9.2")
    except surgery.LoadError:
        return
    assert "nodes offloaded" in str(model)


def test_path_bytes_and_proto_give_one_model_and_the_proto_is_untouched(tmp_path):
    source = proto(MATMUL, {"w": (32, 32)})
    encoded = source.SerializeToString()
    (path := tmp_path / "m.onnx").write_bytes(encoded)
    for form in (path, str(path), encoded, source):
        assert surgery.load(form).to_onnx() == source
    assert source.SerializeToString() == encoded


def test_changing_the_proto_later_does_not_change_the_model():
    source = proto(MATMUL, {"w": np.eye(32, dtype="f4")})
    model = surgery.load(source)
    source.graph.initializer[0].raw_data = bytes(4096)
    np.testing.assert_array_equal(run(model, x=noise(2, 32)), noise(2, 32))


def external_model(folder, location):
    folder.mkdir(parents=True, exist_ok=True)
    model = proto(MATMUL, {"w": np.eye(32, dtype="f4")})
    weight = model.graph.initializer[0]
    data = weight.raw_data
    onnx.external_data_helper.set_external_data(weight, location)
    weight.ClearField("raw_data")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx", data


def test_missing_and_truncated_external_data_name_the_file(tmp_path):
    path, data = external_model(tmp_path, "w.bin")
    with pytest.raises(surgery.LoadError, match=r"'w.bin' .* is missing.*Copy it"):
        surgery.load(path)
    (tmp_path / "w.bin").write_bytes(data[:100])
    with pytest.raises(surgery.LoadError, match=r"'w.bin'.*truncated"):
        surgery.load(path)
    with pytest.raises(surgery.LoadError, match="Pass the path"):
        surgery.load(path.read_bytes())


@pytest.mark.parametrize("location", ["../secret.bin", "..\\secret.bin", "ABSOLUTE", "link.bin"])
def test_external_data_must_stay_in_the_folder(tmp_path, location):
    secret = tmp_path / "secret.bin"
    path, data = external_model(tmp_path / "inner", location.replace("ABSOLUTE", str(secret)))
    secret.write_bytes(data)
    (path.parent / "link.bin").symlink_to(secret)
    with pytest.raises(surgery.LoadError, match="outside the model's folder"):
        surgery.load(path)


def test_the_hugging_face_cache_layout_loads(tmp_path):
    path, data = external_model(tmp_path / "blobs", "model.onnx_data")
    (tmp_path / "blobs/0a1b").write_bytes(data)
    (snapshot := tmp_path / "snapshots/abc/onnx").mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to(f"../../../blobs/{path.name}")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/0a1b")
    model = surgery.load(snapshot / "model.onnx")
    np.testing.assert_array_equal(run(model, x=noise(2, 32)), noise(2, 32))
    assert model.drift().verdict == "identical"
