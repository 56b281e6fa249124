"""What OpInfo's samples leave out: whole idioms, sizes that vary, and the ends of a range."""

import math
from typing import Any

import pytest
import torch
from compiling import compiled
from torch import nn
from torch._dynamo.utils import counters
from torch.nn import functional
from torch.testing import assert_close

EDGES = torch.linspace(-1, 1, 5)


def places(x: Any, count: int) -> Any:
    return (x.abs() * 100).long() % count


def unpacked(x: Any) -> Any:
    words = (x * (1 << 28)).int()[..., None]
    return (words >> torch.arange(0, 32, 4, dtype=torch.int32)) & 15 ^ ~words << 3


IDIOMS: dict[str, Any] = {
    "messages": lambda x: x.new_zeros(3, 6).index_add(0, places(x[:, 0], 3), x, alpha=2),
    "pooling": lambda x: x[:4].scatter_reduce(0, places(x, 3), x, "mean", include_self=False),
    "part_of_each_row": lambda x: x.scatter_add(1, places(x[:3, :2], 6), x),
    "image_tokens": lambda x: x.masked_scatter(x[:, :1] > 0, x.flip(0)),
    "buckets": lambda x: torch.bucketize(x, EDGES, right=True),
    "windows": lambda x: x.unfold(0, 3, 2) + x.diagonal(-1)[:3],
    "scans": lambda x: (*x.cummax(0), x.cumprod(0), places(x, 9).prod(1)),
    "shifted_windows": lambda x: (x @ x.T).roll((-2, -2), (0, 1)) + torch.ones(1, len(x), len(x)),
    "packed_weights": unpacked,
    "resize": lambda x: functional.interpolate(
        x[None, None], (4, 9), mode="bicubic", antialias=True
    ),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_at_two_lengths(name: str) -> None:
    torch.manual_seed(0)
    fast, graphs = compiled(IDIOMS[name], dynamic=True), set()
    for length in (9, 13):
        x = torch.randn(length, 6)
        assert_close(fast(x), IDIOMS[name](x))
        graphs.add(counters["stats"]["unique_graphs"])
    assert len(graphs) == 1


def test_inverse_functions_keep_their_digits() -> None:
    def model(x: Any) -> Any:
        return x.asin(), x.acos(), x.atan(), x.asinh(), x.acosh(), x.atanh()

    sizes = torch.tensor(
        [0, 1e-30, 1e-4, 0.3, 1 - 2**-20, 1, 1 + 2**-20, 9, 1e4, 2e4, 3e38, math.inf]
    )
    x = torch.cat([sizes, -sizes, torch.tensor([math.nan])])
    expected = tuple(it.float() for it in model(x.double()))
    actual = compiled(model)(x)
    assert_close(actual, expected, rtol=1e-5, atol=0, equal_nan=True)
    assert_close([it[x == 0].signbit() for it in actual[2:4]], [x[x == 0].signbit()] * 2)


def test_a_hash_constant_wraps() -> None:
    def model(x: Any) -> Any:
        return x ^ 0x9E3779B97F4A7C15, x * 0x9E3779B97F4A7C15, x.int() & (1 << 64) - 1

    x = torch.tensor([1, -2, 1 << 40])
    assert_close(compiled(model)(x), model(x))


def test_distances_at_their_edges() -> None:
    def model(a: Any, b: Any) -> Any:
        pairs = (a, b), (a, b[:0]), (a[:, :0], b[:, :0])
        return [torch.cdist(*it, p=p) for it in pairs for p in (0, 1, math.inf)]

    a, b = torch.tensor([[math.nan, 1], [0, 3]]), torch.tensor([[0.0, 0], [2, 3]])
    assert_close(compiled(model)(a, b), model(a, b), equal_nan=True)


def as_complex(x: Any) -> Any:
    return torch.view_as_complex(x.unflatten(-1, (-1, 2)))


LAID_OUT: dict[str, Any] = {
    "product": lambda x: as_complex(x).transpose(1, 2) * 1j,
    "polar": lambda x: torch.polar(x.mT, x.mT),
    "resize": lambda x: functional.interpolate(
        x.permute(0, 3, 1, 2), (3, 7), mode="bilinear", antialias=True, align_corners=True
    ),
    "solution": lambda x: torch.linalg.solve_triangular(
        x[..., :4], x, upper=True, unitriangular=True
    ),
}


@pytest.mark.parametrize("name", LAID_OUT)
def test_a_decomposed_op_keeps_its_layout(name: str) -> None:
    x = torch.randn(2, 5, 4, 6)
    assert_close(compiled(LAID_OUT[name])(x), LAID_OUT[name](x), check_stride=True)


@pytest.mark.parametrize("fallback", [False, True])
def test_a_conjugate_gradient(fallback: bool) -> None:
    a, b = (torch.randn(4, 4, dtype=torch.complex64, requires_grad=True) for _ in range(2))
    products = compiled(lambda a, b: a * b, fallback=fallback)(a, b), a * b
    assert_close(*(torch.autograd.grad((it.mH @ b).abs().sum(), a) for it in products))


class Rotary(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(8, 8)
        self.turns = nn.Buffer(torch.polar(torch.ones(9, 4), torch.randn(9, 4)))

    def forward(self, x: Any) -> Any:
        pairs = torch.view_as_complex(self.linear(x).unflatten(-1, (-1, 2)))
        damped = torch.polar(x[:, :4].sigmoid(), x[:, 4:]) * 0.5
        return self.linear(torch.view_as_real(pairs * self.turns[: len(x)] * damped).flatten(1))


@pytest.mark.parametrize("freeze", [False, True])
def test_rotary_embeddings_in_complex_numbers(freeze: bool) -> None:
    model, x = Rotary(), torch.randn(5, 8)
    assert_close(compiled(model, dynamic=True, freeze=freeze)(x), model(x))
