"""Attention over feature maps. In channels-last layout, tokens and maps are views of each other."""

import torch
from torch import Tensor
from torch.nn import functional as F

MAX_EXPLICIT_SCORES = 2**28  # half a gigabyte in bfloat16


def compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """softmax(Q K' / sqrt(D)) V for (B, heads, tokens, D) tensors.

    The fused kernel is the fastest, except in bfloat16 on the CPU, where two plain matrix
    products take half its time for as long as their scores fit in memory.
    """
    is_cpu_bfloat16 = query.device.type == 'cpu' and query.dtype == torch.bfloat16
    if is_cpu_bfloat16 and query.shape[:3].numel() * key.shape[2] <= MAX_EXPLICIT_SCORES:
        return (query * query.shape[3] ** -0.5 @ key.mT).softmax(-1) @ value
    return F.scaled_dot_product_attention(query, key, value)


def to_heads(x: Tensor, num_heads: int) -> Tensor:
    """(B, heads * D, H, W) -> (B, heads, H * W, D)."""
    batch, channels = x.shape[:2]
    tokens = x.permute(0, 2, 3, 1).reshape(batch, -1, num_heads, channels // num_heads)
    return tokens.transpose(1, 2)


def to_map(tokens: Tensor, like: Tensor) -> Tensor:
    """(B, heads, H * W, D) -> (B, heads * D, H, W), with H and W taken from `like`."""
    batch, _, height, width = like.shape
    return tokens.transpose(1, 2).reshape(batch, height, width, -1).permute(0, 3, 1, 2)
