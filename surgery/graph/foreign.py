"""Recognises the files that people take for ONNX models."""

import re

_FROM_TORCH = "Export it with torch.onnx.export."
_FROM_TENSORFLOW = "Convert it with tf2onnx."
_SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer, not the model itself. Run `git lfs pull`.",
    rb"PK\x03\x04.*(\.pkl|/data/)": f"a PyTorch checkpoint, not ONNX. {_FROM_TORCH}",
    rb"PK\x03\x04.*(metadata|config)\.json": f"a Keras model, not ONNX. {_FROM_TENSORFLOW}",
    rb"PK\x03\x04|\x1f\x8b": "an archive, not ONNX. Unpack it, or export a PyTorch file to ONNX.",
    rb"\x80[\x02-\x05]": f"a pickle, such as a PyTorch checkpoint, not ONNX. {_FROM_TORCH}",
    rb'....\0\0\0\0\{"': f"a safetensors file, which holds no graph. {_FROM_TORCH}",
    rb"\x89HDF": f"a Keras or TensorFlow HDF5 file, not ONNX. {_FROM_TENSORFLOW}",
    rb"....TFL3": f"a TensorFlow Lite model, not ONNX. {_FROM_TENSORFLOW}",
    rb"\x08\x01\x12": f"a TensorFlow SavedModel, not ONNX. {_FROM_TENSORFLOW}",
    rb"\n.{1,5}\n.*\x12.(Placeholder|Const|NoOp)": f"a TensorFlow graph. {_FROM_TENSORFLOW}",
    rb"....ORTM": "in onnxruntime's own .ort format. Load the .onnx file that it was made from.",
    rb"\s*<(?i:!doctype|html)": "a web page, not a model. Download the raw file.",
}


def explain_foreign_file(head: bytes) -> str | None:
    """Given a file's first bytes, finish the sentence "This file is", if it is known not ONNX."""
    matches = (text for pattern, text in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL))
    return next(matches, None)
