"""The backbone of mmdefect's own detector."""

from collections.abc import Sequence

from mmengine.model import BaseModule
from mmyolo.registry import MODELS
from torch import Tensor, nn

from mmdefect.models.layers.relu import ConvReLU, ReLUResidual


@MODELS.register_module()
class SteelBackbone(BaseModule):
    """A narrow ResNet that goes to stride 4 in one step; returns strides 8, 16 and 32.

    Args:
        channels: Channels at strides 4, 8, 16 and 32.
        num_blocks: Residual blocks at each of them.
    """

    def __init__(
        self, channels: Sequence[int], num_blocks: Sequence[int], init_cfg: dict | None = None
    ) -> None:
        super().__init__(init_cfg)
        self.stem = ConvReLU(3, channels[0], 6, stride=4, padding=1)
        inputs = (channels[0], *channels[:-1])
        self.stages = nn.ModuleList(
            nn.Sequential(
                ConvReLU(in_channels, out_channels, 3, stride),
                *(ReLUResidual(out_channels) for _ in range(count)),
            )
            for in_channels, out_channels, count, stride in zip(
                inputs, channels, num_blocks, (1, 2, 2, 2), strict=True
            )
        )

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        maps = [self.stem(x)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return tuple(maps[-3:])
