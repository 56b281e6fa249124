"""The back end: `torch.compile(model, backend="heddle", options={...})`."""

import dataclasses
import logging
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import boxed_nop
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState
from torch._functorch import config, partitioners
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule, Node

from .._core import block_length
from ..errors import InputError
from .lowering import RULES
from .partition import Partition
from .rules import decompositions
from .segments import Options

log = logging.getLogger("heddle")


def options_of(given: dict[str, Any]) -> Options:
    known = [field.name for field in dataclasses.fields(Options)]
    for name in given:
        if name not in known:
            raise InputError(f"heddle has no option '{name}'. It has {', '.join(known)}")
    options = Options(**given)
    if options.quantize is not None:
        block_length(options.quantize)
    if options.precision not in (None, "exact", "fast"):
        raise InputError(f"precision is '{options.precision}', and must be exact or fast")
    return options


def weights_of(module: GraphModule) -> dict[Node, str]:
    """A module's matrices. Its vectors include statistics, which change unseen, and are small."""
    metadata = TracingContext.get().fw_metadata
    assert metadata is not None
    inputs = module.graph.find_nodes(op="placeholder")
    static = set(metadata.static_input_indices) - set(metadata.mutated_inp_runtime_indices)
    nodes = [inputs[index] for index in sorted(static)]
    shapes = {node: getattr(node.meta.get("val"), "shape", ()) for node in nodes}
    matrices = [node for node in nodes if len(shapes[node]) > 1]
    return {node: node.name for node in matrices if all(type(it) is int for it in shapes[node])}


def is_a_modules(source: Any) -> bool:
    return bool(source.guard_source.is_unspecialized_nn_module())


def fix_module_floats(module: GraphModule) -> None:
    """With dynamic shapes, a module's eps would be one more input of every call, as a tensor."""
    names = []
    for node in module.graph.find_nodes(op="placeholder"):
        number = getattr(node.meta.get("example_value"), "item_memo", None)
        if isinstance(number, torch.SymFloat) and is_a_modules(node.meta["grapharg"].source):
            names += [str(symbol) for symbol in number.node.expr.free_symbols]
    if fresh := [name for name in names if not TensorifyState.should_specialize(name)]:
        for name in fresh:
            TensorifyState.specialize(name)
        raise TensorifyScalarRestartAnalysis


def save_only_inputs(joint: GraphModule, *arguments: Any, **named: Any) -> Any:
    """With gradients on, heddle's part stays as it is, and PyTorch's backward redoes it."""
    seeded = torch.Tag.nondeterministic_seeded
    targets = {node.target for node in joint.graph.nodes if str(node.target) not in RULES}
    if any(seeded in getattr(target, "tags", ()) for target in targets):
        return partitioners.default_partition(joint, *arguments, **named)
    with config.patch(activation_memory_budget=0):
        return partitioners.min_cut_rematerialization_partition(joint, *arguments, **named)


def backend(
    module: GraphModule, inputs: list[Any], options: dict[str, Any] | None = None, mode: Any = None
) -> Any:
    chosen = options_of(options or {})
    fix_module_floats(module)

    def compile(graph: GraphModule, examples: list[Any]) -> Any:
        constants = weights_of(graph) if chosen.freeze or chosen.quantize else {}
        with unset_fake_temporarily():
            partition = Partition(graph, constants, chosen)
            rewritten = partition.rewritten()
        for node, reason in partition.left.items():
            log.info("%s is left to PyTorch: %s", node.target, reason)
        for segment in partition.segments:
            log.debug("%s", segment.graph)

        def run(arguments: list[Any]) -> Any:
            return rewritten.forward(*arguments)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    return aot_autograd(
        fw_compiler=compile,
        bw_compiler=boxed_nop,
        partition_fn=save_only_inputs,
        decompositions=decompositions(chosen.fallback),
    )(module, inputs)
