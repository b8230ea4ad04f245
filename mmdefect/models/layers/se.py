"""Squeeze-and-excitation (Hu et al., arXiv:1709.01507)."""

from mmyolo.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class SE(nn.Module):
    """Scale each channel by a gate computed from the whole map's mean.

    Args:
        in_channels: Channels of both input and output.
        reduction: Ratio of `in_channels` to the hidden layer's channels.
    """

    def __init__(self, in_channels: int, reduction: int = 16) -> None:
        super().__init__()
        hidden_channels = max(in_channels // reduction, 1)
        self.squeeze = nn.Conv2d(in_channels, hidden_channels, 1, bias=False)
        self.excite = nn.Conv2d(hidden_channels, in_channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        mean = x.mean((2, 3), keepdim=True)  # (B, C, 1, 1)
        return x * self.excite(self.squeeze(mean).relu()).sigmoid()
