"""Rotary embeddings are often written with complex numbers. These compute on pairs of floats."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph

from ..lowering import aten


def joined(real: Tensor, imaginary: Tensor) -> Tensor:
    return torch.view_as_complex(torch.stack([real, imaginary], -1))


def polar(size: Tensor, angle: Tensor) -> Any:
    return joined(size * angle.cos(), size * angle.sin())


def multiply(a: Any, b: Any) -> Any:
    if not is_pairs(a):
        a, b = b, a
    # A gradient may turn out to be a conjugate view, which has no pairs.
    if not is_pairs(a) or torch._C._current_autograd_node() is not None:
        return NotImplemented
    if is_pairs(b):
        u, v = torch.view_as_real(b).unbind(-1)
    elif isinstance(b, Tensor) and b.is_complex():
        return NotImplemented
    else:
        u, v = (b.real, b.imag) if isinstance(b, complex) else (b, 0)
    x, y = torch.view_as_real(a).unbind(-1)
    return joined(x * u - y * v, x * v + y * u)


def is_pairs(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype == torch.complex64 and not x.is_conj()


def drop_round_trips(graph: Graph) -> None:
    """So that no complex tensor lies between two of heddle's ops."""
    for node in graph.find_nodes(op="call_function", target=aten.view_as_real.default):
        source = node.args[0]
        if source.target is aten.view_as_complex.default:
            node.replace_all_uses_with(source.args[0])


ON_PAIRS = {aten.polar.default: polar, aten.mul.Tensor: multiply}
