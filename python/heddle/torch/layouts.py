"""The order of a tensor's axes in memory. Whether `view` works or `contiguous` copies turns on it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import (
    free_unbacked_symbols,
    statically_known_true,
    sym_eq,
)

DEPENDS_ON_DATA = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


def memory_order(fake: Any) -> list[int]:
    """From the outermost in."""
    if fake.is_contiguous():
        return list(range(fake.ndim))
    strides = [it.node.hint if isinstance(it, torch.SymInt) else it for it in fake.stride()]
    return sorted(range(fake.ndim), key=lambda axis: -strides[axis])


def in_order(x: torch.Tensor, order: list[int]) -> torch.Tensor:
    if x.is_complex():
        return torch.view_as_complex(in_order(torch.view_as_real(x), [*order, x.ndim]))
    copy = x.permute(order).clone(memory_format=torch.contiguous_format)
    return copy.permute([order.index(axis) for axis in range(x.ndim)])


def laid_out_as(model: Any, x: Any) -> Any:
    if not isinstance(x, torch.Tensor) or model is None or model.ndim != x.ndim:
        return x
    if statically_known_true(sym_eq(x.stride(), model.stride())) or free_unbacked_symbols(x):
        return x
    order = memory_order(model)
    return x if memory_order(x) == order else in_order(x, order)


def keeping_layout(op: Any, decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """The decomposition, with its results laid out as the op's own would be."""
    if op.is_view or op._schema.is_mutable or op._can_decompose() or DEPENDS_ON_DATA & {*op.tags}:
        return decomposition

    def decomposed(*arguments: Any, **named: Any) -> Any:
        results = decomposition(*arguments, **named)
        if results is NotImplemented:
            return results
        with disable_proxy_modes_tracing():
            models = op(*arguments, **named)
        if isinstance(results, tuple | list):
            return tuple(map(laid_out_as, models, results))
        return laid_out_as(models, results)

    return decomposed
