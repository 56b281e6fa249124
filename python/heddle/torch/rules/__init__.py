"""The aten ops that heddle takes. PyTorch decomposes the others into these, where it can."""

from . import elementwise, indexing, layers, reductions, views, windows
from .decomposing import decompositions

__all__ = ["decompositions", "elementwise", "indexing", "layers", "reductions", "views", "windows"]
