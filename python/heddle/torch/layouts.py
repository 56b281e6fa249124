"""The order of a tensor's axes in memory, which decides whether `view` and `contiguous` copy."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from .lowering import SYMBOLIC

fixed_sizes = cache(FakeTensorMode)


def example(x: Any) -> Any:
    """A number or a tensor at the sizes that it was traced with. Asking about it adds no guard."""
    if isinstance(x, torch.Tensor):
        sizes, strides = tree_map(example, (tuple(x.shape), x.stride()))
        with _disable_current_modes(), fixed_sizes():
            return torch.empty_strided(sizes, strides, dtype=x.dtype, device=x.device)
    return x.node.hint if isinstance(x, SYMBOLIC) else x


def memory_order(fake: Any) -> list[int]:
    """From the outermost in."""
    x = example(fake)
    axes = range(x.ndim)
    return list(axes) if x.is_contiguous() else sorted(axes, key=lambda axis: -x.stride(axis))


def inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in sorted(order)]


def in_order(x: torch.Tensor, order: list[int]) -> torch.Tensor:
    if x.is_complex():
        return torch.view_as_complex(in_order(torch.view_as_real(x), [*order, x.ndim]))
    copy = x.permute(order).clone(memory_format=torch.contiguous_format)
    return copy.permute(inverse(order))


def has_layout(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.ndim > 1


def laid_out_as(model: Any, x: Any) -> Any:
    if not (has_layout(x) and has_layout(model)):
        return x
    order = memory_order(model)
    return x if memory_order(x) == order else in_order(x, order)


def keeping_layout(op: Any, decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """The decomposition, with its results laid out as the op's own would be."""
    if op.is_view or op._schema.is_mutable or op._can_decompose():
        return decomposition

    def decomposed(*arguments: Any, **named: Any) -> Any:
        results = decomposition(*arguments, **named)
        leaves = tree_leaves((arguments, named, results))
        traced = [it for it in leaves if isinstance(it, (torch.Tensor, *SYMBOLIC))]
        if not any(map(has_layout, tree_leaves(results))) or free_unbacked_symbols(traced):
            return results
        arguments, named = tree_map(example, (arguments, named))
        with _disable_current_modes(), fixed_sizes():
            models = op(*arguments, **named)
        if isinstance(results, tuple | list):
            return tuple(map(laid_out_as, models, results))
        return laid_out_as(models, results)

    return decomposed
