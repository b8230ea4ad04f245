"""MMDetection's Faster R-CNN, on mmdefect's batches, suppression and tiles."""

from typing import Any

import torch
from mmdet.models import FasterRCNN
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox2roi
from mmengine.registry import DefaultScope
from mmyolo.registry import MODELS
from torch import Tensor

from mmdefect.models.detectors.base import DecodingDetector
from mmdefect.models.targets import split_targets, stack_targets


@MODELS.register_module()
class DefectFasterRCNN(DecodingDetector, FasterRCNN):
    """Only the backbone and neck run in 16 bits. `test_cfg.rcnn` holds a `Suppression`."""

    def __init__(self, data_preprocessor: dict, precision: str = 'auto', **kwargs: Any) -> None:
        preprocessor = MODELS.build(data_preprocessor)
        with DefaultScope.overwrite_default_scope('mmdet'):
            super().__init__(data_preprocessor=preprocessor, **kwargs)
        self.configure(precision, self.test_cfg.rcnn)

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        with self.mixed_precision(enabled=self.training):
            return tuple(x.float().contiguous() for x in super().extract_feat(batch_inputs))

    def _build_samples(self, batch_inputs: Tensor) -> list[DetDataSample]:
        shape = tuple(batch_inputs.shape[2:])
        return [
            DetDataSample(metainfo=dict(img_shape=shape, pad_shape=shape)) for _ in batch_inputs
        ]

    def loss(self, batch_inputs: Tensor, batch_data_samples: dict | list) -> dict[str, Tensor]:
        samples = self._build_samples(batch_inputs)
        ground_truth = split_targets(stack_targets(batch_data_samples), len(samples))
        for sample, instances in zip(samples, ground_truth, strict=True):
            sample.gt_instances = instances
        return super().loss(batch_inputs, samples)

    def decode(self, batch_inputs: Tensor, priors: Any = None) -> tuple[Tensor, Tensor]:
        """Each proposal gives one box per class, which scores for that class alone."""
        features, head = self.extract_feat(batch_inputs), self.roi_head.bbox_head
        with torch.autocast(batch_inputs.device.type, enabled=False):
            proposals = self.rpn_head.predict(features, self._build_samples(batch_inputs))
            rois = bbox2roi([x.bboxes for x in proposals])  # (R, 5)
            outputs = self.roi_head._bbox_forward(features, rois)
            boxes = head.bbox_coder.decode(rois[:, 1:], outputs['bbox_pred'])  # (R, classes * 4)
            scores = outputs['cls_score'].softmax(1)[:, :-1].diag_embed()  # (R, classes, classes)
        counts, pad = [len(x) for x in proposals], torch.nn.utils.rnn.pad_sequence
        boxes, scores = (pad(list(x.split(counts)), batch_first=True) for x in (boxes, scores))
        return boxes.view(len(counts), -1, 4), scores.flatten(1, 2)
