import gc
import os
import shutil
import stat
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support.models import assert_valid, noise, plain_session, proto
from support.two_layers import TEXT, WEIGHTS, X, changed, contents, result

import surgery
from surgery.graph import loading, saving, storage


@pytest.fixture(params=["embedded", "external"])
def source(request, tmp_path):
    (folder := tmp_path / "source").mkdir()
    outside = request.param == "external"
    onnx.save(
        proto(TEXT, WEIGHTS),
        folder / "m.onnx",
        save_as_external_data=outside,
        location="m.onnx.data",
    )
    return folder / "m.onnx"


@pytest.fixture(params=["copied", "read in place"])
def any_size(request, monkeypatch):
    """Files over the limit are not copied at loading."""
    if request.param == "read in place":
        monkeypatch.setattr(loading, "COPY_LIMIT_BYTES", 0)
        monkeypatch.setattr(loading, "_READ_WHOLE_BYTES", 0)


@pytest.mark.usefixtures("any_size")
def test_saving_over_the_source_changes_no_version(source):
    expected, files = result(source), sorted(contents(source.parent))
    model = surgery.load(source)
    for _ in range(2):
        changed(model).save(source)
        assert sorted(contents(source.parent)) == files
        assert result(source) == result(changed(model)) != expected
    assert result(model) == expected
    assert changed(model).drift([X]).verdict == "drifted"
    assert result(model.save(source)) == expected


def test_saving_twice_gives_the_same_files_and_another_folder_stands_alone(source, tmp_path):
    model, expected = surgery.load(source), result(source)
    first = contents(model.save(tmp_path / "new/deep/copy.onnx").parent)
    assert contents(model.save(tmp_path / "new/deep/copy.onnx").parent) == first
    assert len(first) == len(contents(source.parent))
    shutil.rmtree(source.parent)
    assert result(tmp_path / "new/deep/copy.onnx") == expected


def test_data_that_another_model_uses_is_left_alone(source):
    expected, backup = result(source), shutil.copy(source, source.with_name("backup"))
    edited = changed(surgery.load(source))
    for _ in range(2):
        edited.save(source)
    assert (result(backup), result(source)) == (expected, result(edited))
    assert len(contents(source.parent)) <= 4


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("damage", ["truncate", "overwrite", "delete"])
def test_when_another_program_rewrites_the_source_it_is_the_same_or_an_error(source, damage):
    for path in source.parent.iterdir():
        os.utime(path, (0, 0))  # A large file takes longer to write than the clock takes to tick.
    expected, model = result(source), surgery.load(source)
    for path in source.parent.iterdir():
        if damage == "delete":
            path.unlink()
        else:
            path.write_bytes(bytes(path.stat().st_size if damage == "overwrite" else 0))
    if damage != "delete" and loading.COPY_LIMIT_BYTES == 0:
        for use in (model.drift, model.to_onnx, lambda: model.save(source)):
            with pytest.raises(surgery.LoadError, match="was rewritten"):
                use()
    else:
        assert (result(model), model.drift().verdict) == (expected, "identical")


SAVE = """
import os, resource, sys, surgery
model = surgery.load(sys.argv[1]).set_weights({"w0": lambda weight: weight * 2})
"""


def test_a_full_disk_leaves_the_folder_as_it_was(source):
    before = contents(source.parent)
    program = (
        SAVE + "resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))\nmodel.save(sys.argv[1])"
    )
    child = subprocess.run([sys.executable, "-c", program, source], capture_output=True, text=True)
    assert "SaveError: Cannot save" in child.stderr
    assert contents(source.parent) == before


def test_weights_left_by_a_killed_process_are_cleared(source, tmp_path):
    environment = os.environ | {"TMPDIR": str(temporary := tmp_path / "tmp")}
    temporary.mkdir()
    subprocess.run(
        [sys.executable, "-c", SAVE + "os.kill(os.getpid(), 9)", source], env=environment
    )
    assert list(temporary.glob("*/*.bin"))
    subprocess.run([sys.executable, "-c", SAVE, source], env=environment, check=True)
    assert list(temporary.iterdir()) == []


def test_the_private_copy_is_shared_by_versions_and_goes_with_the_last(source):
    before = set(storage.private_folder().glob("*.bin"))
    edited = surgery.load(source).find("HardSwish").replace("Relu")
    edited.drift()
    [copy] = set(storage.private_folder().glob("*.bin")) - before
    del edited
    gc.collect()
    assert not copy.exists()


def test_permissions_are_kept(source):
    source.chmod(0o600)
    surgery.load(source).save(source)
    assert {stat.S_IMODE(path.stat().st_mode) for path in source.parent.iterdir()} == {0o600}


def test_storage_can_be_chosen(source, tmp_path):
    model = surgery.load(source)
    assert len(contents(model.save(tmp_path / "a/m.onnx", external_data=True).parent)) == 2
    assert len(contents(model.save(tmp_path / "a/m.onnx", external_data=False).parent)) == 1
    with pytest.raises(surgery.SaveError, match="Is a directory"):
        model.save(tmp_path / "a")


def test_large_weights_keep_their_place_and_encoding(tmp_path):
    model = proto("""g (bool c) => (float[600] y) {
        y = If(c) <then_branch = a () => (float[600] p) { p = Constant<value = float[1] {0}>() },
                   else_branch = b () => (float[600] q) { q = Identity(w) }>
    }""")
    then, otherwise = (attribute.g for attribute in model.graph.node[0].attribute)
    then.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(noise(600), "kept"))
    otherwise.initializer.append(
        onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, [600], noise(600))
    )
    loaded = surgery.load(model.SerializeToString())
    assert onnx.load(loaded.save(tmp_path / "m.onnx")) == model
    outside = surgery.load(loaded.save(tmp_path / "m.onnx", external_data=True))
    assert (tmp_path / "m.onnx").stat().st_size < 600
    np.testing.assert_array_equal([outside.weights["p"], outside.weights["w"]], [noise(600)] * 2)
    assert outside.drift(against=loaded).verdict == "identical"


def test_past_the_protobuf_limit_weights_go_outside_unasked(tmp_path, monkeypatch):
    model = surgery.load(proto(TEXT, WEIGHTS))
    expected = result(model)
    monkeypatch.setattr(saving, "PROTOBUF_LIMIT_BYTES", 20_000)
    assert result(model.save(tmp_path / "m.onnx")) == expected
    assert sorted(contents(tmp_path)) == ["m.onnx", "m.onnx.data"]
    with pytest.raises(surgery.SaveError, match=r"over 2 GB.*save\(\)"):
        model.to_onnx()


@pytest.mark.full
def test_a_real_model_over_2_gb_saves_with_external_data(tmp_path):
    side = 17_000
    text = TEXT.replace("64", str(side))
    huge = proto(text, dict.fromkeys(WEIGHTS, np.eye(side, dtype="f4")))
    path = surgery.load(huge).find("HardSwish").replace("Relu").save(tmp_path / "m.onnx")
    del huge
    assert_valid(path)
    x = noise(2, side)
    np.testing.assert_array_equal(plain_session(path).run(None, {"x": x})[0], x.clip(0))
    shutil.rmtree(tmp_path)
