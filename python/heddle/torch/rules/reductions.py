import math
from functools import partial
from typing import Any

import torch

from ..._core import Value
from ..lowering import Lowering, Operand, Result, aten, element_of, need, rule
from ..promotion import compute, computed_in, promoted
from .views import on_axis

MOST_BINS = 1024


def axes_of(x: Operand, axes: Any) -> list[int]:
    """In order. With none named, it is all of them."""
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return sorted({axis % x.rank for axis in listed}) if x.rank else []


def along(g: Lowering, name: str, x: Any, shape: list[Any], axes: list[int], **named: Any) -> Value:
    """Reduces each run of neighbouring axes at once. They stay, with size 1."""
    shape, left = list(shape), list(axes)
    while left:
        end = left.pop() + 1
        first = end - 1
        while left and left[-1] == first - 1:
            first = left.pop()
        x = g.reshape(x, [*shape[:first], math.prod(shape[first:end]), *shape[end:]])
        x = g.op(f"math.{name}", x, axis=first, **named)
        shape[first:end] = [1] * (end - first)
    return g.reshape(x, shape)


def total(name: str, g: Lowering, x: Operand, axes: Any, keeps: bool, dtype: Any) -> Value:
    value = g.cast(x, element_of(g.out.dtype))
    if g.out.dtype.is_floating_point:
        return along(g, name, value, x.shape, axes_of(x, axes), dtype="f32")
    return along(g, name, value, x.shape, axes_of(x, axes))


rule(aten.sum.dim_IntList)(partial(total, "sum"))
rule(aten.mean.dim)(partial(total, "mean"))
rule(aten.prod.dim_int)(partial(total, "prod"))


def total_of_all(name: str, g: Lowering, x: Operand, dtype: Any) -> Result:
    return total(name, g, x, None, False, dtype)


rule(aten.mean.default)(partial(total_of_all, "mean"))
rule(aten.prod.default)(partial(total_of_all, "prod"))


def halves(g: Lowering, x: Operand | Value) -> tuple[Value, Value]:
    """Of an i64, which heddle does not order."""
    return g.cast(g.op("math.shift_right", x, 32), "i32"), g.cast(x, "u32")


def extreme(name: str, g: Lowering, x: Operand, axes: Any = None, keeps: bool = False) -> Value:
    def reduced(value: Operand | Value) -> Value:
        return along(g, f"reduce_{name}", value, x.shape, axes_of(x, axes))

    if x.dtype != torch.int64:
        return reduced(x)
    # The upper halves decide, and then the lower.
    high, low = halves(g, x)
    best = reduced(high)
    loser = 0 if name == "max" else (1 << 32) - 1
    rest = reduced(g.op("math.where", g.op("math.equal", high, best), low, loser))
    return g.op("math.add", g.op("math.mul", g.cast(best, "i64"), 1 << 32), rest)


rule(aten.amax.default, aten.max.default)(partial(extreme, "max"))
rule(aten.amin.default, aten.min.default)(partial(extreme, "min"))


@rule(aten.any.default, aten.any.dim, aten.any.dims)
def any_true(g: Lowering, x: Operand, axes: Any = None, keeps: bool = False) -> Result:
    return along(
        g, "reduce_max", g.cast(x, "bool"), x.shape, [] if axes == [] else axes_of(x, axes)
    )


def reversed_order(g: Lowering, x: Operand) -> Value:
    if x.dtype.is_floating_point:
        return g.op("math.neg", x)
    return compute(g, "sub", -1, x, dtype=x.dtype)


def place(name: str, g: Lowering, x: Operand, axis: int | None, keeps: bool) -> Value:
    if x.dtype == torch.int64:
        value = g.op("math.equal", x, extreme(name, g, x, axis))
    else:
        value = g.tensor(x) if name == "max" else reversed_order(g, x)
    if axis is None or x.rank == 0:
        value, axis = g.reshape(value, [math.prod(x.shape)]), 0
    return g.op("math.argmax", value, axis=axis, dtype="i64")


def extreme_and_place(name: str, g: Lowering, x: Operand, axis: int, keeps: bool) -> list[Value]:
    return [extreme(name, g, x, axis), place(name, g, x, axis, keeps)]


for name in ("max", "min"):
    rule(getattr(aten, f"arg{name}").default)(partial(place, name))
    rule(getattr(aten, name).dim)(partial(extreme_and_place, name))


def moments(g: Lowering, x: Operand, axes: list[int], correction: Any = 0) -> list[Value]:
    """The variance and the mean, in f32."""
    centre = along(g, "mean", x, x.shape, axes, dtype="f32")
    distance = g.op("math.sub", x, centre, dtype="f32")
    squares = along(g, "sum", g.op("math.mul", distance, distance), x.shape, axes)
    count = promoted(g, math.prod(x.shape[axis] for axis in axes), "f32")
    freedom = g.op("math.max", g.op("math.sub", count, correction), 0)
    return [g.op("math.div", squares, freedom), centre]


@rule(aten.var_mean.correction)
def var_mean(g: Lowering, x: Operand, axes: Any, correction: Any, keeps: bool) -> list[Value]:
    return moments(g, x, axes_of(x, axes), 1 if correction is None else correction)


@rule(aten.var.correction)
def var(g: Lowering, *arguments: Any) -> Result:
    return var_mean(g, *arguments)[0]


def with_an_axis(g: Lowering, x: Operand, element: str | None = None) -> Value:
    return g.reshape(g.cast(x, element or element_of(x.dtype)), x.shape or [1])


def running(name: str, g: Lowering, x: Operand, axis: int, dtype: Any) -> Result:
    value = g.cast(with_an_axis(g, x, element_of(g.out.dtype)), computed_in(g.out.dtype))
    return g.op(f"math.{name}", value, axis=axis)


def running_extreme(name: str, g: Lowering, x: Operand, axis: int) -> Result:
    """With the last place that had it."""
    value, shape = with_an_axis(g, x), x.shape or [1]
    best = g.op(f"math.{name}", value, axis=axis)
    is_nan = g.op("math.not_equal", value, value)
    is_best = g.op("math.logical_or", g.op("math.equal", value, best), is_nan)
    places = g.op("tensor.arange", 0, length=g.size(shape[axis]), dtype="i32")
    own = g.op("math.where", is_best, on_axis(g, places, axis, shape), 0)
    return [best, g.op("math.cummax", own, axis=axis)]


for name in ("cumsum", "cumprod"):
    rule(getattr(aten, name).default)(partial(running, name))
for name in ("cummax", "cummin"):
    rule(getattr(aten, name).default)(partial(running_extreme, name))


@rule(aten.histc.default)
def histogram(g: Lowering, x: Operand, bins: int, low: Any, high: Any) -> Result:
    """Each bin counts its own values, so there must be few."""
    need(bins <= MOST_BINS, f"at most {MOST_BINS} bins")
    is_whole = all(isinstance(it, int | float) and it % 1 == 0 for it in (low, high))
    need(is_whole and low < high, "a range between constant whole numbers")
    need(x.dtype not in (torch.float16, torch.bfloat16), "f32 or integers for a histogram")
    values = g.cast(g.reshape(x, [math.prod(x.shape)]), "f32")
    scaled = g.op("math.mul", g.op("math.sub", values, low), bins)
    # A card's quotient may fall just short of a whole number, and its remainder is exact.
    edge = g.op("math.sub", scaled, g.op("math.fmod", scaled, high - low))
    own = g.op("math.min", g.op("math.round", g.op("math.div", edge, high - low)), bins - 1)
    places = g.reshape(g.op("tensor.arange", 0, length=bins, dtype="f32"), [bins, 1])
    is_inside = g.op("math.equal", values, g.op("math.clamp", values, min=low, max=high))
    is_own = g.op("math.logical_and", g.op("math.equal", own, places), is_inside)
    return g.op("math.sum", g.cast(is_own, "i32"))


@rule(aten._safe_softmax.default)
def safe_softmax(g: Lowering, x: Operand, axis: int, _: Any) -> Value:
    return g.op("nn.softmax", with_an_axis(g, x, element_of(g.out.dtype)), axis=axis)


@rule(aten._softmax.default)
def softmax(g: Lowering, x: Operand, axis: int, _: Any) -> Result:
    """A row of -inf gives NaN here, and zeros in heddle."""
    is_seen = g.op(
        "math.greater", g.op("math.reduce_max", with_an_axis(g, x), axis=axis), -math.inf
    )
    return g.op("math.where", is_seen, safe_softmax(g, x, axis, None), math.nan)


@rule(aten._log_softmax.default)
def log_softmax(g: Lowering, x: Operand, axis: int, _: Any) -> Result:
    value = with_an_axis(g, x)
    shifted = g.op("math.sub", value, g.op("math.reduce_max", value, axis=axis), dtype="f32")
    return compute(g, "sub", shifted, g.op("math.logsumexp", shifted, axis=axis))


@rule(aten.sort.default)
def sort(g: Lowering, x: Operand, axis: int, descending: bool) -> list[Value]:
    def ordered(keys: Value) -> list[Value]:
        return g.call("math.sort", keys, axis=axis, descending=descending, index_dtype="i64")

    def taken(values: Value, places: Value) -> Value:
        return g.op("tensor.gather_elements", values, places, axis=axis)

    value = with_an_axis(g, x)
    if x.dtype != torch.int64:
        return ordered(value)
    high, low = halves(g, value)
    by_low = ordered(low)[1]
    order = taken(by_low, ordered(taken(high, by_low))[1])
    return [taken(value, order), order]


@rule(aten.sort.stable)
def stable_sort(g: Lowering, x: Operand, stable: bool, axis: int, descending: bool) -> list[Value]:
    return sort(g, x, axis, descending)


@rule(aten.topk.default)
def top_k(g: Lowering, x: Operand, k: Any, axis: int, largest: bool, is_sorted: bool) -> Result:
    is_along_rows = x.rank and axis % x.rank == x.rank - 1
    if largest and isinstance(k, int) and k > 0 and is_along_rows and x.dtype != torch.int64:
        return g.call("math.top_k", x, k=k, index_dtype="i64")
    return [g.op("tensor.slice", it, axis=axis, stop=g.size(k)) for it in sort(g, x, axis, largest)]
