"""Gathers, and searches."""

import math
from typing import Any

import torch

from ..._core import Value
from ..lowering import Lowering, Operand, Result, aten, element_of, need, rule
from ..promotion import as_element, common_type, compute, expand, scalar
from .views import part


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


@rule(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def search(
    g: Lowering, table: Operand, x: Any, _is_i32: bool, right: bool, side: Any, sorter: Any
) -> Value:
    """A binary search, unrolled."""
    need(sorter is None, "a table that is sorted already")
    size = table.shape[-1]
    dtype = common_type(table, x)
    shape = [math.prod(g.out.shape)] if table.rank == 1 else g.out.shape
    sought = g.reshape(as_element(g, x, element_of(dtype)), shape)
    rows = g.cast(table, element_of(dtype))
    stays = "math.greater" if right or side == "right" else "math.greater_equal"
    low, high = (expand(g, scalar(g, it, "i32"), shape) for it in (0, size))
    for _ in range(size.bit_length() if isinstance(size, int) else 31):
        middle = g.op("math.add", low, g.op("math.shift_right", g.op("math.sub", high, low), 1))
        probe = g.op("tensor.gather_elements", rows, middle, axis=-1)
        is_below = g.op(
            "math.logical_or", g.op(stays, probe, sought), g.op("math.equal", low, high)
        )
        low = g.op("math.where", is_below, low, g.op("math.add", middle, 1))
        high = g.op("math.where", is_below, middle, high)
    return low


@rule(aten.bucketize.Tensor, aten.bucketize.Scalar)
def bucketize(g: Lowering, x: Any, boundaries: Operand, is_i32: bool, right: bool) -> Value:
    return search(g, boundaries, x, is_i32, right, None, None)
