"""GGUF, safetensors and npy files."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from . import _core
from ._core import Tensor


class File(Mapping[str, Tensor]):
    """A file's tensors by name. A tensor is read when it is asked for."""

    def __init__(self, path: str | os.PathLike[str], mapped: bool = False) -> None:
        self._file = _core.File(path)
        self._mapped = mapped

    @property
    def metadata(self) -> dict[str, Any]:
        return {key: json.loads(text) for key, text in self._file.metadata().items()}

    def __getitem__(self, name: str) -> Tensor:
        try:
            note = self._file.note(name)
        except ValueError as error:
            raise KeyError(str(error)) from None
        tensor = self._file.read(name, self._mapped)
        if note:
            warnings.warn(f"{name}: {note}", stacklevel=2)
        return tensor

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._file.contains(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._file.names())

    def __len__(self) -> int:
        return len(self._file.names())


def load(path: str | os.PathLike[str], mapped: bool = False) -> File:
    """Sharded safetensors open by their index or folder, and a split GGUF by its first part.

    With `mapped`, tensors are the file's own pages, so nothing may write over it while they live.
    """
    return File(path, mapped)


def save(
    path: str | os.PathLike[str], tensors: Mapping[str, Any], metadata: Mapping[str, str] = {}
) -> None:
    """The extension chooses the kind of file, which appears whole or not at all."""
    _core.save(path, dict(tensors), metadata)


def unpack(packed: Any, type: str) -> Tensor:
    """The tensor whose bytes `Tensor.packed` gave, on the host."""
    return _core.unpacked(packed, type)
