"""PyTorch's numbers, and its promotion of types."""

from functools import reduce
from typing import Any

import numpy as np
import sympy
import torch

from .._core import Value
from .lowering import SYMBOLIC, Lowering, Operand, element_of, is_float, need
from .sizes import Size, add

FLOAT_OPERATIONS = {
    "Add": "add",
    "Mul": "mul",
    "Pow": "pow",
    "FloatPow": "pow",
    "FloatTrueDiv": "div",
    "IntTrueDiv": "div",
    "Max": "max",
    "Min": "min",
}


def computed_in(dtype: torch.dtype) -> str:
    element = element_of(dtype)
    return element if dtype.is_floating_point or element == "i64" else "i32"


def common_type(a: Operand, b: Any) -> torch.dtype:
    """Of a tensor, and a tensor or a number."""
    number = 0.0 if isinstance(b, float | torch.SymFloat) else 0
    other = b.node.meta["val"] if isinstance(b, Operand) else number
    dtype: torch.dtype = torch.result_type(a.node.meta["val"], other)
    return dtype


def size_as_value(g: Lowering, size: Size) -> Value:
    """The last of the numbers up to it. The others are never made."""
    if isinstance(size, int):
        return scalar(g, size, "i64")
    numbers = g.op("tensor.arange", 0, length=add(size, 1), dtype="i64")
    return g.reshape(g.op("tensor.slice", numbers, start=size), [])


def symbolic(g: Lowering, expression: sympy.Expr) -> Any:
    if expression.is_number:
        return scalar(g, float(expression), "f32")
    if expression.is_integer:
        value = size_as_value(g, g.size_of(expression))
        if expression.is_nonnegative:
            return value
        return g.op("math.sub", value, size_as_value(g, g.size_of(-expression)))
    kind = type(expression).__name__
    parts = [g.cast(symbolic(g, part), "f32") for part in expression.args]
    if kind in ("ToFloat", "OpaqueUnaryFn_sqrt"):
        return parts[0] if kind == "ToFloat" else g.op("math.sqrt", parts[0])
    need(kind in FLOAT_OPERATIONS, f"a simpler number than {expression}")
    return reduce(lambda a, b: g.op(f"math.{FLOAT_OPERATIONS[kind]}", a, b), parts)


def scalar(g: Lowering, number: Any, element: str) -> Value:
    need(not isinstance(number, complex | torch.SymBool), "real numbers")
    if isinstance(number, SYMBOLIC):
        return g.cast(symbolic(g, number.node.expr), element)
    if is_float(element) or element == "bool":
        return g.op("math.cast", float(number), dtype=element)
    # A graph's number is an f32, or has the type of the integer beside it.
    whole = (int(number) + (1 << 63)) % (1 << 64) - (1 << 63)  # PyTorch wraps one up to 2⁶⁴.
    near = 0 if abs(whole) < 1 << 53 else int(np.float32(whole))
    value = g.op("math.cast", near, dtype="i64")
    if rest := whole - min(near, (1 << 63) - 1):
        value = g.op("math.add", value, rest)
    return g.cast(value, element)


def as_element(g: Lowering, x: Any, element: str) -> Value:
    """A tensor or a number, rounded or wrapped to that type."""
    return g.cast(x, element) if isinstance(x, Operand) else scalar(g, x, element)


def promoted(g: Lowering, x: Any, element: str) -> Any:
    """An operand of arithmetic in that type. All floats are computed in f32 as they are."""
    if isinstance(x, Operand | Value):
        value = g.tensor(x)
        if is_float(element):
            return value if is_float(value.type.element) else g.cast(value, element)
        return g.cast(value, element)
    if isinstance(x, int | float) and (is_float(element) or abs(x) < 1 << 24):
        return float(x)
    return scalar(g, x, "f32" if is_float(element) else element)


def narrowed(g: Lowering, x: Any) -> Any:
    """PyTorch wraps a wider number before it computes on bytes, which heddle does in i32."""
    element = element_of(g.out.dtype)
    if element in ("i8", "u8") and isinstance(x, Operand):
        return g.cast(x, element)
    return x


def compute(g: Lowering, name: str, *operands: Any, dtype: Any = None, **attributes: Any) -> Value:
    """`math.NAME` in the type of the node's result, or in `dtype`."""
    element = computed_in(dtype or g.out.dtype)
    values = [promoted(g, x if dtype else narrowed(g, x), element) for x in operands]
    if not is_float(element) and not any(isinstance(it, Value) for it in values):
        values[0] = scalar(g, values[0], element)
    if is_float(element) and dtype is None:
        attributes["dtype"] = element
    return g.op(f"math.{name}", *values, **attributes)


def full(g: Lowering, number: Any, fake: Any) -> Value:
    return expand(g, scalar(g, number, element_of(fake.dtype)), fake.shape)


def expand(g: Lowering, x: Operand | Value, shape: Any) -> Value:
    return g.op("tensor.broadcast", x, shape=g.sizes(shape)) if shape else g.tensor(x)
