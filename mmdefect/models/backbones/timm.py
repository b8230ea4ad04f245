"""Backbones from timm, an optional dependency."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from mmengine.model import BaseModule
from mmyolo.registry import MODELS
from torch import Tensor
from torch.nn import functional as F

from mmdefect.models.layers.relu import ConvReLU
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import describe_error, suggest_name


def create_timm_network(model_name: str, pretrained: bool, **options: Any) -> Any:
    os.environ.setdefault('HF_HUB_DISABLE_TELEMETRY', '1')  # read when timm imports the hub client
    try:
        import timm
    except ModuleNotFoundError as error:
        raise InputError('TimmBackbone requires timm: pip install "mmdefect[timm]".') from error
    # `create_model` also accepts a repository or a directory, which a checkpoint must not select.
    if not timm.is_model(model_name):
        hint = suggest_name(model_name, timm.list_models(), 'See timm.list_models().')
        raise InputError(f'`model_name` {model_name!r} is not a timm model. {hint}')
    try:
        return timm.create_model(model_name, pretrained=pretrained, features_only=True, **options)
    except Exception as error:  # the hub client's errors share no base class
        action = 'download the weights of' if pretrained else 'build'
        raise InputError(f'Cannot {action} {model_name}: {describe_error(error)}') from error


@MODELS.register_module()
class TimmBackbone(BaseModule):
    """A timm model's feature maps.

    Args:
        model_name: An architecture, with an optional weight tag, such as resnet18.a1_in1k.
        strides: The strides of the maps to return.
        pretrained: Download the weights when training starts, never when a checkpoint is loaded.
        normalize: Apply the weights' mean and deviation to the RGB / 255 input. Disable it if the
            data preprocessor normalizes.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        model_name: str,
        strides: Sequence[int] = (8, 16, 32),
        pretrained: bool = True,
        normalize: bool = True,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.model_name, self.pretrained = model_name, pretrained
        self.network = network = create_timm_network(model_name, pretrained=False)
        index_by_stride = {x: i for i, x in enumerate(network.feature_info.reduction())}
        if not set(strides) <= index_by_stride.keys():
            raise InputError(
                f'`strides` of {model_name} must be among {list(index_by_stride)}, got {strides}.'
            )
        self.out_indices = [index_by_stride[stride] for stride in strides]
        for name, identity in dict(mean=0.0, std=1.0).items():
            values = network.pretrained_cfg[name] if normalize else [identity]
            self.register_buffer(name, torch.tensor(values).float()[:, None, None])

    def init_weights(self) -> None:
        if self.init_cfg:
            super().init_weights()
        elif self.pretrained:
            source = create_timm_network(self.model_name, pretrained=True)
            self.network.load_state_dict(source.state_dict())

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        maps = self.network((x - self.mean) / self.std)
        return tuple(maps[index] for index in self.out_indices)


@MODELS.register_module()
class TimmViTBackbone(BaseModule):
    """A vision transformer whose patch features are resampled to each stride.

    Args:
        model_name, strides, pretrained: As in `TimmBackbone`.
        block_indices: The blocks whose outputs are concatenated.
        input_size: The side of the square to which inputs are resized.
        out_channels: Of every map.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        model_name: str,
        block_indices: Sequence[int],
        input_size: int = 224,
        out_channels: int = 256,
        strides: Sequence[int] = (8, 16, 32),
        pretrained: bool = True,
    ) -> None:
        super().__init__()
        self.input_size, self.strides, self.pretrained = input_size, strides, pretrained
        self.create_network = partial(
            create_timm_network, model_name, img_size=input_size, out_indices=tuple(block_indices)
        )
        self.network = network = self.create_network(pretrained=False)
        self.project = ConvReLU(sum(network.feature_info.channels()), out_channels)
        for name in ('mean', 'std'):
            self.register_buffer(name, torch.tensor(network.pretrained_cfg[name])[:, None, None])

    def init_weights(self) -> None:
        if self.pretrained:
            self.network.load_state_dict(self.create_network(pretrained=True).state_dict())

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        def resize(source: Tensor, *size: int) -> Tensor:
            return F.interpolate(source, size, mode='bilinear')

        height, width = x.shape[2:]
        maps = self.network(resize((x - self.mean) / self.std, self.input_size, self.input_size))
        features = self.project(torch.cat(maps, 1))
        return tuple(resize(features, height // step, width // step) for step in self.strides)
