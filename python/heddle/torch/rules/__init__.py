"""The aten ops that heddle takes. PyTorch decomposes the others into these, where it can."""

from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from ..lowering import RULES, aten
from . import elementwise, indexing, layers, reductions, views, windows
from .fused_layers import FUSED_LAYERS
from .triangular import solve_triangular

__all__ = ["decompositions", "elementwise", "indexing", "layers", "reductions", "views", "windows"]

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
    aten.replication_pad1d,
    aten.replication_pad2d,
    aten.select_scatter,
    aten.upsample_bicubic2d,
    aten.upsample_bilinear2d,
    aten.upsample_linear1d,
    aten.upsample_nearest1d,
    aten.upsample_nearest2d,
    aten.view_copy,
)


def linspace(*arguments: Any, **named: Any) -> Any:
    """For integers, PyTorch's decomposition rounds otherwise than its kernel."""
    if not (named.get("dtype") or torch.float32).is_floating_point:
        return NotImplemented
    return torch._refs.linspace(*arguments, **named)


@cache
def decompositions() -> dict[Any, Any]:
    table = {**core_aten_decompositions(), **get_decompositions(ALSO_DECOMPOSED), **FUSED_LAYERS}
    table |= {target: linspace for target in get_decompositions([aten.linspace])}
    table[aten.linalg_solve_triangular.default] = solve_triangular
    # It is left to PyTorch either way, and decomposed it would let a negative index pass.
    del table[aten.index_add.default]
    return {target: function for target, function in table.items() if target not in RULES}
