"""Products, norms and attention."""

import math
from typing import Any

import torch

from ..._core import Value
from ..lowering import Lowering, Operand, Result, arguments_of, aten, need, rule
from ..promotion import compute, expand, scalar
from .reductions import moments


def untransposed(x: Operand) -> Operand | None:
    """What it was, if it swaps the last two axes."""
    if x.node.target is not aten.permute.default:
        return None
    source, order = arguments_of(x.node)
    swapped = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    return source if [axis % x.rank for axis in order] == swapped else None


def as_weight(g: Lowering, b: Operand) -> Operand | Value | None:
    """The transpose of a right operand, if that takes no copy in each call."""
    rows = untransposed(b)
    stored = rows or b
    if root := g.root_of(stored.node):
        return g.linear_weight(root, stored.node, is_transposed=rows is None)
    return rows


def product(g: Lowering, a: Operand, b: Operand, bias: Operand | None = None) -> Value:
    need(a.dtype.is_floating_point, "floats for a product")
    if w := as_weight(g, b):
        return g.op("nn.linear", a, w, bias=bias, precision=g.precision)
    y = g.op("linalg.matmul", a, b, precision=g.precision)
    return y if bias is None else compute(g, "add", y, bias)


rule(aten.mm.default)(product)


@rule(aten._int_mm.default)
def product_of_bytes(g: Lowering, a: Operand, b: Operand) -> Result:
    rows = untransposed(b)
    return g.op("linalg.matmul", a, rows or b, transpose_b=rows is not None)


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


@rule(aten._grouped_mm.default, "transformers.grouped_mm_fallback.default")
def grouped_product(g: Lowering, a: Operand, b: Operand, ends: Operand, *rest: Any) -> Result:
    """How a mixture of experts runs: the rows of `a` up to each end go to the next of `b`."""
    need((a.rank, b.rank) == (2, 3), "groups of rows")
    need(all(it in (None, a.dtype) for it in rest), "no bias, and a result of the operands' type")
    rows = g.op("tensor.arange", 0, length=g.size(a.shape[0]), dtype="i32")
    is_past = g.op("math.greater_equal", g.reshape(rows, [a.shape[0], 1]), ends)
    ids = g.op("math.sum", g.cast(is_past, "i32"))
    w = as_weight(g, b) or g.op("tensor.transpose", b, order=[0, 2, 1])
    return g.op("nn.expert_linear", a, w, ids, precision=g.precision)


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
