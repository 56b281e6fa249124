"""Runs ONNX's own test data for every op that has some. Each node becomes a small graph.

Usage: onnx_nodes.py PATH_TO_HEDDLE
"""

import unittest
import warnings

import numpy as np
from command import CommandTest
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase
from onnx_conversions import CONVERSIONS
from onnx_node import ELEMENTS, Node, need, text
from onnx_ops import OPS
from safetensors.numpy import load_file, save_file

TRANSLATIONS = OPS | CONVERSIONS
# These ops refuse such operands, and ask for a `math.cast`.
CAST_FIRST = {name: {"int64": "int32"} for name in ("Max", "Min", "Pow", "TopK", "Where")}
CAST_FIRST["MaxPool"] = {"uint8": "float16"}


class Nodes(CommandTest):
    def check(self, case: TestCase) -> None:
        kind = case.model.graph.node[0].op_type
        node = Node(case)
        need(node.array(0).dtype != object, "strings")
        if kind in CAST_FIRST:
            node.arrays = [
                x.astype(CAST_FIRST[kind].get(x.dtype.name, x.dtype))
                for x in map(np.asarray, node.arrays)
            ]
        *lines, result = TRANSLATIONS[kind](node).split("\n")
        inputs = [
            f"{name}: {'state ' * (name in node.states)}{ELEMENTS[x.dtype.name]}{text(x.shape)}"
            for name, x in node.used.items()
        ]
        y = "y" if "(" in result else result
        body = "\n".join([*lines, f"y = {result}" * (y == "y")])
        (self.folder / "node.hd").write_text(
            f"graph node({', '.join(inputs)}) -> ({y}) {{\n{body}\n}}\n"
        )
        save_file(node.used, self.folder / "in.safetensors")
        self.heddle("run", "node.hd", "--weights", "in.safetensors", "--out", f"{y}=y.safetensors")
        expected = node.expected
        got = load_file(self.folder / "y.safetensors")[y].reshape(expected.shape)
        # As ONNX's runner does, which allows bfloat16 two units in its last place.
        rtol = max(case.rtol, 2**-6 * (expected.dtype.name == "bfloat16"))
        np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol, case.atol)


def add_cases() -> None:
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    for case in cases:
        nodes = case.model.graph.node
        if len(nodes) == 1 and nodes[0].op_type in TRANSLATIONS and "expanded" not in case.name:
            setattr(Nodes, case.name, lambda self, case=case: self.check(case))


if __name__ == "__main__":
    add_cases()
    unittest.main()
