import copy
import itertools
import multiprocessing
import pickle
import threading

import numpy as np
import pytest
from PIL import Image
from support.models import exact_hardswish, load, noise, replayed, run
from support.processes import exit_code, fork, run_program
from support.two_layers import X, changed, result, two_layers

import surgery
from surgery.graph import pickles, structure


def copied(value, protocol=None):
    return pickle.loads(pickle.dumps(value, protocol))


def made_in_a_fork(make, path):
    assert exit_code(fork(lambda: path.write_bytes(pickle.dumps(make())))) == 0
    return pickle.loads(path.read_bytes())


def ids(model):
    main = model._graph.main
    return [record.id for record in (*main.nodes, *main.defined())]


@pytest.fixture
def model():
    return surgery.load(two_layers(), target="tidl-9.2", samples=[X])


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_copy_has_the_graph_history_target_and_samples(model, protocol):
    slope = np.float32(0.5)
    edited = changed(model).find("HardSwish").replace(lambda op, x: op.Relu(x) * slope)
    edited = edited.normalize_input(mean=0.5, std=2)
    twin = copied(edited, protocol)
    assert (result(twin), result(twin.original)) == (result(edited), result(two_layers()))
    assert twin.drift().to_json() == edited.drift().to_json()
    assert str(twin.diff(twin.original)) == str(edited.diff(model))
    assert str(twin.offload()) == str(edited.offload())
    assert twin.to_script() == edited.to_script()
    assert result(replayed(twin)) == result(edited)


def test_every_awkward_model_comes_back_as_it_was(awkward):
    for path in awkward.values():
        try:
            model = surgery.load(path)
        except surgery.LoadError:
            continue
        assert copied(model).to_onnx() == model.to_onnx()


def test_a_copy_is_still_related_to_the_model_that_it_came_from(model):
    twin = copied(model).rename({"x": "input"}).normalize_input(mean=3, std=2)
    assert twin.drift(against=model).passed
    assert twin.diff(model).renamed == twin.diff(twin.original).renamed


@pytest.mark.parametrize("kind", ["array", "dict", "generator", "slice", "pictures"])
def test_samples_of_every_kind_travel(kind, tmp_path):
    rows = noise(4, 3, 8, 8)
    for number in range(4):
        Image.new("RGB", (9, 9), (number * 50, 0, 0)).save(tmp_path / f"{number}.png")
    samples = {
        "array": surgery.Samples(rows, labels=[0, 1, 2, 1]),
        "dict": {"x": rows},
        "generator": ((row[None], [1]) for row in rows),
        "slice": surgery.Samples(iter(rows))[1::2],
        "pictures": surgery.images(tmp_path),
    }[kind]
    model = load("g (float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Neg(x) }").using(samples=samples)
    twin = copied(model)
    np.testing.assert_array_equal(twin.values("y"), model.values("y"))
    np.testing.assert_array_equal(twin.samples.labels, model.samples.labels)


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model.fit(),
        lambda model: model.simplify(),
        lambda model: model.to_precision("int8"),
        lambda model: model.find("HardSwish")[-1].replace("Relu").heal(),
    ],
    ids=["fit", "simplify", "to_precision", "heal"],
)
def test_reports_travel(fashion, edit):
    edited = edit(fashion.using(samples=fashion.samples[:16]))
    twin = copied(edited)
    assert str(twin.report) == str(edited.report)
    assert twin.report._repr_html_() == edited.report._repr_html_()
    assert twin.to_onnx() == edited.to_onnx()


def test_a_long_history_needs_no_deep_recursion():
    model = first = load("g (float[2] x) => (float[2] y) { [n0] y = Neg(x) }")
    for number in range(1200):
        model = model.rename({f"n{number}": f"n{number + 1}"})
    twin = copied(model)
    assert (len(twin.history), twin.nodes[0].name) == (1200, "n1200")
    assert twin.original.to_onnx() == first.to_onnx()


def test_shared_weights_and_samples_are_stored_once():
    weight, samples = noise(500, 500), noise(500, 500)
    text = "g (float[1,500] x) => (float[1,500] y) { a = MatMul(x, w) y = Relu(a) }"
    model = load(text, {"w": weight}).using(samples=samples)
    versions = [model.find("Relu").replace(op) for op in ("Tanh", "Neg", "Abs")]
    assert len(pickle.dumps([model, *versions])) < 1.1 * (weight.nbytes + samples.nbytes)


def test_weights_stay_read_only():
    model = load("g (float[2] x) => (float[2] y) { y = Add(x, w) }", {"w": (2,)})
    assert not model.weights["w"].flags.writeable
    assert not copied(model).weights["w"].flags.writeable


def test_edits_in_different_processes_never_share_ids(model, tmp_path):
    def edit(op):
        return lambda: model.find("HardSwish").replace(lambda o, x: getattr(o, op)(o.Neg(x)))

    versions = [made_in_a_fork(edit(op), tmp_path / op) for op in ("Relu", "Tanh")]
    versions.append(edit("Abs")())
    new = [key for version in versions for key in set(ids(version)) - set(ids(model))]
    assert len(new) == len(set(new)) > 3
    assert max(new) < 2**53
    assert versions[0].drift(against=versions[1]).first_divergence.op == "Relu"


def test_a_file_is_read_and_edited_later_without_the_source_of_its_lambdas(tmp_path):
    (tmp_path / "first.py").write_text(
        "import pickle, surgery\n"
        "from support.two_layers import two_layers\n"
        "model = surgery.load(two_layers()).find('HardSwish').replace(lambda op, x: op.Abs(x))\n"
        "with open('model.pickle', 'wb') as file: pickle.dump(model, file)"
    )
    run_program("import runpy; runpy.run_path('first.py', run_name='__main__')", tmp_path)
    (tmp_path / "first.py").write_text("# Rewritten since.\n")
    program = """
        import pathlib, pickle
        model = pickle.loads(pathlib.Path("model.pickle").read_bytes())
        print("lambda op, x: op.Abs(x)" in model.to_script())
        for _ in range(10):
            model = model.find("Abs").insert_after("Neg")
        print(len({node.id for node in model.nodes}), model.drift().verdict)
        model.save("m.onnx")
    """
    assert run_program(program, tmp_path) == "True\n13 drifted\n"
    assert result(tmp_path / "m.onnx") == result(
        surgery.load(two_layers()).find("HardSwish").replace("Abs")
    )


def test_a_spawned_worker_takes_a_model_and_returns_one(tiny):
    exact = tiny.find("HardSwish").replace(exact_hardswish)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        older = pool.apply(surgery.Model.to_opset, (exact, 13))
    assert (older.opset, len(older.history), older.drift(against=tiny).passed) == (13, 2, True)
    feed = {tiny.inputs[0].name: tiny.samples[0][None]}
    np.testing.assert_allclose(run(older, **feed), run(tiny, **feed), atol=1e-5)


def test_what_cannot_be_pickled_is_named_with_a_way_out(model):
    lock = threading.Lock()
    edited = model.find("HardSwish").replace(lambda op, x: op.Relu(x) if lock else x)
    with pytest.raises(surgery.SaveError, match=r"_thread.lock.*function of an edit.*save\(\)"):
        pickle.dumps(edited)


def test_a_pickle_of_another_release_is_refused(model, monkeypatch):
    monkeypatch.setattr(pickles, "_this_release", lambda: "surgery 0.0.1")
    pickled = pickle.dumps(model)
    monkeypatch.undo()
    with pytest.raises(surgery.LoadError, match=r"is from surgery 0.0.1.*save\(\)"):
        pickle.loads(pickled)


def test_a_shallow_copy_is_no_pickle(model):
    assert copy.copy(model).samples is model.samples


def test_unrelated_models_that_share_ids_compare_as_if_they_did_not(monkeypatch):
    """Two processes that each load a model both count from 1."""
    texts = [
        "g (float[4] a, float[4] b) => (float[4] y) { p = Neg(a) q = Abs(b) y = Sub(p, q) }",
        "g (float[4] b, float[4] a) => (float[4] y) { q = Relu(b) p = Neg(a) y = Sub(p, q) }",
    ]

    def findings(first, second):
        drift = second.drift([{"a": noise(4), "b": noise(4, seed=2)}], against=first)
        return drift.to_json(), str(drift.layers), str(second.diff(first))

    def loaded_in_a_new_process(text):
        with monkeypatch.context() as patch:
            patch.setattr(structure, "_ids", itertools.count(1))
            return load(text)

    first, second = map(loaded_in_a_new_process, texts)
    assert set(ids(first)) == set(ids(second))
    assert findings(first, copied(second)) == findings(*map(load, texts))
