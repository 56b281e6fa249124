"""Writes src/golden.hpp from other implementations: python golden.py (needs gguf and onnx)."""

import textwrap
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from onnx import parser
from onnx.reference import ReferenceEvaluator

Array = NDArray[Any]

HEAD = """\
// Made by golden.py, with the gguf package and ONNX's reference evaluator. Do not edit.
#pragma once

#include "heddle/registry/op.hpp"

// clang-format off
namespace example::golden {

inline heddle::CaseData input(int64_t first) {
  return heddle::data::by_index([first](int64_t index) {
    const int64_t i = first + index;
    return double((7 * i * i + 31 * i) % 103 - 51) / 64;
  });
}
"""


def inputs(first: int, *shape: int) -> Array:
    i = first + np.arange(np.prod(shape))
    return np.reshape(((7 * i * i + 31 * i) % 103 - 51) / 64, shape)


def run_onnx(body: str, **operands: Array) -> Array:
    """Evaluates nodes that compute y, in f64."""
    arguments = ", ".join(f"double[] {name}" for name in operands)
    text = f'<ir_version: 11, opset_import: ["" : 23]> g ({arguments}) => (double[] y) {{{body}}}'
    return np.asarray(ReferenceEvaluator(parser.parse_model(text)).run(None, operands)[0])


def function(name: str, maker: str, lines: list[str]) -> str:
    body = textwrap.indent("\n".join(lines), " " * 6)
    head = f"\ninline heddle::CaseData {name}() {{\n  return heddle::data::{maker}({{\n"
    return f"{head}{body}}});\n}}\n"


def values(name: str, array: Array) -> str:
    return function(name, "values", textwrap.wrap(", ".join(f"{x:.9g}" for x in array.flat), 90))


def main() -> None:
    ternary = gguf.GGMLQuantizationType.TQ2_0
    blocks = gguf.quantize(inputs(0, 3, 256).astype(np.float32), ternary)
    weights = gguf.dequantize(blocks, ternary).astype(np.float64)
    # The ALiBi paper's slopes for H heads are 2^(-8h/H). Its bias is slope * (key - query).
    slopes = 2.0 ** (-8 * np.arange(1, 3) / 2)
    bias = slopes.reshape(1, 2, 1, 1) * (np.arange(3) - np.arange(3).reshape(3, 1))
    q, k, v = (inputs(first, 1, 2, 3, 4) for first in (0, 30, 60))

    squared = run_onnx("r = Relu(x) y = Mul(r, r)", x=inputs(0, 16))
    shares = run_onnx("s = Gemm<transB=1>(x, w) y = Softmax(s)", x=inputs(7, 2, 256), w=weights)
    mixed = run_onnx("y = Attention<is_causal=1>(q, k, v, bias)", q=q, k=k, v=v, bias=bias)
    digits = [f'"{line}"' for line in textwrap.wrap(blocks.tobytes().hex(), 66)]
    (Path(__file__).parent / "src/golden.hpp").write_text(
        HEAD
        + function("ternary", "hex", digits)
        + values("squared_relu", squared)
        + values("router", shares)
        + values("alibi_attention", mixed)
        + "\n}  // namespace example::golden\n"
    )


if __name__ == "__main__":
    main()
