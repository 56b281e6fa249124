"""What nn.MultiheadAttention and nn.TransformerEncoderLayer call in inference, in plainer ops."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..lowering import aten

KEY_PADDING = 1  # The kind of mask that is [B,T].


def attention(*arguments: Any) -> tuple[Tensor, Tensor | None]:
    query, key, value, _, heads, weight, bias, out_weight, out_bias, *rest = arguments
    defaults: list[Any] = [None, True, True, None]
    mask, needs_weights, averages, kind = rest + defaults[len(rest) :]
    parts = zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*it).unflatten(-1, (heads, -1)).transpose(1, 2) for it in parts)
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    if mask is not None:
        hidden = mask.bool()[:, None, None] if kind == KEY_PADDING else mask.bool()
        scores = scores.masked_fill(hidden, -math.inf)
    weights = scores.softmax(-1)
    y = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return y, (weights.mean(1) if averages else weights) if needs_weights else y.new_empty(0)


def encoder_layer(x: Tensor, *arguments: Any) -> Tensor:
    *heads, uses_gelu, norms_first, eps = arguments[:9]
    norms, up, down = (arguments[9:11], arguments[11:13]), arguments[13:15], arguments[15:17]
    mask, kind = (*arguments[17:], None, None)[:2]
    activation = functional.gelu if uses_gelu else torch.relu

    def attend(h: Tensor) -> Tensor:
        return attention(h, h, h, *heads, mask, False, False, kind)[0]

    def feed_forward(h: Tensor) -> Tensor:
        return functional.linear(activation(functional.linear(h, *up)), *down)

    for block, norm in zip((attend, feed_forward), norms, strict=True):
        if norms_first:
            x = x + block(functional.layer_norm(x, x.shape[-1:], *norm, eps))
        else:
            x = functional.layer_norm(x + block(x), x.shape[-1:], *norm, eps)
    return x


FUSED_LAYERS = {
    aten._native_multi_head_attention.default: attention,
    aten._transformer_encoder_layer_fwd.default: encoder_layer,
}
