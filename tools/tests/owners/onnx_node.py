"""A node of ONNX's test data, and how to write it as calls in a graph."""

import unittest
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto
from onnx.backend.test.case.test_case import TestCase
from onnx.helper import get_attribute_value
from onnx.numpy_helper import to_array

# An attribute or an operand, whose type depends on the op. An absent one is None.
Given: TypeAlias = Any

ELEMENTS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16", "int8": "i8", "uint8": "u8"}
ELEMENTS |= {"int32": "i32", "uint32": "u32", "int64": "i64", "bool": "bool"}
# heddle lacks these types, and the data's values fit the nearest that it has.
NEAREST = {"float64": "float32", "int16": "int32", "uint16": "uint32", "uint64": "uint32"}


def as_array(value: object) -> NDArray[Any]:
    return to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


class Node:
    """A case's attributes and arrays. The graph's inputs are those that `use` has named."""

    def __init__(self, case: TestCase) -> None:
        node = case.model.graph.node[0]
        inputs, outputs = case.data_sets[0]
        given = map(as_array, inputs)
        self.expected = as_array(outputs[node.op_type == "TopK"])
        self.arrays = [next(given) if name else None for name in node.input]
        self.attributes = {each.name: get_attribute_value(each) for each in node.attribute}
        self.used: dict[str, NDArray[Any]] = {}
        self.states: set[str] = set()

    def get(self, name: str, default: object = None) -> Given:
        value = self.attributes.get(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def array(self, index: int) -> Given:
        return self.arrays[index] if index < len(self.arrays) else None

    def use(self, array: int | NDArray[Any], is_state: bool = False) -> str:
        x = self.array(array) if isinstance(array, int) else array
        name = f"in{len(self.used)}"
        self.used[name] = x.astype(NEAREST.get(x.dtype.name, x.dtype), order="C")
        if is_state:
            self.states.add(name)
        return name

    def all(self) -> list[str]:
        return [self.use(array) for array in self.arrays if array is not None]


Translate = Callable[[Node], str]


def need(condition: object, lacking: str) -> None:
    if not condition:
        raise unittest.SkipTest(f"heddle has no {lacking}")


def text(value: object) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return f"[{','.join(map(text, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def call(op: str, *operands: str, **named: object) -> str:
    settings = [f"{key}={text(value)}" for key, value in named.items() if value is not None]
    return f"{op}({', '.join([*operands, *settings])})"
