import math
from functools import partial
from typing import Any

import torch

from ..._core import Value
from ..lowering import Lowering, Operand, Result, aten, element_of, rule
from ..promotion import as_element, common_type, compute, computed_in, promoted


def both(packet: Any) -> tuple[Any, Any]:
    return packet.Tensor, packet.Scalar


def in_f32(g: Lowering, name: str, *operands: Any) -> Value:
    """A step of a formula, which is not rounded to the result's type."""
    return g.op(f"math.{name}", *(promoted(g, x, "f32") for x in operands), dtype="f32")


def same(name: str, g: Lowering, *operands: Any) -> Value:
    return compute(g, name, *operands)


for name in "atan2 cos erf exp log rsqrt sigmoid silu sin sqrt tanh".split():
    rule(getattr(aten, name).default)(partial(same, name))
rule(*both(aten.mul))(partial(same, "mul"))
rule(*both(aten.div))(partial(same, "div"))
rule(aten.maximum.default)(partial(same, "max"))
rule(aten.minimum.default)(partial(same, "min"))
rule(aten.pow.Tensor_Tensor, aten.pow.Scalar)(partial(same, "pow"))


def rounding(name: str, g: Lowering, x: Operand) -> Result:
    return compute(g, name, x) if x.dtype.is_floating_point else x


for name in ("ceil", "floor", "round"):
    rule(getattr(aten, name).default)(partial(rounding, name))


@rule(aten.trunc.default)
def trunc(g: Lowering, x: Operand | Value) -> Operand | Value:
    if not g.out.dtype.is_floating_point:
        return x
    return g.op("math.where", g.op("math.less", x, 0), g.op("math.ceil", x), g.op("math.floor", x))


@rule(aten.neg.default)
def neg(g: Lowering, x: Operand) -> Value:
    return compute(g, "neg", x) if x.dtype.is_floating_point else compute(g, "sub", 0, x)


@rule(aten.abs.default)
def magnitude(g: Lowering, x: Operand) -> Result:
    return compute(g, "abs", x) if x.dtype.is_floating_point else compute(g, "max", x, neg(g, x))


@rule(aten.relu.default)
def relu(g: Lowering, x: Operand) -> Result:
    return compute(g, "relu", x) if x.dtype.is_floating_point else compute(g, "max", x, 0)


@rule(aten.sign.default)
def sign(g: Lowering, x: Operand) -> Result:
    return compute(g, "sub", g.op("math.greater", x, 0), g.op("math.less", x, 0))


@rule(aten.gelu.default)
def gelu(g: Lowering, x: Operand, approximate: str) -> Result:
    return compute(g, "gelu_tanh" if approximate == "tanh" else "gelu", x)


@rule(aten.reciprocal.default)
def reciprocal(g: Lowering, x: Operand) -> Result:
    return compute(g, "div", 1, x)


@rule(aten.pow.Tensor_Scalar)
def power(g: Lowering, x: Operand, exponent: Any) -> Result:
    if isinstance(exponent, int | float):
        if exponent in (2, 3):
            return compute(g, "mul", x, x if exponent == 2 else compute(g, "mul", x, x))
        if exponent in (0.5, -0.5):
            return compute(g, "sqrt" if exponent > 0 else "rsqrt", x)
    return compute(g, "pow", x, exponent)


def summed(name: str, g: Lowering, a: Any, b: Any, alpha: Any) -> Value:
    is_plain = isinstance(alpha, int | float) and alpha == 1
    return compute(g, name, a, b if is_plain else compute(g, "mul", b, alpha))


rule(*both(aten.add))(partial(summed, "add"))
rule(*both(aten.sub))(partial(summed, "sub"))


def fits(number: int, dtype: torch.dtype) -> bool:
    return bool(torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max)


def divisor(g: Lowering, b: Any) -> Any:
    """An integer has the result's type, and PyTorch lets it be zero only on a card."""
    dtype = g.out.dtype
    if dtype.is_floating_point or (isinstance(b, int) and b != 0 and fits(b, dtype)):
        return b
    value = as_element(g, b, element_of(dtype))
    if not g.out.is_cuda:
        is_zero, shape = g.op("math.equal", value, 0), b.shape if isinstance(b, Operand) else []
        g.forbid(is_zero, shape, "an integer is divided by zero", work=g.out.shape)
    return value


@rule(*both(aten.fmod))
def fmod(g: Lowering, a: Any, b: Any) -> Value:
    return compute(g, "fmod", a, divisor(g, b))


def left_over(g: Lowering, a: Any, b: Any) -> tuple[Value, Value]:
    """The remainder of a division that truncates, and whether the floor is one less."""
    rest = compute(g, "fmod", a, b)
    is_negative = g.op("math.less", promoted(g, b, computed_in(g.out.dtype)), 0)
    differ = g.op("math.not_equal", g.op("math.less", rest, 0), is_negative)
    return rest, g.op("math.logical_and", rest, differ)


@rule(aten.div.Tensor_mode, aten.div.Scalar_mode)
def divide(g: Lowering, a: Any, b: Any, mode: str | None) -> Result:
    if not g.out.dtype.is_floating_point:
        a = as_element(g, a, element_of(g.out.dtype))
    return rounded_quotient(g, a, divisor(g, b), mode)


def rounded_quotient(g: Lowering, a: Any, b: Any, mode: str | None) -> Value:
    quotient = compute(g, "div", a, b)
    if mode != "floor":
        return quotient if mode is None else g.tensor(trunc(g, quotient))
    rest, is_above = left_over(g, a, b)
    if not g.out.dtype.is_floating_point:
        return compute(g, "sub", quotient, is_above)
    # The quotient may have been rounded up to a whole number, and this one is near the right one.
    whole = g.op("math.round", in_f32(g, "div", in_f32(g, "sub", a, rest), b))
    is_zero = g.op("math.equal", promoted(g, b, "f32"), 0)
    return g.op("math.where", is_zero, quotient, in_f32(g, "sub", whole, is_above))


@rule(*both(aten.remainder))
def remainder(g: Lowering, a: Any, b: Any) -> Value:
    b = divisor(g, b)
    rest, is_above = left_over(g, a, b)
    return g.op("math.where", is_above, compute(g, "add", rest, b), rest)


@rule(aten.clamp.default, aten.clamp.Tensor)
def clamp(g: Lowering, x: Operand, low: Any, high: Any) -> Result:
    raised = g.tensor(x) if low is None else compute(g, "max", x, low)
    return raised if high is None else compute(g, "min", raised, high)


def compare(name: str, g: Lowering, a: Operand, b: Any) -> Value:
    dtype = common_type(a, b)
    element = element_of(dtype)
    if dtype.itemsize < 4 and dtype != torch.bool:
        # Both sides are first rounded to that type, or wrapped.
        return g.op(f"math.{name}", as_element(g, a, element), as_element(g, b, element))
    return compute(g, name, a, b, dtype=dtype)


COMPARISONS = {
    aten.eq: "equal",
    aten.ne: "not_equal",
    aten.lt: "less",
    aten.le: "less_equal",
    aten.gt: "greater",
    aten.ge: "greater_equal",
}
for packet, name in COMPARISONS.items():
    rule(*both(packet))(partial(compare, name))


def logical(name: str, g: Lowering, *operands: Any) -> Value:
    return g.op(f"math.{name}", *(as_element(g, x, "bool") for x in operands))


def on_bits(name: str, g: Lowering, *operands: Any) -> Value:
    return compute(g, name, *(as_element(g, x, element_of(g.out.dtype)) for x in operands))


rule(aten.logical_not.default)(partial(logical, "logical_not"))
rule(aten.logical_and.default)(partial(logical, "logical_and"))
rule(aten.logical_or.default)(partial(logical, "logical_or"))
rule(aten.logical_xor.default)(partial(logical, "not_equal"))
for name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    packet = getattr(aten, name)
    rule(*both(packet), packet.Scalar_Tensor)(partial(on_bits, name))
for name, operator, packet in (
    ("shift_left", aten.__lshift__, aten.bitwise_left_shift),
    ("shift_right", aten.__rshift__, aten.bitwise_right_shift),
):
    overloads = packet.Tensor, packet.Tensor_Scalar, packet.Scalar_Tensor
    rule(*both(operator), *overloads)(partial(on_bits, name))


@rule(aten.bitwise_not.default)
def inverted(g: Lowering, x: Operand) -> Value:
    return compute(g, "bitwise_xor", x, 1 if x.dtype == torch.bool else -1)


@rule(aten.isnan.default)
def is_nan(g: Lowering, x: Operand) -> Result:
    return g.op("math.not_equal", x, x)


@rule(aten.isinf.default)
def is_infinite(g: Lowering, x: Operand) -> Result:
    return g.op("math.equal", in_f32(g, "abs", x), math.inf)


@rule(aten.where.self)
def where(g: Lowering, condition: Operand, a: Operand, b: Operand) -> Result:
    element = element_of(g.out.dtype)
    return g.op("math.where", g.cast(condition, "bool"), g.cast(a, element), g.cast(b, element))
