"""Efficient multi-scale attention (Ouyang et al., arXiv:2305.13563)."""

from mmyolo.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class EMA(nn.Module):
    """Gate positions within groups of channels, by two branches that weigh each other's channels.

    Args:
        groups: 8 is what PSC-YOLO's parameter count implies; the original has 32.
    """

    def __init__(self, in_channels: int, groups: int = 8) -> None:
        super().__init__()
        if in_channels % groups:
            raise ValueError(f'EMA needs in_channels divisible by {groups}, got {in_channels}')
        self.group_channels = in_channels // groups
        self.axis_gate = nn.Conv2d(self.group_channels, self.group_channels, 1)
        self.norm = nn.GroupNorm(self.group_channels, self.group_channels)
        self.local = nn.Conv2d(self.group_channels, self.group_channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        z = x.reshape(-1, self.group_channels, *x.shape[2:])  # (B * groups, C / groups, H, W)
        rows, columns = (self.axis_gate(z.mean(axis, keepdim=True)).sigmoid() for axis in (3, 2))
        axial, local = self.norm(z * rows * columns), self.local(z)
        axial_weights, local_weights = (
            branch.mean((2, 3), keepdim=True).softmax(1) for branch in (axial, local)
        )
        gate = (axial_weights * local + local_weights * axial).sum(1, keepdim=True)
        return (z * gate.sigmoid()).reshape(x.shape)
