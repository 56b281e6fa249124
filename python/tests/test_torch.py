"""The custom ops, the back end and saving. Expected values are eager PyTorch's."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import pytest
import torch
from compiling import compiled
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed
from torch._dynamo.utils import counters
from torch.testing import assert_close

import heddle
import heddle.torch

raw: Any = torch.ops.heddle


@pytest.fixture(autouse=True)
def afresh() -> None:
    torch._dynamo.reset()
    torch.manual_seed(0)


def mlp() -> nn.Sequential:
    return nn.Sequential(nn.Linear(64, 40), nn.GELU(), nn.LayerNorm(40), nn.Linear(40, 3)).eval()


def test_opcheck() -> None:
    x, w = torch.randn(3, 64), heddle.random("q4s/b32/f16[8,64]")
    q = torch.randn(1, 2, 4, 16)
    slots = torch.tensor([1, 0, 3])
    for op, operands, named in [
        (raw.nn_linear, (x, torch.randn(8, 64), torch.randn(8)), {"activation": "silu"}),
        (raw.nn_linear, (x, heddle.torch.pack(w)), {"w_type": str(w.type)}),
        (raw.nn_flash_attention, (q, q[:, :1], q[:, :1]), {"causal": "true", "lse": "true"}),
        (raw.nn_cache_write, (torch.zeros(2, 2, 1, 64), x[:, None], slots), {}),
        (raw.nn_conv2d, (q, torch.randn(3, 2, 3, 3)), {"stride": "2x1", "pad": "1"}),
        (raw.nn_sample, (x, torch.rand(3)), {"top_k_value": "5"}),
        (raw.math_add, (x.T, x[0, :3]), {}),
        (raw.math_top_k, (x,), {"k": "2"}),
        (raw.tensor_reshape, (x,), {"shape": "-1x2"}),
        (raw.tensor_concat, (x, x), {}),
        (raw.quant_quantize, (x,), {"format": "q8_0"}),
    ]:
        assert set(torch.library.opcheck(op, operands, named).values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["aot_eager", "heddle"])
def test_custom_ops_are_traced(backend: str) -> None:
    w = heddle.random("q4_0[8,64]")
    packed = heddle.torch.pack(w), str(w.type)
    ops = heddle.torch.ops

    def layer(x: Any) -> Any:
        return ops.math.mul(ops.nn.linear(x + 1, packed, activation="relu"), 2)

    fast = torch.compile(layer, backend=backend, fullgraph=True, dynamic=True)
    for x in (torch.randn(3, 64), torch.randn(5, 64, requires_grad=True)):
        assert_close(fast(x), ((x + 1) @ torch.from_numpy(w.numpy()).T).relu() * 2)


def test_what_is_left_to_pytorch() -> None:
    def model(x: Any) -> Any:
        y = (x.T * 2).digamma()
        return y.exp()[1:], x[0], y.as_strided((2, 2), (1, 2)) + x.shape[0]

    x = torch.rand(3, 4) + 1
    with pytest.raises(BackendCompilerFailed, match="aten.digamma"):
        compiled(model)(x)
    for own, theirs in zip(compiled(model, True, fallback=True)(x), model(x), strict=True):
        assert_close(own, theirs, check_stride=True)
    with pytest.raises(BackendCompilerFailed, match="no option 'falback'"):
        compiled(mlp(), falback=True)(torch.randn(1, 64))


def test_sizes_and_floats_that_vary() -> None:
    def model(x: Any, scale: float, past: int) -> Any:
        places = torch.arange(past, past + x.shape[1] - 1) % 3
        return (x[:, 1:] * scale / x.shape[1] ** 0.5 + places).flatten()

    fast, graphs = compiled(model, dynamic=True), set()
    for length, scale, past in [(5, 0.3, 7), (9, 1.7, -4)]:
        x = torch.randn(2, length)
        assert_close(fast(x, scale, past), model(x, scale, past))
        graphs.add(counters["stats"]["unique_graphs"])
    assert len(graphs) == 1


def test_integers_are_exact() -> None:
    def model(x: Any) -> Any:
        return (
            x.sort(),
            x >> 3,
            x & 255,
            x * 3 + 1,
            x // -7,
            x.cumsum(0),
            x.max(),
            x.argmin(),
            x.int(),
            x.to(torch.uint8) + 200,
            (x.fmod(1000) * 1.5).to(torch.uint8),
        )

    x = torch.tensor([(1 << 60) + 1, -(1 << 33) - 5, 100, -1])
    assert_close(compiled(model)(x), model(x))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8])
def test_a_wide_number_beside_bytes_wraps_first(dtype: torch.dtype) -> None:
    def model(x: Any, wide: Any) -> Any:
        return x.maximum(wide), wide.minimum(x), x.clamp(max=wide), wide // x, x % wide, 300 // x

    x, wide = torch.tensor([3, 45, 127], dtype=dtype), torch.tensor(300)
    assert_close(compiled(model)(x, wide), model(x, wide))


@pytest.mark.parametrize("freeze", [False, True])
def test_weights_that_change(freeze: bool) -> None:
    first, second, x = mlp(), mlp(), torch.randn(2, 64)
    fast = compiled(lambda model, x: model(x), freeze=freeze)
    with torch.no_grad():
        for model in (first, second, first):
            assert_close(fast(model, x), model(x))
            weight = model[0].weight
            (weight if freeze else weight.data).add_(torch.randn(40, 64))


def test_frozen_weights_follow_training() -> None:
    model, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), torch.randn(8, 4)
    fast, optimizer = (
        compiled(model, freeze=True),
        torch.optim.AdamW(model.parameters(), 1, fused=True),
    )
    for _ in range(2):
        model.train()(x).exp().sum().backward()
        optimizer.step()
        model.eval()
        with torch.no_grad():
            assert_close(fast(x), model(x))


@pytest.mark.parametrize("norm_first", [False, True])
def test_pytorchs_fused_layers(norm_first: bool) -> None:
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=norm_first).eval()
    x, padding = torch.randn(2, 3, 16), torch.tensor([[0, 0, 0], [0, 0, 1]]).bool()
    with torch.no_grad():
        for masks in ({}, {"src_key_padding_mask": padding}, {"src_mask": torch.eye(3).bool()}):
            assert_close(compiled(layer)(x, **masks), layer(x, **masks))
        attention = layer.self_attn
        assert_close(compiled(attention)(x, x, x, padding), attention(x, x, x, padding))


def test_a_size_that_depends_on_data() -> None:
    def model(x: Any) -> Any:
        return (x[x[:, 0] > 0].T * 2).sum()

    x = torch.randn(6, 2)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_close(compiled(model, fallback=True)(x), model(x))


def test_weights_are_quantised_through_views_and_casts() -> None:
    layer, x = nn.Linear(32, 8, bias=False).requires_grad_(False), torch.randn(2, 4, 32)

    def model(layer: Any, x: Any) -> Any:
        return layer(x[:, -2:]), x.bfloat16().flatten(0, 1) @ layer.weight.chunk(2)[1].bfloat16().T

    rounded, of_bf16 = (
        torch.from_numpy(heddle.quantize(it, "q4_0").numpy())
        for it in (layer.weight, layer.weight.bfloat16())
    )
    whole, half = compiled(model, quantize="q4_0")(layer, x)
    assert_close(whole, x[:, -2:] @ rounded.T)
    assert_close(half, (x.bfloat16().float().flatten(0, 1) @ of_bf16[4:].T).bfloat16())


@pytest.mark.parametrize("quantize", [None, "q4_0"])
def test_experts(quantize: str | None) -> None:
    def model(layer: Any, x: Any, ids: Any) -> Any:
        ends = torch.histc(ids.float(), 3, 0, 2).cumsum(0, dtype=torch.int32)
        return torch._grouped_mm(x, layer.weight.mT, ends)

    layer, ids = nn.Module(), torch.tensor([0, 0, 2, 2, 2])
    layer.weight = nn.Parameter(torch.randn(3, 8, 32).bfloat16(), requires_grad=False)
    x, w = torch.randn(5, 32).bfloat16(), layer.weight.float()
    if quantize:
        w = torch.from_numpy(heddle.quantize(w, quantize).numpy())
    expected = torch.einsum("nk,nok->no", x.float(), w[ids]).bfloat16()
    assert_close(compiled(model, quantize=quantize)(layer, x, ids), expected)


def test_volumes_and_triangular_systems() -> None:
    layer = nn.Conv3d(4, 6, (3, 2, 1), (2, 1, 1), (1, 0, 1), (2, 1, 1), groups=2)

    def model(x: Any, a: Any) -> Any:
        solve = partial(torch.linalg.solve_triangular, a, a, unitriangular=True)
        return layer(x), solve(upper=False), solve(upper=True, left=False)

    x, a = torch.randn(2, 4, 7, 3, 2), torch.randn(2, 11, 11) / 4
    with torch.no_grad():
        assert_close(compiled(model)(x, a), model(x, a))


def test_saved_inputs_keep_their_names(tmp_path: Path) -> None:
    class Model(nn.Module):  # type: ignore[misc]
        def forward(self, X: Any, y: Any) -> Any:
            return {"Sum": X + y}

    inputs = {"y": torch.ones(3), "X": torch.ones(2, 3)}
    graph = heddle.torch.save(Model(), inputs, tmp_path / "g.hd", {"X": ["n<=8"]})
    assert {name: str(it) for name, it in graph.inputs.items()} == {
        "X": "f32[n<=8,3]",
        "y": "f32[3]",
    }
    assert graph.outputs == ["Sum"]


def test_a_size_that_a_rule_settles_cannot_be_saved_as_varying(tmp_path: Path) -> None:
    class Model(nn.Module):  # type: ignore[misc]
        def forward(self, a: Any) -> Any:
            return torch.linalg.solve_triangular(a, a, upper=True)

    with pytest.raises(heddle.UnsupportedError, match="'a' has n<=8"):
        heddle.torch.save(Model(), {"a": torch.eye(3)}, tmp_path / "g.hd", {"a": ["n<=8"] * 2})


def test_gradients_are_pytorchs() -> None:
    model, x = mlp(), torch.randn(2, 64)
    own, theirs = compiled(model)(x), model(x)
    assert_close(own, theirs)
    assert_close(*(torch.autograd.grad(y.square().sum(), model[0].weight) for y in (own, theirs)))


def with_rounded_weights(model: nn.Sequential, format: str) -> nn.Sequential:
    """The last layer's rows fit no blocks, so it stays."""
    rounded = mlp()
    rounded.load_state_dict(model.state_dict())
    rounded[0].weight.data = torch.from_numpy(heddle.quantize(model[0].weight, format).numpy())
    return rounded


@pytest.mark.parametrize(("asked", "used"), [("q4_0", "q4_0"), ("q4_k", "q8_0")])
def test_quantising(asked: str, used: str) -> None:
    model, x = mlp(), torch.randn(2, 64)
    with torch.no_grad():
        assert_close(compiled(model, quantize=asked)(x), with_rounded_weights(model, used)(x))


def test_saving(tmp_path: Path) -> None:
    model, path = mlp(), tmp_path / "my mlp.hd"
    heddle.torch.save(
        model, {"input": torch.randn(2, 64)}, path, {"input": ["m<=4"]}, quantize="q4_0"
    )
    graph, weights = heddle.Graph.load(path), heddle.load(f"{path}.safetensors")
    assert str(graph.inputs["input"]) == "f32[m<=4,64]" and weights["_0.weight"].element == "q4_0"
    run = graph.compile(weights)
    for x in (torch.randn(1, 64), torch.randn(4, 64)):
        assert_close(run(x), with_rounded_weights(model, "q4_0")(x))
    export = ["export", str(path), "--for", "portable", "-o", str(tmp_path / "c")]
    subprocess.run([sys.executable, "-m", "heddle", *export], check=True)
    assert list(tmp_path.glob("c/*.h"))
    with pytest.raises(heddle.UnsupportedError, match="rand"):
        heddle.torch.save(nn.Dropout(), {"input": torch.randn(2)}, tmp_path / "no.hd")
    assert not list(tmp_path.glob("no.*"))
