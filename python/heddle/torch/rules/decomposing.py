"""How ops with no rule become ops that have one."""

import math
from collections.abc import Callable
from functools import cache, partial
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions

from ..layouts import keeping_layout
from ..lowering import RULES, aten
from .complex_pairs import ON_PAIRS
from .fused_layers import FUSED_LAYERS

MOST_UNKNOWNS = 128  # Each takes a kernel.
# Core aten keeps these.
ALSO_DECOMPOSED = (
    aten._adaptive_avg_pool2d,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten.addmv,
    aten.cudnn_batch_norm,
    aten.elu,
    aten.grid_sampler_2d,
    aten.hardtanh,
    aten.leaky_relu,
    aten.linalg_vector_norm,
    aten.narrow_copy,
    aten.native_batch_norm,
    aten.native_dropout,
    aten.native_group_norm,
    aten.permute_copy,
    aten.reflection_pad1d,
    aten.reflection_pad2d,
    aten.reflection_pad3d,
    aten.replication_pad1d,
    aten.replication_pad2d,
    aten.replication_pad3d,
    aten.select_scatter,
    aten.upsample_bicubic2d,
    aten.upsample_bilinear2d,
    aten.upsample_linear1d,
    aten.upsample_nearest1d,
    aten.upsample_nearest2d,
    aten.upsample_nearest3d,
    aten.upsample_trilinear3d,
    aten.view_copy,
)


def linspace(*arguments: Any, **named: Any) -> Any:
    """For integers, PyTorch's decomposition rounds otherwise than its kernel."""
    if not (named.get("dtype") or torch.float32).is_floating_point:
        return NotImplemented
    return torch._refs.linspace(*arguments, **named)


def unpool(x: Tensor, places: Tensor, sizes: list[Any], *_: Any) -> Tensor:
    """PyTorch's decomposition lets an index out of range reach another channel."""
    first = -len(sizes)
    y = x.new_zeros(*x.shape[:first], *sizes)
    return y.flatten(first).scatter(-1, places.flatten(first), x.flatten(first)).view(y.shape)


def substitute(a: Tensor, b: Tensor, upper: bool, is_unit: bool) -> Tensor:
    size = int(a.shape[-1])
    rows = torch.arange(size, device=a.device)[:, None]
    x = b.expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), -1, -1)
    for i in reversed(range(size)) if upper else range(size):
        column, known = a[..., i, None], x[..., i, None, :]
        if not is_unit:
            known = known / column[..., i, None, :]
            x = torch.where(rows == i, known, x)
        x = torch.where(rows < i if upper else rows > i, x - column * known, x)
    return x


def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    """Linear attention solves a small one for each chunk."""
    if not 0 < a.shape[-1] <= MOST_UNKNOWNS:
        return NotImplemented
    if left:
        return substitute(a, b, upper, unitriangular)
    return substitute(a.mT, b.mT, not upper, unitriangular).mT


def tent(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def cubic(distance: Tensor) -> Tensor:
    """Keys' kernel, with a = -1/2."""
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = -0.5 * (distance - 1) * (distance - 2) ** 2
    return torch.where(distance < 1, near, torch.where(distance < 2, far, 0))


def antialiased(
    kernel: Callable[[Tensor], Tensor],
    x: Tensor,
    sizes: list[Any],
    align_corners: bool,
    *factors: Any,
) -> Any:
    """A resize whose kernel widens as the image shrinks. Vision models resize positions so."""
    if not x.is_floating_point():
        return NotImplemented
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    for size, factor in zip_longest(sizes, factors):
        y, length = y.mT, y.shape[-2]  # The height comes last, and then the width again.
        if size != length:
            if align_corners:
                scale = (length - 1) / (size - 1) if size > 1 else 0
            else:
                scale = 1 / factor if factor else length / size
            centres, places = (
                torch.arange(it, dtype=y.dtype, device=y.device) + 0.5 for it in (size, length)
            )
            weights = kernel((places - centres[:, None] * scale).abs() / torch.sym_max(scale, 1.0))
            weights = weights / weights.sum(-1, keepdim=True)
            # A product of matrices would spread one NaN over the image.
            y = torch.where(weights != 0, y[..., None, :] * weights, 0).sum(-1)
    return y.to(x.dtype)


def distances(a: Tensor, b: Tensor, power: float, _: Any) -> Any:
    gaps = (a[..., None, :] - b[..., None, :, :]).abs()
    if power == 0 or 0 in gaps.shape:
        return gaps.ceil().clamp(max=1).sum(-1)
    if power == math.inf:
        return gaps.where(gaps > 0, 0).amax(-1)  # PyTorch's kernel passes over a NaN.
    return torch.linalg.vector_norm(gaps, power, -1)


SLOWER = {
    aten.linalg_solve_triangular.default: solve_triangular,
    aten._upsample_bilinear2d_aa.default: partial(antialiased, tent),
    aten._upsample_bicubic2d_aa.default: partial(antialiased, cubic),
    aten._cdist_forward.default: distances,
}


@cache
def decompositions(fallback: bool) -> dict[Any, Any]:
    """With no `fallback`, also those that are slower than PyTorch's own kernels."""
    table = {**core_aten_decompositions(), **get_decompositions(ALSO_DECOMPOSED), **FUSED_LAYERS}
    table |= dict.fromkeys(get_decompositions([aten.linspace]), linspace)
    table |= dict.fromkeys([aten.max_unpool2d.default, aten.max_unpool3d.default], unpool)
    table = {op: it for op, it in table.items() if str(op) not in RULES}
    table |= {} if fallback else SLOWER | ON_PAIRS
    return {op: keeping_layout(op, it) for op, it in table.items()}
