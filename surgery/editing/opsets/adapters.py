"""The operators whose meaning, and not only whose form, differs between opsets.

An adapter adjusts the call and returns None, or returns what to compute in its place.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from surgery.editing.decomposed import CUBIC_GAIN, TANH_GAIN
from surgery.editing.opsets.call import Call
from surgery.editing.reshapes import constant_for, reshaped_exactly
from surgery.errors import EditError


def _softmax(call: Call) -> Any:
    """Before opset 13 these work on all axes from `axis` on, flattened."""
    axis, op = call.get("axis"), call.op
    if not (call.gains(13) or call.loses(13)) or axis == -1:
        return None
    apply, last = getattr(op, call.schema.name), call.rank - 1
    axis %= call.rank
    if axis == last:
        return None
    if call.gains(13):
        flat = apply(op.Flatten(call.x, axis=axis), axis=1)
        return _in_shape_of_input(call, flat)
    order = [*range(axis), last, *range(axis + 1, last), axis]
    return op.Transpose(apply(op.Transpose(call.x, perm=order), axis=last), perm=order)


def _in_shape_of_input(call: Call, flat: Any) -> Any:
    return reshaped_exactly(call.op, flat, call.op.Shape(call.x), call.target)


def _split(call: Call) -> Any:
    """From opset 18 on, the last of equal parts may be shorter."""
    if call.gains(18) and call.get("split") is None:
        call.attributes["num_outputs"] = call.outputs
    if not (call.loses(18) and call.attributes.pop("num_outputs", None)) or call.outputs == 1:
        return None
    size = call.x.shape[call.get("axis")] if call.x.shape else None
    if not isinstance(size, int):
        return _split_at_run_time(call)
    if size % call.outputs:
        part = -(-size // call.outputs)
        # In a branch that never runs, there may be too little for the last parts.
        edges = np.minimum(np.arange(call.outputs + 1) * part, size)
        call.attributes["split"] = np.diff(edges).tolist()
    return None


def _split_at_run_time(call: Call) -> Any:
    if call.target < 10:
        raise EditError("its parts depend on a free size, which needs opset 10; use fix_shapes()")
    op, count = call.op, call.outputs
    axis = call.get("axis") if call.target >= 11 else call.get("axis") % call.rank
    size = op.Gather(op.Shape(call.x), [axis])
    part = (size + (count - 1)) / count
    if call.target < 13:  # The sizes of a Split's parts are an attribute.
        edges = [[0], *(part * at for at in range(1, count)), size]
        return tuple(op.Slice(call.x, *span, [axis]) for span in itertools.pairwise(edges))
    parts = op.Concat(*[part] * (count - 1), size - part * (count - 1), axis=0)
    return op.Split(call.x, parts, axis=axis, _outputs=count)


def _resize(call: Call) -> Any:
    mode = call.get("mode")
    if call.loses(18) and call.get("axes"):
        _spread_over_all_axes(call)
    if call.source < 11 <= call.target:
        if mode == "nearest" and call.schema.name == "Resize" and min(call.constant("scales")) < 1:
            raise EditError("nearest downsampling rounds differently from opset 11 on")
        rounding = "floor" if mode == "nearest" else None
        return call.op.Resize(
            call.x,
            np.zeros(0, np.float32) if call.target < 13 else None,
            call.get("scales"),
            mode=mode,
            coordinate_transformation_mode="asymmetric",
            nearest_mode=rounding,
        )
    if call.loses(11):
        call.require("coordinate_transformation_mode", "asymmetric")
        call.require("mode", "nearest", "linear")
        scales = call.get("scales") is not None and call.constant("scales")
        if not scales or (
            mode == "nearest" and (call.get("nearest_mode") != "floor" or min(scales) < 1)
        ):
            raise EditError("before opset 11 it needs scales, and floor rounding")
        call.require("antialias", 0)
    if call.target < 11:
        older = call.op.Upsample if call.target < 10 else call.op.Resize
        return older(call.x, scales=call.get("scales"), mode=mode)
    if call.loses(19) and call.get("coordinate_transformation_mode") == "half_pixel_symmetric":
        call.require("coordinate_transformation_mode")
    if call.gains(13) and call.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        call.require("coordinate_transformation_mode")
    if call.loses(13):  # roi and scales must then be given, if only as empty tensors.
        given: list[Any] = [*call.inputs, None, None]
        call.inputs[1:3] = [
            np.zeros(0, np.float32) if part is None else part for part in given[1:3]
        ]
    if call.gains(13) and call.get("sizes") is not None:
        call.inputs[2] = None
    return None


def _spread_over_all_axes(call: Call) -> None:
    if call.constant("roi"):
        raise EditError("before opset 18 its roi must cover every axis")
    at, name = (3, "sizes") if call.get("sizes") is not None else (2, "scales")
    values = np.array(call.x.shape if name == "sizes" else [1.0] * call.rank, object)
    values[list(call.attributes.pop("axes"))] = call.constant(name)
    if not all(isinstance(value, int | float) for value in values):
        raise EditError("before opset 18 it needs the size of every axis; use fix_shapes()")
    call.inputs[at] = values.tolist()


def _pool(call: Call) -> None:
    if set(call.attributes.get("dilations", ())) == {1} and (call.loses(19) or call.loses(10)):
        del call.attributes["dilations"]


def _clip(call: Call) -> Any:
    """Where the bounds cross, the upper one wins. Before opset 11 they must not cross."""
    if not call.loses(11) or call.get("min") is None or call.get("max") is None:
        return None
    low, high = call.get("min").constant, call.get("max").constant
    crosses = low is not None and high is not None and low > high
    return call.op.Clip(call.x, high, high) if crosses else None


def _mean_variance(call: Call) -> None:
    """From opset 13 on, onnx's checker fails on the default axes."""
    call.attributes["axes"] = call.get("axes")


def standardised(call: Call) -> Any:
    """Spell out MeanVarianceNormalization. In ONNX's own form, the variance can round below 0."""
    op, axes = call.op, call.get("axes")
    centred = call.x - op.ReduceMean(call.x, axes=axes)
    return centred / (op.Sqrt(op.ReduceMean(centred * centred, axes=axes)) + 1e-9)


def _mod(call: Call) -> None:
    if call.loses(28) and not call.get("fmod") and "float" in (call.x.dtype or ""):
        raise EditError("floats with fmod=0 need opset 28")


def _control_flow(call: Call) -> None:
    facts = call.builder.draft.fact
    kinds = {str(facts(x.tensor).type) for x in call.inputs if x is not None}
    for kind, opset in (("sequence", 13), ("optional", 16)):
        if call.loses(opset) and kind in kinds:
            raise EditError(f"a {kind} needs opset {opset} here")


def _upsample(call: Call) -> Any:
    return _resize(call) if call.target >= 10 else None


def _scatter(call: Call) -> Any:
    if call.loses(18):
        call.require("reduction", "none", "add", "mul")
    if call.schema.name == "Scatter" and call.target >= 11:
        return call.op.ScatterElements(*call.inputs, **call.attributes)
    return None


def _grid_sample(call: Call) -> None:
    renamed = {"bilinear": "linear", "bicubic": "cubic"}
    if call.loses(20):
        renamed = {new: old for old, new in renamed.items()}
        if call.rank != 4:
            raise EditError("before opset 20 it takes only 4-D input")
    if call.gains(20) or call.loses(20):
        call.attributes["mode"] = renamed.get(call.get("mode"), call.get("mode"))


def _roi_align(call: Call) -> None:
    if call.gains(16):
        call.attributes["coordinate_transformation_mode"] = "output_half_pixel"
    elif call.loses(16):
        call.require("coordinate_transformation_mode", "output_half_pixel")
        call.attributes.pop("coordinate_transformation_mode", None)


def _dft(call: Call) -> None:
    if call.gains(20):
        call.attributes["axis"] = call.get("axis")
    elif call.loses(20) and call.get("axis") is None:
        call.attributes["axis"] = call.rank - 2


def _reshape(call: Call) -> Any:
    """allowzero matters only where a size turns out to be 0."""
    if not (call.loses(14) and call.attributes.pop("allowzero", 0)):
        return None
    x, shape = call.x, call.get("shape")
    known = shape.known or ()
    if shape.known is not None and all(isinstance(size, int) and size for size in known):
        return None
    result = call.op.Reshape(x, shape).shape if -1 in known else known
    if (constant := constant_for(x, shape, result or (), allowzero=1)) is not None:
        return call.op.Reshape(x, np.array(constant, np.int64))
    # With allowzero, ONNX forbids a 0 beside a -1.
    return None if -1 in known else reshaped_exactly(call.op, x, shape, call.target)


def _shape(call: Call) -> Any:
    if call.loses(15) and call.attributes:
        end = call.attributes.get("end", np.iinfo(np.int64).max)
        return call.op.Slice(call.op.Shape(call.x), [call.get("start")], [end])
    return None


def _slice(call: Call) -> None:
    if call.loses(10) and set(call.constant("steps") or ()) <= {1}:
        del call.inputs[4:]


def _pad(call: Call) -> Any:
    if call.loses(19):
        call.require("mode", "constant", "reflect", "edge")
    if call.loses(18) and (axes := call.constant("axes")) is not None:
        pads = np.zeros((2, call.rank), np.int64)
        pads[:, axes] = np.reshape(call.constant("pads"), (2, -1))
        return call.op.Pad(call.x, pads.ravel(), call.get("constant_value"), mode=call.get("mode"))
    return None


def _gemm(call: Call) -> Any:
    if call.loses(11) and call.get("C") is None:
        return call.op.Gemm(*call.inputs[:2], [0], **call.attributes)
    return None


def _dropout(call: Call) -> Any:
    """At inference the mask is all true from opset 12 on. Before, it is undefined."""
    if not call.loses(12) or call.constant("training_mode"):
        return None
    call.attributes.pop("seed", None)
    del call.inputs[2:]
    if call.outputs == 1 or 1 in call.unused:
        return None
    return call.op.Identity(call.x), call.op.Not(call.op.Less(call.x, call.x))


def _batch_norm(call: Call) -> None:
    if (call.gains(14) or call.loses(14)) and call.outputs > 1:
        raise EditError("its training outputs differ from opset 14 on")


def _in_groups(call: Call, groups: int) -> Any:
    """Reshape to [N, groups, rest]. A -1 for the rest would fail on an empty batch."""
    op = call.op
    rows = op.Unsqueeze(op.Flatten(call.x, axis=1), axes=[1])
    if isinstance(length := rows.shape[2], int) and length:
        return op.Reshape(call.x, [0, groups, length // groups])
    rest = op.Gather(op.Shape(rows), [2]) / groups
    return op.Reshape(rows, op.Concat([0, groups], rest, axis=0))


def _group_norm(call: Call) -> Any:
    """Until opset 21, scale and bias are per group. No runtime keeps that form, so spell it out."""
    if call.source >= 21 and call.target >= 21:
        return None
    op, groups = call.op, call.get("num_groups")
    grouped = _in_groups(call, groups)
    per_group = (
        [call.get("scale"), call.get("bias")] if call.source < 21 else [[1] * groups, [0] * groups]
    )
    normal = op.InstanceNormalization(grouped, *per_group, epsilon=call.get("epsilon"))
    result = _in_shape_of_input(call, normal)
    if call.source < 21:
        return result
    scale, bias = (
        op.Reshape(call.get(name), [-1, *[1] * (call.rank - 2)]) for name in ("scale", "bias")
    )
    return result * scale + bias


def _quantizer(call: Call) -> None:
    scale = call.inputs[1]
    if call.loses(13):
        if scale is None or scale.shape not in ((), (1,)):
            raise EditError("per-axis scales need opset 13")
        call.attributes.pop("axis", None)


def _variadic(call: Call) -> None:
    if call.loses(8) and len({x.shape for x in call.inputs if x is not None}) > 1:
        raise EditError("it broadcasts, which needs opset 8")


def _scan(call: Call) -> None:
    if call.gains(9) or call.loses(9):
        raise EditError("it has a batch axis before opset 9 and none after")


def _gelu(call: Call) -> Any:
    """Written in the order that accelerators recognise, which onnx's own expansion is not."""
    if not call.loses(20):
        return None
    x, op = call.x, call.op
    if call.get("approximate") == "tanh":
        return x * (op.Tanh((x + x * x * x * CUBIC_GAIN) * TANH_GAIN) + 1) * 0.5
    return x * (op.Erf(x / math.sqrt(2)) + 1) * 0.5


def _layer_norm(call: Call) -> Any:
    if not call.loses(17) or call.outputs > 1:
        return None
    op, axis = call.op, call.get("axis")
    axes = (
        list(range(axis, 0))
        if axis < 0 and call.target >= 11
        else list(range(axis % call.rank, call.rank))
    )
    narrow = call.x.dtype in ("float16", "bfloat16")  # The operator works in float32 inside.
    x = op.Cast(call.x, to=np.float32) if narrow else call.x
    centred = x - op.ReduceMean(x, axes=axes)
    normal = centred / op.Sqrt(op.ReduceMean(centred**2, axes=axes) + call.get("epsilon"))
    scaled = (op.Cast(normal, to=call.x.dtype) if narrow else normal) * call.get("Scale")
    return scaled if call.get("B") is None else scaled + call.get("B")


def _cast_like(call: Call) -> Any:
    if not call.loses(15):
        return None
    dtype = call.get("target_type").dtype
    if dtype is None:
        raise EditError("the dtype that it casts to is unknown")
    return call.x if dtype == call.x.dtype else call.op.Cast(call.x, to=dtype)


ADAPTERS: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax"], _softmax),
    **dict.fromkeys(["Scatter", "ScatterElements", "ScatterND"], _scatter),
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear"], _quantizer),
    **dict.fromkeys(["Max", "Min", "Sum", "Mean"], _variadic),
    **dict.fromkeys(["AveragePool", "MaxPool"], _pool),
    **dict.fromkeys(["If", "Loop"], _control_flow),
    "BatchNormalization": _batch_norm,
    "Mod": _mod,
    "CastLike": _cast_like,
    "Clip": _clip,
    "MeanVarianceNormalization": _mean_variance,
    "DFT": _dft,
    "Dropout": _dropout,
    "Gelu": _gelu,
    "Gemm": _gemm,
    "GridSample": _grid_sample,
    "GroupNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "Pad": _pad,
    "Reshape": _reshape,
    "Resize": _resize,
    "RoiAlign": _roi_align,
    "Scan": _scan,
    "Shape": _shape,
    "Slice": _slice,
    "Split": _split,
    "Upsample": _upsample,
}
