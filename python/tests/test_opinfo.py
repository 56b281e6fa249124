"""PyTorch's samples of each op against eager PyTorch, wherever heddle takes the whole graph."""

import random
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pytest
import torch
from torch._functorch.aot_autograd import aot_function
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree

from heddle.torch.partition import Partition
from heddle.torch.rules import decompositions
from heddle.torch.segments import Options

DTYPES = (
    torch.float32,
    torch.int64,
    torch.bool,
    torch.float16,
    torch.bfloat16,
    torch.uint8,
    torch.int32,
)
MOST_VALUES = 1 << 16  # The interpreter is slow.
# These leave their values unspecified.
UNSPECIFIED = ("empty", "new_empty", "resize_")


class NotTaken(Exception):
    pass


def on_heddle(op: Any, sample: Any, is_dynamic: bool) -> Any:
    leaves, spec = _pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    if any(leaves[i].numel() > MOST_VALUES for i in places):
        raise NotTaken
    traced = []

    def function(*tensors: torch.Tensor) -> Any:
        given = dict(zip(places, tensors, strict=True))
        first, args, kwargs = spec.unflatten([given.get(i, it) for i, it in enumerate(leaves)])
        return op(first, *args, **kwargs)

    def compile(module: Any, _: Any) -> Any:
        traced.append(module)
        with unset_fake_temporarily():
            partition = Partition(module, {}, Options())
            rewritten = partition.rewritten()
        if partition.left or not partition.segments:
            raise NotTaken
        return rewritten

    try:
        compiled = aot_function(
            function, compile, decompositions=decompositions(fallback=False), dynamic=is_dynamic
        )
        return compiled(*(leaves[i] for i in places))
    except Exception as error:
        if traced:
            raise
        raise NotTaken from error  # PyTorch cannot trace it.


def expected_of(op: Any, sample: Any, dtype: torch.dtype) -> Any:
    """PyTorch's own roundings are no more right than heddle's, so a wider type's result will do."""
    results = [op(sample.input, *sample.args, **sample.kwargs)]
    if dtype.is_floating_point:
        wider = torch.float64 if dtype == torch.float32 else torch.float32
        given = (sample.input, sample.args, sample.kwargs)
        first, args, kwargs = _pytree.tree_map_only(
            torch.Tensor, lambda it: it.to(wider) if it.dtype == dtype else it, given
        )
        with suppress(RuntimeError):
            results.append(op(first, *args, **kwargs))
    return results


def check(op: Any, sample: Any, dtype: torch.dtype, is_dynamic: bool) -> None:
    actual = on_heddle(op, sample, is_dynamic)
    eager, *wider = expected_of(op, sample, dtype)
    for index, (own, theirs) in enumerate(
        zip(*map(_pytree.tree_leaves, (actual, eager)), strict=True)
    ):
        if not isinstance(own, torch.Tensor):
            assert own == theirs
            continue
        assert (own.shape, own.dtype) == (theirs.shape, theirs.dtype)
        if (
            op.name in ("sort", "topk", "argsort")
            and own.dtype == torch.int64
            and sample.input.ndim
        ):
            if index == 1 or op.name == "argsort":  # PyTorch does not say how ties fall.
                axis = sample.kwargs.get("dim", [*sample.args[op.name == "topk" :], -1][0])
                own, theirs = (sample.input.gather(axis, it) for it in (own, theirs))
        if not own.dtype.is_floating_point:
            assert torch.equal(own, theirs)
            continue
        finite = theirs[theirs.isfinite()].abs()
        share = (
            1e-5
            if own.dtype == dtype == torch.float32
            else 1e-5 + 4 * torch.finfo(dtype if dtype.is_floating_point else own.dtype).eps
        )
        limits = {
            "rtol": share,
            "atol": share * max(float(finite.median()) if len(finite) else 0, 1),
        }
        fits = torch.isclose(own, theirs, equal_nan=True, **limits)
        for other in wider:
            fits |= torch.isclose(
                own, _pytree.tree_leaves(other)[index].to(own.dtype), equal_nan=True, **limits
            )
        assert fits.all(), f"{own[~fits][:4]} is not {theirs[~fits][:4]}"


def samples(op: Any, dtype: torch.dtype, is_every: bool) -> Iterator[tuple[Any, bool]]:
    """Each with whether its sizes are to be symbolic."""
    all = list(op.sample_inputs("cpu", dtype))
    rng = random.Random(op.name)
    for sample in all if is_every else rng.sample(all, min(len(all), 1)):
        yield sample, rng.random() < 0.25


@pytest.mark.filterwarnings("ignore")
def test_samples(request: pytest.FixtureRequest) -> None:
    is_every = request.config.getoption("--every-sample")
    ops = [op for op in op_db if not op.name.startswith(UNSPECIFIED)]
    passed, left, failures = 0, 0, []
    for op in ops if is_every else random.Random(0).sample(ops, 250):
        for dtype in DTYPES if is_every else DTYPES[:2]:
            if dtype not in op.supported_dtypes("cpu"):
                continue
            for sample, is_dynamic in samples(op, dtype, is_every and dtype in DTYPES[:2]):
                try:
                    check(op, sample, dtype, is_dynamic)
                    passed += 1
                except NotTaken:
                    left += 1
                except Exception as error:
                    case = f"{op.full_name} {dtype} {is_dynamic} {sample.summary():.300}"
                    failures.append(f"{case}: {error!r:.300}")
    print(f"{passed} samples passed, and {left} were left to PyTorch")
    assert not failures, "\n".join(failures)
    assert passed > (5000 if is_every else 150)
