"""Writes ops/src/quantize/scheme_vectors.inc, the schemes' golden vectors.

It follows docs/formats.md with NumPy and ml_dtypes, and uses nothing of heddle's.
"""

import itertools
import json
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
f32 = np.float32

FLOATS: dict[str, Any] = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m1": ml_dtypes.float4_e2m1fn,
}
# Each scale's type, and the least that is written.
SCALES: dict[str, tuple[Any, float]] = {
    "f32": (f32, 2.0**-126),
    "f16": (np.float16, 2.0**-24),
    "bf16": (ml_dtypes.bfloat16, 2.0**-126),
    "ue8m0": (ml_dtypes.float8_e8m0fnu, 2.0**-126),
    "ue4m3": (ml_dtypes.float8_e4m3fn, 2.0**-9),
}
MIXED = [
    "q8f/col/bf16/native",
    "q8s/b2x4/ue8m0/u32:1",
    "q8a/row/f32/native",
    "q4f/b2x1/ue4m3/u32:2",
    "q4s/none/f32/u32:1",
    "q4a/b4/f16/u32:0",
    "q2f/tensor/ue8m0/u32:0",
    "q2s/row/ue4m3/u32:1",
    "q2a/tensor/bf16/u32:2",
    "e4m3/b2x4/f32/native",
    "e5m2/col/f16/u32:0",
    "e2m1/b4/ue4m3/packed:0",
    "e2m1/row/ue8m0/packed:1",
]


@dataclass(frozen=True)
class Scheme:
    value: str
    level: str
    scale: str
    store: str

    @property
    def bits(self) -> int:
        return {"e4m3": 8, "e5m2": 8, "e2m1": 4}.get(self.value) or int(self.value[1])

    @property
    def limits(self) -> tuple[float, float]:
        if self.value in FLOATS:
            return -largest(FLOATS[self.value]), largest(FLOATS[self.value])
        half = 2 ** (self.bits - 1)
        return {"f": (-half, half - 1), "s": (1 - half, half - 1), "a": (0, 2 * half - 1)}[
            self.value[2]
        ]

    def groups(self, shape: tuple[int, ...]) -> Iterator[Any]:
        """The index of each group of values, in the order of the scales."""
        if self.level in ("tensor", "none"):
            yield ...
            return
        *batch, m, k = shape
        sizes = {"row": f"1x{k}", "col": f"{m}x1"}.get(self.level, self.level[1:])
        rows, cols = map(int, ("1x" + sizes).split("x")[-2:])
        for *outer, top, left in itertools.product(
            *map(range, batch), range(0, m, rows), range(0, k, cols)
        ):
            yield (*outer, slice(top, top + rows), slice(left, left + cols))

    def stored_scale(self, reach: np.float32) -> Array:
        dtype, least = SCALES[self.scale]
        if reach == 0:
            return np.array(least if self.scale == "ue8m0" else 0, dtype)
        low, high = self.limits
        ideal = reach / f32(high if low == 0 else (high - low) / 2)
        ideal = np.clip(ideal, f32(least), f32(largest(dtype)))
        if not self.scale.startswith("u"):
            return np.array(ideal, f32).astype(dtype)
        return np.array(next(s for s in every_code(dtype, 8) if f32(s) >= ideal), dtype)

    def pack(self, codes: Array) -> Array:
        kind, _, from_last = self.store.partition(":")
        width = 32 if kind == "u32" else 8
        slots = width // self.bits
        axis = -1 - int(from_last or 0)
        lines = np.moveaxis(codes.astype(np.int64) % 2**self.bits, axis, -1)
        lines = np.pad(lines, [(0, 0)] * (codes.ndim - 1) + [(0, -lines.shape[-1] % slots)])
        packed = sum(lines[..., i::slots] << (i * self.bits) for i in range(slots))
        return np.moveaxis(np.asarray(packed), -1, axis).astype(f"<u{width // 8}")

    def quantize(self, x: Array) -> tuple[list[Array], Array]:
        """The planes, and the values that they decode to."""
        low, high = self.limits
        codes, decoded = np.zeros(x.shape, np.int64), np.zeros(x.shape, f32)
        scales, zeros = [], []
        for group in self.groups(x.shape):
            values = x[group].astype(f32)
            finite = np.append(values[np.isfinite(values)], f32(0))
            scales.append(self.stored_scale(np.ptp(finite) if low == 0 else abs(finite).max()))
            scale = f32(1) if self.level == "none" else scales[-1].astype(f32)
            zero = np.clip(np.rint(np.nan_to_num(-finite.min() / scale)), 0, high) * (low == 0)
            zeros.append(zero)
            ratio = np.nan_to_num(values / scale, posinf=np.inf, neginf=-np.inf)
            if self.value in FLOATS:
                ratio[np.isnan(values) & (self.bits == 8)] = np.nan
                rounded = np.clip(ratio, low, high).astype(FLOATS[self.value])
                codes[group] = rounded.view(np.uint8)
            else:
                codes[group] = rounded = np.clip(np.rint(ratio) + zero, low, high)
            decoded[group] = (rounded.astype(f32) - zero) * scale
        planes = [self.pack(codes), np.array(scales), np.array(zeros, np.uint8)]
        return planes[: 1 if self.level == "none" else 3 if low == 0 else 2], decoded


def largest(dtype: DTypeLike) -> float:
    finfo: Any = ml_dtypes.finfo
    return float(finfo(dtype).max)


def every_code(dtype: DTypeLike, bits: int) -> Array:
    return np.arange(2**bits, dtype=np.uint8).view(dtype)


def every_value_and_tie(value: str, bits: int) -> Array:
    """Each code's value, each tie and its f16 neighbours, and what is past the range."""
    values = every_code(FLOATS[value], bits).astype(np.float16)
    sizes = np.unique(abs(values[np.isfinite(values)])).astype(f32)
    ties = ((sizes[1:] + sizes[:-1]) / 2).astype(np.float16)
    beside = [np.nextafter(ties, np.float16(toward)) for toward in (0, np.inf)]
    past = np.array([65504, -np.inf, np.nan], np.float16)
    return np.concatenate([values, ties, beside[0], -beside[1], past])


def literal(array: Array | None) -> str:
    digits = "" if array is None else array.tobytes().hex()
    return "\n ".join(map(json.dumps, textwrap.wrap(digits, 92) or [""]))


def entry(name: str, scheme: str, x: Array | None, planes: list[Array], y: Array | None) -> str:
    shape = next(list(array.shape) for array in (x, y) if array is not None)
    parts = ",\n ".join(map(literal, planes))
    return f'{{"{name}", "{scheme}", "{shape}",\n {literal(x)},\n {{{parts}}},\n {literal(y)}}},\n'


def entries() -> Iterator[str]:
    for name in ("e4m3/none/f32/native", "e5m2/none/f32/u32:0", "e2m1/none/f32/packed:0"):
        scheme = Scheme(*name.split("/"))
        title = f"every {scheme.value} code"
        x = every_value_and_tie(scheme.value, scheme.bits)
        yield entry(title, name, x, scheme.quantize(x)[0], None)
        values = every_code(FLOATS[scheme.value], scheme.bits).astype(f32)
        yield entry(title, name, None, [scheme.pack(np.arange(values.size))], values)
    # Byte 0 of ue8m0 is subnormal in f32, so a device may flush it.
    for scale, part in (("ue8m0", slice(1, 256)), ("ue4m3", slice(0, 128))):
        scales = every_code(SCALES[scale][0], 8)[part]
        planes = [np.ones(scales.size, np.int8), scales]
        yield entry(
            f"every {scale} scale", f"q8s/b1/{scale}/native", None, planes, scales.astype(f32)
        )
    # The older generator is the one whose stream NumPy promises to keep.
    random = np.random.RandomState(1)
    for name in MIXED:
        x = (random.normal(0.5, 2, (2, 3, 9)) * random.uniform(0.1, 3, 9)).astype(np.float16)
        x[0, 2] = 0
        x[1, 0] = abs(x[1, 0])
        x[1, 1, 1:4] = np.nan, np.inf, -np.inf
        planes, decoded = Scheme(*name.split("/")).quantize(x)
        yield entry(f"golden {name}", name, x, planes, decoded)


if __name__ == "__main__":
    with np.errstate(divide="ignore", invalid="ignore"):
        text = "// Made by scripts/golden/schemes.py.\n" + "".join(entries())
    (Path(__file__).parents[2] / "ops/src/quantize/scheme_vectors.inc").write_text(text)
