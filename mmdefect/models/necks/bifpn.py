"""S-C-B-YOLO's neck: YOLOv5's with weighted sums (Tan et al., EfficientDet, arXiv:1911.09070)."""

from collections.abc import Sequence
from functools import partial

import torch
from mmcv.cnn import ConvModule
from mmdet.models.layers import CSPLayer
from mmengine.model import BaseModule
from mmyolo.models.utils import make_divisible, make_round
from mmyolo.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmdefect.models.feature_maps import expand_to_levels, require_channels
from mmdefect.models.layers.conv import ACT_CFG, NORM_CFG


class WeightedFusion(nn.Module):
    """A learned, normalized sum of equally shaped maps, then SiLU and a 1x1 convolution."""

    def __init__(self, channels: int, num_inputs: int, literal: bool = False) -> None:
        super().__init__()
        self.literal = literal
        # MMYOLO's optimizer collects only parameters named `weight` or `bias`.
        self.weight = nn.Parameter(torch.ones(num_inputs))
        self.conv = None if literal else nn.Conv2d(channels, channels, 1)

    def forward(self, *maps: Tensor) -> Tensor:
        weights = self.weight if self.literal else self.weight.relu()
        fractions = weights / (weights.sum() + 1e-4)  # (inputs,)
        first, *others = (fraction * x for fraction, x in zip(fractions, maps, strict=True))
        fused = sum(others, first)
        return fused if self.conv is None else self.conv(F.silu(fused))


@MODELS.register_module()
class BiFPN(BaseModule):
    """One bidirectional pass over three levels, with a skip from input to output at the middle.

    It takes the arguments of `YOLOv5PAFPN`, so a YOLOv5 config needs only its `type` changed.

    Args:
        in_channels: Base channel counts at strides 8, 16 and 32.
        out_channels: Base output channel counts, or one for all levels; by default `in_channels`.
        deepen_factor: Multiplies `num_csp_blocks`.
        widen_factor: Multiplies every channel count.
        num_csp_blocks: Base residual count of each C3.
        literal: Fuse as in Eq. 4 of S-C-B-YOLO: unconstrained weights, and no SiLU or convolution.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: Sequence[int] | int | None = None,
        deepen_factor: float = 1.0,
        widen_factor: float = 1.0,
        num_csp_blocks: int = 1,
        norm_cfg: dict | None = None,
        act_cfg: dict | None = None,
        init_cfg: dict | None = None,
        literal: bool = False,
    ) -> None:
        super().__init__(init_cfg)
        out_channels = expand_to_levels(out_channels or in_channels, 3)
        if len(in_channels) != 3 or len(out_channels) != 3:
            raise ValueError(f'BiFPN needs three levels, got {in_channels} to {out_channels}')
        c3, c4, c5 = (make_divisible(channels, widen_factor) for channels in in_channels)
        self.in_channels = c3, c4, c5
        p3, p4, p5 = (make_divisible(channels, widen_factor) for channels in out_channels)
        layer_cfg = dict(norm_cfg=norm_cfg or NORM_CFG, act_cfg=act_cfg or ACT_CFG)
        num_blocks = make_round(num_csp_blocks, deepen_factor)
        csp = partial(CSPLayer, num_blocks=num_blocks, add_identity=False, **layer_cfg)
        downsample = partial(ConvModule, kernel_size=3, stride=2, padding=1, **layer_cfg)
        fuse = partial(WeightedFusion, literal=literal)

        self.reduce5 = ConvModule(c5, c4, 1, **layer_cfg)
        self.fuse_down4, self.top_down4 = fuse(c4, 2), csp(c4, c4)
        self.reduce4 = ConvModule(c4, c3, 1, **layer_cfg)
        self.fuse_down3, self.top_down3 = fuse(c3, 2), csp(c3, p3)
        self.downsample3 = downsample(p3, c4)
        self.fuse_up4, self.bottom_up4 = fuse(c4, 3), csp(c4, p4)
        self.downsample4 = downsample(p4, c4)
        self.fuse_up5, self.bottom_up5 = fuse(c4, 2), csp(c4, p5)

    def init_weights(self) -> None:
        if self.init_cfg:
            super().init_weights()
            return
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.reset_parameters()  # from MMCV's initialization to PyTorch's

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        require_channels(self, inputs, self.in_channels)
        c3, c4, c5 = inputs  # strides 8, 16, 32
        upsample = partial(F.interpolate, scale_factor=2.0)
        top = self.reduce5(c5)
        middle = self.top_down4(self.fuse_down4(upsample(top), c4))
        p3 = self.top_down3(self.fuse_down3(upsample(self.reduce4(middle)), c3))
        p4 = self.bottom_up4(self.fuse_up4(self.downsample3(p3), middle, c4))
        p5 = self.bottom_up5(self.fuse_up5(self.downsample4(p4), top))
        return p3, p4, p5
