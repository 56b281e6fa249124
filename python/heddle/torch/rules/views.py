"""Ops that move values, or make them from nothing."""

from typing import Any

import torch

from ..._core import Value
from ..lowering import Lowering, Operand, Result, aten, element_of, need, rule
from ..promotion import compute, computed_in, expand, full


@rule(
    aten.view.default,
    aten._unsafe_view.default,
    aten.alias.default,
    aten.detach.default,
    aten.clone.default,
    aten.lift_fresh_copy.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.unsqueeze.default,
    torch.ops.prims.convert_element_type.default,
)
def same_values(g: Lowering, x: Operand, *_: Any) -> Result:
    return x


@rule(aten._to_copy.default)
def convert(g: Lowering, x: Operand, *_: Any) -> Operand:
    need(x.node.meta["val"].device == g.out.device, "both tensors on one device")
    return x


@rule(aten.copy.default)
def copy(g: Lowering, _: Operand, source: Operand, non_blocking: bool) -> Result:
    return expand(g, convert(g, source), g.out.shape)


@rule(aten.expand.default)
def broadcast(g: Lowering, x: Operand, *_: Any) -> Result:
    return expand(g, x, g.out.shape)


@rule(aten.permute.default)
def permute(g: Lowering, x: Operand, order: list[int]) -> Result:
    return g.op("tensor.transpose", x, order=[axis % x.rank for axis in order]) if order else x


def part(g: Lowering, x: Any, axis: int, start: Any, length: Any, step: Any = 1) -> Value:
    stop = start + (length - 1) * step + 1
    need(isinstance(step, int), "a constant step")
    return g.op("tensor.slice", x, axis=axis, start=g.size(start), stop=g.size(stop), step=step)


def on_axis(g: Lowering, vector: Operand | Value, axis: int, shape: list[Any]) -> Value:
    """It then broadcasts over the other axes of that shape."""
    ones: list[Any] = [1] * len(shape)
    ones[axis] = shape[axis]
    return g.reshape(vector, ones)


def from_first(index: Any, size: Any) -> Any:
    return 0 if index is None else index + size if index < 0 else index


@rule(aten.slice.Tensor)
def slice(g: Lowering, x: Operand, axis: int, start: Any, end: Any, step: Any) -> Result:
    if g.size(g.out.shape[axis]) == g.size(x.shape[axis]):
        return x
    first = torch.sym_max(from_first(start, x.shape[axis]), 0)
    return part(g, x, axis, first, g.out.shape[axis], step)


@rule(aten.select.int)
def select(g: Lowering, x: Operand, axis: int, index: Any) -> Result:
    return part(g, x, axis, from_first(index, x.shape[axis]), 1)


@rule(aten.split_with_sizes.default)
def split(g: Lowering, x: Operand, lengths: list[Any], axis: int) -> Result:
    return [part(g, x, axis, sum(lengths[:i]), length) for i, length in enumerate(lengths)]


def steps(g: Lowering, start: Any, count: Any, step: Any) -> Value:
    counted = g.op("tensor.arange", 0, length=g.size(count), dtype="i32")
    scaled = compute(g, "mul", counted, step, dtype=torch.int32)
    return compute(g, "add", scaled, start, dtype=torch.int32)


def moved_last(g: Lowering, x: Operand | Value, rank: int, *axes: int) -> Value:
    last = [axis % rank for axis in axes]
    return g.op("tensor.transpose", x, order=[it for it in range(rank) if it not in last] + last)


@rule(aten.unfold.default)
def windows(g: Lowering, x: Operand, axis: int, size: Any, step: Any) -> Result:
    need(x.rank, "an axis to unfold")
    axis %= x.rank
    count = g.out.shape[axis]
    places = g.op("math.add", g.reshape(steps(g, 0, count, step), [count, 1]), steps(g, 0, size, 1))
    return moved_last(g, g.op("tensor.gather", x, places, axis=axis), x.rank + 1, axis + 1)


@rule(aten.diagonal.default)
def diagonal(g: Lowering, x: Operand, offset: int, first: int, second: int) -> Result:
    *others, length = g.out.shape
    rows, cols = x.shape[first], x.shape[second]
    flat = g.reshape(moved_last(g, x, x.rank, first, second), [*others, rows * cols])
    places = steps(g, offset if offset >= 0 else -offset * cols, length, cols + 1)
    return g.op("tensor.gather", flat, places, axis=-1)


@rule(aten.flip.default)
def flip(g: Lowering, x: Operand, axes: list[int]) -> Value:
    value = g.tensor(x)
    for axis in axes if x.rank else []:
        value = g.op("tensor.slice", value, axis=axis, step=-1)
    return value


@rule(aten.cat.default)
def cat(g: Lowering, parts: list[Operand], axis: int) -> Result:
    # An empty vector may stand for any shape.
    element = element_of(g.out.dtype)
    values = [g.cast(x, element) for x in parts if x.rank == g.out.ndim]
    return g.op("tensor.concat", *values, axis=axis % g.out.ndim)


@rule(aten.repeat.default)
def repeat(g: Lowering, x: Operand, counts: list[Any]) -> Result:
    shape = [1] * (len(counts) - x.rank) + x.shape
    value = g.tensor(x)
    for axis, count in enumerate(counts):
        before, after = shape[:axis], shape[axis:]
        if g.size(count) != 1:
            value = expand(g, g.reshape(value, [*before, 1, *after]), [*before, count, *after])
            shape[axis] *= count
    return value


@rule(aten.constant_pad_nd.default)
def pad(g: Lowering, x: Operand, widths: list[Any], number: Any) -> Result:
    before, after = widths[-2::-2], widths[::-2]
    value = g.tensor(x)
    if any(g.size(width) != 0 for width in widths):
        need(isinstance(number, int | float), "a constant to pad with")
        number = float(number) if x.dtype.is_floating_point else int(number)
        value = g.op("tensor.pad", x, before=g.sizes(before), after=g.sizes(after), value=number)
    for axis in range(-len(before), 0):
        if g.size(-before[axis]) != 0 or g.size(-after[axis]) != 0:
            value = part(g, value, axis, torch.sym_max(-before[axis], 0), g.out.shape[axis])
    return value


@rule(aten.full.default, aten.full_like.default)
def filled(g: Lowering, _: Any, number: Any, *options: Any) -> Result:
    return full(g, number, g.out)


@rule(aten.scalar_tensor.default)
def scalar_tensor(g: Lowering, number: Any, *_: Any) -> Result:
    return full(g, number, g.out)


@rule(aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default)
def empty(g: Lowering, *_: Any) -> Result:
    return full(g, 0, g.out)


@rule(aten.arange.start_step)
def arange(g: Lowering, start: Any, end: Any, step: Any, *_: Any) -> Value:
    dtype = torch.float32 if g.out.dtype.is_floating_point else g.out.dtype
    is_whole = all(not isinstance(it, float) or it.is_integer() for it in (start, step))
    need(dtype.is_floating_point or is_whole, "whole numbers for an integer range")
    value = g.op("tensor.arange", 0, length=g.size(g.out.shape[0]), dtype=computed_in(dtype))
    for name, number, neutral in (("mul", step, 1), ("add", start, 0)):
        if not isinstance(number, int | float) or number != neutral:
            value = compute(g, name, value, number, dtype=dtype)
    return value


@rule(torch.ops.prims.iota.default)
def iota(g: Lowering, length: Any, start: Any, step: Any, *_: Any) -> Result:
    return arange(g, start, None, step)
