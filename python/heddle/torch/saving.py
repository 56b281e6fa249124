"""Saves a model as a graph and its weights, for a C++ engine or `heddle export`."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree

from .. import files
from .._core import Graph, Value
from ..errors import InputError
from .compiler import options_of
from .lowering import Lowering, element_of, is_float, need
from .partition import drop_unused, is_computed, refusals, refuse
from .rules import decompositions
from .segments import converted

Sizes = Mapping[str, Sequence[str | None]]


def as_name(text: str) -> str:
    return re.sub(r"^(?![A-Za-z_])|[^\w.]", "_", text, flags=re.ASCII)


def dynamic_shapes(inputs: Mapping[str, Any], sizes: Sizes) -> dict[str, Any]:
    for name, axes in sizes.items():
        if len(axes) > getattr(inputs.get(name), "ndim", -1):
            raise InputError(f"sizes names {len(axes)} axes of '{name}', which is no such input")
    dims: dict[str, Any] = {}

    def dim(text: str) -> Any:
        name, _, bound = text.partition("<=")
        return dims.setdefault(name, Dim(name, max=int(bound) if bound else None))

    return {
        name: {axis: dim(it) for axis, it in enumerate(sizes.get(name, ())) if it} or None
        for name in inputs
    }


def output_names(program: ExportedProgram) -> list[str]:
    """The keys of a dictionary's results, and otherwise y, y2, …"""
    spec = program.call_spec.out_spec
    paths, _ = _pytree.tree_flatten_with_path(spec.unflatten(range(spec.num_leaves)))
    texts = {index: re.findall(r"\w+", _pytree.keystr(path)) for path, index in paths}
    numbered = (f"y{index + 1}" if index else "y" for index in range(spec.num_leaves))
    return [
        as_name("_".join(words))
        if (words := texts.get(index)) and not words[0].isdigit()
        else plain
        for index, plain in enumerate(numbered)
    ]


def declare(g: Lowering, node: Node, name: str, axes: Sequence[str | None]) -> None:
    fake = node.meta["val"]
    texts = [*axes, *[None] * (fake.ndim - len(axes))]
    for text, size in zip(texts, fake.shape, strict=True):
        if text:
            g.symbols.setdefault(size.node.expr, text.partition("<=")[0])
    shape = ",".join(text or str(size) for text, size in zip(texts, fake.shape, strict=True))
    g.values[node] = g.builder.input(as_name(name), f"{element_of(fake.dtype)}[{shape}]")


def require_varying(node: Node, name: str, axes: Sequence[str | None]) -> None:
    """A rule may have settled a size, after PyTorch checked that none was."""
    for text, size in zip(axes, node.meta["val"].shape, strict=False):
        need(
            not text or not size.node.expr.is_number, f"a constant size, where '{name}' has {text}"
        )


def with_fault(g: Lowering, outputs: dict[str, Value]) -> dict[str, Value]:
    """For a caller that does not read the fault, it also spoils every float."""
    fault = g.fault()
    is_sound = g.op("math.equal", fault, 0)
    floats = {name: it for name, it in outputs.items() if is_float(it.type.element)}
    spoilt = {name: g.op("math.where", is_sound, it, math.nan) for name, it in floats.items()}
    return outputs | spoilt | {"fault": fault}


def save(
    model: torch.nn.Module,
    inputs: Mapping[str, Any],
    path: str | os.PathLike[str],
    sizes: Sizes | None = None,
    quantize: str | None = None,
    precision: str | None = None,
) -> Graph:
    """Writes `path`, a .hd graph, and its weights as `path`.safetensors.

    `inputs` are examples of the model's arguments, by name. `sizes` names the axes that may vary,
    as in `{"input_ids": ["batch", "tokens<=512"]}`. In the examples those must be longer than 1.
    """
    options_of({"quantize": quantize, "precision": precision})
    graph_path, sizes = Path(path), sizes or {}
    if graph_path.suffix != ".hd":
        raise InputError(f"{graph_path} must end in .hd")
    with torch.no_grad():
        shapes = dynamic_shapes(inputs, sizes)
        program = torch.export.export(model, (), dict(inputs), dynamic_shapes=shapes)
        program = program.run_decompositions(decompositions(fallback=False))
    module, signature = program.graph_module, program.graph_signature
    drop_unused(module)
    kinds = {spec.kind for spec in signature.output_specs}
    need(kinds == {OutputKind.USER_OUTPUT}, "a model that changes no input and no buffer")
    refuse(refusals(module), "the model cannot be saved:")

    specs = dict(zip(module.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
    stored = {node: str(it.target) for node, it in specs.items() if it.kind != InputKind.USER_INPUT}
    names = {node: as_name(target) for node, target in stored.items()}
    g = Lowering(names, quantize, precision, as_name(graph_path.stem))
    spec = program.call_spec.in_spec
    paths, _ = _pytree.tree_flatten_with_path(spec.unflatten(range(spec.num_leaves))[1])
    keys = {index: "_".join(re.findall(r"\w+", _pytree.keystr(path))) for path, index in paths}
    given = enumerate(node for node in specs if node not in stored)
    inputs_by_node = {
        it: keys[i] for i, it in given if isinstance(it.meta.get("val"), torch.Tensor)
    }
    for node, name in inputs_by_node.items():
        declare(g, node, name, sizes.get(name, ()))
    g.lower_all(filter(is_computed, module.graph.nodes))
    for node, name in inputs_by_node.items():
        require_varying(node, name, sizes.get(name, ()))
    results = zip(output_names(program), module.graph.output_node().args[0], strict=True)
    outputs = {name: g.value(it) for name, it in results if isinstance(it, Node)}
    if g.checks and "fault" in [*inputs, *outputs]:
        raise InputError("the model cannot be saved: 'fault' names the output that its checks give")
    graph = g.builder.finish(**(with_fault(g, outputs) if g.checks else outputs))

    tensors = {**program.state_dict, **program.constants}
    weights = {it.name: converted(own, tensors[stored[own.root]]) for own, it in g.weights.items()}
    files.save(f"{graph_path}.safetensors", weights)
    graph.save(graph_path, [f"fault {n} is {check}" for n, check in enumerate(g.checks, 1)])
    return graph
