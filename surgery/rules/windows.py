"""The sliding window of a convolution or a pool, with every default and auto_pad worked out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from surgery.graph.inspection import NodeView
from surgery.rules.forms import Shaped, dims, static
from surgery.rules.rule import need

Sizes = Sequence[int]


class Window(NamedTuple):
    """One entry per spatial axis. `begins` and `ends` are the padding."""

    kernel: Sizes
    strides: Sizes
    dilations: Sizes
    begins: Sizes
    ends: Sizes

    @staticmethod
    def of(node: NodeView, x: Shaped, weight: Shaped | None = None) -> "Window":
        """A pool's `ceil_mode` becomes more padding at the ends."""
        kernel = static(dims(weight)[2:]) if weight is not None else node.parameter("kernel_shape")
        count, ones = len(kernel), [1] * len(kernel)
        pads = node.parameter("pads") or [0] * 2 * count
        steps = (node.parameter(name) or ones for name in ("strides", "dilations"))
        window = Window(kernel, next(steps), next(steps), pads[:count], pads[count:])
        if (mode := node.parameter("auto_pad", "NOTSET")).startswith("SAME"):
            need(window.is_dense and node.op != "ConvTranspose")
            axes = zip(static(dims(x)[2:]), kernel, window.strides, strict=True)
            totals = [k - 1 - (size - 1) % stride for size, k, stride in axes]
            need(min(totals) >= 0)
            small, large = [t // 2 for t in totals], [t - t // 2 for t in totals]
            begins, ends = (small, large) if mode == "SAME_UPPER" else (large, small)
            return window._replace(begins=begins, ends=ends)
        if node.parameter("ceil_mode"):
            need(mode == "NOTSET")
            slack = zip(window.slack(x), window.strides, window.ends, strict=True)
            window = window._replace(ends=[end + -left % stride for left, stride, end in slack])
            need(window.always_meets_data)
        if node.op != "ConvTranspose":  # Runtimes differ on a window larger than the input.
            extents = zip(dims(x)[2:], window.begins, window.ends, window.spans, strict=True)
            for size, begin, end, span in extents:
                need(not isinstance(size, int) or size + begin + end >= span)
        return window

    @property
    def spans(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    @property
    def is_dense(self) -> bool:
        return set(self.dilations) == {1}

    @property
    def is_padded(self) -> bool:
        return any([*self.begins, *self.ends])

    @property
    def always_meets_data(self) -> bool:
        """onnxruntime refuses a pool whose padding is as large as its kernel."""
        return all(
            max(pads) < k for k, *pads in zip(self.kernel, self.begins, self.ends, strict=True)
        )

    def slack(self, x: Shaped) -> list[int]:
        """Return how far the window can move along each axis."""
        axes = zip(static(dims(x)[2:]), self.begins, self.ends, self.spans, strict=True)
        return [size + begin + end - span for size, begin, end, span in axes]

    def unpadded(self) -> "Window":
        return self._replace(begins=[0] * len(self.kernel), ends=[0] * len(self.kernel))

    def padded(self, op: Any, x: Any) -> Any:
        """Do the window's zero padding in a node of its own."""
        return op.Pad(x, pads=[0, 0, *self.begins, 0, 0, *self.ends]) if self.is_padded else x

    @property
    def attributes(self) -> dict[str, Any]:
        """These override all that a node says about its window."""
        return {
            "kernel_shape": list(self.kernel),
            "strides": list(self.strides),
            "dilations": None if self.is_dense else list(self.dilations),
            "pads": [*self.begins, *self.ends],
            "auto_pad": None,
            "ceil_mode": None,
        }


def subsampled(op: Any, x: Any, strides: Sizes) -> Any:
    """Keep every nth pixel by pools of one element, in steps of 2 where it can."""
    while max(strides) > 1:
        step = [2 if stride % 2 == 0 else stride for stride in strides]
        x = op.MaxPool(x, kernel_shape=[1] * len(step), strides=step)
        strides = [stride // taken for stride, taken in zip(strides, step, strict=True)]
    return x
