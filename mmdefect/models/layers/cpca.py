"""Channel prior convolutional attention (Huang et al., arXiv:2306.05196)."""

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

STRIP_LENGTHS = (7, 11, 21)


class StripPair(nn.Module):
    """A depthwise 1 x `length` convolution, then a `length` x 1 one.

    Both run as vertical kernels on padded input: for any other long depthwise kernel, oneDNN's
    backward pass is about four times slower.
    """

    def __init__(self, channels: int, length: int) -> None:
        super().__init__()
        self.margin = (0, 0, length // 2, length // 2)
        self.across = nn.Conv2d(channels, channels, (length, 1), groups=channels)
        self.down = nn.Conv2d(channels, channels, (length, 1), groups=channels)

    def forward(self, x: Tensor) -> Tensor:
        for conv in (self.across, self.down):  # (B, C, W, H), then (B, C, H, W)
            x = x.transpose(2, 3).contiguous(memory_format=torch.channels_last)
            x = conv(F.pad(x, self.margin))
        return x


def build_channel_mlp(channels: int, reduction: int) -> nn.Sequential:
    hidden_channels = max(channels // reduction, 1)
    return nn.Sequential(
        nn.Conv2d(channels, hidden_channels, 1), nn.ReLU(), nn.Conv2d(hidden_channels, channels, 1)
    )


@MODELS.register_module()
class CPCA(nn.Module):
    """Gate channels by pooled context, then positions by strip convolutions.

    This is the module authors' form, whose size matches PSC-YOLO's tables. The paper's own
    equations are `LiteralCPCA`.

    Args:
        in_channels: Channels of both input and output.
        reduction: Ratio of `in_channels` to the channel gate's hidden channels.
    """

    def __init__(self, in_channels: int, reduction: int = 4) -> None:
        super().__init__()
        self.mix = nn.Conv2d(in_channels, in_channels, 1)  # one layer, applied three times
        self.channel_gate = build_channel_mlp(in_channels, reduction).append(nn.Sigmoid())
        self.local = nn.Conv2d(in_channels, in_channels, 5, padding=2, groups=in_channels)
        self.strips = nn.ModuleList(StripPair(in_channels, length) for length in STRIP_LENGTHS)

    def forward(self, x: Tensor) -> Tensor:
        x = F.gelu(self.mix(x))
        mean, peak = x.mean((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)  # (B, C, 1, 1)
        x = x * (self.channel_gate(mean) + self.channel_gate(peak))
        local = self.local(x)
        spatial = sum((strip(local) for strip in self.strips), local)
        return self.mix(self.mix(spatial) * x)


@MODELS.register_module()
class LiteralCPCA(nn.Module):
    """CPCA as in Eq. 6 to 9 of PSC-YOLO (doi:10.3390/sym17122085), with `CPCA`'s arguments."""

    def __init__(self, in_channels: int, reduction: int = 4) -> None:
        super().__init__()
        self.mlp = build_channel_mlp(in_channels, reduction)
        self.strips = nn.ModuleList(StripPair(in_channels, length) for length in STRIP_LENGTHS)
        self.merge = nn.Conv2d(len(STRIP_LENGTHS) * in_channels, in_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        mean, peak = x.mean((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)  # (B, C, 1, 1)
        x = x * (self.mlp(mean) + self.mlp(peak)).sigmoid()  # Eq. 6 and 7
        branches = torch.cat([strip(x) for strip in self.strips], 1)  # (B, 3 * C, H, W)
        return x * self.merge(branches).sigmoid()  # Eq. 8 and 9
