"""A run of nodes that heddle computes as one graph."""

import operator
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.node import map_arg
from torch.optim.optimizer import register_optimizer_step_post_hook

from .. import quantize
from .._core import CompiledGraph, Graph
from .faults import raise_fault
from .layouts import inverse, memory_order
from .library import ELEMENTS
from .lowering import Lowering, Weight, is_number, is_view


@dataclass(frozen=True)
class Options:
    """What `torch.compile` takes as `options`. docs/python.md describes them."""

    fallback: bool = True
    freeze: bool = False
    quantize: str | None = None
    precision: str | None = None
    device: str | None = None


def sources(nodes: Iterable[Node], given: set[Node]) -> list[Node]:
    """The tensors from elsewhere that the nodes read, through any views that are not `given`."""
    own = dict.fromkeys(nodes)
    found: dict[Node, None] = {}
    waiting = [source for node in own for source in node.all_input_nodes]
    while waiting:
        node = waiting.pop()
        if is_view(node) and node not in given:
            waiting += node.all_input_nodes
        elif node not in own and not is_number(node):
            found[node] = None
    return sorted(found)


def tensors_in(node: Node) -> list[Node]:
    """The node, or those that take its several results."""
    if isinstance(node.meta.get("val"), list | tuple):
        return [user for user in node.users if user.target is operator.getitem]
    return [node]


def converted(weight: Weight, root: torch.Tensor) -> Any:
    def made(node: Node) -> Any:
        if node is weight.root:
            return root.detach()
        return node.target(*map_arg(node.args, made), **node.kwargs)

    tensor = made(weight.node).mT if weight.is_transposed else made(weight.node)
    if weight.element == ELEMENTS[tensor.dtype]:
        return tensor.contiguous()
    return quantize(tensor, weight.element)


def note_step(optimizer: Any, *_: Any) -> None:
    """A fused optimiser changes weights, and leaves their versions as they were."""
    groups = optimizer.param_groups
    torch.autograd.graph.increment_version([it for group in groups for it in group["params"]])


@cache
def watch_optimizers() -> None:
    register_optimizer_step_post_hook(note_step)


def version_of(tensor: torch.Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version


class Segment:
    """It is called with the tensors and sizes of `arguments`, and gives a list of `outputs`."""

    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Sequence[Node],
        given: set[Node],
        constants: dict[Node, str],
        options: Options,
    ) -> None:
        g = Lowering(constants, options.quantize, options.precision)
        # The first array decides where the results go.
        g.builder.input("place", "u8[0]")
        g.declare([node for node in sources(nodes, given) if node not in constants])
        g.lower_all(nodes)
        results = {}
        self.orders = []
        for node in outputs:
            order, value = memory_order(node.meta["val"]), g.value(node)
            if order != sorted(order):
                value = g.op("tensor.transpose", value, order=order)
            results[f"out.{node.name}"] = value
            self.orders.append(inverse(order))
        self.checks = g.checks
        if self.checks:
            results["fault"] = g.fault()
        self.graph: Graph = g.builder.finish(**results)
        self.weights = {value.name: weight for weight, value in g.weights.items()}
        self.arguments: list[Node | sympy.Expr] = [it.root for it in g.weights] + g.arguments
        self.place = torch.empty(0, dtype=torch.uint8, device=outputs[0].meta["val"].device)
        self.device = str(self.place.device) if self.place.is_cuda else options.device
        # One graph may serve several modules, each with its own weights.
        self.compiled: dict[tuple[int, ...], tuple[Any, CompiledGraph]] = {}

    def compiled_for(self, tensors: Sequence[torch.Tensor]) -> CompiledGraph:
        key, versions = tuple(map(id, tensors)), list(map(version_of, tensors))
        if key not in self.compiled:
            for tensor in tensors:
                watch_optimizers()
                weakref.finalize(tensor, forget, weakref.ref(self), key)
        if self.compiled.get(key, [None])[0] != versions:
            pairs = zip(self.weights.items(), tensors, strict=True)
            weights = {name: converted(weight, tensor) for (name, weight), tensor in pairs}
            self.compiled[key] = versions, self.graph.compile(weights, self.device)
        return self.compiled[key][1]

    def placed(self, argument: Any) -> Any:
        if type(argument) is int:
            return self.place.new_empty(argument, 0)
        # PyTorch lets a number on the CPU stand among a card's tensors.
        return argument if argument.ndim else argument.to(self.place.device, non_blocking=True)

    def __call__(self, *arguments: Any) -> list[torch.Tensor]:
        count = len(self.weights)
        inputs = map(self.placed, arguments[count:])
        results = self.compiled_for(arguments[:count])(self.place, *inputs)
        outputs = list(results) if isinstance(results, tuple) else [results]
        if self.checks:
            raise_fault(outputs.pop(), self.checks)
        pairs = zip(outputs, self.orders, strict=True)
        return [it if order == sorted(order) else it.permute(order) for it, order in pairs]


def forget(segment: "weakref.ref[Segment]", key: tuple[int, ...]) -> None:
    if alive := segment():
        alive.compiled.pop(key, None)
