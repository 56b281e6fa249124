"""heddle in PyTorch: custom ops, a back end for torch.compile, and saving a model for C++."""

from .compiler import backend
from .faults import RangeError
from .library import ops, pack
from .saving import save

__all__ = ["RangeError", "backend", "ops", "pack", "save"]
