"""Runs one problem on a shared build of ggml. It reads its settings once, hence a process for each.

It saves its result as `y.npy` and prints how long that took. Then, for each number of seconds on
its input, it prints the median time of the calls that fit.
"""

import ctypes as c
import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

F32, F16, PRECISION_F32 = 0, 1, 10
Pointer = c.c_void_p


class InitParams(c.Structure):
    _fields_ = [("size", c.c_size_t), ("buffer", Pointer), ("no_alloc", c.c_bool)]


class Ggml:
    def __init__(self, build: Path, backend: str) -> None:
        self.libraries = []
        for name in ("base", backend):
            found = sorted(build.rglob(f"libggml-{name}.so"))
            if not found:
                raise SystemExit(f"{build} has no libggml-{name}.so: it must be a shared build")
            self.libraries.append(c.CDLL(str(found[0]), c.RTLD_GLOBAL))

    def __call__(self, name: str, *arguments: object, gives: type = Pointer) -> Any:  # noqa: ANN401
        name = f"ggml_{name}"
        function = next(getattr(each, name) for each in self.libraries if hasattr(each, name))
        function.restype = gives
        result = function(*arguments)
        return Pointer(result) if gives is Pointer else result


class Graph:
    def __init__(self, ggml: Ggml, job: dict[str, Any], folder: Path) -> None:
        self.ggml, self.folder = ggml, folder
        self.context = ggml("init", InitParams(1 << 24, None, True))
        self.operands: list[tuple[Pointer, NDArray[Any]]] = []
        self.result, self.shape = getattr(self, job["op"])(job)
        self.nodes = ggml("new_graph", self.context)
        ggml("build_forward_expand", self.nodes, self.result)

    def operand(self, name: str, kind: int, shape: tuple[int, ...] = ()) -> Pointer:
        data = np.load(self.folder / f"{name}.npy")
        sizes = [*reversed(shape or data.shape), 1, 1, 1][:4]
        tensor: Pointer = self.ggml("new_tensor_4d", self.context, kind, *map(c.c_int64, sizes))
        self.operands.append((tensor, data))
        return tensor

    def linear(self, job: dict[str, Any]) -> tuple[Pointer, tuple[int, ...]]:
        x = self.operand("x", F32)
        m, k = self.operands[0][1].shape
        w = self.operand("w", job["type"], (job["n"], k))
        return self.ggml("mul_mat", self.context, w, x), (m, job["n"])

    def attention(self, job: dict[str, Any]) -> tuple[Pointer, tuple[int, ...]]:
        q, k, v = self.operand("q", F32), self.operand("k", F16), self.operand("v", F16)
        mask = self.operand("mask", F16) if job["causal"] else None
        batch, heads, queries, size = self.operands[0][1].shape
        numbers = map(c.c_float, (size**-0.5, 0, 0))
        y = self.ggml("flash_attn_ext", self.context, q, k, v, mask, *numbers)
        self.ggml("flash_attn_ext_set_prec", y, PRECISION_F32)
        return y, (batch, queries, heads, size)

    def chain(self, job: dict[str, Any]) -> tuple[Pointer, tuple[int, ...]]:
        y = x = self.operand("x", F32)
        for i in range(job["length"]):
            y = self.ggml("mul" if i % 2 else "add", self.context, y, x)
        return y, self.operands[0][1].shape

    def place_on(self, backend: Pointer) -> None:
        self.ggml("backend_alloc_ctx_tensors", self.context, backend)
        for tensor, data in self.operands:
            self.transfer("set", tensor, data)

    def transfer(self, way: str, tensor: Pointer, data: NDArray[Any]) -> None:
        place = Pointer(data.ctypes.data), c.c_size_t(0), c.c_size_t(data.nbytes)
        self.ggml(f"backend_tensor_{way}", tensor, *place)

    def download(self) -> NDArray[Any]:
        y = np.empty(self.shape, "f4")
        self.transfer("get", self.result, y)
        return y.swapaxes(1, 2) if y.ndim == 4 else y


def open_backend(ggml: Ggml, name: str, device: str) -> Pointer:
    if name == "cpu":
        cpu: Pointer = ggml("backend_cpu_init")
        ggml("backend_cpu_set_n_threads", cpu, len(os.sched_getaffinity(0)))
        return cpu
    for index in range(ggml("backend_vk_get_device_count", gives=c.c_int)):
        found = c.create_string_buffer(256)
        ggml("backend_vk_get_device_description", index, found, c.c_size_t(len(found)))
        if found.value.decode() in device:
            vulkan: Pointer = ggml("backend_vk_init", c.c_size_t(index))
            return vulkan
    raise SystemExit(f"ggml does not see {device}: set GGML_VK_VISIBLE_DEVICES to its number")


def main() -> None:
    job = json.loads(sys.argv[1])
    folder = Path(job["folder"])
    start = time.perf_counter()
    ggml = Ggml(Path(job["build"]), job["backend"])
    backend = open_backend(ggml, job["backend"], job["device"])
    graph = Graph(ggml, job, folder)
    graph.place_on(backend)

    def compute_ms() -> float:
        begin = time.perf_counter()
        if ggml("backend_graph_compute", backend, graph.nodes, gives=c.c_int) != 0:
            raise SystemExit("ggml could not compute the graph")
        return 1000 * (time.perf_counter() - begin)

    def times_for(seconds: float) -> list[float]:
        end = time.perf_counter() + seconds
        times = [compute_ms()]
        while time.perf_counter() < end:
            times.append(compute_ms())
        return times

    compute_ms()
    np.save(folder / "y.npy", graph.download())
    first_ms = 1000 * (time.perf_counter() - start)
    version = ggml("version", gives=c.c_char_p).decode()
    print(json.dumps({"first_ms": first_ms, "version": version}), flush=True)
    for line in sys.stdin:
        times_for(0.2 * float(line))
        wall, cpu = time.perf_counter(), time.process_time()
        median = statistics.median(times_for(float(line)))
        busy = (time.process_time() - cpu) / (time.perf_counter() - wall)
        print(json.dumps({"median_ms": median, "cpu_over_wall": busy}), flush=True)


if __name__ == "__main__":
    main()
