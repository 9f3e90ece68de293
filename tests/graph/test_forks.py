import gc
import os
import threading

import numpy as np
import onnxruntime
import pytest
from support.models import noise
from support.processes import exit_code, fork, run_program
from support.two_layers import X, changed, result, saved_result, two_layers
from tqdm.auto import tqdm

import surgery
from surgery.graph import index, lineage, storage
from surgery.runtime import evaluation, segments
from surgery.views import layout


def test_forked_workers_read_the_right_weights_and_streamed_samples():
    rows, expected = noise(50, 2, 64), two_layers()
    model = surgery.load(expected, samples=(row for row in rows))

    def read():
        for _ in range(60):
            assert model.to_onnx() == expected
            np.testing.assert_array_equal(list(model.samples), rows)

    assert list(map(exit_code, [fork(read) for _ in range(3)])) == [0, 0, 0]


def test_a_stream_that_forks_is_spooled_once(tmp_path):
    program = """
        import os, sys, numpy as np, surgery
        def stream():
            for number in range(3):
                yield np.full(2, number)
                if not os.fork():
                    sys.exit()
                os.wait()
        print([int(sample[0]) for sample in surgery.Samples(stream())])
    """
    assert run_program(program, tmp_path) == "[0, 1, 2]\n"


def test_a_child_is_not_held_up_by_locks_of_the_parents_threads(tmp_path):
    model = surgery.load(two_layers(), samples=[X])
    edited = model.find("HardSwish").replace("Relu")
    edited.drift()
    workspace = segments.workspace_of(model._version)
    locks = [storage._spilling, storage._folder_lock, lineage._using, index.index_of._lock]
    locks += [evaluation.CACHE._lock, layout._lock, tqdm.get_lock(), workspace._lock]
    locks += [segment._lock for segment in workspace._segments.values()]
    locks += [member.lock for member in vars(index.Index).values() if hasattr(member, "lock")]
    held, forked = threading.Event(), threading.Event()

    def hold():
        for lock in locks:
            lock.acquire()
        held.set()
        forked.wait()
        for lock in locks:
            lock.release()

    def work():
        assert changed(edited).drift([X + 1]).verdict == "drifted"
        assert "<svg" in surgery.load(edited.save(tmp_path / "m.onnx")).to_svg()

    threading.Thread(target=hold).start()
    held.wait()
    child = fork(work)
    forked.set()
    assert exit_code(child) == 0
    assert saved_result(tmp_path / "m.onnx") == result(edited)


def test_a_fork_waits_until_no_thread_is_inside_onnxruntime(monkeypatch):
    entered, running, run = threading.Event(), [], onnxruntime.InferenceSession.run

    def slow_run(session, *arguments):
        running.append(session)
        entered.set()
        threading.Event().wait(0.2)
        running.pop()
        return run(session, *arguments)

    def check():
        assert not running

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", slow_run)
    thread = threading.Thread(target=surgery.load(two_layers()).values, args=("y", [X]))
    thread.start()
    entered.wait()
    code = exit_code(fork(check))
    thread.join()
    assert code == 0


def test_a_child_runs_a_model_that_its_parent_has_dropped():
    models, (wait, go) = [surgery.load(two_layers())], os.pipe()
    expected = np.frombuffer(result(two_layers()), "f4")

    def work():
        os.read(wait, 1)
        np.testing.assert_allclose(np.ravel(models[0].values("y", [X])), expected, rtol=1e-5)

    child = fork(work)
    models.clear()
    gc.collect()
    os.write(go, b"!")
    assert exit_code(child) == 0
    os.close(wait)
    os.close(go)


def test_parent_and_child_outlive_each_other_and_leave_nothing(tmp_path):
    program = """
        import os, sys, surgery
        from pathlib import Path
        from support.two_layers import changed, two_layers
        def work(op):
            edited = model.find("HardSwish").replace(op)
            print(edited.drift().verdict, op in edited.to_svg(), flush=True)
        model = surgery.load(two_layers())
        work("Relu")
        files = set(Path("tmp").rglob("*"))
        if not os.fork():
            work("Tanh")
            sys.exit()
        os.wait()
        print(files == set(Path("tmp").rglob("*")))
        work("Neg")
        parent_lives, held_by_parent = os.pipe()
        if not os.fork():
            os.close(held_by_parent)
            os.read(parent_lives, 1)
            work("Abs")
    """
    lines = run_program(program, tmp_path).splitlines()
    assert lines == ["drifted True", "drifted True", "True", "drifted True", "drifted True"]
    assert list((tmp_path / "tmp").iterdir()) == []


def test_common_work_starts_no_import_that_a_fork_could_cut_short(tmp_path):
    program = """
        import sys, surgery
        model = surgery.sample_model("tiny").using(samples=None)
        before = set(sys.modules)
        fitted = model.fit()
        fitted.drift().layers, fitted.save("m.onnx", external_data=True)
        print(sorted(set(sys.modules) - before))
    """
    assert run_program(program, tmp_path) == "[]\n"


@pytest.mark.full
def test_forks_amid_busy_threads_all_finish(fashion, tmp_path):
    stop = threading.Event()

    def work(name):
        edited = fashion.find("HardSwish")[0].replace("Relu")
        samples = np.random.default_rng().random((4, *fashion.samples[0].shape), "f4")
        assert edited.drift(samples).verdict == "drifted"
        surgery.load(edited.save(tmp_path / name, external_data=True))

    def keep_busy(name):
        while not stop.is_set():
            work(name)

    threads = [threading.Thread(target=keep_busy, args=(name,)) for name in "ab"]
    for thread in threads:
        thread.start()
    try:
        for _ in range(60):
            assert exit_code(fork(lambda: work("child"))) == 0
    finally:
        stop.set()
        for thread in threads:
            thread.join()
