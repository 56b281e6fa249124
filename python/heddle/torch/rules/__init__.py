"""The aten ops that heddle takes. PyTorch decomposes the others into these, where it can."""

from . import elementwise, functions, indexing, layers, reductions, scattering, views, windows
from .decomposing import decompositions

__all__ = [
    "decompositions",
    "elementwise",
    "functions",
    "indexing",
    "layers",
    "reductions",
    "scattering",
    "views",
    "windows",
]
