"""Ops by their ids, as attributes."""

from collections.abc import Callable
from typing import Any

from ._core import has_ops_from, op_ids
from .errors import InputError


def is_family(name: str) -> bool:
    return has_ops_from(name + ".")


class Namespace:
    """`ops.nn.linear` is `find("nn.linear")`, as it is registered at that moment."""

    def __init__(self, find: Callable[[str], Any], prefix: str = "") -> None:
        self._find = find
        self._prefix = prefix

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        id = self._prefix + name
        if is_family(id):
            return Namespace(self._find, id + ".")
        try:
            return self._find(id)
        except InputError as error:
            raise AttributeError(str(error)) from None

    def __dir__(self) -> list[str]:
        own = (id.removeprefix(self._prefix) for id in op_ids() if id.startswith(self._prefix))
        return sorted({id.partition(".")[0] for id in own})
