"""Compare an exported network with its PyTorch model."""

from collections.abc import Sequence

import numpy as np
import torch

from mmdefect.data.store import StoredSplit
from mmdefect.inference.backends import Backend
from mmdefect.models.detectors.yolo import DefectDetector
from mmdefect.utils.errors import InputError, RunError
from mmdefect.utils.messages import format_list

MAX_DEVIATION = dict(box=0.5, score=0.001)  # in float32; boxes in input pixels
CLASS_TOLERANCE_FACTOR = 5  # one class's AP is this much noisier than the mean


@torch.no_grad()
def _run_pytorch(model: DefectDetector, image: np.ndarray, gain: float = 1.0) -> list[np.ndarray]:
    batch = dict(inputs=torch.tensor(image).permute(2, 0, 1)[None], data_samples=[])
    return [x[0].numpy() for x in model.decode(model.data_preprocessor(batch)['inputs'] * gain)]


def _compute_deviation(expected: Sequence, actual: Sequence) -> dict[str, float]:
    """The largest absolute difference between two lists of (boxes, scores); NaN propagates."""
    return {
        key: float(np.max([abs(x[i] - y[i]) for x, y in zip(expected, actual, strict=True)]))
        for i, key in enumerate(MAX_DEVIATION)
    }


def require_parity(
    model: DefectDetector, backend: Backend, images: Sequence[np.ndarray]
) -> dict[str, float]:
    """Return the largest box and score deviation before NMS, or raise if it exceeds the limit."""
    expected = [_run_pytorch(model, image) for image in images]
    actual = [backend.submit(image, latency_mode=True)() for image in images]
    deviation = _compute_deviation(expected, actual)
    failed = [key for key, limit in MAX_DEVIATION.items() if not deviation[key] <= limit]
    if not failed:
        return deviation
    # If one rounding error in the input moves PyTorch's own output, no runtime can match it.
    gain = 1 + torch.finfo(torch.float32).eps
    noise = _compute_deviation(expected, [_run_pytorch(model, image, gain) for image in images])
    advice = 'An operator differs between PyTorch and ONNX; check any custom modules.'
    if any(not noise[key] <= MAX_DEVIATION[key] / 10 for key in failed):
        advice = (
            'The weights are numerically unstable: one rounding error in the input moves '
            f"PyTorch's own output by {noise['box']:.2f} px and {noise['score']:.4f} in score. "
            'This happens when batch norm statistics come from too few or too small batches. '
            'Train for more epochs or on more images, or start from pretrained weights.'
        )
    raise RunError(
        f'The exported network differs from PyTorch by {deviation["box"]:.2f} px and '
        f'{deviation["score"]:.4f} in score; the limits are {MAX_DEVIATION["box"]} and '
        f'{MAX_DEVIATION["score"]}. No bundle was written. {advice}'
    )


def require_accuracy(split: StoredSplit, before: dict, after: dict, tolerance: float) -> None:
    """Compare validation AP50 before and after quantization, overall and per class."""
    if before['bbox_mAP_50'] <= tolerance:
        raise InputError(
            f'The float32 mAP50 on this dataset is {before["bbox_mAP_50"]:.3f}, too low to '
            'measure the INT8 loss. Check `data`, or train for more epochs.'
        )
    labels = np.concatenate([image.labels for image in split.images])
    limits = {'bbox_mAP_50': ('all classes', tolerance)}
    for name, box_count in zip(split.classes, np.bincount(labels), strict=False):
        if box_count:  # a rare class may lose one box
            limits[f'{name}_AP_50'] = name, max(CLASS_TOLERANCE_FACTOR * tolerance, 1 / box_count)
    losses = [
        f'{name} from {before[key]:.3f} to {after[key]:.3f} (limit {limit:.3f})'
        for key, (name, limit) in limits.items()
        if before[key] - after[key] > limit
    ]
    if losses:
        raise RunError(
            f'INT8 loses too much validation AP50: {format_list(losses)}. No bundle was written. '
            'Export at the default precision, or raise `tolerance`.'
        )
