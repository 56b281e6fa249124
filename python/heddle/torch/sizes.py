"""PyTorch's symbolic sizes as heddle's, which are never negative."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import sympy

from ..errors import UnsupportedError

Size = int | str


def add(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    return b if a == 0 else a if b == 0 else f"({a}+{b})"


def subtract(a: Size, b: Size) -> Size:
    """It stops at 0."""
    if isinstance(a, int) and isinstance(b, int):
        return max(a - b, 0)
    return a if b == 0 else f"({a}-{b})"


def multiply(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    return 0 if 0 in (a, b) else b if a == 1 else a if b == 1 else f"({a}*{b})"


class Signed(NamedTuple):
    """An integer, as the difference of two sizes."""

    plus: Size
    minus: Size = 0

    def added(self, other: "Signed") -> "Signed":
        return Signed(add(self.plus, other.plus), add(self.minus, other.minus))

    def times(self, other: "Signed") -> "Signed":
        return Signed(
            add(multiply(self.plus, other.plus), multiply(self.minus, other.minus)),
            add(multiply(self.plus, other.minus), multiply(self.minus, other.plus)),
        )

    def excess(self, other: "Signed") -> Size:
        return subtract(add(self.plus, other.minus), add(self.minus, other.plus))

    def greater(self, other: "Signed") -> "Signed":
        return self.added(Signed(other.excess(self)))

    def lesser(self, other: "Signed") -> "Signed":
        return self.added(Signed(0, self.excess(other)))

    def lifted(self, divisor: Size) -> Size:
        """Itself, plus `minus` times the divisor."""
        return add(self.plus, multiply(self.minus, subtract(divisor, 1)))


def signed(expression: sympy.Expr, name: Callable[[sympy.Expr], str]) -> Signed:
    if expression.is_Integer:
        return Signed(max(int(expression), 0), max(-int(expression), 0))
    if expression.is_Symbol:
        if expression.is_nonnegative:
            return Signed(name(expression))
        return Signed(name(sympy.Max(expression, 0)), name(sympy.Max(-expression, 0)))
    kind = type(expression).__name__
    parts = [signed(part, name) for part in expression.args]
    joins = {"Add": Signed.added, "Mul": Signed.times, "Max": Signed.greater, "Min": Signed.lesser}
    if kind in joins:
        return reduce(joins[kind], parts)
    if len(parts) == 2 and parts[1].minus == 0:
        first, second = parts[0], parts[1].plus
        if kind in ("Pow", "PowByNatural") and isinstance(second, int):
            return reduce(Signed.times, [first] * second, Signed(1))
        if kind in ("FloorDiv", "CleanDiv"):
            return Signed(f"({first.lifted(second)}//{second})", first.minus)
        if kind in ("Mod", "PythonMod"):
            return Signed(f"({first.lifted(second)}%{second})")
    raise UnsupportedError(f"heddle has no size such as {expression}")
