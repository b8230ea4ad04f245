"""Cross-stage partial blocks: C3, and YOLO11's C3k2 (Wang et al., arXiv:1911.11929)."""

import torch
from torch import Tensor, nn

from mmdefect.models.layers.conv import ConvBN


class Residual(nn.Module):
    """Two 3x3 convolutions and a shortcut."""

    def __init__(self, channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.reduce = ConvBN(channels, hidden_channels, 3)
        self.expand = ConvBN(hidden_channels, channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.expand(self.reduce(x))


class C3(nn.Module):
    """Send half of `out_channels` through `body` and half around it, then merge them."""

    def __init__(self, in_channels: int, out_channels: int, body: nn.Module) -> None:
        super().__init__()
        half = out_channels // 2
        self.main = ConvBN(in_channels, half)
        self.body = body
        self.side = ConvBN(in_channels, half)
        self.merge = ConvBN(2 * half, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.body(self.main(x)), self.side(x)], 1))


class C3k2(nn.Module):
    """Split the channels, chain units on one half, and merge every intermediate result.

    Args:
        nested: Each unit is a C3 of two residuals (C3k) instead of one narrow residual.
        expansion: A unit's channels as a fraction of `out_channels`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_blocks: int,
        nested: bool,
        expansion: float = 0.5,
    ) -> None:
        super().__init__()
        unit_channels = int(out_channels * expansion)
        half = unit_channels // 2
        self.split = ConvBN(in_channels, 2 * unit_channels)
        self.units = nn.ModuleList(
            C3(
                unit_channels,
                unit_channels,
                nn.Sequential(Residual(half, half), Residual(half, half)),
            )
            if nested
            else Residual(unit_channels, half)
            for _ in range(num_blocks)
        )
        self.merge = ConvBN((2 + num_blocks) * unit_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.split(x).chunk(2, 1))  # 2 x (B, width, H, W)
        for unit in self.units:
            parts.append(unit(parts[-1]))
        return self.merge(torch.cat(parts, 1))
