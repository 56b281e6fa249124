"""Ops that write at indices, or add to what is there."""

import math
from typing import Any

import torch

from ..._core import Value
from ..layouts import inverse
from ..lowering import Lowering, Operand, Result, aten, element_of, need, rule
from ..promotion import as_element, compute, computed_in, expand, scalar
from .elementwise import rounded_quotient
from .indexing import Selection, check_range, check_ranges, trimmed
from .views import from_first, on_axis

NOWHERE = -(1 << 31)  # An index that a scatter skips.
REDUCTIONS = {
    "sum": "add",
    "mean": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


def neutral(reduction: str, element: str) -> Any:
    limit = {"i32": 1 << 31, "i64": 1 << 63}.get(element, math.inf)
    return {"add": 0, "mul": 1, "max": -limit, "min": limit - 1}[reduction]


def scattered(
    g: Lowering,
    x: Any,
    axis: int,
    places: Value,
    updates: Value,
    reduce: str | None = None,
    has_self: bool = True,
) -> Value:
    """The places and the updates broadcast over the other axes of `x`."""
    if reduce is None:
        return g.op("tensor.scatter_elements", x, places, updates, axis=axis)
    reduction, element = REDUCTIONS.get(reduce, reduce), computed_in(g.out.dtype)
    y = g.cast(x, element)
    if not has_self:
        y = scattered(g, y, axis, places, scalar(g, neutral(reduction, element), element))
    y = g.op("tensor.scatter_reduce", y, places, updates, axis=axis, reduction=reduction)
    if reduce != "mean":
        return y
    own = expand(g, scalar(g, has_self, "i32"), g.out.shape or [1])
    counts = g.op("tensor.scatter_reduce", own, places, 1, axis=axis)
    mode = None if g.out.dtype.is_floating_point else "floor"
    return rounded_quotient(g, y, g.op("math.max", counts, 1), mode)


@rule(
    aten.scatter.src,
    aten.scatter.value,
    aten.scatter.reduce,
    aten.scatter.value_reduce,
    aten.scatter_reduce.two,
)
def scatter(g: Lowering, x: Operand, axis: int, indices: Operand, source: Any, *how: Any) -> Result:
    if g.size(math.prod(indices.shape)) == 0:
        return x
    check_range(g, indices, x, axis)
    is_tensor = isinstance(source, Operand)
    updates = (
        trimmed(g, source, indices.shape) if is_tensor else scalar(g, source, element_of(x.dtype))
    )
    places = trimmed(g, indices, [])
    lacking = [own - given for own, given in zip(x.shape or [1], indices.shape or [1], strict=True)]
    lacking[axis] = 0
    if any(g.size(it) != 0 for it in lacking):
        places = g.op("tensor.pad", places, after=g.sizes(lacking), value=NOWHERE)
        updates = g.op("tensor.pad", updates, after=g.sizes(lacking)) if is_tensor else updates
    return scattered(g, trimmed(g, x, []), axis, places, updates, *how)


@rule(aten.scatter_add.default)
def scatter_add(g: Lowering, *arguments: Any) -> Result:
    return scatter(g, *arguments, "add")


def shape_of_slices(x: Operand, axis: int, indices: Operand) -> list[Any]:
    shape = x.shape or [1]
    shape[axis] = math.prod(indices.shape)
    return shape


@rule(aten.index_copy.default, aten.index_reduce.default)
def slices_to(
    g: Lowering, x: Operand, axis: int, indices: Operand, source: Any, *how: Any
) -> Result:
    need(isinstance(source, Value) or source.dtype == x.dtype, "a source of the same type")
    check_range(g, indices, x, axis)
    shape = shape_of_slices(x, axis, indices)
    places = on_axis(g, indices, axis, shape)
    return scattered(g, trimmed(g, x, []), axis, places, g.reshape(source, shape), *how)


@rule(aten.index_add.default)
def index_add(
    g: Lowering, x: Operand, axis: int, indices: Operand, source: Operand, alpha: Any
) -> Result:
    return slices_to(g, x, axis, indices, compute(g, "mul", source, alpha), "add")


@rule(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(g: Lowering, x: Operand, axis: int, indices: Operand, number: Any) -> Result:
    shape = shape_of_slices(x, axis, indices)
    check_range(g, indices, x, axis, wraps=True, work=shape)
    value = as_element(g, number, element_of(x.dtype))
    return scattered(g, trimmed(g, x, []), axis, on_axis(g, indices, axis, shape), value)


@rule(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(g: Lowering, x: Operand, indices: Any, values: Operand, accumulate: bool) -> Result:
    if len(indices) == 1 and indices[0].dtype == torch.bool and values.rank == 0:
        mask = g.reshape(indices[0], indices[0].shape + [1] * (x.rank - indices[0].rank))
        stored = compute(g, "add", x, values) if accumulate else values
        return g.op("math.where", mask, g.cast(stored, element_of(x.dtype)), x)
    chosen = Selection(g, x, indices)
    before, after, count = chosen.before, chosen.after, math.prod(chosen.shape)
    shape = [*before, count, *after]
    check_ranges(g, x, indices, shape)
    updates = g.reshape(expand(g, values, [*before, *chosen.shape, *after]), shape)
    places = on_axis(g, chosen.index, chosen.axis, shape)
    y = scattered(g, chosen.x, chosen.axis, places, updates, "add" if accumulate else None)
    y = g.reshape(y, [x.shape[axis] for axis in chosen.order])
    return g.op("tensor.transpose", y, order=inverse(chosen.order))


@rule(aten.masked_scatter.default)
def masked_scatter(g: Lowering, x: Operand, mask: Operand, source: Operand) -> Result:
    """How a language model takes in the tokens of an image."""
    shape, given = [math.prod(g.out.shape)], math.prod(source.shape)
    is_taken = g.reshape(expand(g, mask, g.out.shape), shape)
    is_short = compute(g, "greater", g.op("math.sum", is_taken), given, dtype=torch.int64)
    g.forbid(is_short, [1], "the source has fewer values than the mask takes")
    ranks = g.op("math.cumsum", is_taken, exclusive=True)
    taken = g.op("tensor.gather", g.reshape(source, [given]), ranks)
    return g.op("math.where", is_taken, taken, g.reshape(expand(g, x, g.out.shape), shape))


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
    return scattered(g, x, axis, on_axis(g, places, axis, source.shape), values)
