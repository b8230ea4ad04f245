"""A trained detector with fused layers and uint8 input, for export and inference."""

import copy
from typing import Any

import torch
from mmcv.cnn import ConvModule
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from mmdefect.models.detectors.base import DecodingDetector
from mmdefect.models.layers.conv import ConvBN
from mmdefect.models.layers.pconv import PConv
from mmdefect.ops.letterbox import Size


def fuse_layers(model: nn.Module) -> None:
    """Fold each batch norm, and each RepVGG block's branches, into one convolution."""
    module: Any
    for module in list(model.modules()):
        if hasattr(module, 'switch_to_deploy'):
            module.switch_to_deploy()
    for module in model.modules():
        is_conv_bn = isinstance(module, ConvBN) or (
            isinstance(module, ConvModule) and module.order[:2] == ('conv', 'norm')
        )
        if is_conv_bn and isinstance(getattr(module, 'bn', None), nn.BatchNorm2d):
            module.conv, module.bn = fuse_conv_bn_eval(module.conv, module.bn), nn.Identity()


class Deployed(nn.Module):
    """(B, H, W, 3) 8-bit BGR -> (B, N, 4) xyxy boxes and (B, N, classes) scores, at one size."""

    def __init__(self, model: DecodingDetector, input_size: Size) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).cpu().eval().requires_grad_(False)
        fuse_layers(self.model)
        stem = getattr(self.model.backbone, 'stem', None)
        self.stem_normalizes = isinstance(stem, ConvBN | ConvModule | PConv)
        if isinstance(stem, nn.Module) and self.stem_normalizes:  # fold in BGR -> RGB and / 255
            for layer in stem.modules():
                if isinstance(layer, nn.Conv2d) and layer.in_channels == 3:
                    layer.weight.copy_(layer.weight.flip(1) / 255)
        priors = self.model.priors(input_size[::-1], torch.device('cpu'))
        self.priors = nn.ParameterList(nn.Parameter(x, requires_grad=False) for x in priors)
        self.eval()

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        x = image.permute(0, 3, 1, 2).float()  # (B, 3, H, W)
        x = x if self.stem_normalizes else x.flip(1) / 255
        return self.model.decode(x, tuple(self.priors))
