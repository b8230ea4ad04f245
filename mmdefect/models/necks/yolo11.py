"""The YOLO11 neck, with plugin points for PSC-YOLO's blocks."""

from collections.abc import Sequence
from functools import partial

import torch
from mmengine.model import BaseModule
from mmyolo.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmdefect.models.feature_maps import expand_to_levels, require_channels
from mmdefect.models.layers.conv import ConvBN, build_downsample
from mmdefect.models.layers.csp import C3k2
from mmdefect.models.scales import get_scale

# The backbone's maps and the neck's; level N has the stride 2 ** N.
BASE_CHANNELS = dict(C2=256, C3=512, C4=512, C5=1024, P2=128, P3=256, P4=512, P5=1024)


@MODELS.register_module()
class YOLO11Neck(BaseModule):
    """A top-down pass and a bottom-up pass over the backbone's maps C3 to C5, or C2 to C5.

    Args:
        scale: n, s, m, l or x.
        in_channels: Scaled channel counts of the inputs; by default those of YOLO11 at this scale.
        fusion_cfg: A block, such as PST, to replace the top-down C3k2 blocks at P4 and P3. It is
            called with the concatenated map and the backbone's next coarser one.
        downsample_cfg: A block, such as PConv, to replace the strided convolutions.
        attention_cfg: A block, such as CPCA, to follow each of `attention_levels`. Later levels
            are built from its output.
        out_levels: The maps to return: the neck's P3 to P5, or the backbone's C3 to C5. With P2,
            C2 is the first input, and both passes extend to stride 4.
        out_channels: Project the outputs to these channel counts, or to one for all levels, as
            MMDetection's heads require.
    """

    def __init__(
        self,
        scale: str = 'n',
        in_channels: Sequence[int] | None = None,
        fusion_cfg: dict | None = None,
        downsample_cfg: dict | None = None,
        attention_cfg: dict | None = None,
        attention_levels: Sequence[str] = ('P3', 'P4', 'P5'),
        out_levels: Sequence[str] = ('P3', 'P4', 'P5'),
        init_cfg: dict | None = None,
        out_channels: Sequence[int] | int | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.out_levels = tuple(out_levels)
        self.fuses_coarse = fusion_cfg is not None
        model_scale = get_scale(scale)
        channels = {x: model_scale.scale_channels(base) for x, base in BASE_CHANNELS.items()}
        if 'P2' not in out_levels:
            del channels['C2'], channels['P2']
        self.in_levels, neck_levels = ([x for x in channels if x[0] == kind] for kind in 'CP')
        if not set(out_levels) <= channels.keys():
            raise ValueError(
                f'out_levels must be among P2, {", ".join(channels)}; got {out_levels}'
            )
        if not set(attention_levels) <= set(neck_levels):
            raise ValueError(
                f'attention_levels must be among {neck_levels}, got {attention_levels}'
            )
        self.in_channels = in_channels or [channels[level] for level in self.in_levels]
        if len(self.in_channels) != len(self.in_levels):
            raise ValueError(f'in_channels must describe {self.in_levels}, got {in_channels}')
        channels.update(zip(self.in_levels, self.in_channels, strict=True))
        c3, c4, c5, p3, p4, p5 = (channels[x] for x in ('C3', 'C4', 'C5', 'P3', 'P4', 'P5'))
        csp = partial(C3k2, num_blocks=model_scale.num_blocks, nested=model_scale.always_nested)

        def build_top_down(fine: int, coarse: int, out: int) -> nn.Module:
            if fusion_cfg is None:
                return csp(fine, out)
            sizes = dict(in_channels=fine, coarse_channels=coarse, out_channels=out)
            return MODELS.build(dict(num_blocks=model_scale.num_blocks) | fusion_cfg | sizes)

        self.top_down4 = build_top_down(c5 + c4, c5, p4)
        self.top_down3 = build_top_down(p4 + c3, c4, p3)
        if p2 := channels.get('P2'):  # no `fusion_cfg`: attention is quadratic in the cell count
            self.top_down2 = csp(p3 + channels['C2'], p2)
            self.downsample2 = build_downsample(downsample_cfg, p2, p2)
            self.bottom_up3 = csp(p2 + p3, p3)
        self.downsample3 = build_downsample(downsample_cfg, p3, p3)
        self.bottom_up4 = csp(p3 + p4, p4)
        self.downsample4 = build_downsample(downsample_cfg, p4, p4)
        self.bottom_up5 = csp(p4 + c5, p5, nested=True)
        self.attention = nn.ModuleDict({level: nn.Identity() for level in neck_levels})
        for level in attention_levels if attention_cfg else ():
            self.attention[level] = MODELS.build(
                dict(attention_cfg or {}, in_channels=channels[level])
            )
        counts = expand_to_levels(out_channels or 0, len(out_levels))
        if len(counts) != len(out_levels):
            raise ValueError(f'out_channels must describe {out_levels}, got {out_channels}')
        self.projections = nn.ModuleList(
            ConvBN(channels[level], count) if count else nn.Identity()
            for level, count in zip(out_levels, counts, strict=True)
        )

    def merge_top_down(
        self, block: nn.Module, upper: Tensor, lateral: Tensor, coarse: Tensor
    ) -> Tensor:
        concatenated = torch.cat([F.interpolate(upper, scale_factor=2.0), lateral], 1)
        return block(concatenated, coarse) if self.fuses_coarse else block(concatenated)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        require_channels(self, inputs, self.in_channels)
        maps = dict(zip(self.in_levels, inputs, strict=True))
        c3, c4, c5 = inputs[-3:]  # strides 8, 16, 32
        middle = self.merge_top_down(self.top_down4, c5, c4, coarse=c5)
        p3 = self.merge_top_down(self.top_down3, middle, c3, coarse=c4)
        if 'C2' in maps:
            p2 = self.top_down2(torch.cat([F.interpolate(p3, scale_factor=2.0), maps['C2']], 1))
            maps['P2'] = p2 = self.attention['P2'](p2)
            p3 = self.bottom_up3(torch.cat([self.downsample2(p2), p3], 1))
        p3 = self.attention['P3'](p3)
        p4 = self.attention['P4'](self.bottom_up4(torch.cat([self.downsample3(p3), middle], 1)))
        p5 = self.attention['P5'](self.bottom_up5(torch.cat([self.downsample4(p4), c5], 1)))
        maps.update(P3=p3, P4=p4, P5=p5)
        outputs = zip(self.projections, self.out_levels, strict=True)
        return tuple(project(maps[level]) for project, level in outputs)
