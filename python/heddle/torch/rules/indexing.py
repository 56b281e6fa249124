"""Gathers and scatters."""

import math
from typing import Any

import torch

from ..._core import Value
from ..lowering import Lowering, Operand, Result, aten, element_of, need, rule
from ..promotion import as_element, compute, expand, scalar
from .views import from_first, part


def check_range(
    g: Lowering, indices: Operand, x: Operand, axis: int, wraps: bool = False, work: Any = ()
) -> None:
    """With `wraps`, a negative index counts from the end."""
    size = (x.shape or [1])[axis]
    lifted = compute(g, "add", indices, size, dtype=torch.int64) if wraps else indices
    is_below = g.op("math.less", lifted, 0)
    is_above = compute(g, "greater_equal", indices, size, dtype=torch.int64)
    cause = f"an index is out of range for axis {axis}"
    cause += f", of size {size}" if isinstance(size, int) else ""
    g.forbid(g.op("math.logical_or", is_below, is_above), indices.shape, cause, work)


@rule(aten.embedding.default)
def embedding(g: Lowering, table: Operand, ids: Operand, *_: Any) -> Result:
    check_range(g, ids, table, 0)
    return g.op("nn.embedding" if table.dtype.is_floating_point else "tensor.gather", table, ids)


@rule(aten.index_select.default)
def index_select(g: Lowering, x: Operand, axis: int, indices: Operand) -> Result:
    check_range(g, indices, x, axis)
    return g.op("tensor.gather", g.reshape(x, x.shape or [1]), indices, axis=axis)


def trimmed(g: Lowering, x: Operand, shape: list[Any], but: int | None = None) -> Value:
    """Its first part of that shape, with at least one axis."""
    value = g.reshape(x, x.shape or [1])
    for axis, (own, wanted) in enumerate(zip(x.shape, shape, strict=False)):
        if axis != but and g.size(own) != g.size(wanted):
            value = part(g, value, axis, 0, wanted)
    return value


@rule(aten.gather.default)
def gather(g: Lowering, x: Operand, axis: int, indices: Operand, sparse_grad: bool) -> Result:
    check_range(g, indices, x, axis)
    rows = trimmed(g, x, indices.shape, but=axis % max(x.rank, 1))
    return g.op("tensor.gather_elements", rows, trimmed(g, indices, []), axis=axis)


@rule(aten.scatter.src, aten.scatter.value)
def scatter(g: Lowering, x: Operand, axis: int, indices: Operand, source: Any) -> Result:
    others = [own for own in range(min(x.rank, indices.rank)) if own != axis % x.rank]
    need(all(g.size(x.shape[it]) == g.size(indices.shape[it]) for it in others), "whole rows")
    check_range(g, indices, x, axis)
    if isinstance(source, Operand):
        updates = trimmed(g, source, indices.shape)
    else:
        updates = expand(g, scalar(g, source, element_of(x.dtype)), indices.shape or [1])
    whole, places = trimmed(g, x, []), trimmed(g, indices, [])
    return g.op("tensor.scatter_elements", whole, places, updates, axis=axis)


def copied_to(
    g: Lowering, x: Any, axis: int, places: Operand | Value, updates: Value, shape: list[Any]
) -> Value:
    """`x`, with each slice of `updates`, of that shape, at its place on the axis."""
    column = g.reshape(places, [shape[axis]] + [1] * (len(shape) - 1 - axis % len(shape)))
    return g.op("tensor.scatter_elements", x, expand(g, column, shape), updates, axis=axis)


def shape_of_slices(x: Operand, axis: int, indices: Operand) -> list[Any]:
    shape = x.shape or [1]
    shape[axis] = math.prod(indices.shape)
    return shape


@rule(aten.index_copy.default)
def index_copy(g: Lowering, x: Operand, axis: int, indices: Operand, source: Operand) -> Result:
    need(source.dtype == x.dtype, "a source of the same type")
    check_range(g, indices, x, axis)
    shape = shape_of_slices(x, axis, indices)
    return copied_to(g, trimmed(g, x, []), axis, indices, g.reshape(source, shape), shape)


@rule(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(g: Lowering, x: Operand, axis: int, indices: Operand, number: Any) -> Result:
    shape = shape_of_slices(x, axis, indices)
    check_range(g, indices, x, axis, wraps=True, work=shape)
    value = as_element(g, number, element_of(x.dtype))
    return copied_to(g, trimmed(g, x, []), axis, indices, expand(g, value, shape), shape)


class Selection:
    """Advanced indexing, as one index into one axis that stands for all that are indexed."""

    def __init__(self, g: Lowering, x: Operand, indices: list[Operand | None]) -> None:
        given = {axis: it for axis, it in enumerate(indices) if it is not None}
        need(
            all(it.dtype in (torch.int32, torch.int64) for it in given.values()), "integer indices"
        )
        others = [axis for axis in range(x.rank) if axis not in given]
        are_neighbours = max(given) - min(given) + 1 == len(given)
        self.axis = min(given) if are_neighbours else 0
        self.order = [*others[: self.axis], *given, *others[self.axis :]]
        self.before = [x.shape[axis] for axis in others[: self.axis]]
        self.after = [x.shape[axis] for axis in others[self.axis :]]
        self.shape = list(torch.broadcast_shapes(*(it.shape for it in given.values())))
        length = math.prod(x.shape[axis] for axis in given)
        ordered = g.op("tensor.transpose", x, order=self.order)
        self.x = g.reshape(ordered, [*self.before, length, *self.after])
        self.index: Any = next(iter(given.values())) if len(given) == 1 else 0
        for axis, index in given.items() if len(given) > 1 else ():
            size = x.shape[axis]
            wrapped = compute(g, "mul", g.op("math.less", index, 0), size, dtype=torch.int64)
            own = compute(g, "add", index, wrapped, dtype=torch.int64)
            outer = compute(g, "mul", self.index, size, dtype=torch.int64)
            self.index = compute(g, "add", own, outer, dtype=torch.int64)


def check_ranges(g: Lowering, x: Operand, indices: list[Operand | None], work: Any) -> None:
    for axis, it in enumerate(indices):
        if it is not None:
            check_range(g, it, x, axis, wraps=True, work=work)


@rule(aten._unsafe_index.Tensor)
def unchecked_index(g: Lowering, x: Operand, indices: list[Operand | None]) -> Result:
    chosen = Selection(g, x, indices)
    return g.op("tensor.gather", chosen.x, chosen.index, axis=chosen.axis)


@rule(aten.index.Tensor)
def index(g: Lowering, x: Operand, indices: list[Operand | None]) -> Result:
    y = unchecked_index(g, x, indices)
    check_ranges(g, x, indices, g.out.shape)
    return y


@rule(aten.index_put.default)
def index_put(g: Lowering, x: Operand, indices: Any, values: Operand, accumulate: bool) -> Result:
    need(not accumulate, "values that are stored, and not accumulated")
    if len(indices) == 1 and indices[0].dtype == torch.bool and values.rank == 0:
        mask = g.reshape(indices[0], indices[0].shape + [1] * (x.rank - indices[0].rank))
        return g.op("math.where", mask, g.cast(values, element_of(x.dtype)), x)
    chosen = Selection(g, x, indices)
    before, after, count = chosen.before, chosen.after, math.prod(chosen.shape)
    shape = [*before, count, *after]
    check_ranges(g, x, indices, shape)
    updates = g.reshape(expand(g, values, [*before, *chosen.shape, *after]), shape)
    y = copied_to(g, chosen.x, chosen.axis, chosen.index, updates, shape)
    y = g.reshape(y, [x.shape[axis] for axis in chosen.order])
    return g.op("tensor.transpose", y, order=[chosen.order.index(axis) for axis in range(x.rank)])


@rule(aten.slice_scatter.default)
def slice_scatter(
    g: Lowering, x: Operand, source: Operand, axis: int, start: Any, end: Any, step: Any
) -> Result:
    size, length = x.shape[axis], source.shape[axis]
    first = torch.sym_max(from_first(start, size), 0)
    values = g.cast(source, element_of(x.dtype))
    if g.size(step) == 1:
        head = g.op("tensor.slice", x, axis=axis, stop=g.size(first))
        tail = g.op("tensor.slice", x, axis=axis, start=g.size(first + length))
        return g.op("tensor.concat", head, values, tail, axis=axis)
    places = g.op(
        "tensor.arange", scalar(g, first, "i64"), length=g.size(length), step=g.size(step)
    )
    return copied_to(g, x, axis, places, values, source.shape)
