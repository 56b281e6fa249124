"""GPU kernels for CUDA and Vulkan, on NumPy's arrays and PyTorch's tensors."""

import importlib
import sys
from typing import Any

import numpy as np

from . import _core, lang
from ._core import (
    CompiledGraph,
    Device,
    Graph,
    GraphBuilder,
    Op,
    Report,
    Tensor,
    Type,
    Value,
    conform,
    device,
    devices,
    formats,
    load_library,
    op,
    op_ids,
    random,
    set_device,
    tensor,
)
from .errors import (
    CheckError,
    DeviceError,
    DeviceLostError,
    Error,
    InputError,
    InternalError,
    OutOfMemoryError,
    ToolchainError,
    UnsupportedError,
)
from .files import File, load, save, unpack
from .kernels import Bounded, kernel
from .namespace import Namespace

__all__ = [
    "Bounded",
    "CheckError",
    "CompiledGraph",
    "Device",
    "DeviceError",
    "DeviceLostError",
    "Error",
    "File",
    "Graph",
    "GraphBuilder",
    "InputError",
    "InternalError",
    "Op",
    "OutOfMemoryError",
    "Report",
    "Tensor",
    "ToolchainError",
    "Type",
    "UnsupportedError",
    "Value",
    "command",
    "conform",
    "device",
    "devices",
    "formats",
    "kernel",
    "lang",
    "load",
    "load_library",
    "op",
    "op_ids",
    "ops",
    "quantize",
    "random",
    "save",
    "set_device",
    "tensor",
    "unpack",
]
__version__: str = _core.version

ops = Namespace(op)


def quantize(array: Any, format: str) -> Tensor:
    """An array's values in a format, such as q4_k, on the host."""
    if str(getattr(array, "dtype", "")).endswith("float64"):
        array = array.astype(np.float32) if isinstance(array, np.ndarray) else array.float()
    return tensor(array).astype(format)


def command(*arguments: object) -> int:
    """Runs the heddle command with the ops that are registered here, and gives its exit status."""
    sys.stdout.flush()
    return _core.run_command([str(argument) for argument in arguments])


def __getattr__(name: str) -> Any:
    if name == "torch":  # PyTorch is slow to import, and may be absent.
        return importlib.import_module(".torch", __name__)
    raise AttributeError(f"module 'heddle' has no attribute '{name}'")
