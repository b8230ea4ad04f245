"""YOLOv5's backbone with plugin points for S-C-B-YOLO's blocks."""

from typing import Any

from mmyolo.models.backbones import YOLOv5CSPDarknet
from mmyolo.registry import MODELS
from torch import nn


@MODELS.register_module()
class SCBDarknet(YOLOv5CSPDarknet):
    """YOLOv5's backbone with a configurable last stage. Plugins could only follow its SPPF.

    Args:
        block_cfg: A block, such as C3TR, to replace the last C3.
        attention_cfg: A block, such as SE, to insert just before SPPF.
    """

    def __init__(
        self, block_cfg: dict | None = None, attention_cfg: dict | None = None, **kwargs: Any
    ) -> None:
        self.block_cfg = block_cfg
        self.attention_cfg = attention_cfg
        super().__init__(**kwargs)

    def build_stage_layer(self, stage_idx: int, setting: list) -> list[nn.Module]:
        layers = super().build_stage_layer(stage_idx, setting)  # downsample, C3 and maybe SPPF
        if stage_idx == self.num_stages - 1:
            channels = layers[0].out_channels
            if self.block_cfg:
                layers[1] = MODELS.build(dict(self.block_cfg, in_channels=channels))
            if self.attention_cfg:
                layers.insert(2, MODELS.build(dict(self.attention_cfg, in_channels=channels)))
        return layers
