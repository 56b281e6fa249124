"""Small triangular systems, such as linear attention solves for each chunk, as products."""

from typing import Any

import torch
from torch import Tensor

LARGEST = 128  # The work grows as n³ log n.


def inverse_of_lower(a: Tensor) -> Tensor:
    """With ones on its diagonal. Each step joins the inverses of pairs of diagonal blocks."""
    places = torch.arange(a.shape[-1], device=a.device)
    rows, columns = places[:, None], places
    inverse = (rows == columns).to(a.dtype)
    for level in range((int(a.shape[-1]) - 1).bit_length()):
        row, column = rows >> level, columns >> level
        corners = torch.where((row == column + 1) & (row & 1 == 1), a, 0)
        inverse = inverse - inverse @ corners @ inverse
    return inverse


def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    size = a.shape[-1]
    if a.dtype != torch.float32 or not unitriangular or not 0 < size <= LARGEST:
        return NotImplemented
    inverse = inverse_of_lower(a.mT).mT if upper else inverse_of_lower(a)
    return inverse @ b if left else b @ inverse
