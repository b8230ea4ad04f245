"""The convolution unit that the other blocks are made of."""

from mmyolo.registry import MODELS
from torch import Tensor, nn

from mmdefect.models.layers.activation import pack_gradient

NORM_CFG = dict(type='BN', momentum=0.03, eps=0.001)
ACT_CFG = dict(type='mmyolo.PackedSiLU')


class ConvBN(nn.Module):
    """A bias-free convolution, batch norm and SiLU.

    Unlike MMCV's `ConvModule` it keeps PyTorch's default initialization, as the YOLO models do.

    Args:
        padding: By default half the kernel.
        activate: False leaves out the SiLU.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int] = 1,
        stride: int = 1,
        padding: int | None = None,
        groups: int = 1,
        activate: bool = True,
    ) -> None:
        super().__init__()
        kernel = (kernel_size, kernel_size) if isinstance(kernel_size, int) else kernel_size
        margin = (kernel[0] // 2, kernel[1] // 2) if padding is None else padding
        self.conv = nn.Conv2d(
            in_channels, out_channels, kernel, stride, margin, groups=groups, bias=False
        )
        self.bn = nn.BatchNorm2d(out_channels, eps=0.001, momentum=0.03)
        self.activate: nn.Module = nn.SiLU() if activate else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return pack_gradient(self.activate(self.bn(self.conv(x))))


def build_downsample(cfg: dict | None, in_channels: int, out_channels: int) -> nn.Module:
    """Halve the resolution with the block in `cfg`, or else a strided 3x3 convolution."""
    if cfg is None:
        return ConvBN(in_channels, out_channels, 3, stride=2)
    return MODELS.build(dict(cfg, in_channels=in_channels, out_channels=out_channels))


def feed_forward(channels: int) -> nn.Sequential:
    """The position-wise network that follows attention in C2PSA and PST."""
    return nn.Sequential(
        ConvBN(channels, 2 * channels), ConvBN(2 * channels, channels, activate=False)
    )
