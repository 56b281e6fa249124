"""Products, convolutions, norms and attention."""

import math
from typing import Any

import torch

from ..._core import Value
from ..lowering import Lowering, Operand, Result, arguments_of, aten, need, rule
from ..promotion import compute, expand, scalar
from .reductions import moments
from .views import flip, part


def untransposed(x: Operand) -> Operand | None:
    if x.node.target is not aten.permute.default:
        return None
    source, order = arguments_of(x.node)
    return source if [axis % 2 for axis in order] == [1, 0] else None


def product(g: Lowering, a: Operand, b: Operand, bias: Operand | None = None) -> Value:
    need(a.dtype.is_floating_point, "floats for a product")
    rows = untransposed(b)
    stored = rows or b
    if root := g.root_of(stored.node):
        w: Any = g.linear_weight(root, stored.node, is_transposed=rows is None)
    elif rows is not None:
        w = rows
    else:
        y = g.op("linalg.matmul", a, b, precision=g.precision)
        return y if bias is None else compute(g, "add", y, bias)
    return g.op("nn.linear", a, w, bias=bias, precision=g.precision)


rule(aten.mm.default)(product)


@rule(aten.bmm.default)
def batched_product(g: Lowering, a: Operand, b: Operand) -> Result:
    # That is how PyTorch runs a linear layer on an operand with gaps.
    matrix = b
    while matrix.node.target in (aten.view.default, aten.expand.default):
        matrix = arguments_of(matrix.node)[0]
        if matrix.shape[-2:] != b.shape[-2:]:
            break
        if matrix.rank == 2:
            return product(g, a, matrix)
    need(a.dtype.is_floating_point, "floats for a product")
    return g.op("linalg.matmul", a, b, precision=g.precision)


@rule(aten.addmm.default)
def addmm(g: Lowering, bias: Operand, a: Operand, b: Operand, beta: Any, alpha: Any) -> Result:
    if (alpha, beta) == (1, 1) and g.sizes(bias.shape) == g.sizes(b.shape[1:]):
        return product(g, a, b, bias)
    y = compute(g, "mul", product(g, a, b), alpha)
    return y if beta == 0 else compute(g, "add", y, compute(g, "mul", bias, beta))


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


@rule(aten.convolution.default)
def convolution(
    g: Lowering, x: Operand, w: Operand, bias: Operand | None, *settings: Any
) -> Result:
    stride, pad, dilation, is_transposed, _, groups = settings
    axes = x.rank - 2
    need(axes < 3 and x.dtype.is_floating_point, "a convolution of floats, on one or two axes")
    stride, pad, dilation = (for_each_axis(it, axes) for it in (stride, pad, dilation))
    named = {"bias": bias, "dilation": dilation, "groups": int(groups), "precision": g.precision}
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
    g: Lowering, name: str, x: Operand, kernel: Any, stride: Any, pad: Any, **named: Any
) -> Value:
    images = g.reshape(x, [1, *x.shape][-4:])
    kernel, stride, pad = (for_each_axis(it, 2) for it in (kernel, stride or kernel, pad))
    return g.op(f"nn.{name}_pool2d", images, kernel=kernel, stride=stride, pad=pad, **named)


@rule(aten.max_pool2d_with_indices.default)
def max_pool(g: Lowering, *arguments: Any) -> Result:
    *window, dilation, ceil_mode = arguments
    return [pool(g, "max", *window, dilation=for_each_axis(dilation, 2), ceil_mode=ceil_mode)]


@rule(aten.avg_pool2d.default)
def mean_pool(g: Lowering, *arguments: Any) -> Result:
    *window, ceil_mode, counts_padding, divisor = arguments
    need(divisor is None, "no divisor_override")
    return pool(g, "avg", *window, ceil_mode=ceil_mode, count_include_pad=counts_padding)


def normalise(
    g: Lowering, id: str, x: Operand, shape: list[Any], weight: Any, bias: Any, eps: Any
) -> Value:
    need(isinstance(eps, float), "a constant eps")
    row = [math.prod(shape)]
    weight = g.reshape(weight, row) if weight else expand(g, scalar(g, 1, "f32"), row)
    rows = g.reshape(x, x.shape[: -len(shape)] + row)
    return g.op(id, rows, weight, bias=bias and g.reshape(bias, row), eps=eps)


@rule(aten.native_layer_norm.default)
def layer_norm(
    g: Lowering, x: Operand, shape: list[Any], weight: Any, bias: Any, eps: Any
) -> Result:
    y = normalise(g, "nn.layer_norm", x, shape, weight, bias, eps)
    variance, mean = moments(g, x, list(range(x.rank - len(shape), x.rank)))
    return [y, mean, g.op("math.rsqrt", g.op("math.add", variance, eps))]


def attend(
    g: Lowering, operands: Any, mask: Any, dropout: float, is_causal: bool, scale: float | None
) -> list[Value]:
    need(dropout == 0, "attention with no dropout")
    need(scale is None or isinstance(scale, float), "a constant scale")
    named = {"causal": "top_left" if is_causal else None, "scale": scale, "precision": g.precision}
    return [g.op("nn.flash_attention", *operands, mask=mask, **named)]


@rule(aten._scaled_dot_product_flash_attention_for_cpu.default)
def cpu_attention(g: Lowering, *arguments: Any) -> Result:
    *operands, dropout, is_causal, mask, scale = arguments
    return attend(g, operands, mask, dropout, is_causal, scale)


@rule(aten._scaled_dot_product_flash_attention.default)
def flash_attention(g: Lowering, *arguments: Any) -> Result:
    q, k, v, dropout, is_causal, _, scale = arguments
    need(not is_causal or g.size(q.shape[2]) == g.size(k.shape[2]), "as many queries as keys")
    return attend(g, (q, k, v), None, dropout, is_causal, scale)


@rule(aten._scaled_dot_product_efficient_attention.default)
def efficient_attention(g: Lowering, *arguments: Any) -> Result:
    *operands, mask, _, dropout, is_causal, scale = arguments
    return attend(g, operands, mask, dropout, is_causal, scale)


@rule(aten._scaled_dot_product_cudnn_attention.default)
def cudnn_attention(g: Lowering, *arguments: Any) -> Result:
    *operands, mask, _, dropout, is_causal, _, scale = arguments
    return attend(g, operands, mask, dropout, is_causal, scale)


@rule(aten._fused_rms_norm.default)
def rms_norm(g: Lowering, x: Operand, shape: list[Any], weight: Any, eps: Any) -> Result:
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return [normalise(g, "nn.rms_norm", x, shape, weight, None, eps)]
