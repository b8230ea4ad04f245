"""YOLO11's self-attention block (as in PSC-YOLO, doi:10.3390/sym17122085)."""

import torch
from torch import Tensor, nn

from mmdefect.models.layers.attention import compute_attention, to_heads, to_map
from mmdefect.models.layers.conv import ConvBN, feed_forward

KEY_CHANNELS = 32
VALUE_CHANNELS = 64


class SelfAttentionBlock(nn.Module):
    """Self-attention with a depthwise position term, then a feed-forward network."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.num_heads = channels // VALUE_CHANNELS
        self.qkv = ConvBN(channels, 2 * channels, activate=False)
        self.position = ConvBN(channels, channels, 3, groups=channels, activate=False)
        self.project = ConvBN(channels, channels, activate=False)
        self.feed_forward = feed_forward(channels)

    def forward(self, x: Tensor) -> Tensor:
        qkv = to_heads(self.qkv(x), self.num_heads)  # (B, heads, HW, 128)
        query, key, value = qkv.split([KEY_CHANNELS, KEY_CHANNELS, VALUE_CHANNELS], -1)
        attended = to_map(compute_attention(query, key, value), x)  # (B, C, H, W)
        x = x + self.project(attended + self.position(to_map(value, x)))
        return x + self.feed_forward(x)


class C2PSA(nn.Module):
    """Apply self-attention to half of the channels."""

    def __init__(self, channels: int, num_blocks: int) -> None:
        super().__init__()
        self.split = ConvBN(channels, channels)
        self.blocks = nn.Sequential(*(SelfAttentionBlock(channels // 2) for _ in range(num_blocks)))
        self.merge = ConvBN(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        bypass, attended = self.split(x).chunk(2, 1)  # 2 x (B, C / 2, H, W)
        return self.merge(torch.cat([bypass, self.blocks(attended)], 1))
