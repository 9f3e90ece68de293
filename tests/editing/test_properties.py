import numpy as np
from hypothesis import given, settings
from support.models import assert_valid, noise, plain_session, replayed
from support.random_graphs import edit_sequences, graphs, versions

import surgery
from surgery.runtime.sessions import Session, part_of


@given(graphs(), edit_sequences)
@settings(max_examples=250)
def test_any_edits_give_valid_models_leave_parents_alone_and_replay(model, sequence):
    loaded = model.to_onnx()
    made = versions(model, sequence)
    for version in made:
        assert_valid(version)
        assert version.problems == []
    assert model.to_onnx() == loaded
    assert [v.to_onnx() for v in versions(model, sequence)] == [v.to_onnx() for v in made]
    assert replayed(made[-1]).to_onnx() == made[-1].to_onnx()


@given(graphs(), edit_sequences)
@settings(max_examples=150)
def test_the_saved_file_is_the_model_in_memory(model, sequence):
    """Files connect by name and versions by id. Shapes are inferred anew on one side only."""
    edited = versions(model, sequence)[-1]
    reloaded = surgery.load(edited.to_onnx())
    assert [(n.op, n.dtype, n.shape) for n in reloaded.nodes] == [
        (n.op, n.dtype, n.shape) for n in edited.nodes
    ]
    assert not reloaded.diff(edited).weights
    values = {"x": noise(2, 4), "z": noise(2, 4, seed=2), "flag": np.array(len(sequence) > 2)}
    main = edited._graph.main
    feed = {tensor: values[tensor.name] for tensor, _ in main.feeds}
    in_memory = Session(part_of(edited._graph, [t for t, _ in main.outputs])).run(
        {t.id: x for t, x in feed.items()}
    )
    from_file = plain_session(edited).run(None, {t.name: x for t, x in feed.items()})
    np.testing.assert_array_equal(in_memory, from_file)


@given(graphs())
def test_a_model_does_not_differ_from_its_own_file(model):
    assert not surgery.load(model.to_onnx()).diff(model)
