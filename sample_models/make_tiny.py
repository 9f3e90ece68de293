"""Write the `tiny` sample: five nodes, with one HardSwish between layers that TIDL supports.

python sample_models/make_tiny.py
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

TEXT = """
<ir_version: 8, opset_import: ["": 18], producer_name: "onnx-surgery">
tiny (float[1,1,28,28] image) => (float[1,16,14,14] features) {
    [conv1] convolved = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(image, w1, b1)
    [pool] pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(convolved)
    [act] activated = HardSwish(pooled)
    [conv2] mixed = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(activated, w2, b2)
    [relu] features = Relu(mixed)
}
"""
SHAPES = {"w1": (8, 1, 3, 3), "b1": (8,), "w2": (16, 8, 3, 3), "b2": (16,)}


def build() -> onnx.ModelProto:
    model, generator = parser.parse_model(TEXT), np.random.default_rng(0)
    for name, shape in SHAPES.items():
        values = generator.normal(0, 0.3, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


if __name__ == "__main__":
    onnx.save(build(), Path(__file__).with_name("tiny.onnx"))
