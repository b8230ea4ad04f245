"""Pyramid sparse transformer (Hu et al., arXiv:2505.12772)."""

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmdefect.models.layers.attention import compute_attention, to_heads, to_map
from mmdefect.models.layers.conv import ConvBN, feed_forward

HEAD_CHANNELS = 32


class CrossScaleBlock(nn.Module):
    """Every fine cell attends to the coarse map and, optionally, to a few fine cells."""

    def __init__(self, channels: int, topk: int) -> None:
        super().__init__()
        self.num_heads = channels // HEAD_CHANNELS
        self.topk = topk
        self.query = ConvBN(channels, channels, activate=False)
        self.key_value = ConvBN(channels, 2 * channels, activate=False)
        self.position = ConvBN(channels, channels, 7, groups=channels, activate=False)
        self.project = ConvBN(channels, channels, activate=False)
        self.feed_forward = feed_forward(channels)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.trunc_normal_(module.weight, std=0.02)
        # A zero gate averages both branches when `topk` is first switched on after training.
        self.gate = nn.Linear(2 * HEAD_CHANNELS, HEAD_CHANNELS).requires_grad_(topk > 0)
        nn.init.zeros_(self.gate.weight)
        nn.init.zeros_(self.gate.bias)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        query = to_heads(self.query(fine), self.num_heads)  # (B, heads, HW, 32)
        key, value = to_heads(self.key_value(coarse), self.num_heads).chunk(2, -1)
        attended = compute_attention(query, key, value)  # (B, heads, HW, 32)
        if 0 < self.topk <= key.shape[2]:
            detail = self.compute_fine_attention(query, key, fine)
            fraction = self.gate(torch.cat([attended, detail], -1)).sigmoid()
            attended = fraction * detail + (1 - fraction) * attended
        position = F.interpolate(
            self.position(to_map(value, coarse)), fine.shape[2:], mode='bilinear'
        )
        fine = fine + self.project(to_map(attended, fine) + position)
        return fine + self.feed_forward(fine)

    def compute_fine_attention(self, query: Tensor, coarse_key: Tensor, fine: Tensor) -> Tensor:
        """Attend to the 2x2 fine cells under each head's `topk` most similar coarse cells."""
        width = fine.shape[3]
        # Similarity is linear in the query, so its mean needs no HW x hw matrix.
        similarity = (query.mean(2, keepdim=True) * coarse_key).sum(-1)  # (B, heads, hw)
        top_cells = similarity.topk(self.topk).indices  # (B, heads, k)
        corner = 2 * (top_cells // (width // 2)) * width + 2 * (top_cells % (width // 2))
        cells = torch.cat([corner, corner + 1, corner + width, corner + width + 1], -1)
        tokens = to_heads(self.key_value(fine), self.num_heads)  # (B, heads, HW, 64)
        tokens = tokens.gather(2, cells[..., None].expand(-1, -1, -1, 2 * HEAD_CHANNELS))
        key, value = tokens.chunk(2, -1)  # 2 x (B, heads, 4k, 32)
        return compute_attention(query, key, value)


@MODELS.register_module()
class PST(nn.Module):
    """Fuse a feature map with one of half its resolution by cross-attention.

    Cells are picked without the authors' Gumbel noise, so that output is repeatable.

    Args:
        in_channels: Channels of the fine map.
        coarse_channels: Channels of the coarse map.
        out_channels: A multiple of 64.
        num_blocks: Attention blocks in a row.
        topk: Coarse cells that the fine branch revisits; 0 switches that branch off.
    """

    def __init__(
        self,
        in_channels: int,
        coarse_channels: int,
        out_channels: int,
        num_blocks: int = 1,
        topk: int = 0,
    ) -> None:
        super().__init__()
        if out_channels % (2 * HEAD_CHANNELS):
            raise ValueError(f'PST needs out_channels divisible by 64, got {out_channels}')
        if topk < 0:
            raise ValueError(f'PST needs topk >= 0, got {topk}')
        half = out_channels // 2
        self.reduce_fine = ConvBN(in_channels, half)
        self.reduce_coarse = ConvBN(coarse_channels, half)
        self.blocks = nn.ModuleList(CrossScaleBlock(half, topk) for _ in range(num_blocks))
        self.merge = ConvBN((1 + num_blocks) * half, out_channels)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        parts = [self.reduce_fine(fine)]  # (B, C / 2, H, W)
        coarse = self.reduce_coarse(coarse)  # (B, C / 2, H / 2, W / 2)
        for block in self.blocks:
            parts.append(block(parts[-1], coarse))
        return self.merge(torch.cat(parts, 1))
