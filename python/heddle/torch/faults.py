"""Bad data, such as an index out of range, for which PyTorch raises an error.

A kernel cannot raise one. So a graph with checks has one more output: the number of the first that
failed, counted from 1, or else 0.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.fx import Node

from .._core import Value
from ..errors import InputError


class RangeError(InputError, IndexError, RuntimeError):
    """An index or a divisor is out of range. PyTorch has IndexError or RuntimeError for that."""


@dataclass(frozen=True)
class Check:
    node: Node
    cause: str
    has_failed: Value

    def __str__(self) -> str:
        """On one line. It names no file, as a saved graph holds it."""
        modules = [path for path, _ in self.node.meta.get("nn_module_stack", {}).values()]
        place = f" in {modules[-1]}" if modules and modules[-1] else ""
        code = [f", at `{line}`" for line in source_lines(self.node)[-1:]]
        return " ".join(f"{self.node.target}{place}{''.join(code)}: {self.cause}".split())


def source_lines(node: Node) -> list[str]:
    return re.findall(r'File ".*\n +(?!File ")(.+)', node.stack_trace or "")


def raise_fault(fault: torch.Tensor, checks: Sequence[Check]) -> None:
    if fault.is_cuda:
        # As PyTorch does on a card, where reading it would wait, and could not be captured.
        torch._assert_async(fault == 0, "heddle: an index is out of range")
    elif number := int(fault):
        raise RangeError(str(checks[number - 1]))
