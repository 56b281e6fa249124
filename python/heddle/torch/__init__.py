"""heddle in PyTorch: custom ops, a back end for torch.compile, and saving a model for C++."""

from .compiler import backend
from .library import ops, pack
from .saving import save

__all__ = ["backend", "ops", "pack", "save"]
