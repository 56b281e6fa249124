"""Other libraries' arrays on a card: PyTorch's if there is one, and a stand-in on the simulator."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import heddle

needs_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no CUDA card")


def test_a_library_on_the_simulator() -> None:
    driver = {"LD_LIBRARY_PATH": f"{os.environ['HEDDLE_BUILD']}/lib/sim-driver"}
    script = Path(__file__).with_name("simulated_library.py")
    subprocess.run([sys.executable, script], env=os.environ | driver, check=True)


@needs_card
def test_the_current_stream_and_a_captured_graph() -> None:
    w = heddle.random("q4_0[256,512]")
    decoded = torch.from_numpy(w.numpy()).cuda().double()
    x = torch.zeros(4, 1024, device="cuda")[:, :512]
    heddle.ops.math.mul(heddle.ops.nn.linear(x, w), 1)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(1 << 27)
        y = heddle.ops.nn.linear(x.normal_(), w)
        assert_close(y.double(), x.double() @ decoded.T, atol=1e-4, rtol=0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = heddle.ops.math.mul(heddle.ops.nn.linear(x, w), 1)
    x.normal_()
    graph.replay()
    assert_close(y.double(), x.double() @ decoded.T, atol=1e-4, rtol=0)


@needs_card
def test_memory_is_shared() -> None:
    x = torch.ones(3, device="cuda")
    assert torch.from_dlpack(heddle.tensor(x)).data_ptr() == x.data_ptr()
    assert heddle.ops.math.add(x, torch.ones(3)).tolist() == [2, 2, 2]


@needs_card
@pytest.mark.parametrize("freeze", [False, True])
def test_compiling_for_a_card(freeze: bool) -> None:
    torch._dynamo.reset()
    layer = nn.TransformerEncoderLayer(64, 2, 128, dropout=0, batch_first=True).cuda()
    fast = torch.compile(
        layer, backend="heddle", dynamic=True, options={"fallback": False, "freeze": freeze}
    )
    for length in (5, 70):
        x = torch.randn(2, length, 64, device="cuda")
        with torch.no_grad():
            assert_close(fast(x), layer(x), atol=1e-4, rtol=0)


@needs_card
def test_an_index_out_of_range_on_a_card() -> None:
    """In a process of its own, since the assertion ends the context."""
    script = """if True:
        import torch
        take = torch.compile(lambda x, i: x[i], backend="heddle", options={"fallback": False})
        for index in (2, 3):
            print(take(torch.arange(3.0).cuda(), torch.tensor([index]).cuda()).item(), flush=True)
    """
    run = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert run.stdout.startswith("2.0") and "device-side assert" in run.stderr
