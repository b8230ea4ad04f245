"""Pinwheel-shaped convolution (Yang et al., arXiv:2412.16986)."""

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmdefect.models.layers.conv import ConvBN


@MODELS.register_module()
class PConv(nn.Module):
    """Convolve four asymmetrically padded copies with strip kernels, and merge the results.

    Opposite directions share one layer, which is what the paper's parameter counts imply.

    Args:
        in_channels: Channels of the input.
        out_channels: A multiple of 4; by default `in_channels`.
        stride: 2 halves the resolution; 1 keeps it, as a backbone plugin must.
    """

    def __init__(self, in_channels: int, out_channels: int | None = None, stride: int = 2) -> None:
        super().__init__()
        out_channels = out_channels or in_channels
        if out_channels % 4:
            raise ValueError(f'PConv needs out_channels divisible by 4, got {out_channels}')
        self.horizontal = ConvBN(in_channels, out_channels // 4, (1, 3), stride, padding=0)
        self.vertical = ConvBN(in_channels, out_channels // 4, (3, 1), stride, padding=0)
        self.merge = ConvBN(out_channels, out_channels, 2, padding=0)

    def forward(self, x: Tensor) -> Tensor:
        branches = [  # 4 x (B, C / 4, H / stride + 1, W / stride + 1)
            self.horizontal(F.pad(x, (3, 0, 1, 0))),
            self.horizontal(F.pad(x, (0, 3, 0, 1))),
            self.vertical(F.pad(x, (0, 1, 3, 0))),
            self.vertical(F.pad(x, (1, 0, 0, 3))),
        ]
        return self.merge(torch.cat(branches, 1))  # (B, C, H / stride, W / stride)
