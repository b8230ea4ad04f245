"""The YOLO11 backbone."""

from typing import Any

from mmyolo.models.backbones import BaseBackbone
from mmyolo.models.layers import SPPFBottleneck
from mmyolo.registry import MODELS
from torch import nn

from mmdefect.models.layers.c2psa import C2PSA
from mmdefect.models.layers.conv import ACT_CFG, NORM_CFG, build_downsample
from mmdefect.models.layers.csp import C3k2
from mmdefect.models.scales import get_scale

STEM_CHANNELS = 64
# Base channels in, out and after downsampling; whether units nest; their expansion.
STAGES = (
    (STEM_CHANNELS, 256, 128, False, 0.25),
    (256, 512, 256, False, 0.25),
    (512, 512, 512, True, 0.5),
    (512, 1024, 1024, True, 0.5),
)


@MODELS.register_module()
class YOLO11Backbone(BaseBackbone):
    """Four C3k2 stages, ending in SPPF and C2PSA; returns strides 8, 16 and 32.

    Args:
        scale: n, s, m, l or x.
        downsample_cfg: A block, such as PConv, to replace every strided convolution.
        **kwargs: `plugins`, `frozen_stages` and the rest, as in MMYOLO's backbones.
    """

    def __init__(self, scale: str = 'n', downsample_cfg: dict | None = None, **kwargs: Any) -> None:
        self.scale = get_scale(scale)
        self.downsample_cfg = downsample_cfg
        # Scaled channel counts, because plugins read theirs from this table without rounding.
        stages = [[*map(self.scale.scale_channels, stage[:3]), *stage[3:]] for stage in STAGES]
        super().__init__(stages, **kwargs)

    def build_stem_layer(self) -> nn.Module:
        out_channels = self.scale.scale_channels(STEM_CHANNELS)
        return build_downsample(self.downsample_cfg, self.input_channels, out_channels)

    def build_stage_layer(self, stage_idx: int, setting: list) -> list[nn.Module]:
        in_channels, out_channels, mid_channels, nested, expansion = setting
        num_blocks = self.scale.num_blocks
        nested = nested or self.scale.always_nested
        layers = [
            build_downsample(self.downsample_cfg, in_channels, mid_channels),
            C3k2(mid_channels, out_channels, num_blocks, nested, expansion),
        ]
        if stage_idx == len(STAGES) - 1:
            pool = SPPFBottleneck(out_channels, out_channels, 5, norm_cfg=NORM_CFG, act_cfg=ACT_CFG)
            for unit in (pool.conv1, pool.conv2):
                unit.conv.reset_parameters()  # from MMCV's initialization to PyTorch's
            layers += [pool, C2PSA(out_channels, num_blocks)]
        return layers
