"""Bad data, such as an index out of range, for which PyTorch raises an error.

A kernel cannot raise one. So a graph with checks has one more output: the number of the first that
failed, counted from 1, or else 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.fx import Node

from .._core import Value
from ..errors import InputError


class RangeError(InputError, IndexError, RuntimeError):
    """An index or a divisor is out of range. PyTorch's own ops raise either of the other two."""


@dataclass(frozen=True)
class Check:
    node: Node
    cause: str
    has_failed: Value

    def __str__(self) -> str:
        return f"{self.node.target}: {self.cause}"


def raise_fault(fault: torch.Tensor, checks: Sequence[Check]) -> None:
    if fault.is_cuda:
        # As PyTorch does on a card, where reading it would wait, and could not be captured.
        torch._assert_async(fault == 0, "heddle: an index is out of range")
    elif number := int(fault):
        check = checks[number - 1]
        raise RangeError(f"{check}\n{check.node.stack_trace or ''}".rstrip())
