"""An array library with a stream of its own, where the simulator is libcuda.so.1."""

import ctypes
from typing import Any

import numpy as np

import heddle

card = heddle.device("cuda:0")
cuda = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: Any) -> None:
    assert getattr(cuda, name)(*arguments) == 0, name


context, stream = ctypes.c_void_p(), ctypes.c_void_p()
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
call("cuCtxPushCurrent_v2", context)
call("cuStreamCreate", ctypes.byref(stream), 1)


def launches() -> int:
    """On that stream, since it was last asked."""
    counters = (ctypes.c_uint64 * 256)()
    call("heddleSimCounters", stream, counters)
    return int(counters[0])


class Library:
    def export(self, array: "Array", is_updated: bool) -> Any:
        return array.memory.__dlpack__(max_version=(1, 0))

    def empty(self, shape: list[int], element: str, like: "Array") -> "Array":
        return Array(heddle.random(str(heddle.Type(element, shape))))

    def assign(self, array: "Array", values: heddle.Tensor) -> None:
        array.memory = values

    def number(self, value: float, element: str, like: "Array") -> "Array":
        return Array(np.array(value, np.float32))

    def stream(self, array: "Array") -> int | None:
        return stream.value


class Array:
    heddle_library = Library()

    def __init__(self, values: Any) -> None:
        self.memory = heddle.tensor(values).to(card)


x, w = heddle.random("f32[2,512]").numpy(), heddle.random("q4_0[16,512]")
y = heddle.ops.nn.linear(Array(x), w, schedule="tiled:splits=2")
assert launches() > 0
np.testing.assert_allclose(y.memory, x @ w.numpy().T, atol=1e-4)

np.testing.assert_array_equal(heddle.ops.math.mul(2, Array(x)).memory, 2 * x)

cache = Array(np.zeros((1, 2, 1, 512), np.float32))
assert heddle.ops.nn.cache_write(cache, x[:, None], np.array([1, 0], np.int32)) is cache
np.testing.assert_array_equal(cache.memory.numpy()[0, :, 0], x[::-1])

graph = heddle.Graph("""graph g(x: f32[m,512], w: const f32[3]) -> (y, z) {
    y = math.sum(math.exp(x))
    z = math.neg(w)
}""")
y, z = graph.compile({"w": np.array([1, 2, 3], np.float32)}, card)(Array(x))
assert launches() > 0 and z.memory.numpy().tolist() == [-1, -2, -3]
np.testing.assert_allclose(y.memory, np.exp(x).sum(1, keepdims=True), rtol=1e-5)

assert heddle.tensor(Array(x).memory).device is card
