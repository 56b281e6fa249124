"""Convolutions and pools."""

import math
from functools import partial
from typing import Any

from ..._core import Value
from ..lowering import Lowering, Operand, Result, aten, need, rule
from .views import flip, part


def for_each_axis(setting: list[Any], axes: int) -> list[int]:
    return [int(it) for it in setting] * (axes // len(setting))


def spread(
    g: Lowering, x: Operand, strides: list[int], before: list[Any], sizes: list[Any]
) -> Value:
    """With zeros between its places, and then padded or cut to those sizes."""
    value = g.tensor(x)
    shape = x.shape
    for axis, (stride, first, size) in enumerate(zip(strides, before, sizes, strict=True), 2):
        rest = [0] * (x.rank - 1 - axis)
        value = g.reshape(value, [*shape[: axis + 1], 1, *shape[axis + 1 :]])
        value = g.op("tensor.pad", value, after=[stride - 1, *rest])
        shape[axis] *= stride
        after = g.size(size - first - shape[axis])
        value = g.op(
            "tensor.pad",
            g.reshape(value, shape),
            before=[g.size(first), *rest],
            after=[after, *rest],
        )
        value = part(g, value, axis, max(-first, 0), size)
        shape[axis] = size
    return g.reshape(value, shape)


def by_planes(g: Lowering, x: Operand, w: Operand, **named: Any) -> Value:
    """A 3-D convolution as a 2-D one, whose channels hold the planes that each result sees."""
    by_axis = {key: named[key] for key in ("stride", "pad", "dilation")}
    stride, pad, dilation = (it[0] for it in by_axis.values())
    named |= {key: it[1:] for key, it in by_axis.items()}
    (batch, channels, _, *plane), taps, depth = x.shape, int(w.shape[2]), g.out.shape[2]
    padded = g.op("tensor.pad", x, before=[pad, 0, 0], after=[pad, 0, 0]) if pad else x
    seen = [part(g, padded, 2, tap * dilation, depth, stride) for tap in range(taps)]
    planes = g.reshape(
        g.op("tensor.concat", *seen, axis=2), [batch, channels * taps, depth, *plane]
    )
    swap = [0, 2, 1, 3, 4]
    images = g.reshape(
        g.op("tensor.transpose", planes, order=swap), [batch * depth, channels * taps, *plane]
    )
    weights = g.reshape(w, [w.shape[0], w.shape[1] * taps, *w.shape[3:]])
    y = g.op("nn.conv2d", images, weights, **named)
    y = g.reshape(y, [batch, depth, w.shape[0], *g.out.shape[3:]])
    return g.op("tensor.transpose", y, order=swap)


@rule(aten.convolution.default)
def convolution(
    g: Lowering, x: Operand, w: Operand, bias: Operand | None, *settings: Any
) -> Result:
    stride, pad, dilation, is_transposed, _, groups = settings
    axes = x.rank - 2
    need(x.dtype.is_floating_point, "floats for a convolution")
    stride, pad, dilation = (for_each_axis(it, axes) for it in (stride, pad, dilation))
    named = {"bias": bias, "dilation": dilation, "groups": int(groups), "precision": g.precision}
    if axes == 3:
        need(not is_transposed, "one or two axes for a transposed convolution")
        return by_planes(g, x, w, stride=stride, pad=pad, **named)
    if not is_transposed:
        return g.op(f"nn.conv{axes}d", x, w, stride=stride, pad=pad, **named)
    inputs, outputs, *kernel = w.shape
    reach = [step * (int(taps) - 1) for step, taps in zip(dilation, kernel, strict=True)]
    before = [far - cut for far, cut in zip(reach, pad, strict=True)]
    sizes = [far + size for far, size in zip(reach, g.out.shape[2:], strict=True)]
    grouped = g.reshape(
        flip(g, w, list(range(2, w.rank))), [groups, inputs // groups, outputs, math.prod(kernel)]
    )
    swapped = g.op("tensor.transpose", grouped, order=[0, 2, 1, 3])
    weights = g.reshape(swapped, [groups * outputs, inputs // groups, *kernel])
    return g.op(f"nn.conv{axes}d", spread(g, x, stride, before, sizes), weights, **named)


def pool(
    g: Lowering, name: str, x: Operand, axes: int, window: dict[str, Any], **named: Any
) -> Value:
    window = window | {"stride": window["stride"] or window["kernel"]}
    window = {key: for_each_axis(it, axes) for key, it in window.items()}
    op, out = f"nn.{name}_pool2d", (g.out[0] if name == "max" else g.out).shape
    images = g.reshape(x, [1, math.prod(x.shape[:-2]), *x.shape[-2:]])
    in_plane = {key: it[-2:] for key, it in window.items()}
    if axes == 2:
        return g.op(op, images, **in_plane, **named)
    # Each plane is pooled, and then each line across the planes.
    planes = g.op(op, images, **in_plane, **named, dtype="f32")
    lines = g.reshape(planes, [1, math.prod(x.shape[:-3]), x.shape[-3], math.prod(out[-2:])])
    across = {key: [it[0], 0 if key == "pad" else 1] for key, it in window.items()}
    return g.op(op, lines, **across, **named)


def max_pool(axes: int, g: Lowering, x: Operand, *settings: Any) -> Result:
    *window, ceil_mode = settings
    by_name = dict(zip(("kernel", "stride", "pad", "dilation"), window, strict=True))
    return [pool(g, "max", x, axes, by_name, ceil_mode=ceil_mode)]


def mean_pool(axes: int, g: Lowering, x: Operand, *settings: Any) -> Result:
    *window, ceil_mode, counts_padding, divisor = settings
    need(divisor is None, "no divisor_override")
    by_name = dict(zip(("kernel", "stride", "pad"), window, strict=True))
    return pool(g, "avg", x, axes, by_name, ceil_mode=ceil_mode, count_include_pad=counts_padding)


for axes in (2, 3):
    rule(getattr(aten, f"max_pool{axes}d_with_indices").default)(partial(max_pool, axes))
    rule(getattr(aten, f"avg_pool{axes}d").default)(partial(mean_pool, axes))
