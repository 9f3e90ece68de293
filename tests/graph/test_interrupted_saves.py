import errno
import functools
import itertools
import os
import shutil
import signal

import onnx
import pytest
from support.models import load, noise, plain_session
from support.processes import exit_code, fork, fork_until, was_killed_at
from support.two_layers import changed, contents, result, saved_result, two_layers

import surgery
from surgery.graph import saving
from surgery.graph.staging import atomic_folder

OLD = surgery.load(two_layers())
# Its graph and its weights both differ, so any mix of the two models' files shows.
NEW = changed(OLD).find("HardSwish").replace("Relu")
THIRD = changed(OLD, 3).find("HardSwish").replace("Tanh")
NAMES = {result(OLD): "old", result(NEW): "new", result(THIRD): "third"}
_NO_SUCH_STEP = 3
USERS_FILES = ["m.onnx.20240101.data", "m.onnx.deadbeef.tmp", "notes.data"]


def saver(model, path, external_data=True):
    return functools.partial(model.save, path, external_data=external_data)


def listing(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize(
    ("was_outside", "goes_outside"), [(True, True), (True, False), (False, True), (False, False)]
)
def test_a_kill_at_any_step_leaves_one_model_and_the_next_save_tidies(
    tmp_path, was_outside, goes_outside
):
    seen = []
    for step in itertools.count():
        path = OLD.save(tmp_path / str(step) / "m.onnx", external_data=was_outside)
        for name in USERS_FILES:
            path.with_name(name).write_text("mine")
        killed = was_killed_at(step, saver(NEW, path, goes_outside))
        seen.append(NAMES[saved_result(path)])
        assert {file.stat().st_nlink for file in path.parent.rglob("*") if file.is_file()} == {1}
        assert NAMES[saved_result(saver(THIRD, path)())] == "third"
        assert listing(path.parent) == sorted(["m.onnx", "m.onnx.data", *USERS_FILES])
        if not killed:
            break
    assert (seen[0], seen[-1]) == ("old", "new")
    assert seen == sorted(seen, reverse=True)


def test_kills_in_a_row_pile_nothing_up(tmp_path):
    path = saver(OLD, tmp_path / "m.onnx")()
    for step in itertools.count():
        killed = was_killed_at(step, saver(NEW if step % 2 else THIRD, path))
        assert saved_result(path) in NAMES
        assert len(listing(tmp_path)) <= 6
        if not killed:
            break
    assert listing(tmp_path) == ["m.onnx", "m.onnx.data"]


def test_what_a_killed_save_left_stays_if_a_model_uses_it(tmp_path):
    for step in itertools.count():
        path = saver(OLD, tmp_path / str(step) / "m.onnx")()
        killed = was_killed_at(step, saver(NEW, path))
        expected, backup = saved_result(path), shutil.copy(path, path.with_name("backup.onnx"))
        saver(THIRD, path)()
        assert saved_result(backup) == expected
        if not killed:
            break


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space")])
def test_an_error_at_any_step_leaves_one_model_and_says_which(tmp_path, error):
    raised = []

    def fail():
        raised.append(error)
        raise error

    def save(path):
        expected = ["new"]
        try:
            saver(NEW, path)()
        except surgery.SaveError:
            expected = ["old"]
        except KeyboardInterrupt:
            expected = ["old", "new"]
        if not raised:
            os._exit(_NO_SUCH_STEP)
        assert NAMES[saved_result(path)] in expected

    for step in itertools.count():
        path = saver(OLD, tmp_path / str(step) / "m.onnx")()
        code = exit_code(fork_until(step, functools.partial(save, path), fail))
        assert code in (0, _NO_SUCH_STEP)
        saver(THIRD, path)()
        assert listing(path.parent) == ["m.onnx", "m.onnx.data"]
        if code == _NO_SUCH_STEP:
            break


def test_a_save_leaves_alone_what_another_is_writing(tmp_path):
    path = saver(OLD, tmp_path / "m.onnx")()

    def pause_after_writing():
        write = saving._Save.write
        saving._Save.write = lambda save: (write(save), os.kill(os.getpid(), signal.SIGSTOP))
        saver(NEW, path)()

    os.waitpid(child := fork(pause_after_writing), os.WUNTRACED)
    try:
        assert NAMES[saved_result(saver(THIRD, path)())] == "third"
    finally:
        os.kill(child, signal.SIGCONT)
    assert (exit_code(child), NAMES[saved_result(path)]) == (0, "new")
    assert listing(tmp_path) == ["m.onnx", "m.onnx.data"]


def test_saves_that_race_for_one_path_leave_one_of_their_models(tmp_path):
    path = tmp_path / "m.onnx"
    for _ in range(5):
        children = [
            fork(lambda model=model: [saver(model, path)() for _ in range(5)])
            for model in (OLD, NEW, THIRD)
        ]
        assert list(map(exit_code, children)) == [0, 0, 0]
        assert saved_result(path) in NAMES
        assert listing(tmp_path) == ["m.onnx", "m.onnx.data"]


def test_without_room_for_a_stand_in_the_data_gets_another_name(tmp_path, monkeypatch):
    path, write_file = saver(OLD, tmp_path / "m.onnx")(), saving.write_file

    def write_all_but_the_copy(file, *arguments, **options):
        if file.name == "copy":
            raise OSError(errno.ENOSPC, "No space")
        write_file(file, *arguments, **options)

    monkeypatch.setattr(saving, "write_file", write_all_but_the_copy)
    assert NAMES[saved_result(saver(NEW, path)())] == "new"
    assert len(listing(tmp_path)) == 2


def test_data_that_is_unchanged_is_not_written_again(tmp_path):
    path, edited = saver(OLD, tmp_path / "m.onnx")(), OLD.find("HardSwish").replace("Relu")
    before = (tmp_path / "m.onnx.data").stat()
    assert saved_result(saver(edited, path)()) == result(edited)
    assert os.path.samestat(before, (tmp_path / "m.onnx.data").stat())


def test_saving_mends_data_that_has_a_second_hard_link(tmp_path):
    path = saver(OLD, tmp_path / "m.onnx")()
    (tmp_path / "twin").hardlink_to(tmp_path / "m.onnx.data")
    assert NAMES[saved_result(saver(OLD, path)())] == "old"
    assert (tmp_path / "m.onnx.data").stat().st_nlink == 1


def test_a_users_file_with_the_usual_name_is_kept(tmp_path):
    (tmp_path / "m.onnx.data").write_text("mine")
    for model in (OLD, NEW):
        assert saved_result(saver(model, tmp_path / "m.onnx")()) == result(model)
    assert (contents(tmp_path)["m.onnx.data"], len(listing(tmp_path))) == (b"mine", 3)


def test_data_is_kept_for_a_model_that_spells_its_location_with_a_dot(tmp_path):
    path = saver(OLD, tmp_path / "m.onnx")()
    other = onnx.load(path, load_external_data=False)
    for weight in other.graph.initializer:
        weight.external_data[0].value = "./m.onnx.data"
    (tmp_path / "other.onnx").write_bytes(other.SerializeToString())
    saver(NEW, path)()
    assert NAMES[result(tmp_path / "other.onnx")] == "old"


def test_a_link_to_the_model_does_not_count_as_another_model(tmp_path):
    path = saver(OLD, tmp_path / "m.onnx")()
    (tmp_path / "latest.onnx").symlink_to(path)
    saver(NEW, path)()
    assert listing(tmp_path) == ["latest.onnx", "m.onnx", "m.onnx.data"]


@pytest.fixture(scope="module")
def split():
    text = "g (float[1,4,8,8] x) => (float[1,4,8,8] y) { a = Relu(x) y = HardSwish(a) }"
    return load(text).split("tidl-9.2")


@pytest.mark.parametrize("exists", [False, True])
def test_a_killed_split_is_whole_or_absent_and_can_be_retried(split, tmp_path, exists):
    whole = contents(split.save(tmp_path / "whole"))
    assert len(whole) == 4
    plain_session(tmp_path / "whole/part1_cpu.onnx").run(None, {"a": noise(1, 4, 8, 8)})
    for step in itertools.count():
        folder = tmp_path / str(step) / "parts"
        (folder if exists else folder.parent).mkdir(parents=True)
        killed = was_killed_at(step, functools.partial(split.save, folder))
        if not any(folder.glob("*")):
            split.save(folder)
            assert listing(folder.parent) == ["parts"]
        assert contents(folder) == whole
        if not killed:
            break


def test_a_split_killed_in_the_working_directory_can_be_retried(split, tmp_path, monkeypatch):
    whole = contents(split.save(tmp_path / "whole"))
    for step in itertools.count():
        (folder := tmp_path / str(step)).mkdir()
        monkeypatch.chdir(folder)
        killed = was_killed_at(step, lambda: split.save("."))
        if not set(whole) <= set(listing(folder)):
            split.save(".")
            assert listing(folder) == sorted(whole)
        assert folder.samefile(".")
        assert {name: (folder / name).read_bytes() for name in whole} == whole
        if not killed:
            break


def test_a_folder_that_fails_leaves_nothing_and_is_named_in_the_error(tmp_path):
    def fill():
        with atomic_folder(tmp_path / "out", "values") as staged:
            OLD.save(staged / "first.onnx")
            OLD.save(staged / ("long" * 100))

    with pytest.raises(surgery.SaveError, match=r"Cannot write values to '.*/out': File name too"):
        fill()
    assert listing(tmp_path) == []


def test_a_folder_that_is_filled_in_the_meantime_is_not_replaced(tmp_path):
    def fill():
        with atomic_folder(tmp_path / "out", "values") as staged:
            OLD.save(staged / "m.onnx")
            NEW.save(tmp_path / "out/m.onnx")

    with pytest.raises(surgery.SaveError, match="not empty"):
        fill()
    assert NAMES[result(tmp_path / "out/m.onnx")] == "new"


def test_a_link_to_an_empty_folder_stays_a_link(split, tmp_path):
    (tmp_path / "real").mkdir(mode=0o750)
    (tmp_path / "link").symlink_to("real")
    split.save(tmp_path / "link")
    assert (tmp_path / "real/parts.json").exists()
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o750
