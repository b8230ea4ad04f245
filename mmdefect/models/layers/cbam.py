"""Convolutional block attention (Woo et al., arXiv:1807.06521)."""

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class DenseCBAM(nn.Module):
    """Gate channels, then positions.

    The channel gate is one dense layer on the mean, as PSC-YOLO's parameter count implies; the
    original, which MMYOLO registers as `CBAM`, passes mean and maximum through a narrow network.
    """

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.channel_gate = nn.Conv2d(in_channels, in_channels, 1)
        self.spatial_gate = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.channel_gate(x.mean((2, 3), keepdim=True)).sigmoid()
        summary = torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)  # (B, 2, H, W)
        return x * self.spatial_gate(summary).sigmoid()
