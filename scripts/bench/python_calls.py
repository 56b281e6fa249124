"""What a cached call of an op costs the host, from Python. Empty operands launch nothing."""

import statistics
import timeit
from functools import partial

import numpy as np
import torch

import heddle

CALLS = 2000

heddle.set_device("reference")
x, w = np.zeros((0, 64), np.float32), heddle.random("q4_0[64,64]")
for name, given in [
    ("heddle.Tensor", heddle.tensor(x).to("reference")),
    ("NumPy", x),
    ("PyTorch", torch.from_numpy(x)),
]:
    call = partial(heddle.ops.nn.linear, given, w, activation="silu")
    seconds = statistics.median(timeit.repeat(call, number=CALLS, repeat=9)) / CALLS
    print(f"{name:14} {seconds * 1e6:.1f} µs")
