"""The neck of mmdefect's own detector."""

from collections.abc import Sequence

from mmengine.model import BaseModule
from mmyolo.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmdefect.models.feature_maps import require_channels
from mmdefect.models.layers.conv import ConvBN
from mmdefect.models.layers.relu import ConvReLU, ReLUResidual


class TopDownSum(nn.Module):
    """Add a coarser map to a lateral one, each brought to `channels` at its own resolution."""

    def __init__(self, lateral_channels: int, coarse_channels: int, channels: int) -> None:
        super().__init__()
        self.lateral = ConvBN(lateral_channels, channels, activate=False)
        self.coarse = ConvBN(coarse_channels, channels, activate=False)

    def forward(self, lateral: Tensor, coarse: Tensor) -> Tensor:
        enlarged = F.interpolate(self.coarse(coarse), scale_factor=2.0)
        return (self.lateral(lateral) + enlarged).relu_()


@MODELS.register_module()
class SteelNeck(BaseModule):
    """One top-down pass (Lin et al., arXiv:1612.03144).

    Args:
        in_channels, out_channels: Channels at strides 8, 16 and 32.
    """

    def __init__(
        self, in_channels: Sequence[int], out_channels: Sequence[int], init_cfg: dict | None = None
    ) -> None:
        super().__init__(init_cfg)
        self.in_channels = in_channels
        (c3, c4, c5), (p3, p4, p5) = in_channels, out_channels
        self.mix5 = nn.Sequential(ConvReLU(c5, p5), ReLUResidual(p5))
        self.join4, self.mix4 = TopDownSum(c4, p5, p4), ReLUResidual(p4)
        self.join3, self.mix3 = TopDownSum(c3, p4, p3), ConvReLU(p3, p3, 3)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        require_channels(self, inputs, self.in_channels)
        c3, c4, c5 = inputs  # strides 8, 16, 32
        p5 = self.mix5(c5)
        p4 = self.mix4(self.join4(c4, p5))
        return self.mix3(self.join3(c3, p4)), p4, p5
