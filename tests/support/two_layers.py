"""A small model whose weights are large enough to be kept in files."""

import onnx

from support.models import noise, plain_session, proto

X = noise(2, 64)
TEXT = """g (float[2,64] x) => (float[2,64] y) {
    a = MatMul(x, w0)  h = HardSwish(a)  y = MatMul(h, w1)
}"""
WEIGHTS = {"w0": (64, 64), "w1": (64, 64)}


def two_layers():
    return proto(TEXT, WEIGHTS)


def result(model):
    """What plain onnxruntime computes."""
    return plain_session(model).run(None, {"x": X})[0].tobytes()


def saved_result(path):
    """The same for a file, which plain onnx must open too."""
    assert result(onnx.load(path)) == result(path)
    return result(path)


def changed(model, factor=2):
    return model.set_weights({"w0": lambda weight: weight * factor})


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
