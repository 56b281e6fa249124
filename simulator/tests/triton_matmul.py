"""Runs matmuls that Triton compiles on the simulator, and compares them with NumPy.

Triton's PTX is known to be right on real cards, so this checks the simulator's fragment layouts
against something other than heddle's code generator. It needs no GPU.

Usage: triton_matmul.py PATH_TO_LIBHEDDLE_CUDA_SIM
"""

import ctypes
import os
import re
import sys
import tempfile
import unittest
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from numpy.typing import NDArray
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

SIMULATOR = ctypes.CDLL(os.path.abspath(sys.argv.pop(1)))
SIMULATOR.heddleSimFault.restype = ctypes.c_char_p
ARCHITECTURES = [75, 80, 86, 89, 90, 120]
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
NUMPY_TYPES: dict[str, Any] = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": np.float32,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
    "i8": np.int8,
    "i32": np.int32,
}
# No tile divides these, so edge tiles copy with a src-size of 0.
M, N, K = 112, 80, 400


class SimulatorError(Exception):
    pass


def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    height: tl.constexpr,
    width: tl.constexpr,
    depth: tl.constexpr,
    transpose_a: tl.constexpr,
    transpose_b: tl.constexpr,
    negate_a: tl.constexpr,
) -> None:
    rows = (tl.program_id(0) * height + tl.arange(0, height))[:, None]
    columns = (tl.program_id(1) * width + tl.arange(0, width))[None, :]
    total = tl.zeros((height, width), c.dtype.element_ty)
    for start in range(0, k, depth):
        along = start + tl.arange(0, depth)[None, :]
        down = start + tl.arange(0, depth)[:, None]
        in_a = along * m + rows if transpose_a else rows * k + along
        in_b = columns * k + down if transpose_b else down * n + columns
        x = tl.load(a + in_a, (rows < m) & (along < k), 0.0)
        y = tl.load(b + in_b, (down < k) & (columns < n), 0.0)
        total = tl.dot(-x if negate_a else x, y, total, out_dtype=c.dtype.element_ty)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


@dataclass(frozen=True)
class Case:
    architecture: int
    inputs: str
    output: str
    instructions: tuple[str, ...]  # That the PTX must hold, for the case to test what it means to.
    transpose_a: bool = False
    transpose_b: bool = False
    tile: tuple[int, int, int] = (64, 64, 64)  # Height, width and depth.
    warps: int = 4
    stages: int = 3
    negate_a: bool = False  # Which makes it an operand in registers.


def compile_case(case: Case) -> tuple[str, int]:
    """The PTX, and the bytes of shared memory that it needs."""
    constants = {
        **dict(zip(("height", "width", "depth"), case.tile, strict=True)),
        "transpose_a": case.transpose_a,
        "transpose_b": case.transpose_b,
        "negate_a": case.negate_a,
    }
    signature = {"a": f"*{case.inputs}", "b": f"*{case.inputs}", "c": f"*{case.output}"}
    signature |= dict.fromkeys("mnk", "i32") | dict.fromkeys(constants, "constexpr")
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(6)}
    kernel = triton.compile(
        ASTSource(triton.jit(matmul), signature, constants, aligned),
        target=GPUTarget("cuda", case.architecture, 32),
        options={"num_warps": case.warps, "num_stages": case.stages},
    )
    ptx = kernel.asm["ptx"]
    if case.output == "fp16":
        # Triton unpacks these sums before the wait, in moves that ptxas removes.
        ptx = re.sub(r"wgmma\.commit_group\S+", r"\g<0> wgmma.wait_group.sync.aligned 0;", ptx)
    return ptx, kernel.metadata.shared


def call(name: str, *arguments: object) -> None:
    if getattr(SIMULATOR, name)(*arguments) != 0:
        raise SimulatorError(SIMULATOR.heddleSimFault().decode())


def upload(array: NDArray[Any]) -> ctypes.c_uint64:
    address, size = ctypes.c_uint64(), ctypes.c_size_t(array.nbytes)
    call("cuMemAlloc_v2", ctypes.byref(address), size)
    call("cuMemcpyHtoDAsync_v2", address, array.tobytes(), size, None)
    return address


def simulate(case: Case, ptx: str, shared: int, a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    device = ARCHITECTURES.index(case.architecture)
    context, module, function = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxPushCurrent_v2", context)
    try:
        call("cuModuleLoadDataEx", ctypes.byref(module), ptx.encode(), 0, None, None)
        call("cuModuleGetFunction", ctypes.byref(function), module, b"matmul")
        call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
        c = np.full((M, N), -1, NUMPY_TYPES[case.output])
        result = upload(c)
        values: list[Any] = [
            upload(a.T if case.transpose_a else a),
            upload(b.T if case.transpose_b else b),
            result,
            *map(ctypes.c_int32, (M, N, K)),
            # Triton adds two pointers to scratch memory, which this kernel does not use.
            ctypes.c_uint64(),
            ctypes.c_uint64(),
        ]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        grid = (triton.cdiv(M, case.tile[0]), triton.cdiv(N, case.tile[1]), 1)
        call("cuLaunchKernel", function, *grid, 32 * case.warps, 1, 1, shared, None, pointers, None)
        host = ctypes.c_void_p(c.ctypes.data)
        call("cuMemcpyDtoHAsync_v2", host, result, ctypes.c_size_t(c.nbytes), None)
        call("cuStreamSynchronize", None)
        return c
    finally:
        call("cuCtxPopCurrent_v2", None)
        call("cuDevicePrimaryCtxRelease_v2", device)


def operands(case: Case) -> tuple[NDArray[Any], NDArray[Any]]:
    """Whole numbers, small enough that the sums are exact in any order."""
    limit = 2 if case.output == "fp16" else 16 if case.inputs.startswith("fp8") else 128
    random = np.random.default_rng(1)
    a, b = (random.integers(-limit, limit, shape) for shape in ((M, K), (K, N)))
    return a.astype(NUMPY_TYPES[case.inputs]), b.astype(NUMPY_TYPES[case.inputs])


STAGED = ("cp.async.cg", "cp.async.wait_group", "ldmatrix")
F16 = Case(80, "fp16", "fp32", (*STAGED, ".trans", "m16n8k16.row.col.f32.f16.f16.f32"))


def hopper(inputs: str, output: str, form: str, **options: Any) -> Case:  # noqa: ANN401
    return Case(90, inputs, output, ("wgmma.mma_async.sync.aligned." + form,), **options)


HOPPER_F16 = hopper("fp16", "fp32", "m64n64k16.f32.f16.f16")
HOPPER_STORED = hopper("i8", "i32", "m64n64k32.s32.s8.s8")  # Threads transpose b, and store it.
CASES = [
    F16,
    Case(80, "fp16", "fp32", F16.instructions, transpose_a=True, transpose_b=True),
    Case(80, "fp16", "fp16", (*STAGED, "m16n8k16.row.col.f16.f16.f16.f16")),
    Case(80, "bf16", "fp32", (*STAGED, "m16n8k16.row.col.f32.bf16.bf16.f32")),
    Case(80, "fp32", "fp32", (*STAGED, "m16n8k8.row.col.f32.tf32.tf32.f32")),
    Case(80, "i8", "i32", (*STAGED, "m16n8k32", "s32.s8.s8.s32")),
    Case(80, "i8", "i32", (*STAGED, "m16n8k32", "s32.s8.s8.s32"), transpose_b=True),
    Case(89, "fp8e4nv", "fp32", (*STAGED, "m16n8k32", "f32.e4m3.e4m3.f32"), transpose_b=True),
    HOPPER_F16,
    HOPPER_STORED,
    # A tile's rows of 32, 64 and 128 bytes each have their own swizzle, and longer ones repeat it.
    *(
        hopper("fp16", "fp32", f"m64n{tile[1]}k16", tile=tile, transpose_a=flip, transpose_b=flip)
        for tile in ((64, 16, 16), (128, 32, 32), (64, 128, 128))
        for flip in (False, True)
    ),
    hopper("bf16", "fp32", "m64n256k16.f32.bf16.bf16", tile=(128, 256, 64), warps=8),
    # Pipelined, this one writes registers in flight, and ptxas has to add waits of its own.
    hopper("fp16", "fp32", "m64n64k16.f32.f16.f16", negate_a=True, stages=1),
    hopper("fp16", "fp16", "m64n64k16.f16.f16.f16"),
    hopper("fp32", "fp32", "m64n64k8.f32.tf32.tf32", transpose_b=True),
    hopper("i8", "i32", "m64n64k32.s32.s8.s8", transpose_b=True, negate_a=True),
    hopper("fp8e4nv", "fp32", "m64n64k32.f32.e4m3.e4m3", transpose_b=True, tile=(64, 64, 128)),
    hopper("fp8e5", "fp32", "m64n64k32.f32.e5m2.e5m2", transpose_b=True),
]


class TritonMatmul(unittest.TestCase):
    def test_products_equal_numpys(self) -> None:
        for case in CASES:
            with self.subTest(case):
                ptx, shared = compile_case(case)
                self.assertEqual([form for form in case.instructions if form not in ptx], [])
                a, b = operands(case)
                expected = (-a if case.negate_a else a).astype(np.float64) @ b.astype(np.float64)
                np.testing.assert_array_equal(simulate(case, ptx, shared, a, b), expected)

    def test_damaged_kernels_are_caught(self) -> None:
        ptx, shared = compile_case(F16)
        a, b = operands(F16)
        for removed, message in [
            (r"bar\.sync\s+0;", "race on byte|has waited for its cp.async"),
            (r"cp\.async\.wait_group\s+\d+;", "has waited for its cp.async"),
        ]:
            with self.subTest(removed), self.assertRaisesRegex(SimulatorError, message):
                simulate(F16, re.sub(removed, "", ptx), shared, a, b)
        with self.assertRaisesRegex(SimulatorError, "cp.async.*out of bounds"):
            simulate(F16, ptx, shared, a[:-1], b)

    def test_damaged_hopper_kernels_are_caught(self) -> None:
        for case, removed, message in [
            (HOPPER_F16, r"wgmma\.fence\S+;", "no wgmma.fence has run"),
            (HOPPER_F16, r"wgmma\.wait_group\S+ 0;", "before waiting for that"),
            (HOPPER_F16, r"wgmma\.wait_group\S+ 1;", "has waited for the wgmma that reads it"),
            (HOPPER_F16, r"wgmma\.commit_group\S+;", "has waited for the wgmma that reads it"),
            (HOPPER_STORED, r"fence\.proxy\S+;", "no fence.proxy.async"),
        ]:
            ptx, shared = compile_case(case)
            with self.subTest(removed), self.assertRaisesRegex(SimulatorError, message):
                simulate(case, re.sub(removed, "", ptx), shared, *operands(case))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        unittest.main()
