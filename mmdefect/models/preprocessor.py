"""Turn a batch of 8-bit BGR images into network input."""

import torch
from mmengine.model import BaseDataPreprocessor
from mmyolo.registry import MODELS

from mmdefect.utils.errors import InputError


@MODELS.register_module()
class ChannelsLastPreprocessor(BaseDataPreprocessor):
    """Return RGB / 255 in channels-last layout, for images that already have one size.

    MMYOLO's preprocessor makes three float passes over the batch; this makes one.
    """

    def __init__(self) -> None:
        super().__init__(non_blocking=True)

    def forward(self, data: dict, training: bool = False) -> dict:
        images, samples = data['inputs'], data['data_samples']
        if hasattr(images, 'render'):  # a `DeferredBatch`
            images = images.render(self.device)
        elif not isinstance(images, torch.Tensor):
            images = torch.stack(images)  # (B, 3, H, W)
        if images.dtype != torch.uint8:
            raise InputError(f'ChannelsLastPreprocessor takes 8-bit images, got {images.dtype}.')
        images = self.cast_data(images).flip(1).contiguous(memory_format=torch.channels_last)
        samples, shape = self.cast_data(samples), tuple(images.shape[2:])
        for sample in samples if isinstance(samples, list) else ():  # as MMDetection's does
            sample.set_metainfo(dict(batch_input_shape=shape, pad_shape=shape))
        return dict(inputs=images.float().div_(255), data_samples=samples)
