"""Ops on each kind of array. Expected values are NumPy's."""

import gc
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch

import heddle

linear, add = heddle.ops.nn.linear, heddle.ops.math.add


def normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy, heddle.tensor])
@pytest.mark.parametrize("device", ["reference", "reference:sm_90a", "cuda-sim:sm_90a", None])
def test_the_result_is_of_the_first_operands_kind(kind: Any, device: str | None) -> None:
    heddle.set_device(device)
    x, w, bias = normal(3, 256), heddle.quantize(normal(32, 256), "q4_k"), normal(32)
    y = linear(kind(x), w, bias=torch.from_numpy(bias), activation="relu")
    assert type(y) is type(kind(x))
    expected = np.maximum(x @ w.numpy().T + bias, 0)
    np.testing.assert_allclose(y if kind is np.asarray else y.numpy(), expected, atol=1e-4)


def test_every_op_is_there() -> None:
    for id in heddle.op_ids():
        family, name = id.split(".")
        assert getattr(getattr(heddle.ops, family), name).id == id
    assert "linear" in dir(heddle.ops.nn)
    with pytest.raises(AttributeError, match="nn.linear"):
        _ = heddle.ops.nn.linaer


def test_attributes_numbers_and_several_results() -> None:
    x = normal(4, 6)
    values, indices = heddle.ops.math.top_k(x, k=np.int64(2), index_dtype=torch.int64)
    assert indices.dtype == np.int64
    np.testing.assert_array_equal(values, np.sort(x)[:, :-3:-1])
    np.testing.assert_array_equal(heddle.ops.tensor.reshape(x, shape=(2, -1)), x.reshape(2, -1))
    np.testing.assert_array_equal(add(x, 0.5, dtype=np.float16), (x + 0.5).astype(np.float16))
    assert add((1 << 53) + 1, np.array([2])).tolist() == [(1 << 53) + 3]
    assert add(x, np.sqrt(4)).tolist() == (x + 2).tolist()
    assert heddle.ops.math.cumsum(np.array([1, 2], np.int32), reverse=True).tolist() == [3, 2]
    tokens = heddle.ops.nn.sample(x, np.zeros(4, np.float32), temperature=0)
    np.testing.assert_array_equal(tokens, x.argmax(1))


def read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "x",
    [
        normal(6, 8).T,
        normal(6, 8)[::-1, ::2],
        np.broadcast_to(normal(8), (3, 8)),
        read_only(normal(2, 3)),
        normal(2, 3).astype(">f4"),
        np.frombuffer(bytes(1) + normal(5).tobytes(), np.float32, offset=1),
        normal(0, 4),
        normal(3, 0),
        np.float32(2),
        torch.randn(4, 6).T[1:],
        torch.randn(4, 1).expand(4, 3),
        torch.randn(3, requires_grad=True),
        torch.randn(3, dtype=torch.cfloat).conj().imag,
        torch.randn(3).bfloat16(),
        torch.empty(0, 2),
    ],
)
def test_any_layout(x: Any) -> None:
    y = add(x, x)
    assert tuple(y.shape) == tuple(x.shape)
    assert y.tolist() == (x + x).tolist()


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (np.zeros(3), "'a': its elements are float64"),
        (np.zeros(3, np.int16), "int16"),
        (np.array(["a"]), "<U1"),
        (np.ma.array(normal(2), mask=[False, True]), "masked"),
        (torch.zeros(3, dtype=torch.cfloat), "complex64"),
        (torch.zeros(3, device="meta"), "is on meta"),
        (torch.zeros(3).to_sparse(), "sparse"),
        (normal(4), "broadcast"),
    ],
)
def test_what_is_refused(x: Any, words: str) -> None:
    with pytest.raises(heddle.InputError, match=words):
        add(x, normal(3))


def test_mistakes_in_a_call() -> None:
    x = normal(2, 2)
    mistakes: list[tuple[Callable[[], object], str]] = [
        (lambda: linear(x), "'w'"),
        (lambda: linear(x, x, w=x), "twice"),
        (lambda: linear(x, x, activaton="relu"), "activation"),
        (lambda: add(np.ones(1, np.int8), 200), "does not fit i8"),
        (lambda: add(x, x, x), "takes 2 operands"),
        (lambda: add(x, x, dtype="bf16"), "NumPy lacks"),
        (lambda: add(x, x, device="tpu"), "no device 'tpu'"),
        (lambda: heddle.quantize(x, "q4_0"), "32"),
        (lambda: heddle.quantize(np.full((1, 32), np.nan), "q4_0"), "(?i)nan"),
    ]
    for call, words in mistakes:
        with pytest.raises(heddle.InputError, match=words):
            call()
    with pytest.raises(TypeError, match="list is not an array"):
        add([1.0], x)


def test_tensors_on_two_devices() -> None:
    x = heddle.tensor(normal(3))
    here, there = x.to("reference"), x.to("reference:rdna3")
    assert add(there, x).device is there.device
    with pytest.raises(heddle.InputError, match="'b' is on reference:rdna3"):
        add(here, there)


def test_updates_in_place() -> None:
    write = heddle.ops.nn.cache_write
    x, slots = normal(1, 1, 32), np.array([3], np.int32)
    whole = np.zeros((2, 2, 1, 64), np.float32)
    for cache in (
        whole[..., ::2],
        torch.zeros(2, 2, 1, 32),
        heddle.tensor(whole[..., :32]).to("reference"),
    ):
        assert write(cache, x, slots) is cache
        values = np.asarray(cache).reshape(4, 32)
        np.testing.assert_array_equal(values, np.vstack([np.zeros((3, 32)), x[0]]))
    with pytest.raises(heddle.InputError, match="read-only"):
        write(read_only(whole[..., :32].copy()), x, slots)
    with pytest.raises(heddle.InputError, match="in place"):
        write(heddle.tensor(whole[..., :32]), x, slots)


def test_a_tensor_does_not_follow_its_array() -> None:
    array = np.ones(3, np.float32)
    tensor = heddle.tensor(array)
    array[:] = 2
    tensor.numpy()[:] = 3
    torch.from_dlpack(tensor).fill_(4)
    assert pickle.loads(pickle.dumps(tensor)).numpy().tolist() == [1, 1, 1]
    assert add(tensor, 0).numpy().tolist() == np.from_dlpack(tensor).tolist() == [1, 1, 1]


def test_weights_are_uploaded_once_and_freed() -> None:
    device = heddle.device("cuda-sim:sm_90a")
    x, w = normal(1, 256), heddle.random("q4_0[64,256]")
    before = device.allocated_bytes
    linear(x, w, device=device)
    held, compiles = device.allocated_bytes, device.compiles
    linear(x, w, device=device)
    assert (device.allocated_bytes, device.compiles) == (held, compiles)
    assert held == before + w.nbytes
    del w
    gc.collect()
    assert device.allocated_bytes == before


def test_other_threads_run_meanwhile() -> None:
    x, done = normal(96, 96), threading.Event()
    ticks: list[int] = []
    linear(x, x)

    def tick() -> None:
        while not done.wait(1e-4):
            ticks.append(add(np.array([len(ticks)], np.int32), 1, device="reference:rdna3").item())

    thread = threading.Thread(target=tick)
    thread.start()
    before = len(ticks)
    linear(normal(256, 96), x)
    during = len(ticks) - before
    done.set()
    thread.join()
    assert during > 1
    assert ticks == list(range(1, len(ticks) + 1))


def test_forking_and_exiting() -> None:
    script = """if True:
        import os, threading, time, heddle
        x = heddle.random("f32[64,64]")
        run = lambda: heddle.ops.math.neg(x, device="cuda-sim")
        run()
        if os.fork() == 0:
            try:
                run()
            except heddle.DeviceError as error:
                os._exit(0 if "spawn" in str(error) else 1)
            os._exit(1)
        assert os.wait()[1] == 0
        threading.Thread(target=lambda: list(iter(run, None)), daemon=True).start()
        time.sleep(0.05)
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


@pytest.mark.parametrize("suffix", ["gguf", "safetensors"])
def test_files(tmp_path: Path, suffix: str) -> None:
    path = tmp_path / f"modèle.{suffix}"
    w = heddle.quantize(normal(2, 64).astype(np.float64), "q8_0")
    heddle.save(path, {"w": w, "b": torch.arange(3.0).bfloat16()}, {"note": "é"})
    file = heddle.load(path)
    assert sorted(file) == ["b", "w"] and "v" not in file and file.metadata["note"] == "é"
    assert file["w"].type == heddle.Type("q8_0[2,64]")
    np.testing.assert_array_equal(file["w"], w)
    np.testing.assert_allclose(w.numpy(), normal(2, 64), atol=0.02)
    assert file["b"].numpy().tolist() == [0, 1, 2]
    with pytest.raises(KeyError, match="w, b"):
        file["ww"]
    with pytest.raises(heddle.InputError, match="absent"):
        heddle.load(tmp_path / "absent.gguf")


@pytest.mark.parametrize("first", [normal(64, 64), normal(64, 64).T])
def test_a_file_that_is_written_over(tmp_path: Path, first: Any) -> None:
    path = tmp_path / "w.npy"
    np.save(path, first)
    file = heddle.load(path)
    kept = file["w"]
    np.save(path, np.ones(3, np.float32))
    np.testing.assert_array_equal(kept, first)
    with pytest.raises(heddle.InputError, match="w.npy has changed"):
        file["w"]
    assert heddle.load(path, mapped=True)["w"].numpy().tolist() == [1, 1, 1]


def test_graphs() -> None:
    graph = heddle.Graph("""graph mlp(x: f32[m,32], w: const q8_0[4,32]) -> (y, flat, sums) {
        y = math.relu(nn.linear(x, w))
        flat = tensor.slice(tensor.reshape(y, shape="(m*4)"), stop="(m*4-1)")
        sums = math.sum(w)
    }""")
    w = heddle.quantize(normal(4, 32), "q8_0")
    mlp = heddle.Graph(str(graph.after())).compile({"w": w})
    for rows in (1, 5):
        y, flat, sums = mlp(x=torch.from_numpy(normal(rows, 32)))
        np.testing.assert_allclose(y, np.maximum(normal(rows, 32) @ w.numpy().T, 0), atol=1e-5)
        assert flat.tolist() == y.flatten()[:-1].tolist()
        np.testing.assert_allclose(sums, w.numpy().sum(1, keepdims=True), atol=1e-5)
    with pytest.raises(heddle.InputError, match="lack 'w'"):
        graph.compile({})
    with pytest.raises(heddle.InputError, match="takes only x"):
        mlp(normal(1, 32), z=1)


def test_a_built_graph_with_a_state() -> None:
    g = heddle.GraphBuilder("step")
    cache, x = g.state("cache", "f32[1,2,1,4]"), g.input("x", "f32[n,1,4]")
    slots = g.call("tensor.arange", 0, length="n", dtype="i32")
    step = g.finish(total=g.call("math.sum", g.call("nn.cache_write", cache, x, slots))).compile()
    kept = np.zeros((1, 2, 1, 4), np.float32)
    assert step(kept, np.ones((1, 1, 4), np.float32)).flatten().tolist() == [4, 0]
    assert kept.sum() == 4
