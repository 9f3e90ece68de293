"""Random graphs that match a pattern, or nearly do, by the name of the pattern or of its rule."""

import math

import numpy as np

from support import node_cases as nodes

CASES = {}


def case(function):
    CASES[function.__name__.replace("_", "-")] = function
    return function


def nearly(c, number):
    return number * 1.02 if c.flip(0.15) else number


def tanh_gelu(c):
    x = c.x()
    return x * 0.5 * (c.op.Tanh((x + x**3 * nearly(c, 0.044715)) * math.sqrt(2 / math.pi)) + 1)


def standardised(c, x, axes):
    centred = x - c.op.ReduceMean(x, axes=axes)
    return centred / c.op.Sqrt(c.op.ReduceMean(centred**2, axes=axes) + c.choice([1e-5, 0.1]))


CASES |= {
    "HardSwish": lambda c: (x := c.x()) * c.op.Clip(x + nearly(c, 3), 0, 6) / 6,
    "HardSigmoid": lambda c: c.op.Clip(c.x() + 3, 0, nearly(c, 6)) / 6,
    "SiLU": lambda c: (x := c.x()) * c.op.Sigmoid(x),
    "Mish": lambda c: (x := c.x()) * c.op.Tanh(c.op.Log(c.op.Exp(x) + nearly(c, 1))),
    "Gelu": lambda c: (x := c.x()) * 0.5 * (c.op.Erf(x / nearly(c, math.sqrt(2))) + 1),
    "GeluTanh": tanh_gelu,
    "LayerNorm": lambda c: standardised(c, c.x([2, 3, 8]), [c.choice([-1, 2, 1])]) * c.array([8]),
    "instancenorm-fused": lambda c: standardised(c, c.x([2, 3, 4, 5]), c.choice([[2, 3], [1, 3]])),
    "relus-merged": lambda c: c.op.Relu(c.op.Relu(c.x())),
    "transposes-merged": lambda c: nodes.transpose(c, c.op.Transpose, any_transpose(c)),
    "slices-merged": lambda c: nodes.slice_(c, c.op.Slice, nodes.slice_(c, c.op.Slice)),
    "batchnorm-into-layer": lambda c: nodes.batch_norm(c, c.op.BatchNormalization, layer(c)),
}


def any_transpose(c):
    return nodes.transpose(c, c.op.Transpose)


def any_arithmetic(c):
    return getattr(c.op, c.choice(["Add", "Sub", "Mul", "Div"]))


def layer(c):
    op = c.choice(["Conv", "ConvTranspose", "Gemm"])
    return nodes.CASES[op](c, getattr(c.op, op))


@case
def casts_merged(c):
    dtypes = ["float32", "float16", "float64", "int32", "int64", "bool"]
    return c.op.Cast(c.op.Cast(c.x(), to=c.choice(dtypes)), to=c.choice([c.dtype, *dtypes]))


@case
def reshapes_merged(c):
    first, second = (
        getattr(c.op, c.choice(["Reshape", "Squeeze", "Unsqueeze", "Flatten"])) for _ in "ab"
    )
    return nodes.relabel(c, second, nodes.relabel(c, first))


@case
def unsqueezes_merged(c):
    inner = c.op.Unsqueeze(x := c.x(), axes=[c.axis(len(x.shape) + 1)])
    return c.op.Unsqueeze(inner, axes=[c.axis(len(x.shape) + 2)])


@case
def gather_keeps_its_axis(c):
    rank = len((x := c.x(c.shape(1, 3))).shape)
    return c.op.Unsqueeze(
        c.op.Gather(x, c.choice([0, 0, [0]]), axis=c.axis(rank)), axes=[c.axis(rank)]
    )


@case
def gather_elements_as_gather(c):
    x, axis, shape = (
        c.x([2, 3, 4]),
        c.choice([1, -2, 1, 2]),
        c.choice([[1, 5, 1], [5, 1], [2, 5, 1]]),
    )
    given = c.input(np.array(c.ints(math.prod(shape), 0, 2)).reshape(shape))
    width = c.choice([4, 4, 3])
    spread = c.op.Expand(given, [2, 5, width]) if c.flip() else c.op.Tile(given, [2, 1, width])
    return c.op.GatherElements(x, spread, axis=axis)


@case
def transposes_meet_across_activation(c):
    middle = c.choice([c.op.Relu, c.op.Tanh, c.op.Softmax, lambda x: c.op.Clip(x, 0, 1)])
    return nodes.transpose(c, c.op.Transpose, middle(any_transpose(c)))


@case
def transposes_meet_across_arithmetic(c):
    perms = [c.choice([[1, 2, 0], [1, 2, 0], [2, 0, 1]]) for _ in "ab"]
    left, right = (c.op.Transpose(c.x([3, 3, 3], positive=True), perm=perm) for perm in perms)
    right = right if c.flip() else c.operand(c.broadcastable([3, 3, 3]), positive=True)
    return nodes.transpose(c, c.op.Transpose, any_arithmetic(c)(*c.sample([left, right], 2)))


@case
def broadcast_left_implicit(c):
    x = c.x([3, 1], positive=True)
    wide = c.choice([c.op.Expand(x, [2, 3, 3]), c.op.Reshape(x, c.choice([[1, 3, 1], [1, 1, 3]]))])
    other = c.operand(c.choice([[2, 3, 3], [2, 1, 3], [3]]), positive=True)
    return any_arithmetic(c)(*c.sample([wide, other], 2))


@case
def shuffle_as_depth_to_space(c):
    grid = c.op.Reshape(c.x([1, 12, 4, 5]), c.choice([[1, 2, 2, 3, 4, 5], [1, 3, 2, 2, 4, 5]]))
    moved = c.op.Transpose(grid, perm=c.choice([[0, 3, 4, 1, 5, 2], [0, 1, 4, 2, 5, 3]]))
    return c.op.Reshape(moved, c.choice([[1, 3, 8, 10], [1, 3, 8, 10], [1, 3, 10, 8]]))


@case
def arithmetic_into_layer(c):
    result = layer(c)
    channels = [result.shape[1], *[1] * (len(result.shape) - 2)]
    shape = c.choice([[], channels, [1, *channels], [1, 1, *channels], list(result.shape[-1:])])
    return any_arithmetic(c)(*c.sample([result, c.array(shape, positive=True)], 2))


@case
def scaling_into_next_conv(c):
    factor = c.array(c.choice([[], [1], [], [1, 1, 1]]), positive=True)
    return nodes.conv(c, c.op.Conv, lambda x: any_arithmetic(c)(*c.sample([x, factor], 2)))


@case
def matmul_and_add_as_gemm(c):
    product = c.x(c.choice([[5, 4], [5, 4], [2, 5, 4]])) @ c.array([4, 5])
    return product + c.array(c.choice([[5], [1, 5], [5, 1], [1, 1, 5]]))


@case
def constants_combined(c):
    x, op = c.x(shape := c.shape()), c.choice([c.op.Mul, c.op.Add])
    for combine in (op, c.choice([op, op, c.op.Sub])):
        x = combine(*c.sample([x, c.array(c.broadcastable(shape))], 2))
    return x


@case
def bounds_as_clip(c):
    x, steps = c.x(), [(c.op.Max, c.choice([-1, 0, 3])), (c.op.Min, c.choice([2, [2], [[[[2]]]]]))]
    for op, bound in c.sample(steps, 2):
        x = op(*c.sample([x, bound], 2))
    return x


def padded(c, values):
    def pad(x):
        spatial = [[0, c.flip(0.1), *c.ints(len(x.shape) - 2, 0, 1)] for _ in "ab"]
        mode = "edge" if c.flip(0.15) else "constant"
        return c.op.Pad(x, pads=np.ravel(spatial), mode=mode, constant_value=c.choice(values))

    return pad


@case
def pad_into_conv(c):
    return nodes.conv(c, c.op.Conv, padded(c, [None, 0, 1]))


@case
def pad_into_pool(c):
    return nodes.pool(c, c.choice([c.op.MaxPool, c.op.AveragePool]), padded(c, [None, -math.inf]))


@case
def unbinding_on_height(c):
    axis = c.axis(len(shape := c.shape(2)))
    shape[axis] = 3
    return c.op.Squeeze(
        c.choice(c.op.Split(c.x(shape), split=[1] * 3, axis=axis, _outputs=3)), axes=[axis]
    )


@case
def scaling_into_matmul(c):
    product = c.x([*c.shape(0, 2), 4]) @ c.operand(c.choice([[4, 5], [4, 5], [4]]))
    result = product + c.operand([1]) if c.flip() else product
    return any_arithmetic(c)(*c.sample([result, c.array(c.choice([[], [1], [1, 1]]), True)], 2))


@case
def softmax_guard_removed(c):
    infinite = np.array([[0], [-np.inf]], c.dtype)
    mask = c.choice([lambda: 0.5, lambda: 0.5, lambda: infinite, lambda: c.input(infinite)])()
    weights = c.op.Softmax(c.x([2, 3]) @ c.array([3, 4]) + mask, axis=-1)
    return c.op.Where(c.op.IsNaN(weights), 0, weights)
