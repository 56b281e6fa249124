"""Writes the named formats' golden vectors: python scripts/golden/named.py (needs gguf and NumPy).

GGUF's come from the gguf package, and the others from their published layouts.
"""

import textwrap
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Vector = tuple[str, list[Array], Array]

OUTPUT = Path(__file__).parents[2] / "ops/src/quantize/named_golden.inc"
# Where each GGUF format has f16 numbers. All its other bytes can be random.
HALVES = {
    "q4_1": [0, 2],
    "q5_0": [0],
    "q5_1": [0, 2],
    "q2_k": [80, 82],
    "q3_k": [108],
    "q4_k": [0, 2],
    "q5_k": [0, 2],
    "q6_k": [208],
    "iq4_nl": [0],
    "iq4_xs": [0],
    "mxfp4": [],
}
# Drawn after all else. iq1_m has its f16 in pieces, and nvfp4 has none.
LATER_HALVES = {
    **{name: [0] for name in ("iq1_s", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s")},
    "iq1_m": [],
    "tq1_0": [52],
    "tq2_0": [64],
    "nvfp4": [],
}
random = np.random.RandomState(4)


def gguf_decoded(name: str) -> Vector:
    kind = gguf.GGMLQuantizationType[name.upper()]
    length, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.randint(0, 256, (2 if length == 32 else 1, size)).astype(np.uint8)
    for place in (HALVES | LATER_HALVES)[name]:
        halves = random.uniform(-0.1, 0.1, (len(blocks), 1)).astype(np.float16)
        if name == "q6_k" or length == 32:
            halves[-1] = 379 * 2.0**-24  # Subnormal, as in most q6_k blocks of a real model.
        blocks[:, place : place + 2] = halves.view(np.uint8)
    if name == "mxfp4":
        blocks[:, 0] = [2, 130]
        blocks[0, 1:] = np.arange(16) * 15 + 15
    if name == "iq1_m":
        blocks[:, 55] &= 0xBF
    values = gguf.dequantize(blocks, kind)
    return f"{name}[{len(blocks)},{length}]", [blocks], values


def quantiser_input() -> Array:
    """Blocks that are ordinary, positive, full of ties, and led by just under a power of two."""
    values = random.normal(0, 0.02, (4, 32)).astype(np.float32)
    values[1] = np.abs(values[1]) + 1
    values[2] = np.arange(-16, 16) / 4
    values[3] /= 8
    values[3, 7] = np.nextafter(np.float32(2.0**-5), np.float32(0))
    return values


def gguf_encoded(name: str, values: Array) -> Vector:
    return f"{name}[4,32]", [gguf.quantize(values, gguf.GGMLQuantizationType[name.upper()])], values


def pack(numbers: Array, bits: int, order: list[int] | None = None) -> Array:
    """Packs the last axis into words, from the lowest bits."""
    order = order or list(range(32 // bits))
    words = numbers.astype(np.uint32).reshape(*numbers.shape[:-1], -1, len(order))
    shifts = bits * np.arange(len(order), dtype=np.uint32)
    return np.asarray(np.bitwise_or.reduce(words[..., order] << shifts, axis=-1))


def mlc(bits: int, values: Array) -> tuple[Vector, Vector]:
    """A vector to decode, and one to quantise. MLC computes in f16."""
    rows, cols = values.shape
    group, zero = 32 // bits * 4, 2 ** (bits - 1) - 1
    padding = ((0, 0), (0, -cols % group))
    halves = values.astype(np.float16)
    amax = np.abs(np.pad(halves, padding)).reshape(rows, -1, group).max(axis=-1)
    scales = amax / np.float16(zero)
    each = scales.repeat(group, axis=1)[:, :cols]
    codes = np.clip(np.round(halves / each + np.float16(zero)), 0, 2 * zero)
    planes = [pack(np.pad(codes, padding), bits), scales]
    decoded = (codes.astype(np.float32) - zero) * each.astype(np.float32)
    name = f"mlc_q{bits}[{rows},{cols}]"
    return (name, planes, decoded), (name, planes, values)


def layer(name: str, bits: int, rows: int) -> Vector:
    """An AWQ or GPTQ layer with two groups of 8 columns."""
    codes = random.randint(0, 2**bits, (16, rows))
    zeros = random.randint(0, 2**bits, (2, rows))
    zeros[0, 1], zeros[1, 2] = 0, 2**bits - 1
    scales = random.uniform(0.001, 0.1, (2, rows)).astype(np.float16)
    groups = np.arange(16) // 8
    if name.startswith("awq"):
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        planes = [pack(codes, bits, order), pack(zeros, bits, order), scales]
    else:
        # GPTQModel takes the ones from whole words.
        shortfall = np.full_like(zeros, "/v2" not in name)
        planes = [pack(codes.T, bits).T, pack(zeros, bits) - pack(shortfall, bits), scales]
    if name.endswith("/g_idx"):
        groups = random.permutation(groups)
        planes.append(groups.astype(np.int32))
    values = (codes - zeros[groups]).astype(np.float32) * scales[groups].astype(np.float32)
    return f"{name}[{rows},16]", planes, values.T


def literal(array: Array) -> str:
    return "\n    ".join(f'"{line}"' for line in textwrap.wrap(array.tobytes().hex(), 88))


def entry(vector: Vector, values: str) -> str:
    planes = ",\n    ".join(literal(plane) for plane in vector[1])
    return f'  {{"{vector[0]}",\n   {{{planes}}},\n    {values}}},\n'


def main() -> None:
    values = quantiser_input()
    mlc_vectors = [mlc(bits, values.flatten()[:100].reshape(2, 50)) for bits in (4, 3)]
    decoded = [gguf_decoded(name) for name in HALVES] + [pair[0] for pair in mlc_vectors]
    decoded += [layer("awq/b8", 4, 16), layer("gptq4/b8", 4, 8), layer("gptq8/b8", 8, 4)]
    decoded += [layer("gptq4/b8/v2/g_idx", 4, 8), layer("gptq8/b8/v2", 8, 4)]
    decoded += [gguf_decoded(name) for name in LATER_HALVES]
    encoded = [gguf_encoded(name, values) for name in ("q4_1", "q5_0", "q5_1", "mxfp4")]
    encoded += [pair[1] for pair in mlc_vectors]
    OUTPUT.write_text(
        "// Made by scripts/golden/named.py. Do not edit.\n"
        "const std::vector<Golden> to_decode = {\n"
        + "".join(entry(vector, literal(vector[2].astype(np.float32))) for vector in decoded)
        + f"}};\nconst std::string input =\n    {literal(values)};\n"
        + "const std::vector<Golden> to_encode = {\n"
        + "".join(entry(vector, f"input.substr(0, {vector[2].size * 8})") for vector in encoded)
        + "};\n"
    )


if __name__ == "__main__":
    main()
