"""Hypothesis strategies for small valid graphs, and for edits of them."""

import numpy as np
from hypothesis import note
from hypothesis import strategies as st

import surgery
from support.models import proto

UNARY = ["Relu", "Neg", "HardSwish", "Sigmoid", "Identity", "Tanh", "Abs"]
BINARY = ["Add", "Mul", "Max", "Sub"]


@st.composite
def graphs(draw, most=10):
    """Every tensor is float[2,4]. Weights are shared, and bodies read tensors from outside."""
    tensors, lines = ["x", "z"], []
    for at in range(draw(st.integers(1, most))):
        a, b = (draw(st.sampled_from(tensors[-3:] + tensors)) for _ in range(2))
        unary, binary = draw(st.sampled_from(UNARY)), draw(st.sampled_from(BINARY))
        then = f"then_branch = p () => (float[2,4] u) {{ u = {unary}({a}) }}"
        otherwise = f"else_branch = q () => (float[2,4] u) {{ v = Neg({b}) u = Add(v, bias) }}"
        step = f"d = Identity(c) m = Max(s, {b}) n = {unary}(m)"
        body = f"body = r (int64 i, bool c, float[2,4] s) => (bool d, float[2,4] n) {{ {step} }}"
        forms = [f"{unary}({a})"] * 4 + [f"{binary}({a}, {b})"] * 2
        forms += [f"MatMul({a}, w)", f"{binary}(bias, {a})", f"local.Block({a})"]
        forms += [f"If(flag) <{then}, {otherwise}>", f'Loop(twice, "", {a}) <{body}>']
        name = draw(st.sampled_from(["", f"[node{at}] "]))
        lines.append(f"{name}t{at} = {draw(st.sampled_from(forms))}")
        tensors.append(f"t{at}")
    outputs = sorted({tensors[-1], draw(st.sampled_from(tensors[2:]))})
    listed = ", ".join(f"float[2,4] {name}" for name in outputs)
    text = f"""g (float[2,4] x, float[2,4] z, bool flag) => ({listed}) {{ {" ".join(lines)} }}
        <domain: "local", opset_import: ["": 17]>
        Block (a) => (b) {{ h = HardSwish(a) b = Mul(h, a) }}"""
    note(text)
    weights = {"w": (4, 4), "bias": (4,), "twice": np.array(2)}
    return surgery.load(proto(text, weights, domains={"local": 1}))


def _some(model, pick):
    found = model.find(UNARY + BINARY, dtype="float32")
    return found[pick % max(len(found), 1) :: 1 + pick % 3]


def _tensor(model, pick):
    floats = [node.outputs[0] for node in model.nodes if node.dtype == "float32"]
    return floats[pick % len(floats)]


EDITS = [
    lambda model, pick: _some(model, pick).replace(UNARY[pick % len(UNARY)], inputs=[-1]),
    lambda model, pick: _some(model, pick).replace(
        lambda op, x: x * op.Tanh(x + pick), inputs=[-1]
    ),
    lambda model, pick: _some(model, pick).replace(lambda op, x: x, inputs=[-1]),
    lambda model, pick: _some(model, pick).remove(keep=-1),
    lambda model, pick: _some(model, pick).insert_after(lambda op, x: op.Clip(x, -pick, 1)),
    lambda model, pick: _some(model, pick).insert_before("Elu", input=-1, alpha=pick / 7),
    lambda model, pick: _some(model, pick)[0].rewire({-1: _tensor(model, pick)}),
    lambda model, pick: model.find("HardSwish").replace(
        lambda op, x: x * op.HardSigmoid(x, alpha=1 / 6)
    ),
    lambda model, pick: model.match(lambda op, a, b: op.Relu(a + b)).replace("Max"),
    lambda model, pick: model.find("MatMul")[:1].set(B=lambda weight: weight * pick),
    lambda model, pick: model.rename({_tensor(model, pick): "uvmnsh"[pick % 6]}),
    lambda model, pick: model.add_outputs(_tensor(model, pick)),
    lambda model, pick: model.extract(outputs=_tensor(model, pick)),
    lambda model, pick: model.to_opset([13, 16, 21][pick % 3]),
    lambda model, pick: model.graphsurgeon(lambda graph: graph.cleanup()),
]
edit_sequences = st.lists(
    st.tuples(st.integers(0, len(EDITS) - 1), st.integers(0, 30)), min_size=1, max_size=6
)


def versions(model, sequence):
    """Apply the edits that are not refused, and return every version."""
    made = [model]
    for which, pick in sequence:
        try:
            made.append(EDITS[which](made[-1], pick))
        except surgery.SurgeryError:
            continue
    return made
