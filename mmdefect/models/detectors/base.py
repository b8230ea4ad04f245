"""What all of mmdefect's detectors share: mixed precision, and one postprocessing path."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from mmdet.models import BaseDetector
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from mmyolo.models import YOLODetector
from torch import Tensor

from mmdefect.compat.device import disable_tf32, get_fastest_dtype
from mmdefect.models.cuda.host_copy import HostScalars
from mmdefect.ops.letterbox import Letterbox, Size
from mmdefect.ops.nms import Suppression
from mmdefect.structures.boxes import clip_boxes
from mmdefect.utils.parallel import stream_in_threads

PRECISIONS = ('auto', 'float32', 'bfloat16', 'float16')


class DecodingDetector(BaseDetector):
    """Trains and validates in channels-last layout and mixed precision, on the CPU as on CUDA.

    Only the network runs in 16 bits: loss and box decoding stay in float32. Testing is all
    float32, so that a reported score does not depend on the machine.
    """

    def configure(self, precision: str, suppression: dict) -> None:
        if precision not in PRECISIONS:
            raise ValueError(f'precision must be one of {PRECISIONS}, got {precision!r}')
        self.precision = precision
        self.suppression = Suppression(**suppression)
        self.to(memory_format=torch.channels_last)

    @property
    def compute_dtype(self) -> torch.dtype:
        if self.precision == 'auto':
            return get_fastest_dtype(self.data_preprocessor.device)
        return getattr(torch, self.precision)

    def mixed_precision(self, enabled: bool = True) -> torch.autocast:
        dtype = self.compute_dtype
        device_type = self.data_preprocessor.device.type
        is_mixed = enabled and dtype != torch.float32
        return torch.autocast(device_type, dtype if is_mixed else None, enabled=is_mixed)

    def val_step(self, data: dict) -> list[DetDataSample]:
        with self.mixed_precision():
            return super().val_step(data)

    def test_step(self, data: dict) -> list[DetDataSample]:
        with disable_tf32():
            return super().test_step(data)

    def parse_losses(self, losses: dict) -> tuple[Tensor, Any]:
        """On CUDA, copy the logged values now, so that logging need not wait for the gradients."""
        loss, log_vars = super().parse_losses(losses)
        return loss, HostScalars(log_vars) if loss.is_cuda else log_vars

    def priors(self, shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, ...]:
        """What `decode` needs that depends only on an input's (H, W)."""
        return ()

    @abstractmethod
    def decode(self, batch_inputs: Tensor, priors: Any = None) -> tuple[Tensor, Tensor]:
        """Return (B, N, 4) xyxy in input pixels and (B, N, classes) scores, before NMS."""

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample], rescale: bool = True
    ) -> list[DetDataSample]:
        all_boxes, all_scores = (x.detach().cpu().numpy() for x in self.decode(batch_inputs))
        height, width = batch_inputs.shape[2:]
        # Beside PyTorch's own threads on a CPU, more would only compete for the cores.
        apply = stream_in_threads if batch_inputs.is_cuda else map
        results = apply(
            lambda i: self.suppression(all_boxes[i], all_scores[i]), range(len(all_boxes))
        )
        for sample, detections in zip(batch_data_samples, results, strict=True):
            boxes, scores, labels = detections.boxes, detections.scores, detections.labels
            if rescale:
                boxes = map_to_source(boxes, sample, (width, height))
            sample.pred_instances = InstanceData(
                bboxes=torch.from_numpy(boxes),
                scores=torch.from_numpy(scores),
                labels=torch.from_numpy(labels),
            )
        return batch_data_samples


def map_to_source(boxes: np.ndarray, sample: DetDataSample, input_size: Size) -> np.ndarray:
    """Invert the resize and padding that the pipeline recorded, or else a letterbox."""
    source_size = sample.ori_shape[::-1]
    if 'scale_factor' not in sample:
        return Letterbox(source_size, input_size).to_source(boxes)
    top, _, left, _ = sample.get('pad_param', (0, 0, 0, 0))
    offset, scale = np.array([(left, top) * 2, (*sample.scale_factor,) * 2], np.float32)
    return clip_boxes((boxes - offset) / scale, *source_size)


def removes_padding(detector_class: type) -> bool:
    """Return whether predictions account for `pad_param`, which MMDetection's heads ignore."""
    return issubclass(detector_class, DecodingDetector | YOLODetector)
