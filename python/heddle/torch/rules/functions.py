"""Functions that heddle has no op for, as formulas in f32."""

import math
from typing import Any

from ..._core import Value
from ..lowering import Lowering, Operand, Result, aten, rule
from ..promotion import compute
from .elementwise import in_f32


@rule(aten.log2.default)
def log2(g: Lowering, x: Operand) -> Result:
    return compute(g, "mul", in_f32(g, "log", x), 1 / math.log(2))


@rule(aten.log10.default)
def log10(g: Lowering, x: Operand) -> Result:
    return compute(g, "mul", in_f32(g, "log", x), 1 / math.log(10))


@rule(aten.exp2.default)
def exp2(g: Lowering, x: Operand) -> Result:
    return compute(g, "pow", 2, x)


@rule(aten.tan.default)
def tan(g: Lowering, x: Operand) -> Result:
    return compute(g, "div", in_f32(g, "sin", x), in_f32(g, "cos", x))


def near_zero(g: Lowering, x: Operand | Value, series: list[float], elsewhere: Any) -> Value:
    """Under 1/4, where the plain formula cancels, it is x times a polynomial."""
    total: Any = series[-1]
    for coefficient in reversed(series[:-1]):
        total = in_f32(g, "add", in_f32(g, "mul", x, total), coefficient)
    is_near = g.op("math.less", in_f32(g, "abs", x), 0.25)
    return g.op("math.where", is_near, in_f32(g, "mul", x, total), elsewhere)


@rule(aten.expm1.default)
def expm1(g: Lowering, x: Operand) -> Result:
    series = [1 / math.factorial(n) for n in range(1, 8)]
    return near_zero(g, x, series, in_f32(g, "sub", in_f32(g, "exp", x), 1))


def halved_exponentials(g: Lowering, name: str, x: Operand) -> Value:
    """e^x / 2 and e^-x / 2, added or subtracted."""
    up, down = in_f32(g, "sub", x, math.log(2)), in_f32(g, "sub", -math.log(2), x)
    return in_f32(g, name, in_f32(g, "exp", up), in_f32(g, "exp", down))


@rule(aten.cosh.default)
def cosh(g: Lowering, x: Operand) -> Result:
    return halved_exponentials(g, "add", x)


@rule(aten.sinh.default)
def sinh(g: Lowering, x: Operand) -> Result:
    return near_zero(g, x, [1, 0, 1 / 6, 0, 1 / 120, 0, 1 / 5040], halved_exponentials(g, "sub", x))


@rule(aten.log1p.default)
def log1p(g: Lowering, x: Operand | Value) -> Value:
    series = [(-1) ** n / (n + 1) for n in range(11)]
    return near_zero(g, x, series, in_f32(g, "log", in_f32(g, "add", x, 1)))


@rule(aten.atan.default)
def atan(g: Lowering, x: Operand) -> Result:
    return compute(g, "atan2", x, 1)


def other_leg(g: Lowering, x: Operand) -> Value:
    """The root of 1 - x², which does not cancel near 1."""
    return in_f32(g, "sqrt", in_f32(g, "mul", in_f32(g, "sub", 1, x), in_f32(g, "add", 1, x)))


@rule(aten.asin.default)
def asin(g: Lowering, x: Operand) -> Result:
    return compute(g, "atan2", x, other_leg(g, x))


@rule(aten.acos.default)
def acos(g: Lowering, x: Operand) -> Result:
    return compute(g, "atan2", other_leg(g, x), x)


@rule(aten.atanh.default)
def atanh(g: Lowering, x: Operand) -> Result:
    size = in_f32(g, "abs", x)
    doubled = log1p(g, in_f32(g, "div", in_f32(g, "add", size, size), in_f32(g, "sub", 1, size)))
    return with_sign_of(g, x, in_f32(g, "mul", doubled, 0.5))


def with_sign_of(g: Lowering, x: Operand, size: Value) -> Value:
    signed = g.op("math.where", g.op("math.less", x, 0), g.op("math.neg", size), size)
    return g.op("math.where", g.op("math.not_equal", x, 0), signed, g.cast(x, "f32"))


def area(g: Lowering, x: Operand | Value, excess: Value) -> Value:
    """log(1 + excess), where that sum tends to 2x and may overflow."""
    far = in_f32(g, "add", in_f32(g, "log", x), math.log(2))
    return g.op("math.where", g.op("math.greater", x, 1 << 14), far, log1p(g, excess))


@rule(aten.asinh.default)
def asinh(g: Lowering, x: Operand) -> Result:
    size, square = in_f32(g, "abs", x), in_f32(g, "mul", x, x)
    root = in_f32(g, "sqrt", in_f32(g, "add", square, 1))
    excess = in_f32(g, "add", size, in_f32(g, "div", square, in_f32(g, "add", root, 1)))
    return with_sign_of(g, x, area(g, size, excess))


@rule(aten.acosh.default)
def acosh(g: Lowering, x: Operand) -> Result:
    below, above = in_f32(g, "sub", x, 1), in_f32(g, "add", x, 1)
    root = in_f32(g, "mul", in_f32(g, "sqrt", below), in_f32(g, "sqrt", above))
    return area(g, x, in_f32(g, "add", below, root))
