"""Flash attention as one kernel for CUDA and Vulkan, proved with no card."""

import math
import sys

import numpy as np
from numpy.typing import NDArray

import heddle
from heddle.lang import Builder, Sink, Source, ceil_div, dot, exp, maximum, where

Doubles = NDArray[np.float64]


def reference(q: Doubles, k: Doubles, v: Doubles) -> heddle.Bounded:
    scores = q @ k.transpose(0, 2, 1) / math.sqrt(q.shape[2])
    weights = np.exp(scores - scores.max(axis=2, keepdims=True))
    weights /= weights.sum(axis=2, keepdims=True)
    # Rounding a weight to f16 moves its term by up to 2⁻¹¹, and f32's errors are far smaller.
    return heddle.Bounded(weights @ v, 2**-10 * (weights @ np.abs(v)))


@heddle.kernel(
    "example.attention",
    inputs={"q": "f16[h,s,d]", "k": "f16[h,t,d]", "v": "f16[h,t,d]"},
    outputs={"y": "f16[h,s,d]"},
    reference=reference,
    cases={"ragged": {"q": "f16[2,70,32]", "k": "f16[2,t,32]", "v": "f16[2,t,32]", "t": 75}},
)
def attention(b: Builder, q: Source, k: Source, v: Source, y: Sink) -> None:
    """Each head's softmax(q k^T / sqrt(d)) v."""
    rows, step = 64, 32
    heads, length, width = k.shape
    b.grid(ceil_div(q.shape[1], rows), heads)
    row, head = b.group_id(0) * rows, b.group_id(1)
    for t in b.tiles("f16", (rows, width)):
        queries = t.load(q[head], (rows, width), row, 0)
        peak = t.fill((rows, 1), -math.inf)
        total = t.zeros((rows, 1))
        out = t.zeros((rows, width))
        for key in t.pipeline(0, length, step):
            keys = t.load(k[head], (step, width), key, 0)
            values = t.load(v[head], (step, width), key, 0)
            products = queries @ keys.T * (1 / math.sqrt(width))
            scores = where(t.col_indices(step) + key < length, products, -math.inf)
            highest = maximum(peak, scores.row_max())
            weights = exp(scores - highest)
            decay = exp(peak - highest)
            total.set(total * decay + weights.row_sum())
            # In f16, the factor keeps small weights from being subnormal.
            out.set(dot((weights * 32768).astype("f16"), values, out * decay))
            peak.set(highest)
        t.store(y[head], out / (total * 32768), row, 0)


if __name__ == "__main__":
    sizes = dict.fromkeys("qkv", "f16[32,4096,128]")
    print("an H100 uses wgmma:", "wgmma.mma_async" in attention.source("sm_90a", **sizes))
    print("a Radeon uses matrix units:", "coopMatMulAdd" in attention.source("rdna3", **sizes))
    report = heddle.conform(
        attention.id, ["reference:sm_90a", "reference:rdna3", heddle.device().id]
    )
    print(report)
    sys.exit(0 if report else 1)
