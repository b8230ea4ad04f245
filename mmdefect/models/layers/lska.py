"""Large separable kernel attention (Lau et al., arXiv:2309.01439)."""

from mmyolo.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class LSKA(nn.Module):
    """Multiply by a 7x7 receptive field of four depthwise strips, the last two dilated."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        strips = [
            nn.Conv2d(
                in_channels,
                in_channels,
                kernel,
                padding=(kernel[0] // 2 * dilation, kernel[1] // 2 * dilation),
                dilation=dilation,
                groups=in_channels,
            )
            for dilation in (1, 2)
            for kernel in ((1, 3), (3, 1))
        ]
        self.gate = nn.Sequential(*strips, nn.Conv2d(in_channels, in_channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x)
