"""The benchmark's rows: their operands, as files that all contenders read, and their answers."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Heddle:
    command: str
    device: str

    def __call__(self, *arguments: str, env: dict[str, str] | None = None) -> Any:  # noqa: ANN401
        """The JSON that a command gives."""
        device = ["--device", self.device] if arguments[0] in ("run", "bench", "tune") else []
        line = [self.command, *arguments, *device, "--json"]
        done = subprocess.run(line, capture_output=True, text=True, env=env)
        if done.returncode != 0:
            raise SystemExit(f"{' '.join(line)} failed:\n{done.stderr}{done.stdout}")
        return json.loads(done.stdout)


@dataclass(frozen=True)
class Problem:
    """A row's operands on disk."""

    arguments: list[str]  # For heddle: the subject and its operands.
    job: dict[str, Any]  # For the ggml worker.
    answer: Array  # In f64.


def uniform(folder: Path, name: str, shape: tuple[int, ...], dtype: str = "f4") -> Array:
    values = np.random.default_rng([*name.encode(), *shape]).uniform(-1, 1, shape).astype(dtype)
    np.save(folder / f"{name}.npy", values)
    return values


def inputs(folder: Path, *files: str) -> list[str]:
    return [part for file in files for part in ("--in", f"{Path(file).stem}={folder / file}")]


@dataclass(frozen=True)
class Linear:
    weights: str
    m: int
    n: int
    k: int

    @property
    def name(self) -> str:
        return f"{self.weights} {self.m},{self.n},{self.k}"

    def prepare(self, folder: Path, heddle: Heddle) -> Problem:
        x = uniform(folder, "x", (self.m, self.k))
        writer = gguf.GGUFWriter(folder / "floats.gguf", "bench")
        writer.add_tensor("w", uniform(folder, "w", (self.n, self.k)))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        # Python's gguf cannot write the K formats, but it decodes them all.
        path = folder / "w.gguf"
        heddle("quantize", str(folder / "floats.gguf"), str(path), "--format", self.weights)
        stored = gguf.GGUFReader(path).tensors[0]
        np.save(folder / "w.npy", stored.data)
        w = gguf.quants.dequantize(stored.data, stored.tensor_type).astype("f8")
        job = {"op": "linear", "type": int(stored.tensor_type), "n": self.n}
        return Problem(["nn.linear", *inputs(folder, "x.npy", "w.gguf")], job, x @ w.T)


@dataclass(frozen=True)
class Attention:
    kind: str
    heads: int
    kv_heads: int
    head_size: int
    queries: int
    keys: int

    @property
    def name(self) -> str:
        return f"{self.kind} {self.heads} on {self.kv_heads}, D {self.head_size}, {self.keys} keys"

    def prepare(self, folder: Path, _: Heddle) -> Problem:
        q = uniform(folder, "q", (1, self.heads, self.queries, self.head_size))
        shape = (1, self.kv_heads, self.keys, self.head_size)
        k, v = (uniform(folder, name, shape, "f2").astype("f8") for name in "kv")
        grouped = q.reshape(1, self.kv_heads, -1, self.head_size)
        scores = (grouped @ k.swapaxes(2, 3) / self.head_size**0.5).reshape(*q.shape[:3], -1)
        causal = self.queries > 1
        if causal:
            mask = np.triu(np.full((self.queries, self.keys), -np.inf, "f2"), 1)
            np.save(folder / "mask.npy", mask)
            scores += mask
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        answer = (weights.reshape(*grouped.shape[:3], -1) @ v).reshape(q.shape)
        arguments = ["nn.flash_attention", *inputs(folder, "q.npy", "k.npy", "v.npy")]
        arguments += ["--set", f"causal={json.dumps(causal)}"]
        return Problem(arguments, {"op": "attention", "causal": causal}, answer)


@dataclass(frozen=True)
class Chain:
    """Ops so small that only their launches cost anything."""

    length: int

    @property
    def name(self) -> str:
        return f"chain of {self.length} tiny ops"

    def prepare(self, folder: Path, _: Heddle) -> Problem:
        x = uniform(folder, "x", (16,))
        answer = x.astype("f8")
        nodes = []
        for i in range(self.length):
            # They alternate, as ggml would join a run of additions.
            answer = answer * x if i % 2 else answer + x
            last, made = f"v{i - 1}" if i else "x", "y" if i == self.length - 1 else f"v{i}"
            nodes.append(f"{made} = math.{'mul' if i % 2 else 'add'}({last}, x)\n")
        graph = folder / "chain.hd"
        graph.write_text(f"graph chain(x: f32[16]) -> (y) {{\n{''.join(nodes)}}}\n")
        arguments = [str(graph), *inputs(folder, "x.npy"), "--pass", "none"]
        return Problem(arguments, {"op": "chain", "length": self.length}, answer)


Row = Linear | Attention | Chain

PREFILL = Attention("prefill", 9, 3, 64, 512, 512)
DECODE = Attention("decode", 32, 8, 128, 1, 4096)
CHAIN = Chain(100)
SHAPES = [(1, 4096, 4096), (8, 4096, 4096), (128, 1536, 576), (256, 1024, 1024)]
ROWS: list[Row] = [
    *(
        Linear(weights, m, n, k)
        for m, n, k in SHAPES
        for weights in ("q4_0", "q8_0", "q4_k", "f16")
        if weights != "q4_k" or k % 256 == 0
    ),
    PREFILL,
    DECODE,
    CHAIN,
]
# Those whose time to a first result is measured too.
FIRST_ROWS: list[Row] = [*(Linear("q4_0", *shape) for shape in SHAPES), PREFILL, DECODE]
# They show whether the rule fits only the listed shapes.
NEARBY_ROWS: list[Row] = [
    Linear("q4_0", 1, 4000, 4128),
    Linear("q4_0", 5, 3072, 3072),
    Linear("q8_0", 100, 1500, 640),
    Attention("prefill", 8, 2, 80, 500, 500),
    Attention("decode", 28, 4, 128, 1, 3000),
]
# Each with ten times its rows or its keys.
SCALED: list[tuple[Row, Row]] = [
    (Linear("q4_0", 128, 1536, 576), Linear("q4_0", 1280, 1536, 576)),
    (DECODE, Attention("decode", 32, 8, 128, 1, 40960)),
]
