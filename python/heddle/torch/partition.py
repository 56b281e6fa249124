"""Rewrites an aten graph so that heddle computes all that it can.

Views and sizes compute nothing, so both sides make those that they need. That keeps the aliases and
the strides that PyTorch expects of a graph's outputs.
"""

import operator
from functools import lru_cache
from typing import Any

import sympy
import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from ..errors import InputError, UnsupportedError
from .lowering import Lowering, aten, is_number, is_view
from .rules.complex_pairs import drop_round_trips
from .segments import Options, Segment, sources, tensors_in

# PyTorch keeps these, but they are no computation that heddle lacks.
CHORES = (aten._assert_async, aten._assert_scalar, aten._local_scalar_dense)


def why_not(node: Node, given: set[Node]) -> str | None:
    """Tries the node alone, with the views that it reads."""
    g = Lowering({})
    try:
        g.declare(sources([node], given))
        for result in tensors_in(node):
            g.value(result)
    except (InputError, UnsupportedError, GuardOnDataDependentSymNode) as error:
        return str(error).partition("\n")[0]
    return None


def refusals(module: GraphModule) -> dict[Node, str]:
    """The nodes that heddle does not take, and why."""
    reasons: dict[Node, str] = {}
    given: set[Node] = set()
    for node in filter(is_computed, module.graph.nodes):
        if reason := why_not(node, given):
            reasons[node] = reason
            given.update(tensors_in(node))
    return reasons


def is_computed(node: Node) -> bool:
    if node.op != "call_function" or node.target is operator.getitem:
        return False
    return not is_number(node) or node.target is aten._local_scalar_dense.default


def is_chore(node: Node) -> bool:
    packet: Any = getattr(node.target, "overloadpacket", None)
    values = [it.meta.get("val") for it in (node, *node.all_input_nodes)]
    tensors = [it for it in values if isinstance(it, torch.Tensor)]
    # That is how PyTorch traces the arithmetic of Python's floats.
    if all(it.ndim == 0 for it in tensors) and any(it.dtype == torch.float64 for it in tensors):
        return True
    if packet is aten._to_copy:
        return bool(tensors[0].dtype == tensors[1].dtype)
    return is_view(node) or packet in CHORES or getattr(node.target, "namespace", "") == "heddle"


def drop_unused(module: GraphModule) -> None:
    # Tracing has checked what these assert.
    for node in module.graph.find_nodes(
        op="call_function", target=aten._assert_tensor_metadata.default
    ):
        module.graph.erase_node(node)
    drop_round_trips(module.graph)
    module.graph.eliminate_dead_code()


def refuse(reasons: dict[Node, str], consequence: str) -> None:
    listed = dict.fromkeys(f"{node.target}: {reason}" for node, reason in reasons.items())
    if listed:
        raise UnsupportedError("\n  ".join([consequence, *listed]))


class Partition:
    def __init__(self, module: GraphModule, constants: dict[Node, str], options: Options) -> None:
        drop_unused(module)
        self.module = module
        self.constants = constants
        self.options = options
        self.left = refusals(module)
        if not options.fallback:
            lacking = {node: why for node, why in self.left.items() if not is_chore(node)}
            refuse(lacking, "fallback is off, and these would be left to PyTorch:")
        self.given = {result for node in self.left for result in tensors_in(node)}
        self.graph = Graph()
        self.copies: dict[Node, Node] = {}
        self.pending: list[Node] = []
        self.segments: list[Segment] = []

    def rewritten(self) -> GraphModule:
        for node in self.module.graph.nodes:
            if node.op in ("placeholder", "get_attr"):
                self.copy(node)
            elif node.op == "output" or node in self.left:
                if node.op == "output" or self.waits(node):
                    self.flush()
                self.copy(node)
            elif is_computed(node) and not is_view(node):
                if self.pending and device_of(node) != device_of(self.pending[0]):
                    self.flush()
                self.pending += dict.fromkeys([node, *tensors_in(node)])
        return GraphModule(self.module, self.graph)

    def waits(self, node: Node) -> bool:
        """Whether it must come after the pending nodes."""
        if getattr(getattr(node.target, "_schema", None), "is_mutable", not is_number(node)):
            return True
        unmade = [it for it in node.all_input_nodes if it not in self.copies]
        return any(not self.is_made_anywhere(it) or self.waits(it) for it in unmade)

    def is_made_anywhere(self, node: Node) -> bool:
        return (is_view(node) or is_number(node)) and node not in self.given

    def copy(self, node: Node) -> Node:
        if node not in self.copies:
            self.copies[node] = self.graph.node_copy(node, self.copy)
        return self.copies[node]

    def size_node(self, size: sympy.Expr) -> Node:
        if size.is_Symbol:
            return self.symbol_node(size)
        symbols = list(size.free_symbols)

        @lru_cache(1024)
        def size_at(*values: int) -> int:
            return max(int(size.subs(dict(zip(symbols, values, strict=True)))), 0)

        return self.graph.call_function(size_at, tuple(map(self.symbol_node, symbols)))

    def symbol_node(self, symbol: sympy.Symbol) -> Node:
        def is_it(size: Any) -> bool:
            return isinstance(size, torch.SymInt) and bool(size.node.expr == symbol)

        for node in self.module.graph.find_nodes(op="placeholder"):
            if is_it(node.meta.get("val")):
                return self.copy(node)
            for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
                if is_it(size):
                    return self.graph.call_function(aten.sym_size.int, (self.copy(node), axis))
        raise UnsupportedError(f"no input gives the size {symbol}")

    def escapes(self, node: Node, own: set[Node]) -> bool:
        users = (user for user in node.users if user not in own)
        return any(not self.is_made_anywhere(it) or self.escapes(it, own) for it in users)

    def flush(self) -> None:
        nodes, self.pending = self.pending, []
        own = set(nodes)
        outputs = [node for node in nodes if self.escapes(node, own)]
        if not outputs:
            return
        segment = Segment(nodes, outputs, self.given, self.constants, self.options)
        self.segments.append(segment)
        arguments = [
            self.copy(it) if isinstance(it, Node) else self.size_node(it)
            for it in segment.arguments
        ]

        def run_on_heddle(*values: Any) -> list[torch.Tensor]:
            return segment(*values)

        results = self.graph.call_function(run_on_heddle, tuple(arguments))
        for index, node in enumerate(outputs):
            self.copies[node] = self.graph.call_function(operator.getitem, (results, index))


def device_of(node: Node) -> Any:
    value = node.meta["val"]
    return (value[0] if isinstance(value, list | tuple) else value).device
