"""The YOLO box coders, on whole rows.

The originals work column by column, which is slower and breaks OpenVINO's optimizer in INT8.
"""

from typing import Any

import torch
from mmdet.models.task_modules.coders import YOLOBBoxCoder
from mmyolo.models.task_modules.coders import DistancePointBBoxCoder, YOLOv5BBoxCoder
from torch import Tensor

MAX_LOG_GROWTH = 8  # larger than any image, but finite


def decode_boxes(coder: Any, priors: Tensor, offsets: Tensor, strides: Tensor) -> Tensor:
    """(1, N, 2) points or (1, N, 4) anchors, (B, N, 4) outputs, (N,) strides -> (B, N, 4)."""
    steps = strides[:, None]
    if type(coder) is DistancePointBBoxCoder:
        return priors.repeat(1, 1, 2) + offsets * torch.cat([-steps, -steps, steps, steps], 1)
    if type(coder) is YOLOv5BBoxCoder:
        top_left, bottom_right = priors.split(2, 2)
        shift, growth = offsets.sigmoid().split(2, 2)
        centres = shift * (2 * steps) + ((top_left + bottom_right) / 2 - steps)
        half_size = growth * growth * (2 * (bottom_right - top_left))
        return torch.cat([centres - half_size, centres + half_size], 2)
    if type(coder) is YOLOBBoxCoder:
        (top_left, bottom_right), (shift, growth) = priors.split(2, 2), offsets.split(2, 2)
        centres = shift.sigmoid() * steps + (top_left + bottom_right - steps) / 2
        half_size = growth.clamp(max=MAX_LOG_GROWTH).exp() * ((bottom_right - top_left) / 2)
        return torch.cat([centres - half_size, centres + half_size], 2)
    return coder.decode(priors, offsets, strides)
