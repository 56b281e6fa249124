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
    assert_close(compiled(model)(x), expected, rtol=1e-5, atol=0, equal_nan=True)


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
