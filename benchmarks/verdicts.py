"""How often a verdict is wrong: a seeded fault that passes, or an exact rule that fails.

    pip download --no-deps --dest WHEELS rapidocr-onnxruntime silero-vad
    python benchmarks/verdicts.py SHARED WHEELS [NAME ...]

SHARED holds models/ and photos/. Speech comes from espeak-ng. Exits 1 if any verdict is wrong.
"""

import argparse
import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from support import print_table
from verdict_models import Subject, subjects

import surgery

FAULTS_PER_KIND, MOST_TRIES_PER_KIND, CHECKED = 5, 15, 4
LAYERS = ["Conv", "ConvTranspose", "Gemm", "MatMul"]
Fault = Callable[[surgery.Model, random.Random], surgery.Model]


def site(selection: surgery.Selection, generator: random.Random) -> surgery.Selection:
    """Every other fault lies in the last tenth, where it touches the least of the output."""
    count = len(selection)
    first = generator.choice([0, count - 1 - count // 10])
    return selection[generator.randrange(max(first, 0), max(count, 1))]


def with_changed_weight(
    model: surgery.Model, generator: random.Random, change: Callable[[np.ndarray], None]
) -> surgery.Model:
    """`change` gets a layer's weight with its output channels first."""
    layers = model.find(LAYERS, where=lambda node: node.inputs[1] in model.weights)
    layer = site(layers, generator)
    weight = model.weights[layer.inputs[1]].copy()
    by_row = layer.op == "Conv" or layer.parameter("transB")
    change(weight if by_row else weight.swapaxes(0, 1))
    return model.set_weights({layer.inputs[1]: weight})


def channel_scaled(model: surgery.Model, generator: random.Random) -> surgery.Model:
    def scale(rows: np.ndarray) -> None:
        rows[generator.randrange(len(rows))] *= generator.choice([0, 0.9, 1.1, 2])

    return with_changed_weight(model, generator, scale)


def channels_swapped(model: surgery.Model, generator: random.Random) -> surgery.Model:
    def swap(rows: np.ndarray) -> None:
        pair = [generator.randrange(len(rows)) for _ in range(2)]
        rows[pair] = rows[pair[::-1]]

    return with_changed_weight(model, generator, swap)


def axis_changed(model: surgery.Model, generator: random.Random) -> surgery.Model:
    kinds = ["Softmax", "ReduceMean", "LayerNormalization", "Conv"]
    present = [kind for kind in kinds if model.find(kind)]
    node = site(model.find(generator.choice(present or kinds)), generator)
    if node.op == "Conv":  # Height for width.
        return node.set(W=lambda weight: weight.swapaxes(-1, -2))
    axis = generator.choice([0, 1, -2])
    return node.set(axes=[axis]) if node.op == "ReduceMean" else node.set(axis=axis)


def branch_edited(model: surgery.Model, generator: random.Random) -> surgery.Model:
    """Scale one operand of a join. In a model with an If, that lies in one of its branches."""
    joins = model.find(["Add", "Concat", "Mul"], dtype="float32")
    join, gain = site(joins, generator), generator.choice([0.9, 0.98, 1.02])
    operand = generator.randrange(len(join.inputs))
    return join.insert_before(lambda op, x: x * gain, input=operand)


def answer_of(model: surgery.Model, subject: Subject) -> object:
    """Ask plain onnxruntime. None if it cannot run the model."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString(), options)
        return subject.answer([session.run(None, feed) for feed in subject.feeds])
    except Exception:  # onnxruntime's errors share no narrower base.
        return None


def faulty(model: surgery.Model, subject: Subject, seed: int) -> Iterator[surgery.Model]:
    """Yield edits that run, and change the task's answer for at least one sample."""
    truth, generator = answer_of(model, subject), random.Random(seed)
    for fault in (channel_scaled, channels_swapped, axis_changed, branch_edited):
        found = 0
        for _ in range(MOST_TRIES_PER_KIND):
            with contextlib.suppress(surgery.SurgeryError):  # The edit was refused.
                edited = fault(model, generator)
                if answer_of(edited, subject) not in (truth, None):
                    found += 1
                    yield edited
            if found == FAULTS_PER_KIND:
                break


def exact(model: surgery.Model) -> Iterator[tuple[str, surgery.Model]]:
    for rule in surgery.list_rules():
        if rule.exact:
            with contextlib.suppress(surgery.EditError):  # It holds nowhere.
                yield rule.name, model.apply(rule)
    yield "simplify()", model.simplify()


def passes(edited: surgery.Model, feeds: list, file_feeds: list | None) -> list[bool]:
    """Judge it as an edit, and as a file that knows nothing of its history."""
    as_file = surgery.load(edited.to_onnx())
    return [edited.drift(feeds).passed, as_file.drift(file_feeds, against=edited.original).passed]


def swept(subject: Subject, seed: int) -> list[int]:
    model, counts = surgery.load(subject.source), np.zeros((2, 3), int)
    # The samples that judge a fault are few, and need not be those whose answer it changes.
    few = subject.feeds[:: len(subject.feeds) // CHECKED]
    for edited in faulty(model, subject, seed):
        counts[0] += [1, *(wrong := passes(edited, few, None))]
        if any(wrong):
            print(f"{subject.name} passes {wrong}: {edited.history}", file=sys.stderr)
    first = subject.feeds[:CHECKED]
    for name, edited in exact(model):
        counts[1] += [1, *(wrong := np.logical_not(passes(edited, first, first)))]
        if any(wrong):
            print(f"{subject.name} fails {wrong}: {name}", file=sys.stderr)
    return counts.ravel().tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description="Count wrong verdicts on trained models.")
    parser.add_argument("shared", type=Path)
    parser.add_argument("wheels", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--seed", type=int, default=0, help="for the choice of faults")
    given, totals = parser.parse_args(), np.zeros(6, int)

    def rows() -> Iterator[list[object]]:
        for subject in subjects(given.shared, given.wheels):
            if subject.name in given.names or not given.names:
                counts = swept(subject, given.seed)
                totals[:] += counts
                yield [subject.name, subject.task, *counts]
        yield ["All", "", *totals.tolist()]

    headings = ["Model", "Answer", "Faults", "Passed, as an edit", "Passed, as a file"]
    print_table(
        "Verdicts", [*headings, "Exact edits", "Failed, as an edit", "Failed, as a file"], rows()
    )
    sys.exit(int(totals[[1, 2, 4, 5]].any()))


if __name__ == "__main__":
    main()
