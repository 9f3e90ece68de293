import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.two_layers import X, result, saved_result, two_layers

import surgery
from surgery.children import Child, ChildError
from surgery.graph import storage
from surgery.views import layout


def removing(pattern, remove=Path.unlink):
    def clean(temporary):
        found = list(temporary.glob(pattern))
        assert found
        for path in found:
            remove(path)

    return clean


CLEANERS = {
    "TMPDIR itself": shutil.rmtree,
    "folders": removing("*", shutil.rmtree),
    "weights": removing("*/*.bin"),
    "locks": removing("*/lock"),
}


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """A TMPDIR that only this test uses."""
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(storage, "_folder", None)
    monkeypatch.setattr(layout, "_idle", [])
    return folder


@pytest.mark.parametrize("cleaner", CLEANERS)
def test_a_kernel_runs_draws_and_saves_after_a_cleaner(temporary, tmp_path, cleaner):
    model = surgery.load(two_layers(), samples=iter([X]))
    model.drift()
    layout.warm_up()
    edited = model.find("HardSwish").replace("Relu")
    expected = result(edited)
    CLEANERS[cleaner](temporary)
    found = np.ravel(edited.values("y"))
    np.testing.assert_allclose(found, np.frombuffer(expected, "f4"), rtol=1e-5)
    assert "Relu" in edited.to_svg()
    assert saved_result(edited.save(tmp_path / "m.onnx")) == expected
    assert len(surgery.Samples(iter([X, X]))) == 2


def test_a_compiler_runs_after_a_cleaner(temporary):
    model = surgery.load(two_layers())
    shutil.rmtree(temporary)
    assert model.drift([X], provider="cpu").verdict == "identical"


def test_a_childs_last_words_outlast_its_folder(temporary, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import pickle, sys\n"
        "pickle.load(sys.stdin.buffer)\n"
        "pickle.dump('ready', sys.stdout.buffer); sys.stdout.flush()\n"
        "pickle.load(sys.stdin.buffer); sys.exit('out of cheese')"
    )
    child = Child(script)
    assert child.exchange(None, 60) == "ready"
    shutil.rmtree(temporary)
    with pytest.raises(ChildError, match="out of cheese"):
        child.exchange(None, 60)


def test_threads_agree_on_one_private_folder(temporary):
    start = threading.Barrier(8)

    def ask(_):
        start.wait()
        return storage.private_folder()

    with ThreadPoolExecutor(8) as pool:
        for _ in range(10):
            assert set(pool.map(ask, range(8))) == set(temporary.iterdir())
            [folder] = temporary.iterdir()
            shutil.rmtree(folder)
