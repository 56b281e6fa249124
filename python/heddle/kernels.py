"""Registers a Python function as an op's kernel."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._core import Builder, Op, Tensor
from .errors import Error, InputError

Doubles = NDArray[np.float64]


class Bounded(NamedTuple):
    """A reference's values, and how far a right kernel may stray from each."""

    values: ArrayLike
    error: ArrayLike


def attributes_of(function: Callable[..., None]) -> dict[str, Any]:
    """Its keyword-only parameters, with their defaults."""
    parameters = inspect.signature(function).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind == each.KEYWORD_ONLY}
    for name, default in defaults.items():
        if type(default) not in (bool, int, float, str):
            raise InputError(f"'{name}' needs a default that is a bool, an int, a float or a str")
    return defaults


def typed(texts: Mapping[str, str], defaults: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for name, default in defaults.items():
        kind, text = type(default), texts.get(name, "")
        try:
            values[name] = {"true": True, "false": False}[text] if kind is bool else kind(text)
        except (KeyError, ValueError):
            raise InputError(f"attribute '{name}' is '{text}', not of {kind.__name__}") from None
    return values


def with_line(error: Error) -> Error:
    """The same, after the innermost line that is not heddle's."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if Path(frame.filename).parent != Path(__file__).parent]
    if not theirs:
        return error
    return type(error)(f"{Path(theirs[-1].filename).name}:{theirs[-1].lineno}: {error}")


def widened(tensor: Tensor) -> NDArray[Any]:
    array = tensor.numpy()
    return array.astype({"f": np.float64, "b": np.bool_}.get(array.dtype.kind, np.int64))


def as_doubles(result: Any) -> tuple[Doubles, Doubles | None]:
    if not isinstance(result, Bounded):
        return np.asarray(result, np.float64, order="C"), None
    values = np.asarray(result.values, np.float64, order="C")
    return values, np.broadcast_to(np.asarray(result.error, np.float64), values.shape).copy()


def kernel(
    id: str,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    reference: Callable[..., Any] | None = None,
    cases: Mapping[str, Mapping[str, Any]] = {},
) -> Callable[[Callable[..., None]], Op]:
    """Registers `function(builder, *operands, **attributes)`, and gives the op in its place.

    `inputs` and `outputs` give each operand's type, such as `f16[b,s,64]` or `any[n,k]`.
    `reference` takes the inputs as float64 or int64 arrays, and the attributes. It gives each
    output as an array, or as a `Bounded`. Each case gives types or arrays for the inputs, and may
    give attributes, named sizes and golden outputs.
    """

    def register(function: Callable[..., None]) -> Op:
        defaults = attributes_of(function)
        try:
            inspect.signature(function).bind(None, **inputs, **outputs)
        except TypeError as error:
            raise InputError(
                f"{id} must take a builder and each operand by name: {error}"
            ) from None

        def build(builder: Builder, operands: dict[str, Any], texts: dict[str, str]) -> None:
            try:
                function(builder, **operands, **typed(texts, defaults))
            except Error as error:
                raise with_line(error) from error

        def expect(tensors: dict[str, Tensor], texts: dict[str, str]) -> list[Any]:
            assert reference is not None
            given = reference(
                *(widened(tensors[name]) for name in inputs), **typed(texts, defaults)
            )
            return [as_doubles(result) for result in (given if len(outputs) > 1 else [given])]

        _core.register_kernel(
            id,
            summary=(inspect.getdoc(function) or id).partition("\n")[0].removesuffix("."),
            inputs=list(inputs.items()),
            outputs=list(outputs.items()),
            attributes={name: _core.attribute_text(name, it) for name, it in defaults.items()},
            kernel=build,
            reference=expect if reference else None,
            cases={name: dict(case) for name, case in cases.items()},
        )
        return _core.op(id)

    return register
