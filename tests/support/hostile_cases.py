"""Random models with hostile but legal values and sizes, and a judge of edits to them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from support import node_cases, pattern_cases
from support.cases import Case
from support.models import assert_valid


def lowest(x):
    return np.finfo(x.dtype).min


def mask(c, x, value):
    c.may_nearly_overflow |= bool(np.isfinite(value))
    return c.op.Where(x > 0, np.zeros((), x.dtype), np.array(value, x.dtype))


def exponential(c, x):
    c.may_nearly_overflow = True
    return c.choice([c.op.Exp, c.op.Sinh, c.op.Cosh])(x)


# Each keeps the shape, and makes infinity, NaN or a huge number of some finite values.
PRODUCERS = [
    lambda c, x: c.op.Log(c.op.Relu(x)),
    lambda c, x: c.op.Sqrt(x),
    lambda c, x: c.choice([c.op.Asin, c.op.Acos, c.op.Atanh, c.op.Acosh])(x),
    exponential,
    lambda c, x: c.op.Reciprocal(c.op.Floor(x)),
    lambda c, x: c.op.Mod(x, c.op.Floor(x), fmod=1),
    lambda c, x: c.op.Relu(x) / 0,
    lambda c, x: c.op.Cast(c.op.Cast(x, to="float16"), to=x.dtype),
    lambda c, x: c.op.ReduceLogSum(c.op.Unsqueeze(x, axes=[0]), axes=[0], keepdims=0),
    lambda c, x: x + mask(c, x, c.choice([-np.inf, lowest(x), -1e4])),
    lambda c, x: x + mask(c, x, lowest(x)) + mask(c, x, lowest(x)),
    lambda c, x: x + mask(c, x, lowest(x)) * 2,
    lambda c, x: c.op.Abs(x) + 1e-3,
]
MAGNIFIERS = [
    lambda c, y: c.op.Log(c.op.Abs(y)),
    lambda c, y: c.op.Log(c.op.Abs(c.op.Identity(y) * 0.5) + 1e-30),
    lambda c, y: 1 / c.op.Abs(y),
    lambda c, y: c.op.Reciprocal(c.op.Unsqueeze(y * y, axes=[0])),
    lambda c, y: c.op.Abs(y) ** 0.1,
    lambda c, y: c.op.Sqrt(c.op.Sqrt(c.op.Abs(y))),
    lambda c, y: c.op.Cast(y > 0, to=y.dtype),
    lambda c, y: y * 1e12,
]
RECURRENT = ("LSTM", "GRU", "RNN")  # onnxruntime approximates the gates, which a huge state shows.
LAYERS = ("Conv", "Gemm", "MatMul", "Einsum", "Normalization", "Attention", *RECURRENT)
# ONNX does not say what these give on a picture that is empty, or smaller than their window.
WINDOWS = ("Conv", "Pool", "InstanceNormalization")
NEVER_EMPTY = ("Einsum", "GatherND", *RECURRENT)  # onnxruntime crashes, or indexes into nothing.
WIDEST_WINDOW = 17
ROUNDING = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-6}  # Attributes are float32.


class HostileCase(Case):
    """Its inputs may be of free size and pass a producer, and its result may pass a magnifier."""

    def __init__(self, seed, least_opset=0):
        super().__init__(seed, least_opset)
        self.dynamic, self.freedom = False, self.choice([0, 0, 0, 0.3, 1])
        self.has_producers, self.is_magnified = self.flip(0.4), self.flip(0.35)
        self.declared, self.may_nearly_overflow = {}, False

    def input(self, array, shape=None):
        """Sizes that are equal in the example share a name."""
        shape = shape or [f"n{n}" if self.flip(self.freedom) else n for n in array.shape]
        value = super().input(array, shape)
        self.declared[value.name] = shape
        return value

    def x(self, shape=None, positive=False):
        x = super().x(shape, positive)
        produces = self.has_producers and "float" in self.dtype and self.flip(0.8)
        return self.choice(PRODUCERS)(self, x) if produces else x

    def model(self, results):
        self.is_magnified &= not isinstance(results, tuple) and results.dtype == "float32"
        return super().model(
            self.choice(MAGNIFIERS)(self, results) if self.is_magnified else results
        )

    def another_feed(self, ops):
        """Return inputs of other values and sizes, for models with these operators."""
        sizes = {}
        return {name: self._like(name, sizes, ops) for name in self.feed}

    def _like(self, name, sizes, ops):
        example, shape = self.feed[name], []
        for dim, size in zip(self.declared[name], example.shape, strict=True):
            # onnxruntime reads past the tables of a RotaryEmbedding of other sizes.
            if isinstance(dim, str) and "RotaryEmbedding" not in ops:
                size = sizes.setdefault(dim, self.choice([0, 1, size, size, size + 1, 5, 7]))
                size = self.choice([1, 3]) if self.flip(0.1) else size
                if has_any(ops, WINDOWS) and len(shape) > 1:
                    size += WIDEST_WINDOW
                if has_any(ops, NEVER_EMPTY):
                    size = max(size, 1)
            shape.append(size)
        if example.dtype.kind != "f":
            return np.resize(example, shape)
        is_narrow = example.dtype == "float16" or has_any(ops, RECURRENT)
        return self._values(shape, is_narrow).astype(example.dtype)

    def _values(self, shape, is_narrow):
        usual, signs = self._noise.normal(0, 2, shape), self._noise.choice([-1, 1], shape)
        kinds = [
            lambda: usual,
            lambda: usual * 15,
            lambda: usual.round() + 0.0,  # With ties, and zeros of one sign.
            lambda: signs * 10 ** self._noise.uniform(-4 if is_narrow else -15, 0, shape),
            lambda: signs * 10 ** self._noise.uniform(0, 2 if is_narrow else 9, shape),
            lambda: np.where(signs > 0, usual, -1e3 if is_narrow else -1e9),
        ]
        return np.asarray(self.choice(kinds)())


def computed_reshape(c):
    """Reshape or Expand by the sizes of its own input or of another, as exporters write it."""
    x = c.x(shape := [2, 3, 4])
    like = c.op.Shape(x if c.flip(0.7) else c.x(shape))
    n, k, d = (c.op.Gather(like, [axis]) for axis in range(3))
    targets = [[n, k * d], [n * k, d], [k, n, d], [n, k, [-1], [2]], [n, [-1]], [n, [1], k, d]]
    if c.flip(0.2):
        return c.op.Tanh(c.op.Expand(x, like))
    target = c.op.Concat(*c.choice(targets), axis=0)
    is_legal_with_zero = -1 not in (target.known or ())
    y = c.op.Reshape(x, target, allowzero=1 if is_legal_with_zero and c.opset >= 14 else None)
    return c.choice([lambda: y, lambda: c.op.Flatten(y), lambda: (y, c.op.Shape(y))])()


def normalised_with_statistics(c):
    return c.op.LayerNormalization(c.x([2, 3, 8]), c.array([8]), _outputs=3)


def hardmax(c):
    return c.op.Hardmax(x := c.x(c.shape(2)), axis=c.axis(len(x.shape)))


SHAPE_CASES = [computed_reshape, computed_reshape, normalised_with_statistics, hardmax]


def of_operator(name):
    return lambda c: node_cases.CASES[name](c, getattr(c.op, name))


def of_rule(rule):
    """Return a function that builds, in a case, nodes that the rule may match."""

    def build(c):
        form = c.choice(rule.forms)
        if isinstance(form, str):
            return of_operator(form)(c)
        return pattern_cases.CASES[form.name if form.stands_for else rule.name](c)

    return build


def session_of(proto):
    """Plain onnxruntime, without the pool of threads that takes longer to start than to run."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.enable_mem_reuse = False  # It would take dims of one name to be equal.
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def ops_of(*protos):
    return {node.op_type for proto in protos for node in proto.graph.node}


def has_any(ops, kinds):
    return any(kind in op for op in ops for kind in kinds)


def is_legal(proto, feed):
    """onnxruntime lets some sizes pass that do not fit together, and returns garbage."""
    sized = onnx.ModelProto.FromString(proto.SerializeToString())
    for port in sized.graph.input:
        for dim, size in zip(port.type.tensor_type.shape.dim, feed[port.name].shape, strict=True):
            dim.dim_value = size
    try:
        onnx.shape_inference.infer_shapes(sized, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return False
    return True


def noisy_results(proto, feed, runs=8):
    """Run node by node, and move every float by a few units in its last place in between."""
    generator, graph = np.random.default_rng(0), proto.graph

    def moved(x):
        if x.dtype.kind != "f":
            return x
        step = 4 * max(np.finfo(x.dtype).eps, np.finfo("f4").eps)
        with np.errstate(over="ignore"):
            return np.asarray(x * generator.uniform(1 - step, 1 + step, x.shape)).astype(x.dtype)

    weights = {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
    tensors = [weights | {name: moved(x) for name, x in feed.items()} for _ in range(runs)]
    for node in graph.node:
        dtypes = {name: tensors[0][name].dtype for name in node.input if name}
        codes = {name: helper.np_dtype_to_tensor_dtype(dtype) for name, dtype in dtypes.items()}
        inputs = [helper.make_tensor_value_info(name, code, None) for name, code in codes.items()]
        outputs = list(map(helper.make_empty_tensor_value_info, node.output))
        alone = helper.make_graph([node], "alone", inputs, outputs)
        session = session_of(
            helper.make_model(alone, opset_imports=proto.opset_import, ir_version=9)
        )
        for known in tensors:
            results = session.run(None, {name: known[name] for name in dtypes})
            known.update(zip(node.output, map(moved, results), strict=True))
    return [[known[output.name] for known in tensors] for output in graph.output]


class Trial:
    """A model, and what plain onnxruntime makes of it."""

    def __init__(self, case, proto):
        self.case, self.proto = case, proto

    @staticmethod
    def of(builds, seed, least_opset=0):
        """None if the random choices make no valid model, or one whose layers overflow."""
        case = HostileCase(seed, least_opset)
        try:
            assert_valid(proto := case.model(case.choice(builds)(case)))
        except KeyError:
            raise
        except Exception:
            return None
        overflows_a_layer = case.may_nearly_overflow and has_any(ops_of(proto), LAYERS)
        return None if overflows_a_layer else Trial(case, proto)

    def judge(self, edited, feeds=6):
        """Assert that an edited model computes the same. Return on how many feeds that was seen."""
        assert_valid(edited)
        has_other_kernels = self.case.dtype == "float16" or "AveragePool" in ops_of(edited)
        if has_other_kernels and edited.graph.node == self.proto.graph.node:
            return 0  # This would only compare onnxruntime's kernels for two opsets.
        try:
            original = session_of(self.proto)
        except Exception:
            return 0
        try:
            session = session_of(edited)
        except NoKernel:  # onnxruntime lacks some types, above all at old opsets.
            return 0
        judged, ops = 0, ops_of(self.proto, edited)
        for _ in range(feeds):
            feed = self.case.another_feed(ops)
            if not is_legal(self.proto, feed):
                continue
            try:
                expected = original.run(None, feed)
            except Exception:  # These sizes do not suit the model.
                continue
            for at, got in enumerate(session.run(None, feed)):
                self._compare(got, expected[at], feed, at)
            judged += 1
        return judged

    def _compare(self, got, want, feed, output):
        """An element may be off by rounding, or by what the model makes of its own rounding."""
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want)
            return
        # Pools give the lowest float for minus infinity, and a magnifier tells those apart.
        is_pooled = self.case.is_magnified and has_any(ops_of(self.proto), WINDOWS)
        may_overflow_inside = want.dtype == "float16"  # As onnxruntime's Softplus does.
        unjudged = ~np.isfinite(want) if is_pooled or may_overflow_inside else np.isnan(want)
        rounding, got, want = ROUNDING[want.dtype.name], comparable(got), comparable(want)
        allowed = rounding * np.maximum(np.abs(want), 1e-30 if self.case.is_magnified else 1)
        if (wrong := ~(np.abs(got - want) <= allowed) & ~unjudged).any():
            nearby = [comparable(x) for x in noisy_results(self.proto, feed)[output]]
            spread = np.abs(np.array(nearby) - want).max(axis=0)
            wrong &= ~(np.abs(got - want) <= allowed + 20 * spread) & ~np.isnan(spread)
        assert not wrong.any(), f"{got[wrong][:4]} in place of {want[wrong][:4]}"


def comparable(x):
    """Pools give the lowest float for minus infinity."""
    largest = min(float(np.finfo(x.dtype).max), 1e300)
    return np.clip(x.astype(float), -largest, largest)
