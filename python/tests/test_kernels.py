"""Kernels that are written in Python."""

import inspect
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import heddle
from heddle.lang import Builder, Sink, Source, ceil_div, elementwise, reduce_add, sqrt, where

LESSON = Path(__file__).parents[2] / "examples/first_python.py"
TWIN = Path(os.environ["HEDDLE_BUILD"], "python/libpython_twin.so")
VECTOR: dict[str, Any] = {"inputs": {"x": "f32[n]"}, "outputs": {"y": "f32[n]"}}


def register(function: Any, **more: Any) -> heddle.Op:
    return heddle.kernel("test.kernel", **(VECTOR | more))(function)


def command(*arguments: object) -> str:
    words = [str(Path(sys.executable).with_name("heddle")), *map(str, arguments)]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_lesson_runs() -> None:
    done = subprocess.run([sys.executable, LESSON], capture_output=True, text=True, check=True)
    assert "False" not in done.stdout and "3 passed" in done.stdout
    assert (
        len(LESSON.read_text().partition("@heddle.kernel")[2].partition("\n\n")[0].splitlines())
        < 40
    )


@pytest.mark.parametrize(
    ("target", "form"), [("sm_90a", "ptx"), ("sm_80", "ptx"), ("rdna3", "spirv-asm")]
)
def test_it_compiles_as_its_twin_in_cpp_does(target: str, form: str) -> None:
    options = [f"--in={name}=f16[8,1024,128]" for name in "qkv"] + ["--to", form, "--for", target]
    python = command("emit", "example.attention", "--load", LESSON, *options)
    assert "mma" in python or "CooperativeMatrixMulAdd" in python
    assert python == command("emit", "twin.attention", "--load", TWIN, *options)


def test_it_is_inspected_and_exported(tmp_path: Path) -> None:
    options = [f"--in={name}=f16[8,s<=256,64]" for name in "qkv"] + [f"--load={LESSON}"]
    report = json.loads(
        command("inspect", "example.attention", "--for=sm_80", "--set=s=256", "--json", *options)
    )
    assert report["kernels"][0]["registers"] > 0
    runpy.run_path(str(LESSON))
    assert (
        heddle.command("export", "example.attention", "--for=sm_80", "-o", tmp_path, *options[:3])
        == 0
    )
    subprocess.run(["cc", "-fsyntax-only", "-xc", tmp_path / "example_attention.h"], check=True)


def test_an_op_librarys_op_is_called() -> None:
    heddle.load_library(TWIN)
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 5, 16)).astype(np.float16)
    expected = runpy.run_path(str(LESSON))["reference"](*np.array([q, k, v], np.float64)).values
    np.testing.assert_allclose(heddle.ops.twin.attention(q, k, v), expected, atol=3e-3)


def test_control_flow_attributes_and_formats() -> None:
    def reference(x: Any, *, power: int, root: bool) -> Any:
        sums = (x**power).sum(1)
        return np.sqrt(sums) if root else -sums

    cases = {
        "a format": {"x": "q4_0[m,96]", "m": 3, "root": True},
        "golden": {
            "x": np.array([[1, 2], [3, 4]], np.float32),
            "power": 3,
            "y": np.array([-9, -91], np.float32),
        },
    }

    @heddle.kernel("test.norm", {"x": "any[m,k]"}, {"y": "f32[m]"}, reference, cases)
    def norm(b: Builder, x: Source, y: Sink, *, power: int = 2, root: bool = False) -> None:
        b.workgroup(32)
        b.grid(x.shape[0])
        row, total = b.group_id(0), b.var(0.0)
        for col in b.range(b.local_index(), x.shape[1], 32):
            product, count = b.var(1.0), b.var(0)
            with b.while_(lambda: count.get() < power):  # noqa: B023
                product.set(product.get() * x[row, col].astype("f32"))
                count.set(count.get() + 1)
            total.set(total.get() + product.get())
        whole = reduce_add(total.get(), 32)
        with b.if_(b.local_index() == 0):
            with b.if_(root):
                y[row] = sqrt(whole)
            with b.else_():
                y[row] = -whole

    report = heddle.conform("test.norm", ["reference", "cuda-sim"])
    assert report and report.passed == 4, report
    assert norm(np.array([[3, 4]], np.float16), root=True).tolist() == [5]
    with pytest.raises(heddle.InputError, match=r"must be any\[m,k\]"):
        norm(np.array([1], np.float32))


def test_operators_mean_what_pythons_do() -> None:
    def formula(x: Any, choose: Any) -> Any:
        mixed = ((x << 2) ^ 5 | x >> 1) & 0xFF
        return choose((x > 3) & ~(x == 6) | (x < 1), 7 - mixed % 5, -(20 // (x + 1)))

    def scalars(b: Builder, x: Source, y: Sink) -> None:
        for place in b.each(y):
            y[place] = formula(x[place], where)

    def tiles(b: Builder, x: Source, y: Sink) -> None:
        b.grid(ceil_div(y.shape[0], 16))
        for t in b.tiles("f32", (16, 16)):
            tile = t.load(x, (16, 16), 0, 0)
            t.store(y, elementwise("i32", lambda a, b: a + b, formula(tile, where), 0), 0, 0)

    x = np.arange(9, dtype=np.int32).reshape(3, 3)
    for function in (scalars, tiles):
        op = register(function, inputs={"x": "i32[m,n]"}, outputs={"y": "i32[m,n]"})
        np.testing.assert_array_equal(op(x), formula(x, np.where))


def test_a_wrong_kernel_and_a_race_are_caught() -> None:
    def reverse(b: Builder, x: Source, y: Sink, *, waits: bool = True) -> None:
        lane, shared = b.local_index(), b.shared("f32", 64)
        shared[lane] = x[lane]
        if waits:
            b.barrier()
        y[lane] = shared[63 - lane]

    cases = {"right": {"x": "f32[64]"}, "racy": {"x": "f32[64]", "waits": False}}
    register(reverse, reference=lambda x, waits: x[::-1], cases=cases)
    assert heddle.conform("test.kernel", cases="right")
    report = heddle.conform("test.kernel", cases="racy")
    assert not report and ("race" in str(report) or "uninitialised" in str(report))
    register(reverse, reference=lambda x, waits: x, cases=cases)
    assert heddle.conform("test.kernel", cases="right").failed == 1


def mixes_types(b: Builder, x: Source, y: Sink) -> None:
    for (i,) in b.each(y):
        y[i] = x[i] + i  # Here


def branches_in_python(b: Builder, x: Source, y: Sink) -> None:
    if x[0] > 0:  # Here
        y[0] = 1


def mismatches_tiles(b: Builder, x: Source, y: Sink) -> None:
    for t in b.tiles("f32", (16, 16)):
        for _ in t.pipeline(0, 32, 16):
            t.zeros((16, 16)) + t.zeros((32, 32))  # Here


def carries_a_tile(b: Builder, x: Source, y: Sink) -> None:
    for t in b.tiles("f32", (16, 16)):
        total = t.zeros((16, 16))
        for _ in t.pipeline(0, 32, 16):
            total = total + 1
        total.row_sum()  # Here


def has_a_stray_else(b: Builder, x: Source, y: Sink) -> None:
    b.else_()  # Here


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (mixes_types, "f32"),
        (branches_in_python, "b.if_"),
        (mismatches_tiles, "32x32"),
        (carries_a_tile, "variable"),
        (has_a_stray_else, "must follow"),
    ],
)
def test_an_error_gives_the_line(function: Any, words: str) -> None:
    lines, first = inspect.getsourcelines(function)
    line = first + next(i for i, text in enumerate(lines) if "# Here" in text)
    with pytest.raises(heddle.InputError, match=f"test_kernels.py:{line}: .*{words}") as caught:
        register(function)(np.zeros(4, np.float32))
    assert ".cpp" not in str(caught.value)


def test_a_kernel_that_would_do_nothing_is_refused() -> None:
    def forgets_with(b: Builder, x: Source, y: Sink) -> None:
        if b.if_(x[0] > 1):
            y[0] = x[0] ** 2

    for function, words in [
        (forgets_with, "`with`"),
        (lambda b, x, y: x[0], "stores nothing"),
        (lambda b, a, y: None, "by name"),
    ]:
        with pytest.raises(heddle.InputError, match=words):
            register(function)(np.zeros(4, np.float32))


def test_nothing_is_used_after_its_end() -> None:
    kept: list[Any] = []

    def leaves(b: Builder, x: Source, y: Sink) -> None:
        for t in b.tiles("f32", (16, 16)):
            kept.extend([x, b.local_index(), t, t.zeros((16, 16))])
            break

    def raises(b: Builder, x: Source, y: Sink) -> None:
        with b.if_(True):
            raise ZeroDivisionError

    with pytest.raises(heddle.InputError, match="break or return"):
        register(leaves)(np.zeros(4, np.float32))
    with pytest.raises(ZeroDivisionError):
        register(raises)(np.zeros(4, np.float32))
    with pytest.raises(heddle.InputError, match="has ended"):
        kept[2].zeros((16, 16))
    with pytest.raises(heddle.InputError, match="has ended"):
        kept[3] + 1
    with pytest.raises(heddle.InputError, match="nn.linear"):
        heddle.kernel("nn.linear", **VECTOR)(leaves)
