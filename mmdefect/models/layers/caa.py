"""Context anchor attention (Cai et al., PKINet, arXiv:2403.06258)."""

from mmyolo.registry import MODELS
from torch import Tensor, nn

from mmdefect.models.layers.conv import ConvBN
from mmdefect.models.layers.cpca import StripPair


@MODELS.register_module()
class CAA(nn.Module):
    """Gate each value by its pooled surroundings, widened by strip convolutions."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.AvgPool2d(7, stride=1, padding=3),
            ConvBN(in_channels, in_channels),
            StripPair(in_channels, 11),
            ConvBN(in_channels, in_channels),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x)
