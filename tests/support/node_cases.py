"""For each operator, random uses of it. Many are ones at which a given rule must not fire."""

import math

import numpy as np

CASES = {}


def case(*names):
    def register(function):
        CASES.update(dict.fromkeys(names, function))
        return function

    return register


@case("HardSwish", "Relu", "Mish", "Softplus", "Sigmoid", "Tanh", "Softsign", "Neg", "Abs", "Erf")
@case("Identity", "Exp", "Floor", "Ceil", "Sin", "Cos")
def plain(c, op):
    return op(c.x(c.shape(0, 6)))


@case("Sqrt", "Reciprocal", "Log")
def positive(c, op):
    return op(c.x(c.shape(0, 6), positive=True))


@case("LeakyRelu", "Elu", "Celu", "Selu", "Swish", "ThresholdedRelu", "HardSigmoid")
def with_alpha(c, op):
    return op(c.x(c.shape(0, 6)), alpha=c.choice([None, 0.1, 1 / 6, 1.5]))


@case("Gelu")
def gelu(c, op):
    return op(c.x(c.shape(0, 6)), approximate=c.choice([None, "tanh"]))


@case("Shrink")
def shrink(c, op):
    return op(c.x(), bias=c.choice([None, 0.5]), lambd=c.choice([None, 1.5]))


@case("Clip")
def clip(c, op):
    low, high = c.choice([None, -1, 0, 2, -1e30]), c.choice([None, 1, 6, 1e30])
    return op(c.x(c.shape(0, 6)), c.x([]) if c.flip(0.1) else low, high)


@case("PRelu")
def prelu(c, op):
    slope = c.broadcastable(shape := c.shape())
    return op(c.x(shape), np.full(slope, 0.25) if c.flip(0.3) else c.operand(slope))


@case("Div")
def divide(c, op):
    if c.flip(0.7):
        return binary(c, op)
    return op(c.x(shape := c.shape()), c.op.Abs(c.x(shape)) + c.choice([0.5, 1e-5, 0]))


@case("Add", "Sub", "Mul", "GreaterOrEqual", "LessOrEqual")
def binary(c, op):
    x, other = c.x(shape := c.shape(1, 6), positive=True), c.broadcastable([2, *shape])
    y = np.full(other, c.randint(0, 1)) if c.flip(0.3) else c.operand(other, positive=True)
    return op(*c.sample([x, y], 2))


@case("Pow")
def power(c, op):
    exponent = c.choice([2, 3, 4, 0.5, -0.5, -1, 1, 1.5, [[2]], [2, 2]])
    return op(c.x([*c.shape(0, 5), 2], positive=True), exponent)


@case("Sum", "Mean", "Max", "Min")
def variadic(c, op):
    shape = c.shape(1, 6)
    return op(c.x(shape), *(c.operand(c.broadcastable(shape)) for _ in range(c.randint(0, 2))))


@case("And", "Or")
def logic(c, op):
    x, other = c.input(c.array(shape := c.shape()) > 0), c.array(c.broadcastable(shape)) > 0
    return op(x, other if c.flip() else c.input(np.asarray(other)))


@case("Where")
def where(c, op):
    shape = c.shape(1, 6)
    mask = np.asarray(c.array(c.broadcastable(shape)) > c.choice([0, 0, -99, 99]))
    other = -math.inf if c.flip(0.2) else c.operand(c.broadcastable([2, *shape]))
    return op(mask if c.flip() else c.input(mask), *c.sample([c.x(shape), other], 2))


@case("Cast")
def cast(c, op):
    return op(c.x(c.shape(0, 6)), to=c.choice(["float32", "int32", "float16"]))


@case("CastLike")
def cast_like(c, op):
    return op(c.x(), c.input(np.zeros(1, c.choice(["float32", "int32"]))))


@case("Dropout")
def dropout(c, op):
    return op(c.x(), ratio=0.25)


@case("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2")
@case("ReduceSumSquare", "ReduceLogSum")
def reduce(c, op):
    x = c.x(c.shape(4, 4) if c.flip() else None, positive=op.args[0] == "ReduceLogSum")
    axes = c.choice([None, [2, 3], c.axes(len(x.shape)), c.axes(len(x.shape))])
    return op(x, axes=axes, keepdims=c.randint(0, 1), noop_with_empty_axes=c.flip(0.1) or None)


@case("MeanVarianceNormalization")
def mean_variance(c, op):
    return op(c.x([2, 3, 4, 4]), axes=c.choice([None, [2, 3]]))


@case("CumSum")
def cumsum(c, op):
    return op(x := c.x(), c.axis(len(x.shape)), exclusive=c.randint(0, 1), reverse=c.randint(0, 1))


@case("Softmax", "LogSoftmax")
def softmax(c, op):
    return op(x := c.x(c.shape(2)), axis=c.choice([None, c.axis(len(x.shape))]))


@case("ArgMax", "ArgMin")
def argmax(c, op):
    x = c.input(c.array(c.shape()).round())  # With ties.
    last = c.flip() or None
    return op(x, axis=c.axis(len(x.shape)), keepdims=c.randint(0, 1), select_last_index=last)


@case("TopK")
def top_k(c, op):
    axis = c.axis(len(shape := c.shape()))
    return op(c.x(shape), k=c.randint(1, shape[axis]), axis=axis, largest=c.choice([None, 0]))


def window(c, rank, kernels):
    kernel = [c.choice(kernels)] * rank if c.flip(0.6) else [c.choice(kernels) for _ in range(rank)]
    strides = c.choice([[1] * rank, [2] * rank, [4] * rank, kernel, c.ints(rank, 1, 3)])
    padding = c.choice(
        [
            {},
            {},
            {"pads": [k // 2 for k in kernel] * 2},
            {"pads": [c.randrange(k) for k in kernel * 2]},
            {"auto_pad": c.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])},
        ]
    )
    dilations = c.ints(rank, 1, 2) if c.flip(0.2) else None
    plane = [c.choice([2, k, 2 * k, 2 * k + 3, 12]) for k in kernel]
    return plane, {"kernel_shape": kernel, "strides": strides, "dilations": dilations, **padding}


@case("Conv", "ConvTranspose")
def conv(c, op, source=None):
    rank, backwards = c.choice([1, 2, 2, 2]), op.args[0] == "ConvTranspose"
    plane, attributes = window(c, rank, [1, 1, 2, 3, 4, 5, 7, 9])
    group, given, made = c.choice([(1, 3, 2), (1, 1, 4), (3, 1, 1), (3, 1, 1), (2, 2, 3)])
    channels = (group * given, made) if backwards else (group * made, given)
    weight = c.array([*channels, *attributes["kernel_shape"]])
    if c.flip():
        del attributes["kernel_shape"]
    if backwards and c.flip(0.3):
        attributes["output_padding"] = [stride - 1 for stride in attributes["strides"]]
    x, bias = c.x([c.randint(1, 2), group * given, *plane]), c.array([group * made])
    weight = c.input(weight) if c.flip(0.1) else weight
    return op(source(x) if source else x, weight, c.choice([bias, None]), group=group, **attributes)


@case("MaxPool", "AveragePool")
def pool(c, op, source=None):
    plane, attributes = window(c, c.choice([1, 2, 2, 2]), [1, 2, 3, 4, 4, 5, 7, 8])
    if op.args[0] == "AveragePool":
        attributes["count_include_pad"] = c.randint(0, 1)
    x, count = c.x([1, 2, *plane]), 2 if op.args[0] == "MaxPool" and c.flip(0.1) else 1
    return op(
        source(x) if source else x, ceil_mode=c.flip(0.3) or None, _outputs=count, **attributes
    )


@case("GlobalAveragePool", "GlobalMaxPool")
def global_pool(c, op):
    return op(c.x([2, 3, *c.choice([[5], [7, 4], [36, 40], [66, 68], [33, 40], [2, 3, 4]])]))


@case("LayerNormalization", "RMSNormalization")
def layer_norm(c, op):
    axis = c.axis(len(shape := [*c.shape(0, 3), 8]))
    count = 2 if op.args[0] == "LayerNormalization" and c.flip() else 1
    parameters = (c.array(shape[axis:]) for _ in range(count))
    return op(c.x(shape), *parameters, axis=axis, epsilon=c.choice([None, 0.1]))


@case("InstanceNormalization")
def instance_norm(c, op):
    x = c.x([2, 3, 5, *c.shape(0, 2)])
    return op(x, c.operand([3]), c.array([3]), epsilon=c.choice([None, 0.1]))


@case("GroupNormalization")
def group_norm(c, op):
    return op(c.x([2, 6, 4, 3]), c.array([6]), c.array([6]), num_groups=c.choice([1, 2, 6]))


@case("BatchNormalization")
def batch_norm(c, op, x=None):
    x = c.x(c.shape(2)) if x is None else x
    parameters = (c.array([x.shape[1]], positive=at == 3) for at in range(4))
    return op(x, *parameters, epsilon=c.choice([None, 0.1]))


@case("Slice")
def slice_(c, op, x=None):
    x = c.x([c.choice([1, 4, 6, 7]) for _ in c.shape()]) if x is None else x
    axes = c.axes(len(x.shape))[: c.choice([1, 1, 2, 3])]
    forwards = [(0, 2**63 - 1, 1), (0, 99, 2), (1, 99, 2), (1, -1, 1), (-3, 6, 3), (0, 3, 2)]
    spans = [c.choice([*forwards * 2, (-1, -99, -1), (3, 0, -2), (2, 2, 1)]) for _ in axes]
    starts, ends, steps = map(list, zip(*spans, strict=True))
    return op(x, starts=starts, ends=ends, axes=axes, steps=None if set(steps) == {1} else steps)


@case("Split")
def split(c, op):
    axis = c.axis(len(shape := c.shape()))
    shape[axis], parts = 6, c.choice([[6], [1, 5], [3, 3], [2, 2, 2]])
    if c.flip():
        return op(c.x(shape), split=parts, axis=axis, _outputs=len(parts))
    shape[axis] += c.opset >= 18 and c.flip()
    return op(c.x(shape), axis=axis, _outputs=3, num_outputs=3 if c.opset >= 18 else None)


def indices(c, shape, size):
    found = np.array(c.ints(math.prod(shape), -size * (c.opset >= 11), size - 1)).reshape(shape)
    return found if c.flip(0.7) else c.input(found)


@case("Gather")
def gather(c, op):
    axis = c.axis(len(shape := c.shape()))
    return op(c.x(shape), indices(c, c.shape(0, 2), shape[axis]), axis=axis)


@case("GatherND")
def gather_nd(c, op):
    x = c.x([3, 3, 3, *c.shape(0, 1)])
    return op(
        x, indices(c, [3, *c.shape(0, 1), c.randint(1, 2)], 3), batch_dims=c.choice([None, None, 1])
    )


@case("Concat")
def concat(c, op):
    axis = c.axis(len(shape := c.shape()))
    return op(c.x(shape), *(c.operand(shape) for _ in range(c.randint(0, 3))), axis=axis)


@case("Tile")
def tile(c, op):
    shape = c.shape(1, 3)
    return op(
        c.x(shape), [c.choice([1, 1, 3, 11] if size == 1 else [1, 1, 1, 2]) for size in shape]
    )


@case("Expand")
def expand(c, op):
    x = c.x(c.broadcastable(shape := [c.choice([1, 3, 9]), *c.shape(0, 3)]))
    return op(x, c.op.Shape(x) if c.flip(0.2) else [size if c.flip(0.8) else 1 for size in shape])


@case("Pad")
def pad(c, op):
    mode = c.choice(["constant", "constant", "edge", "reflect", "wrap"])
    x = c.x(c.ints(c.randint(1, 5), 3, 4))
    pads = [c.choice([0, 0, 0, 1, 2, -c.flip(0.1)]) for _ in x.shape * 2]
    value = c.choice([None, 0, 3]) if mode == "constant" else None
    return op(x, pads=[0] * len(pads) if c.flip(0.1) else pads, mode=mode, constant_value=value)


@case("Squeeze", "Unsqueeze", "Flatten", "Reshape")
def relabel(c, op, x=None):
    x = c.x([2, 1, *c.shape(0, 3)]) if x is None else x
    if op.args[0] == "Flatten":
        return op(x, axis=c.axis(len(x.shape)))
    if op.args[0] != "Reshape":
        return op(x, axes=[c.choice([1, 1, 0, -(c.opset >= 11)])])
    known = [size if isinstance(size, int) else 0 for size in x.shape]
    shape = c.choice([[-1], [0, -1], [1, -1, 2], known, known[::-1]])
    if c.flip(0.4):
        sizes = [c.op.Gather(c.op.Shape(x), [at]) for at in range(len(x.shape))]
        shape = c.op.Concat(
            *c.choice([sizes, sizes[::-1], [sizes[0], [-1]], [[-1], sizes[0]]]), axis=0
        )
        if -1 in (shape.known or ()):  # With allowzero, no size beside it may turn out to be 0.
            return op(x, shape)
    return op(x, shape, allowzero=c.choice([None, 1]))


@case("Transpose")
def transpose(c, op, x=None):
    x = c.x(c.shape(1, 6)) if x is None else x
    return op(x, perm=c.sample(range(len(x.shape)), len(x.shape)) if c.flip(0.9) else None)


@case("DepthToSpace")
def depth_to_space(c, op):
    block = c.randint(2, 3)
    x = c.x([c.randint(1, 2), c.randint(1, 3) * block**2, 2, 5])
    return op(x, blocksize=block, mode=c.choice([None, "CRD"]))


@case("SpaceToDepth")
def space_to_depth(c, op):
    return op(c.x([c.randint(1, 2), c.randint(1, 4), 6, 12]), blocksize=c.randint(2, 3))


@case("Resize")
def resize(c, op):
    shape, mode = [1, 2, *c.ints(2, 1, 5)], c.choice(["nearest", "nearest", "linear", "cubic"])
    factors = [1, 1, *c.choice([(2, 2), (2, 2), (4, 4), (3, 2), (1, 1), (1.5, 2), (0.6, 0.6)])]
    empty = np.zeros(0, "float32") if c.opset < 13 else None
    amounts = [np.array(factors, "float32")]
    if c.flip():
        amounts = [empty, np.ceil(np.multiply(shape, factors)).astype("int64")]
    coordinates = ["half_pixel", "pytorch_half_pixel", "asymmetric", "asymmetric", "align_corners"]
    return op(
        c.x(shape),
        empty,
        *amounts,
        mode=mode,
        coordinate_transformation_mode=c.choice(coordinates),
        nearest_mode=c.choice([None, "floor", "ceil", "round_prefer_ceil"]),
        antialias=c.flip(0.1) or None,
    )


@case("Gemm")
def gemm(c, op):
    flips = {"transA": c.randint(0, 1), "transB": c.randint(0, 1)}
    a, b = c.x([3, 4][:: 1 - 2 * flips["transA"]]), c.operand([4, 5][:: 1 - 2 * flips["transB"]])
    bias = c.operand(c.broadcastable([3, 5])) if c.flip(0.8) else None
    return op(a, b, bias, alpha=c.choice([None, 0.5]), beta=c.choice([None, 2.0]), **flips)


@case("MatMul")
def matmul(c, op):
    batch = c.shape(0, 3)
    a = [*c.broadcastable(batch), 3, 4] if c.flip(0.85) else [4]
    return op(c.x(a), c.operand(c.choice([[4], [4, 5], [4, 5], [*batch, 4, 5]])))


@case("Einsum")
def einsum(c, op):
    equations = ["bnc,bchw->bnhw", "i,j->ij", "bij, bjk -> kbi", "ij->j", "ji", "ii->i", "i,i"]
    equations += ["...ij,...jk", "ab,bc,cd->da", "bhic,bhjc->bhij", "ab,cd->", "i...,i->..."]
    equation, size = c.choice(equations), {letter: c.randint(1, 3) for letter in "abcdhijknw."}
    terms = equation.partition("->")[0].replace(" ", "").replace("...", "..").split(",")
    return op(*(c.x([size[letter] for letter in term]) for term in terms), equation=equation)


@case("LSTM", "GRU", "RNN")
def recurrent(c, op):
    kind, direction = op.args[0], c.choice(["forward", "reverse", "bidirectional"])
    ways, rows = 1 + (direction == "bidirectional"), 3 * {"LSTM": 4, "GRU": 3, "RNN": 1}[kind]
    steps, batch = c.randint(1, 4), c.randint(1, 2)
    x = c.x([steps, batch, 2])
    lengths = np.full(batch, c.choice([steps, steps, 1]), "int32")
    optional = [c.array([ways, 2 * rows]) / 4, lengths, c.operand([ways, batch, 3])]
    optional += [c.operand([ways, batch, 3]), c.array([ways, 9]) / 4] if kind == "LSTM" else []
    return op(
        x,
        *(c.array([ways, rows, width]) / 4 for width in (2, 3)),
        *(c.choice([value, None]) for value in optional),
        hidden_size=3,
        direction=direction,
        clip=1.0 if c.flip(0.1) else None,
        linear_before_reset=c.randint(0, 1) if kind == "GRU" else None,
        activations=["Relu"] * ways if kind == "RNN" and c.flip() else None,
        _outputs=c.randint(1, 3 if kind == "LSTM" else 2),
    )


@case("Attention")
def attention(c, op):
    return op(*(c.x([1, 2, 3, 4]) for _ in range(3)), is_causal=c.randint(0, 1))


@case("RotaryEmbedding")
def rotary(c, op):
    return op(c.x([1, 2, 3, 4]), c.x([1, 3, 2]), c.x([1, 3, 2]), interleaved=c.randint(0, 1))
