"""Sample training indices and stack them into batches."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.datasets.transforms import PackDetInputs
from mmengine.dataset import COLLATE_FUNCTIONS, DefaultSampler, pseudo_collate
from mmengine.logging import MessageHub
from mmyolo.registry import DATA_SAMPLERS

from mmdefect.datasets.transforms.deferred import DeferredBatch, DeferredImage
from mmdefect.models.targets import stack_targets
from mmdefect.utils.errors import InputError


class SampleSpec(NamedTuple):
    """The values that determine one augmented sample."""

    sample: int
    seed: int
    epoch: int
    max_epochs: int


@DATA_SAMPLERS.register_module()
class SeededSampler(DefaultSampler):
    """Shuffle, and give each sample its own seed and the epoch.

    Augmentation then depends neither on the number of workers nor on where a run was resumed,
    and workers need no restart when mosaic is switched off.
    """

    def __init__(self, dataset: Any, **kwargs: Any) -> None:
        if not hasattr(dataset, 'load'):
            raise InputError(
                f'SeededSampler needs a DefectDataset, got {type(dataset).__name__}. '
                'Use DefaultSampler.'
            )
        super().__init__(dataset, **kwargs)

    def __iter__(self) -> Iterator[SampleSpec]:
        max_epochs = MessageHub.get_current_instance().get_info('max_epochs', 1)
        generator = np.random.default_rng([self.seed, self.epoch, self.rank])
        torch.manual_seed(hash((self.seed, self.epoch, self.rank)))  # for dropout in the model
        for sample in super().__iter__():
            yield SampleSpec(sample, int(generator.integers(2**32)), self.epoch, max_epochs)


@COLLATE_FUNCTIONS.register_module()
def stack_for_training(samples: Sequence[dict]) -> dict:
    """Return the batch of `yolov5_collate`, without packing each sample into a `DetDataSample`."""
    if 'img' not in samples[0]:  # the pipeline ends in `PackDetInputs`
        targets = stack_targets([sample['data_samples'] for sample in samples])
        inputs = torch.stack([sample['inputs'] for sample in samples])
        return dict(inputs=inputs, data_samples=dict(bboxes_labels=targets))
    images: Any = [sample['img'] for sample in samples]
    if isinstance(images[0], DeferredImage):
        images = DeferredBatch(images)
    elif len(shapes := {image.shape for image in images}) > 1:
        raise InputError(f'The pipeline must return images of one shape, got {sorted(shapes)}.')
    else:
        images = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)  # (B, 3, H, W)
    rows = np.concatenate(  # (G, 6): image, label, xyxy
        [
            np.column_stack([np.full(len(labels), index), labels, sample['gt_bboxes']])
            for index, sample in enumerate(samples)
            for labels in [sample['gt_bboxes_labels']]
        ]
    )
    return dict(inputs=images, data_samples=dict(bboxes_labels=torch.from_numpy(rows).float()))


@COLLATE_FUNCTIONS.register_module()
def pack_for_training(samples: Sequence[dict]) -> dict:
    """Return the batch that MMDetection's own detectors take."""
    packed = [sample if 'inputs' in sample else PackDetInputs()(sample) for sample in samples]
    return pseudo_collate([{key: x[key] for key in ('inputs', 'data_samples')} for x in packed])
