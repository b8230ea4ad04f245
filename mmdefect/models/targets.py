"""A batch's labels: (G, 6) rows of image index, label and xyxy, or MMDetection's instances."""

from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

MIN_PADDED_ROWS = 128


def stack_targets(samples: dict | Sequence[DetDataSample]) -> Tensor:
    if isinstance(samples, dict):  # from `stack_for_training`
        return samples['bboxes_labels']
    rows = []
    for index, sample in enumerate(samples):
        labels, boxes = sample.gt_instances.labels[:, None], sample.gt_instances.bboxes
        xyxy = getattr(boxes, 'tensor', boxes)
        rows.append(torch.cat([torch.full_like(labels, index), labels, xyxy], 1))
    return torch.cat(rows)


def split_targets(targets: Tensor, image_count: int) -> list[InstanceData]:
    by_image = (targets[targets[:, 0] == index] for index in range(image_count))
    return [InstanceData(bboxes=rows[:, 2:], labels=rows[:, 1].long()) for rows in by_image]


def pad_targets(targets: Tensor) -> Tensor:
    """Append empty boxes of label -1 up to a power of two, so that few shapes need a CUDA graph."""
    padded = targets.new_zeros(max(1 << (len(targets) - 1).bit_length(), MIN_PADDED_ROWS), 6)
    padded[:, 1].fill_(-1)
    padded[: len(targets)] = targets
    return padded
