"""Efficient local attention (Xu and Wan, arXiv:2403.01123)."""

from mmyolo.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class ELA(nn.Module):
    """Gate rows and columns by their means, through one shared layer.

    That layer is dense, as PSC-YOLO's parameter count implies; the original's is depthwise.

    Args:
        in_channels: A multiple of 16.
    """

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.Conv1d(in_channels, in_channels, 7, padding=3),
            nn.GroupNorm(16, in_channels),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = self.gate(x.mean(3)), self.gate(x.mean(2))  # (B, C, H), (B, C, W)
        return x * rows[..., None] * columns[:, :, None]
