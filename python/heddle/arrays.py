"""What heddle needs of an array library: to read its arrays, and to make new ones."""

import sys
from functools import cache
from typing import Any, Protocol

import numpy as np

from ._core import Tensor
from .errors import InputError

# heddle's elements, as NumPy and PyTorch name them.
DTYPES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "i32": "int32",
    "u32": "uint32",
    "i64": "int64",
    "i8": "int8",
    "u8": "uint8",
    "bool": "bool",
}


class Library(Protocol):
    def plain(self, array: Any) -> Any:
        """The array, or a copy of it that is laid out as heddle needs."""

    def export(self, array: Any, is_updated: bool) -> Any:
        """Its memory, for DLPack. That may be a copy's, unless it is updated on a card."""

    def empty(self, shape: list[int], element: str, like: Any) -> Any:
        """A new, contiguous array on the device of `like`."""

    def assign(self, array: Any, values: Tensor) -> None: ...


class CudaLibrary(Library, Protocol):
    def number(self, value: float, element: str, like: Any) -> Any:
        """An array of no axes, on the card of `like`."""

    def stream(self, array: Any) -> int:
        """The current stream of the array's card."""


def refuse(dtype: object) -> InputError:
    known = ", ".join(DTYPES.values())
    return InputError(f"its elements are {dtype}. Convert them to one of {known}")


class NumPy:
    def __init__(self) -> None:
        self.dtypes = {own: np.dtype(name) for own, name in DTYPES.items() if own != "bf16"}
        self.known = set(self.dtypes.values())

    def plain(self, array: Any) -> Any:
        if type(array) is not np.ndarray and np.ma.is_masked(array):
            raise InputError("it has masked values. Say what they stand for, with `filled`")
        if array.dtype in self.known:
            return np.asarray(array, order="C")
        if array.dtype.newbyteorder() not in self.known:
            raise refuse(array.dtype)
        return np.asarray(array, array.dtype.newbyteorder(), order="C")

    def export(self, array: Any, is_updated: bool) -> Any:
        if is_updated and not array.flags.writeable:
            raise InputError("it is read-only, and would be updated in place")
        return self.plain(array)

    def empty(self, shape: list[int], element: str, like: Any) -> Any:
        if element not in self.dtypes:
            raise InputError(f"the result is {element}, which NumPy lacks. Ask for another dtype")
        return np.empty(shape, self.dtypes[element])

    def assign(self, array: Any, values: Tensor) -> None:
        array[...] = values.numpy()


class PyTorch:
    def __init__(self) -> None:
        self.torch = torch = sys.modules["torch"]
        self.dtypes = {own: getattr(torch, name) for own, name in DTYPES.items()}
        self.known = {*self.dtypes.values(), torch.float8_e4m3fn, torch.float8_e5m2}

    def laid_out(self, array: Any) -> Any:
        if array.dtype not in self.known:
            raise refuse(array.dtype)
        if array.layout != self.torch.strided or array.is_nested:
            raise InputError("it is sparse or nested, and must be dense")
        if array.is_cpu:
            return array.resolve_neg().contiguous()
        if not array.is_cuda:
            raise InputError(f"it is on {array.device}, and must be on the CPU or a CUDA card")
        has_rows = array.is_contiguous() or array.stride(-1) == 1
        return array.resolve_neg() if has_rows else array.contiguous()

    def plain(self, array: Any) -> Any:
        return self.laid_out(array.detach())

    def export(self, array: Any, is_updated: bool) -> Any:
        laid_out = self.laid_out(array)
        if is_updated and array.is_cuda:
            if laid_out is not array:
                raise InputError("it is updated in place, so its last axis must have a stride of 1")
            self.torch.autograd.graph.increment_version(array)
        return self.torch.to_dlpack(laid_out)

    def empty(self, shape: list[int], element: str, like: Any) -> Any:
        return like.new_empty(shape, dtype=self.dtypes[element])

    def assign(self, array: Any, values: Tensor) -> None:
        array.detach().copy_(self.torch.from_dlpack(values))

    def number(self, value: float, element: str, like: Any) -> Any:
        return like.new_full((), value, dtype=self.dtypes[element])

    def stream(self, array: Any) -> int:
        # The public call makes a Stream object, which takes longer than a launch.
        return int(self.torch._C._cuda_getCurrentRawStream(array.get_device()))


@cache
def library_for(kind: type) -> Library | None:
    if issubclass(kind, np.ndarray | np.generic):
        return NumPy()
    if "torch" in sys.modules and issubclass(kind, sys.modules["torch"].Tensor):
        return PyTorch()
    # Any other library can bring its own, which may be a CudaLibrary.
    library: Library | None = getattr(kind, "heddle_library", None)
    return library
