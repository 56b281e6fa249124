"""Data that eager PyTorch refuses is refused under torch.compile, and in a saved model."""

from pathlib import Path
from typing import Any

import pytest
import torch
from compiling import compiled
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import heddle
import heddle.torch

X = torch.arange(1.0, 13).reshape(3, 4)
ROWS = torch.tensor([0, 2])
USES: dict[str, Any] = {
    "embedding": lambda x, i: functional.embedding(i, x),
    "index_select": lambda x, i: x.long().index_select(-1, i.int()),
    "gather": lambda x, i: x.gather(0, i[None]),
    "scatter": lambda x, i: x[:2].scatter(1, i[:, None], -1),
    "index": lambda x, i: x[:, i],
    "scatter_add": lambda x, i: x.scatter_add(1, i[None], x),
    "index_add": lambda x, i: x.index_add(1, i, x[:, :2]),
    "index_copy": lambda x, i: x.index_copy(1, i, -x[:, :2]),
    "index_fill": lambda x, i: x.index_fill(-1, i, 0.5),
    "index_of_two": lambda x, i: x[ROWS, i],
    "index_put": lambda x, i: x.index_put((ROWS, i), torch.tensor(-1.0)),
    "unpool": lambda x, i: functional.max_unpool1d(x[:2, :2], i.expand(2, 2), 2),
    "nll_loss": lambda x, i: functional.nll_loss(x[:2], i),
    "floor_divide": lambda x, i: x[:, :2].long() // i,
    "divide": lambda x, i: torch.div(7, i, rounding_mode="trunc"),
    "divide_bytes": lambda x, i: x.byte() // (i[1] * 65),
    "remainder": lambda x, i: x[:, :2].long() % i,
    "fmod": lambda x, i: x[:, :2].int().fmod(i),
}


@pytest.mark.parametrize("dynamic", [pytest.param(False, marks=pytest.mark.full), True])
@pytest.mark.parametrize("name", USES)
def test_it_raises_just_when_pytorch_does(name: str, dynamic: bool) -> None:
    use, raised = USES[name], 0
    fast = compiled(use, dynamic)
    for index in (-5, -4, -1, 0, 2, 3, 4, 1 << 30):
        indices = torch.tensor([1, index])
        try:
            expected = use(X, indices)
        except (IndexError, RuntimeError) as error:
            with pytest.raises(type(error), match=r"out of range for axis|divided by zero"):
                fast(X, indices)
            raised += 1
        else:
            assert_close(fast(X, indices), expected)
    assert 0 < raised < 8


def test_the_first_fault_is_named_and_nothing_is_written() -> None:
    def step(cache: Any, ids: Any, places: Any) -> None:
        cache[places] = X[ids]

    cache, fast = torch.zeros(5, 4), compiled(step)
    with pytest.raises(heddle.torch.RangeError, match=r"index\.Tensor.*X\[ids\].*of size 3"):
        fast(cache, torch.tensor([0, 1 << 32]), torch.tensor([0, 5]))
    with pytest.raises(heddle.torch.RangeError, match=r"index_put.*of size 5"):
        fast(cache, ROWS, torch.tensor([0, 5]))
    assert not cache.any()
    fast(cache, ROWS[:0], ROWS[:0])
    fast(cache, ROWS, torch.tensor([0, 4]))
    assert_close(cache[[0, 4]], X[ROWS])


def test_a_mask_that_takes_more_than_there_is() -> None:
    fast, source = compiled(lambda x, mask, source: x.masked_scatter(mask, source)), -X[0]
    assert_close(fast(X, X > 8, source), X.masked_scatter(X > 8, source))
    with pytest.raises(heddle.torch.RangeError, match="fewer values than the mask"):
        fast(X, X > 7, source)


def test_nothing_is_out_of_range_for_an_empty_result() -> None:
    def model(x: Any, far: Any) -> Any:
        return x % len(x), x // x.sum(), x[:, far], x.index_fill(1, far, 1)

    x, far = torch.zeros(0, 2, dtype=torch.int64), torch.tensor([7])
    assert_close(compiled(model)(x, far), model(x, far))


def test_a_saved_model_gives_its_fault(tmp_path: Path) -> None:
    model, path = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 2)), tmp_path / "g.hd"
    graph = heddle.torch.save(model, {"input": ROWS}, path, {"input": ["n<=8"]})
    assert graph.outputs == ["y", "fault"]
    assert "# fault 1 is aten.embedding.default in 0, at" in path.read_text()
    run = heddle.Graph.load(path).compile(heddle.load(f"{path}.safetensors"))
    y, fault = run(torch.tensor([4, 0, 1]))
    assert fault == 0
    assert_close(y, model(torch.tensor([4, 0, 1])))
    y, fault = run(torch.tensor([4, 5, 1]))
    assert fault == 1 and y.isnan().all()
