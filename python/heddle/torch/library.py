"""heddle's ops as torch.library custom ops, such as torch.ops.heddle.nn_linear.

There each attribute is text, and an operand in a format is its bytes, with `NAME_type` beside it.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from .. import _core
from .._core import Op, Tensor, Type
from ..arrays import DTYPES
from ..errors import InputError, UnsupportedError
from ..namespace import Namespace, is_family

TORCH_TYPES = {element: getattr(torch, name) for element, name in DTYPES.items()}
ELEMENTS = {dtype: element for element, dtype in TORCH_TYPES.items()}
FP8 = {torch.float8_e4m3fn: "e4m3/none/native", torch.float8_e5m2: "e5m2/none/native"}

SIZE_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": lambda a, b: a + b,
    "product": lambda a, b: a * b,
    "difference": lambda a, b: torch.sym_max(a - b, 0),
    "quotient": lambda a, b: a // b,
    "remainder": lambda a, b: a % b,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "broadcast": lambda a, b: b if a == 1 else a,
}

defined: dict[str, "CustomOp"] = {}


def pack(tensor: Tensor) -> torch.Tensor:
    """Its bytes, on the CPU. An op takes them as the pair `(bytes, str(tensor.type))`."""
    return torch.from_numpy(tensor.packed().numpy())


def text_of(value: Any) -> str:
    """As `attribute_text` does, in Python that torch.compile can trace."""
    if isinstance(value, list | tuple):
        return "x".join([text_of(part) for part in value])
    return ("true" if value else "false") if isinstance(value, bool) else f"{value}"


def number(name: str, value: Any, tensors: list[torch.Tensor]) -> Any:
    if not isinstance(value, int | float) or not tensors:
        raise InputError(
            f"'{name}' must be a torch.Tensor, or heddle.torch.pack's bytes and a type"
        )
    dtypes = [it.dtype for it in tensors if it.dtype != torch.bool]
    is_whole = isinstance(value, int) and dtypes and not dtypes[0].is_floating_point
    return tensors[0].new_full((), value, dtype=dtypes[0] if is_whole else torch.float32)


def evaluate(term: Any, sizes: dict[str, Any]) -> Any:
    if isinstance(term, tuple):
        return reduce(SIZE_OPERATIONS[term[0]], (evaluate(part, sizes) for part in term[1:]))
    return sizes.get(term, term)


class CustomOp:
    def __init__(self, op: Op) -> None:
        self.op = op
        self.operands = op.operands
        self.updated = [name for name in op.outputs if name in op.operands]
        # One that shares its name with an operand has a suffix.
        self.attributes = {f"{it}_value" if it in op.operands else it: it for it in op.attributes}
        self.results = len(op.outputs) - len(self.updated)
        self.is_list = bool(op.optional_outputs) or self.results > 1
        self.name = op.id.replace(".", "_")
        self.custom = torch.library.custom_op(
            f"heddle::{self.name}", self.run, mutates_args=self.updated, schema=self.schema()
        )
        self.custom.register_fake(self.fake)

    def schema(self) -> str:
        parts: list[str] = []
        for name in self.operands:
            tensor = f"Tensor({name}!)" if name in self.updated else "Tensor"
            is_needed = name not in self.op.optional_operands and "=" not in "".join(parts)
            parts.append(f"{tensor} {name}" if is_needed else f"{tensor}? {name}=None")
        texts = [*self.attributes, *(f"{name}_type" for name in self.operands)]
        parts += ["*", *(f"str? {name}=None" for name in texts)]
        results = "Tensor[]" if self.is_list else "Tensor" if self.results else "()"
        return f"({', '.join(parts)}) -> {results}"

    def __call__(self, *operands: Any, **named: Any) -> Any:
        """As `heddle.ops`, on tensors, numbers, and bytes with their type. It has no gradient."""
        if len(operands) > len(self.operands):
            raise InputError(
                f"{self.name} takes {len(self.operands)} operands, not {len(operands)}"
            )
        given = [*zip(self.operands, operands, strict=False), *named.items()]
        tensors = [value for _, value in given if isinstance(value, torch.Tensor)]
        arguments = {}
        for name, value in given:
            if name in self.operands and isinstance(value, tuple):
                arguments[name], arguments[f"{name}_type"] = value
            elif isinstance(value, torch.Tensor):
                arguments[name] = value if name in self.updated else value.detach()
            elif name in self.operands and f"{name}_value" not in self.attributes:
                arguments[name] = None if value is None else number(name, value, tensors)
            elif value is not None:
                arguments[f"{name}_value" if name in self.operands else name] = text_of(value)
        results = self.custom(**arguments)
        if self.is_list:
            return results[0] if len(results) == 1 else tuple(results)
        return results

    def split(self, operands: Any, texts: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The operands that are given, and the attributes."""
        given = {}
        for name, value in zip(self.operands, operands, strict=False):
            if value is not None:
                type = texts.get(f"{name}_type")
                given[name] = value if type is None else (value, type)
        attributes = {own: texts[name] for name, own in self.attributes.items() if texts.get(name)}
        return given, attributes

    def collect(self, results: list[Any]) -> Any:
        names = self.op.outputs + self.op.optional_outputs
        fresh = [it for name, it in zip(names, results, strict=False) if name not in self.updated]
        return fresh if self.is_list else fresh[0] if fresh else None

    def run(self, *operands: Any, **texts: Any) -> Any:
        given, attributes = self.split(operands, texts)
        results = self.op(**given, **attributes)
        device = next(it.device for it in operands if it is not None)
        return self.collect(
            [
                pack(result).to(device) if isinstance(result, Tensor) else result
                for result in (results if isinstance(results, tuple) else [results])
            ]
        )

    def fake(self, *operands: Any, **texts: Any) -> Any:
        given, attributes = self.split(operands, texts)
        sizes: dict[str, Any] = {}

        def named(size: Any) -> int | str:
            if isinstance(size, int) or size.node.expr.is_number:
                return int(size)
            same = (name for name, it in sizes.items() if it.node.expr == size.node.expr)
            name = next(same, f"s{len(sizes)}")
            sizes[name] = size
            return name

        def infer(size: Callable[[Any], int | str]) -> list[Type]:
            types = {name: type_of(name, value, size) for name, value in given.items()}
            return self.op.infer(types, attributes)

        try:
            types = infer(named)
        except InputError:  # The op needs a constant there.
            types = infer(int)
        like = next(it for it in operands if it is not None)
        return self.collect([fake_result(type, sizes, like) for type in types])


def type_of(name: str, operand: Any, size: Callable[[Any], int | str]) -> Type:
    if isinstance(operand, tuple):
        return Type(operand[1])
    element = (ELEMENTS | FP8).get(operand.dtype)
    if element is None:
        raise UnsupportedError(f"'{name}' is {operand.dtype}, which heddle does not take")
    return Type(element, [size(it) for it in operand.shape])


def fake_result(type: Type, sizes: dict[str, Any], like: torch.Tensor) -> torch.Tensor:
    shape = [evaluate(type.term(axis), sizes) for axis in range(len(type.shape))]
    if type.element in TORCH_TYPES:
        return like.new_empty(shape, dtype=TORCH_TYPES[type.element])
    whole = Type(type.element, [int(size) for size in shape])
    return like.new_empty(whole.packed_bytes, dtype=torch.uint8)


def signature_of(op: Op) -> list[list[str]]:
    return [op.operands, op.attributes, op.outputs]


def define(id: str) -> str:
    op = _core.op(id)
    name = id.replace(".", "_")
    known = defined.get(name)
    if known is None or (known.op is not op and signature_of(known.op) != signature_of(op)):
        known = defined[name] = CustomOp(op)
    known.op = op
    return name


# Under torch.compile these are run, and not traced.
torch.compiler.assume_constant_result(define)
torch.compiler.assume_constant_result(is_family)
ops = Namespace(lambda id: defined[define(id)])

for id in _core.op_ids():
    define(id)
