"""ONNX's casts and quantised ops as heddle's. Codes are compared by the values they stand for."""

from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from numpy.typing import NDArray
from onnx_node import ELEMENTS, NEAREST, Given, Node, Translate, call, need

# For each type of code, a scheme's value and its bits.
CODES = {"float8_e4m3fn": ("e4m3", 8), "float8_e5m2": ("e5m2", 8), "float4_e2m1fn": ("e2m1", 4)}
CODES |= {f"{sign}int{bits}": (f"q{bits}a", bits) for sign in ("", "u") for bits in (2, 4, 8)}


class Scheme:
    """Signed codes and their zeros are moved up by half their range, as only those have zeros."""

    def __init__(self, codes: np.dtype[Any], scale: Given = 1, zero: Given = None) -> None:
        need(codes.name in CODES, f"codes of {codes.name}")
        self.value, self.bits = CODES[codes.name]
        self.shift = 2 ** (self.bits - 1) * codes.name.startswith("int")
        self.scale = np.asarray(scale, np.float32)
        self.zero = np.zeros_like(self.scale) if zero is None else zero.astype(np.float32)
        self.level, self.axis, self.block = "tensor", -1, 1

    def along(self, node: Node) -> "Scheme":
        if self.scale.size > 1:
            self.axis, self.block = node.get("axis", 1), node.get("block_size") or 1
            self.level = f"b{self.block}" if node.get("block_size") else "col"
            self.scale, self.zero = (
                self.rows(x) if x.ndim > 1 else x[None] for x in (self.scale, self.zero)
            )
        return self

    def rows(self, x: NDArray[Any]) -> NDArray[Any]:
        """With the scales' axis last."""
        return np.moveaxis(x, self.axis, -1).reshape(-1, x.shape[self.axis])

    def parts(self, node: Node) -> dict[str, Any]:
        zeros = np.atleast_1d(self.zero + self.shift).astype(np.uint8)
        return {
            "scales": node.use(np.atleast_1d(self.scale)),
            "zeros": node.use(zeros) if self.value.endswith("a") else None,
            "format": f"{self.value}/{self.level}",
        }

    def assembled(self, node: Node, codes: NDArray[Any]) -> str:
        is_float = self.value.startswith("e")
        numbers = codes.view(np.uint8) if is_float else codes.astype(int) + self.shift
        each = 32 // self.bits
        padded = np.pad(numbers, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % each)])
        fields = padded.astype(int).reshape(*codes.shape[:-1], -1, each)
        words = (fields << np.arange(each) * self.bits).sum(-1).astype(np.uint32)
        return call("quant.assemble", node.use(words), **self.parts(node), length=codes.shape[-1])

    def rounded(self, node: Node, x: str, **named: object) -> str:
        """Quantises and decodes. The expected codes are decoded to match."""
        codes = self.rows(node.expected).astype(np.float32)
        scale, zero = (
            np.repeat(np.atleast_1d(each), self.block, -1) for each in (self.scale, self.zero)
        )
        node.expected = (codes - zero) * scale
        return call("quant.dequantize", call("quant.quantize", x, **self.parts(node) | named))


def quantize(node: Node) -> str:
    scheme = Scheme(node.expected.dtype, node.array(1), node.array(2)).along(node)
    return scheme.rounded(node, node.use(scheme.rows(node.array(0))))


def quantize_dynamically(node: Node) -> str:
    x = node.array(0)
    low, high = min(x.min(), np.float32(0)), max(x.max(), np.float32(0))
    scale = (high - low) / np.float32(255) or np.float32(1)
    scheme = Scheme(node.expected.dtype, scale, np.round(-low / scale))
    return scheme.rounded(node, node.use(0), scales=None, zeros=None)


def dequantize(node: Node) -> str:
    scheme = Scheme(node.array(0).dtype, node.array(1), node.array(2)).along(node)
    node.expected = scheme.rows(node.expected)
    return call("quant.dequantize", scheme.assembled(node, scheme.rows(node.array(0))))


def dequantize_packed(node: Node) -> str:
    *rows, length = node.get("shape")
    name = node.get("format").removeprefix("gguf:")
    values, size = GGML_QUANT_SIZES[GGMLQuantizationType[name.upper()]]
    blocks = node.use(node.array(0).reshape(*rows, length // values * size))
    return call("quant.dequantize", call("quant.assemble", blocks, format=name, length=length))


def cast(node: Node) -> str:
    x, to = node.array(0), node.expected.dtype
    name = NEAREST.get(to.name, to.name)
    if name not in ELEMENTS:
        need("int" not in name, "cast that wraps to a few bits")
        need(node.get("saturate", 1), "cast to fp8 that overflows")
        return Scheme(to).rounded(node, node.use(0))
    is_plain = NEAREST.get(x.dtype.name, x.dtype.name) in ELEMENTS
    given = node.use(0) if is_plain else Scheme(x.dtype).assembled(node, x)
    return call("math.cast", given, dtype=ELEMENTS[name])


def operand(node: Node, codes: int, scale: Given, zero: int) -> str:
    need(node.array(zero) is None or node.array(zero).size == 1, "zero for each output channel")
    scheme = Scheme(node.array(codes).dtype, scale, node.array(zero))
    return scheme.assembled(node, node.array(codes))


def product(op: str) -> Translate:
    return lambda node: call(
        op, operand(node, 0, 1, 2), operand(node, 1, 1, 3), pad=node.get("pads")
    )


def requantised(op: str) -> Translate:
    def translate(node: Node) -> str:
        y = call(op, operand(node, 0, node.array(1), 2), operand(node, 3, node.array(4), 5))
        return Scheme(node.expected.dtype, node.array(6), node.array(7)).rounded(node, y)

    return translate


CONVERSIONS: dict[str, Translate] = {
    "Cast": cast,
    "CastLike": cast,
    "QuantizeLinear": quantize,
    "DynamicQuantizeLinear": quantize_dynamically,
    "DequantizeLinear": dequantize,
    "DequantizePacked": dequantize_packed,
    "MatMulInteger": product("linalg.matmul"),
    "ConvInteger": product("nn.conv2d"),
    "QLinearMatMul": requantised("linalg.matmul"),
    "QLinearConv": requantised("nn.conv2d"),
}
