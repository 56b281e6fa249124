"""Checks and times the fused attention back ends of PyTorch, and prints one line of JSON.

Arguments: DEVICE BATCH HEADS KV_HEADS QUERIES KEYS WIDTH CAUSAL. The heddle command holds a copy.
"""

import json
import math
import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

BACK_ENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}


def median_ms(call: Callable[[], torch.Tensor]) -> float:
    def each_ms(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls - 1):
            call()
        call()[0, 0, 0, 0].item()  # Reading a value waits for the device.
        return (time.perf_counter() - start) * 1000 / calls

    each_ms(1)
    calls = math.ceil(40 / each_ms(1))
    return statistics.median(each_ms(calls) for _ in range(5))


def main() -> None:
    device = torch.device(sys.argv[1])
    batch, heads, kv_heads, queries, keys, width, causal = map(int, sys.argv[2:])

    def uniform(largest: float, *shape: int) -> torch.Tensor:
        return torch.empty(shape, dtype=torch.float16, device=device).uniform_(-largest, largest)

    q = uniform(8, batch, heads, queries, width)
    k, v = (uniform(1, batch, kv_heads, keys, width) for _ in range(2))

    def attend() -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=bool(causal), enable_gqa=True
        )

    query = queries // 2
    seen = query + 1 if causal else keys
    scores = k[-1, -1, :seen].double() @ q[-1, -1, query].double() / math.sqrt(width)
    expected = scores.softmax(0) @ v[-1, -1, :seen].double()

    results = []
    for name, back_end in BACK_ENDS.items():
        result: dict[str, str | float] = {"name": f"PyTorch {torch.__version__} {name}"}
        try:
            with sdpa_kernel(back_end):
                error = float((attend()[-1, -1, query] - expected).norm() / expected.norm())
                if error < 0.01:
                    result["ms"] = median_ms(attend)
                else:
                    result["problem"] = f"its result is wrong by {error:.1%}"
        except RuntimeError as refusal:
            result["problem"] = str(refusal).partition("\n")[0]
        results.append(result)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
