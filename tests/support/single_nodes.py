"""Builds a model of one node from a line such as `Conv<strides=[2,2]>(1x4x8x8, w4x4x3x3); chip=x`.

An operand is a live tensor (`1x4`, `int32:1x4`, `s` for a scalar, `?` for no rank), a weight
(`w4x4`, or `z4x4` for zeros), a constant (`[1,2]`, `0.5`) or omitted (`_`). After the semicolon:
`opset`, `outputs`, `chip`, `bits`, `before` and `after` (neighbouring operators), and `q` (the
dtype of Q/DQ pairs around the node).
"""

import ast
import re

import numpy as np
from onnx import helper, numpy_helper, parser

import surgery


def single_node(line):
    """Return the model, whose node is named "it", and the choices for its target."""
    call, _, rest = line.partition(";")
    settings = dict(pair.split("=") for pair in rest.split())
    op, attributes, operands = re.fullmatch(r"(\w+)(<.*>)?\((.*)\)", call.strip()).groups()
    node = parser.parse_node(f"[it] y = {op}{attributes or ''}()")
    node.output.extend(f"y{at}" for at in range(1, int(settings.get("outputs", 1))))
    graph = helper.make_graph([], "g", [], [])
    for at, operand in enumerate(re.findall(r"\[.*?\]|[^,\s]+", operands)):
        node.input.append("" if operand == "_" else _add_operand(graph, f"x{at}", operand))
    if op == "If":
        body = "(float[1] r) { r = Constant<value = float[1] {1}>() }".replace("[1] r", " r")
        branches = [parser.parse_graph(f"b () => {body}") for _ in range(2)]
        if "ragged" in settings:
            branches[1].node[0].attribute[0].t.dims.append(1)
        for name, branch in zip(("then_branch", "else_branch"), branches, strict=True):
            branch.output[0].ClearField("type")
            node.attribute.append(helper.make_attribute(name, branch))
    nodes, outputs = _with_neighbours(graph, node, settings)
    graph.node.extend(nodes)
    graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    opset = helper.make_opsetid("", int(settings.get("opset", 19)))
    choices = {"chip": settings.get("chip"), "bits": int(settings.get("bits", 0)) or None}
    return surgery.load(helper.make_model(graph, opset_imports=[opset])), choices


def _add_operand(graph, name, operand):
    dtype, _, body = operand.rpartition(":")
    dims = [int(d) if d.isdigit() else d for d in body.lstrip("wz").split("x") if d != "s"]
    if body[0] in "wz":
        array = np.full(dims, body[0] == "w", dtype or "f4")
    elif re.fullmatch(r"\[.*\]|-?\d*\.\d*|True|False|=-?\d+", body):
        array = np.array(ast.literal_eval(body.lstrip("=")))
        array = array.astype("f4") if array.dtype == float else array
    else:
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or "f4"))
        graph.input.append(helper.make_tensor_value_info(name, code, None if body == "?" else dims))
        return name
    graph.initializer.append(numpy_helper.from_array(array, name))
    return name


def _with_neighbours(graph, node, settings):
    before, after, outputs = [], [], list(node.output)
    if "before" in settings:
        pool = {"kernel_shape": [2, 2]} if "Pool" in settings["before"] else {}
        before = [helper.make_node(settings["before"], ["x0"], ["fed"], **pool)]
    if "after" in settings:
        after = [helper.make_node(settings["after"], ["y"], ["result"])]
    if "q" in settings:
        scale = [
            _add_operand(graph, "scale", "0.1"),
            _add_operand(graph, "zero", f"{settings['q']}:zs"),
        ]
        before = [
            helper.make_node("QuantizeLinear", ["x0", *scale], ["packed"]),
            helper.make_node("DequantizeLinear", ["packed", *scale], ["fed"]),
        ]
        after = [helper.make_node("QuantizeLinear", ["y", *scale], ["result"], "out")]
    node.input[0] = "fed" if before else node.input[0]
    return [*before, node, *after], ["result"] if after else outputs
