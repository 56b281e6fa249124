"""ONNX's ops as heddle's, apart from those that convert or quantise."""

import math
import unittest
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx_node import Given, Node, Translate, call, need


def plain(op: str) -> Translate:
    return lambda node: call(op, *node.all())


def folded(op: str) -> Translate:
    def translate(node: Node) -> str:
        first, *rest = node.all()
        for other in rest or [first]:
            first = call(op, first, other)
        return first

    return translate


def along(op: str, axis: int) -> Translate:
    return lambda node: call(op, *node.all(), axis=node.get("axis", axis))


def reduced(op: str) -> Translate:
    def translate(node: Node) -> str:
        axes: Iterable[int] = [] if node.array(1) is None else node.array(1).tolist()
        need(axes or not node.get("noop_with_empty_axes"), "reduction over no axis")
        result = node.use(np.atleast_1d(node.array(0)))
        for axis in axes or range(max(node.array(0).ndim, 1)):
            result = call(op, result, axis=axis)
        return result

    return translate


def scan(op: str) -> Translate:
    def translate(node: Node) -> str:
        flags = {name: bool(node.get(name)) for name in ("exclusive", "reverse")}
        return call(op, node.use(0), axis=node.array(1), **flags)

    return translate


def argmax(node: Node) -> str:
    need(not node.get("select_last_index"), "argmax for the last index")
    return along("math.argmax", 0)(node)


def top_k(node: Node) -> str:
    """By the sort, where `math.top_k` does not apply."""
    axis, k, is_largest = node.get("axis", -1), node.array(1)[0], bool(node.get("largest", 1))
    if is_largest and axis in (-1, node.array(0).ndim - 1):
        return f"values, indices = {call('math.top_k', node.use(0), k=k)}\nindices"
    ordered = call("math.sort", node.use(0), axis=axis, descending=is_largest)
    return f"values, indices = {ordered}\n{call('tensor.slice', 'indices', axis=axis, stop=k)}"


def scatter(node: Node) -> str:
    reduction = node.get("reduction", "none")
    need(reduction != "mean", "scatter that takes a mean")
    if reduction == "none":
        return along("tensor.scatter_elements", 0)(node)
    return call("tensor.scatter_reduce", *node.all(), axis=node.get("axis", 0), reduction=reduction)


def pad(node: Node) -> str:
    rank = node.array(0).ndim
    sides = np.zeros((2, rank), int)
    sides[:, range(rank) if node.array(3) is None else node.array(3)] = node.array(1).reshape(2, -1)
    need(sides.min() >= 0, "negative padding")
    mode = node.get("mode", "constant")
    return call(
        "tensor.pad", node.use(0), before=sides[0], after=sides[1], mode=mode, value=node.array(2)
    )


def sliced(node: Node) -> str:
    result, starts = node.use(0), node.array(1)
    axes = range(len(starts)) if node.array(3) is None else node.array(3)
    steps = [1] * len(starts) if node.array(4) is None else node.array(4)
    for axis, start, stop, step in zip(axes, starts, node.array(2), steps, strict=True):
        result = call("tensor.slice", result, axis=axis, start=start, stop=stop, step=step)
    return result


def windowed(op: str) -> Translate:
    """An image of one axis gets a second, of size 1."""

    def translate(node: Node) -> str:
        sizes = np.array(node.array(0).shape[2:])
        need(len(sizes) <= 2, "window of three axes")
        kernel = np.array(node.get("kernel_shape"))
        stride, dilation = (
            np.array(node.get(key, [1] * len(sizes))) for key in ("strides", "dilations")
        )
        sides = np.array(node.get("pads", [0] * 2 * len(sizes))).reshape(2, -1)
        if node.get("auto_pad", "").startswith("SAME"):
            total = np.maximum(
                (-(-sizes // stride) - 1) * stride + (kernel - 1) * dilation + 1 - sizes, 0
            )
            sides = np.array([total // 2, total - total // 2])
            sides = sides[::-1] if node.get("auto_pad") == "SAME_LOWER" else sides
        more = (2 - len(sizes), 0)
        named: dict[str, Any] = {
            key: np.pad(value, more, constant_values=1)
            for key, value in (("kernel", kernel), ("stride", stride), ("dilation", dilation))
        }
        named |= {key: True for key in ("ceil_mode", "count_include_pad") if node.get(key)}
        if op == "nn.conv2d":
            del named["kernel"]
        node.arrays[0] = node.array(0) if len(sizes) == 2 else node.array(0)[:, :, None]
        return call(op, *node.all(), pad=np.pad(sides, ((0, 0), more)).flatten(), **named)

    return translate


def normalised(op: str) -> Translate:
    def translate(node: Node) -> str:
        width = math.prod(node.array(0).shape[node.get("axis", -1) :])
        x, *rest = (node.array(i) for i in range(len(node.arrays)))
        operands = [node.use(x.reshape(-1, width)), *(node.use(each.flatten()) for each in rest)]
        return call(op, *operands, eps=node.get("epsilon", 1e-5))

    return translate


def matmul(node: Node) -> str:
    a, b = node.array(0), node.array(1)
    return call(
        "linalg.matmul", node.use(np.atleast_2d(a)), node.use(b[:, None] if b.ndim == 1 else b)
    )


def gemm(node: Node) -> str:
    a, b, c = (node.array(i) for i in range(3))
    a = a.swapaxes(-1, -2) if node.get("transA") else a
    alpha, beta = (np.array(node.get(name, 1), a.dtype) for name in ("alpha", "beta"))
    return call(
        "nn.linear",
        call("math.mul", node.use(a), node.use(alpha)),
        node.use(b if node.get("transB") else b.T),
        residual=None if c is None else node.use(np.broadcast_to(c * beta, node.expected.shape)),
    )


def grouped_matmul(node: Node) -> str:
    if not node.get("transB"):
        node.arrays[1] = node.array(1).swapaxes(1, 2)
    return call("nn.expert_linear", *node.all())


def gelu(node: Node) -> str:
    return call("math.gelu_tanh" if node.get("approximate") == "tanh" else "math.gelu", node.use(0))


def swish(node: Node) -> str:
    need(node.get("alpha", 1) == 1, "swish with another slope")
    return call("math.silu", node.use(0))


def reshape(node: Node) -> str:
    keeps = not node.get("allowzero")
    sizes = [node.array(0).shape[i] if keeps and n == 0 else n for i, n in enumerate(node.array(1))]
    return call("tensor.reshape", node.use(0), shape=sizes)


def over_image(op: str) -> Translate:
    def translate(node: Node) -> str:
        x = node.array(0)
        return call(op, node.use(x.reshape(*x.shape[:2], 1, -1)), kernel=[1, x[0, 0].size])

    return translate


def flex_attention(node: Node) -> str:
    need(not {"score_mod", "prob_mod"} & set(node.attributes), "attention that takes a function")
    return call("nn.flash_attention", *node.all(), scale=node.get("scale"))


def rotary_embedding(node: Node) -> str:
    """The data's tables are random numbers, and `nn.rope` turns by angles."""
    raise unittest.SkipTest("heddle has no rope from tables that are not of cosines and sines")


def attention(node: Node) -> str:
    def heads(index: int, count: str) -> Given:
        x = node.array(index)
        return x if x.ndim == 4 else x.reshape(*x.shape[:2], node.get(count), -1).swapaxes(1, 2)

    q, k, v = heads(0, "q_num_heads"), heads(1, "kv_num_heads"), heads(2, "kv_num_heads")
    mask, lengths = node.array(3), node.array(6)
    causal = (
        "none" if not node.get("is_causal") else "top_left" if lengths is None else "bottom_right"
    )
    if node.array(4) is not None:
        need(causal == "none" or q.shape[2] == k.shape[2], "causal offset between the two corners")
        causal = causal.replace("top_left", "bottom_right")
        k, v = np.concatenate([node.array(4), k], 2), np.concatenate([node.array(5), v], 2)
    left, right = node.get("left_window_size", -1), node.get("right_window_size", -1)
    need(causal != "none" or max(left, right) < 0, "window that is not causal")
    if mask is not None and mask.shape[-1] < k.shape[2]:
        hidden = np.full(
            (*mask.shape[:-1], k.shape[2] - mask.shape[-1]),
            mask.dtype != bool and -np.inf,
            mask.dtype,
        )
        mask = np.concatenate([mask, hidden], -1)
    y = call(
        "nn.flash_attention",
        node.use(q),
        node.use(k),
        node.use(v),
        mask=None if mask is None else node.use(mask),
        kv_len=None if lengths is None else node.use(lengths),
        causal=causal,
        scale=node.get("scale"),
        softcap=node.get("softcap"),
        window=left + 1,
    )
    return y if node.array(0).ndim == 4 else call("tensor.transpose", y, order=[0, 2, 1, 3])


def ragged(node: Node, state: NDArray[Any], length: int) -> list[str]:
    """The state, its slots, and where each sequence starts."""
    return [
        node.use(state, True),
        node.use(np.arange(len(state))),
        node.use(np.arange(len(state) + 1) * length),
    ]


def linear_attention(node: Node) -> str:
    need(
        node.get("update_rule", "gated_delta").endswith("delta"),
        "linear attention without the delta rule",
    )
    heads = node.get("kv_num_heads")
    need(node.get("q_num_heads") == heads, "delta rule with more heads of queries than of keys")
    groups = node.get("v_num_heads") or heads
    batch, length, _ = node.array(0).shape
    q, k, v = (
        node.array(i).reshape(batch * length, n, node.array(i).shape[2] // n)
        for i, n in enumerate([heads, heads, groups])
    )
    g, beta = (
        np.zeros((batch * length, 1), q.dtype)
        if x is None
        else x.reshape(batch * length, x.shape[2])
        for x in (node.array(4), node.array(5))
    )
    need(g.shape[1] <= groups, "decay for each key channel")
    state = (
        np.zeros((batch, groups, k.shape[2], v.shape[2]))
        if node.array(3) is None
        else node.array(3)
    )
    operands = [
        node.use(x) for x in (q, k, v, *(np.broadcast_to(x, v.shape[:2]) for x in (g, beta)))
    ]
    return call(
        "nn.gated_delta_rule",
        *operands,
        *ragged(node, state.astype(np.float32), length),
        scale=node.get("scale") or None,
    )


def causal_conv(node: Node) -> str:
    need(node.get("dilation", 1) == 1, "dilated causal convolution")
    x, w = node.array(0), node.array(1)
    state = (
        np.zeros((*x.shape[:2], w.shape[2] - 1), x.dtype)
        if node.array(3) is None
        else node.array(3)
    )
    y = call(
        "nn.causal_conv1d",
        node.use(x.swapaxes(1, 2).reshape(-1, x.shape[1])),
        node.use(w),
        *ragged(node, state, x.shape[2]),
        bias=None if node.array(2) is None else node.use(2),
        activation=node.get("activation", "none").replace("swish", "silu"),
    )
    return call(
        "tensor.transpose",
        call("tensor.reshape", y, shape=[len(x), x.shape[2], -1]),
        order=[0, 2, 1],
    )


def power(node: Node) -> str:
    """ONNX lets the two differ in type, and gives the first's."""
    if node.array(0).dtype == node.array(1).dtype:
        return plain("math.pow")(node)
    return call("math.pow", *(node.use(node.array(i).astype(np.float32)) for i in (0, 1)))


SAME_NAMES = """Abs Add Ceil Cos Div Equal Erf Exp Floor Greater Less Log Mul Neg Relu Round Sigmoid
    Sign Sin Softplus Sqrt Sub Tanh Where"""
OPS: dict[str, Translate] = {name: plain(f"math.{name.lower()}") for name in SAME_NAMES.split()} | {
    "And": plain("math.logical_and"),
    "Or": plain("math.logical_or"),
    "Not": plain("math.logical_not"),
    "GreaterOrEqual": plain("math.greater_equal"),
    "LessOrEqual": plain("math.less_equal"),
    "Xor": plain("math.not_equal"),
    "BitwiseAnd": plain("math.bitwise_and"),
    "BitwiseOr": plain("math.bitwise_or"),
    "BitwiseXor": plain("math.bitwise_xor"),
    "BitShift": lambda n: call(f"math.shift_{n.get('direction').lower()}", *n.all()),
    "Swish": swish,
    "Gelu": gelu,
    "SwiGLU": lambda n: call("math.mul", swish(n), n.use(1)),
    "GeGLU": lambda n: call("math.mul", gelu(n), n.use(1)),
    "Pow": power,
    "Max": folded("math.max"),
    "Min": folded("math.min"),
    "Clip": lambda n: call("math.clamp", n.use(0), min=n.array(1), max=n.array(2)),
    "ReduceMax": reduced("math.reduce_max"),
    "ReduceMin": reduced("math.reduce_min"),
    "ReduceSum": reduced("math.sum"),
    "ReduceProd": reduced("math.prod"),
    "ReduceMean": reduced("math.mean"),
    "ReduceLogSumExp": reduced("math.logsumexp"),
    "ArgMax": argmax,
    "CumSum": scan("math.cumsum"),
    "CumProd": scan("math.cumprod"),
    "TopK": top_k,
    "Softmax": along("nn.softmax", -1),
    "Gather": along("tensor.gather", 0),
    "GatherElements": along("tensor.gather_elements", 0),
    "ScatterElements": scatter,
    "Concat": along("tensor.concat", 0),
    "Range": lambda n: call("tensor.arange", n.use(0), length=len(n.expected), step=n.array(2)),
    "Expand": lambda n: call("tensor.broadcast", n.use(0), shape=n.array(1)),
    "Pad": pad,
    "Slice": sliced,
    "Transpose": lambda n: call(
        "tensor.transpose", n.use(0), order=n.get("perm", [*range(n.array(0).ndim)][::-1])
    ),
    "MaxPool": windowed("nn.max_pool2d"),
    "AveragePool": windowed("nn.avg_pool2d"),
    "Conv": windowed("nn.conv2d"),
    "GroupNormalization": lambda n: call(
        "nn.group_norm", *n.all(), groups=n.get("num_groups"), eps=n.get("epsilon")
    ),
    "LayerNormalization": normalised("nn.layer_norm"),
    "RMSNormalization": normalised("nn.rms_norm"),
    "InstanceNormalization": lambda n: call(
        "nn.group_norm", *n.all(), groups=len(n.array(1)), eps=n.get("epsilon")
    ),
    "GlobalMaxPool": over_image("nn.max_pool2d"),
    "GlobalAveragePool": over_image("nn.avg_pool2d"),
    "Reshape": reshape,
    "Scatter": scatter,
    "Tile": lambda n: call(
        "tensor.pad", n.use(0), after=(n.array(1) - 1) * n.array(0).shape, mode="wrap"
    ),
    "MatMul": matmul,
    "Gemm": gemm,
    "GroupedMatMul": grouped_matmul,
    "RotaryEmbedding": rotary_embedding,
    "FlexAttention": flex_attention,
    "Attention": attention,
    "LinearAttention": linear_attention,
    "CausalConvWithState": causal_conv,
}
