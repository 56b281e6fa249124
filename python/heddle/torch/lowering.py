"""Turns nodes of an aten graph into a heddle graph, by the rules that `rule` registers."""

import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import sympy
import torch
from torch.fx import Node
from torch.fx.node import map_arg

from .._core import GraphBuilder, Type, Value, block_length
from ..errors import UnsupportedError
from .faults import Check
from .library import ELEMENTS
from .sizes import Size, multiply, signed, subtract

aten = torch.ops.aten
Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}  # By name, as an op's library may not be loaded yet.
LONGEST_SIZE = 200  # In characters. The host works out one that is longer.
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def rule(*targets: Any) -> Callable[[Rule], Rule]:
    """A rule takes the `Lowering`, and then all the arguments of the op's schema, in order.

    Its results are then given the types and shapes that PyTorch expects. One that is None, or past
    the end of its list, must not be used. Another library's op is given by name.
    """

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(map(str, targets), function))
        return function

    return register


def need(condition: Any, what: str) -> None:
    if not condition:
        raise UnsupportedError(f"heddle needs {what}")


def element_of(dtype: torch.dtype) -> str:
    if dtype not in ELEMENTS or dtype == torch.uint32:
        raise UnsupportedError(f"heddle has no {dtype}")
    return ELEMENTS[dtype]


def is_float(element: str) -> bool:
    return element in ("f32", "f16", "bf16")


def is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return bool(getattr(node.target, "is_view", False))


@dataclass(frozen=True)
class Operand:
    """A tensor that a rule is given. It is lowered only if the rule uses it."""

    node: Node

    @property
    def shape(self) -> list[Any]:
        return list(self.node.meta["val"].shape)

    @property
    def dtype(self) -> Any:
        return self.node.meta["val"].dtype

    @property
    def rank(self) -> int:
        return len(self.shape)


Result = Operand | Value | list[Value]


@dataclass(frozen=True)
class Weight:
    """One of the heddle graph's constants. `node` is the tensor `root`, or a view or cast of it."""

    root: Node
    node: Node
    element: str
    is_transposed: bool = False


class Lowering:
    """A heddle graph as it grows. A node is lowered when its value is first asked for."""

    def __init__(
        self,
        constants: dict[Node, str],
        format: str | None = None,
        precision: str | None = None,
        name: str = "model",
    ) -> None:
        self.builder = GraphBuilder(name)
        self.constants = constants
        self.format = format
        self.precision = precision
        self.values: dict[Node, Any] = {}
        self.weights: dict[Weight, Value] = {}
        self.symbols: dict[sympy.Expr, str] = {}
        # What each call must give: tensors, and sizes as empty tensors of that many rows.
        self.arguments: list[Node | sympy.Expr] = []
        self.checks: list[Check] = []
        self.node: Any = None  # The one that is being lowered.

    @property
    def out(self) -> Any:
        """What PyTorch expects of that node."""
        return self.node.meta["val"]

    def declare(self, inputs: Sequence[Node]) -> None:
        for node in inputs:
            for size in node.meta["val"].shape:
                if isinstance(size, torch.SymInt) and re.fullmatch(r"s\d+", str(size.node.expr)):
                    self.symbols[size.node.expr] = str(size.node.expr)
        for node in inputs:
            self.values[node] = self.builder.input(
                f"in.{node.name}", self.type_of(node.meta["val"])
            )
            self.arguments.append(node)

    def name_of(self, size: sympy.Expr) -> str:
        """Unless an input has it, the host works it out for each call."""
        if size not in self.symbols:
            is_given = all(re.fullmatch(r"s\d+", str(symbol)) for symbol in size.free_symbols)
            need(is_given, "sizes and numbers that do not depend on data")
            name = self.symbols[size] = str(size) if size.is_Symbol else f"e{len(self.symbols)}"
            self.builder.input(f"size.{name}", f"u8[{name},0]")
            self.arguments.append(size)
        return self.symbols[size]

    def size(self, size: Any) -> Size:
        """A negative one becomes 0."""
        if not isinstance(size, torch.SymInt):
            return max(int(size), 0)
        return self.size_of(size.node.expr)

    def size_of(self, expression: sympy.Expr) -> Size:
        with suppress(UnsupportedError):
            size = subtract(*signed(expression, self.name_of))
            if len(str(size)) < LONGEST_SIZE:
                return size
        return self.name_of(expression)

    def sizes(self, sizes: Iterable[Any]) -> list[Size]:
        return [self.size(size) for size in sizes]

    def type_of(self, fake: Any) -> Type:
        need(fake.layout == torch.strided, "dense tensors")
        return Type(element_of(fake.dtype), self.sizes(fake.shape))

    def call(self, id: str, *operands: Any, **named: Any) -> list[Value]:
        def lowered(it: Any) -> Any:
            return self.value(it.node) if isinstance(it, Operand) else it

        named = {name: lowered(it) for name, it in named.items()}
        results = self.builder.call(id, *map(lowered, operands), **named)
        return results if isinstance(results, list) else [results]

    def op(self, id: str, *operands: Any, **named: Any) -> Value:
        return self.call(id, *operands, **named)[0]

    def tensor(self, x: Operand | Value) -> Value:
        value: Value = x if isinstance(x, Value) else self.value(x.node)
        return value

    def reshape(self, x: Operand | Value, shape: Iterable[Any]) -> Value:
        value, sizes = self.tensor(x), self.sizes(shape)
        if value.type == Type(value.type.element, sizes):
            return value
        # A bare name that the operand lacks would stand for one of its axes.
        sizes = [it if type(it) is int or it in value.type.shape else f"({it})" for it in sizes]
        return self.op("tensor.reshape", value, shape=sizes)

    def cast(self, x: Operand | Value, element: str) -> Value:
        value = self.tensor(x)
        if value.type.element == element:
            return value
        if element in ("i8", "u8") and is_float(value.type.element):
            value = self.cast(value, "i32")  # From a float it would saturate, and PyTorch wraps.
        return self.op("math.cast", value, dtype=element, wrap=True)

    def forbid(self, is_bad: Value, shape: Any, cause: str, work: Any = ()) -> None:
        """It is a fault if any of those bools is true, unless the shape `work` is empty."""
        count, is_idle = math.prod(shape), subtract(1, self.size(math.prod(work)))
        flags = self.reshape(is_bad, [count])
        if is_idle != 0:
            flags = self.op("tensor.slice", flags, start=multiply(self.size(count), is_idle))
        anywhere = self.op("math.reduce_max", flags)
        self.checks.append(Check(self.node, cause, self.reshape(anywhere, [])))

    def fault(self) -> Value:
        """The output that faults.py describes."""
        fault = self.op("math.cast", 0, dtype="i32")
        for number, check in reversed(list(enumerate(self.checks, 1))):
            fault = self.op("math.where", check.has_failed, number, fault, dtype="i32")
        return fault

    def constant(self, weight: Weight) -> Value:
        if weight not in self.weights:
            name = self.constants[weight.root]
            if any(other.root is weight.root for other in self.weights):
                name += f".copy{len(self.weights)}"
            shape = self.sizes(weight.node.meta["val"].shape)
            if weight.is_transposed:
                shape[-2:] = shape[-1], shape[-2]
            type = Type(weight.element, shape)
            self.weights[weight] = self.builder.constant(name, type)
        return self.weights[weight]

    def root_of(self, node: Node) -> Node | None:
        """The constant that the node is, or is a view or a cast of."""
        while node not in self.constants:
            is_cast = node.target is aten._to_copy.default
            if len(node.all_input_nodes) != 1 or not (is_cast or is_view(node)):
                return None
            node = node.all_input_nodes[0]
        return node

    def linear_weight(self, root: Node, node: Node, is_transposed: bool) -> Value:
        """As […,N,K], in the first of the format and q8_0 whose blocks fit its rows."""
        fake = node.meta["val"]
        row = fake.shape[-2 if is_transposed else -1]
        formats = (self.format, "q8_0") if self.format else ()
        fitting = (it for it in formats if row % block_length(it) == 0)
        element = next(fitting, element_of(fake.dtype))
        return self.constant(Weight(root, node, element, is_transposed))

    def lower_all(self, nodes: Iterable[Node]) -> None:
        """In order, so that nothing recurses far. Views and weights wait until they are used."""
        for node in nodes:
            if not is_view(node) and self.root_of(node) is None:
                self.value(node)

    def value(self, node: Node) -> Any:
        if node in self.constants:
            return self.constant(Weight(node, node, element_of(node.meta["val"].dtype)))
        if node not in self.values:
            self.values[node] = self.lower(node)
        return self.values[node]

    def lower(self, node: Node) -> Any:
        if node.target is operator.getitem:
            results, index = self.value(node.all_input_nodes[0]), node.args[1]
            need(index < len(results) and results[index], f"its result {index} to be unused")
            return self.fit(results[index], node.meta["val"])
        function = RULES.get(str(node.target))
        if function is None:
            raise UnsupportedError("heddle has no rule for it")
        outer, self.node = self.node, node
        try:
            result = function(self, *arguments_of(node))
        finally:
            self.node = outer
        return result if isinstance(result, list) else self.fit(result, node.meta["val"])

    def fit(self, x: Operand | Value, fake: Any) -> Value:
        return self.reshape(self.cast(x, element_of(fake.dtype)), fake.shape)


def arguments_of(node: Node) -> list[Any]:
    def given(it: Node) -> Any:
        value = it.meta["val"]
        if not is_number(it):
            return Operand(it)
        is_constant = isinstance(value, SYMBOLIC) and value.node.expr.is_number
        return value.node.pytype(value.node.expr) if is_constant else value

    args, kwargs = map_arg((node.args, node.kwargs), given)
    schema: Any = node.target._schema
    rest = schema.arguments[len(args) :]
    return [*args, *(kwargs.get(each.name, each.default_value) for each in rest)]
