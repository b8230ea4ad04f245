"""Blocks of dense convolutions and ReLU, which a CPU trains fastest and INT8 fuses whole."""

from typing import Any

from torch import Tensor, nn

from mmdefect.models.layers.conv import ConvBN

BRANCH_GAIN = 0.2  # a new block starts close to the identity


class ConvReLU(ConvBN):
    """`ConvBN` with ReLU for SiLU."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.activate = nn.ReLU(inplace=True)


class ReLUResidual(nn.Module):
    """ResNet's basic block (He et al., arXiv:1512.03385)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = ConvReLU(channels, channels, 3)
        self.second = ConvBN(channels, channels, 3, activate=False)
        nn.init.constant_(self.second.bn.weight, BRANCH_GAIN)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.second(self.first(x))).relu_()
