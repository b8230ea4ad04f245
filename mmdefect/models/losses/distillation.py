"""Make a detector imitate the mean of trained ones (Hinton et al., arXiv:1503.02531)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmdefect.models.cuda.graph_cache import GraphCache
from mmdefect.models.dense_heads.yolo11 import flatten_levels


class DistillationLoss:
    """Compare class scores and box-side distributions per cell (Zheng et al., arXiv:2102.12252).

    It is no `nn.Module`, so that a student's checkpoint and optimizer leave the teachers out.

    Args:
        teachers: `DefectDetector`s with a `YOLO11Head`, and the student's classes and strides.
        class_weight, box_weight: Of the two losses.
    """

    def __init__(self, teachers: Sequence[Any], class_weight: float, box_weight: float) -> None:
        self.teachers = nn.ModuleList(teachers).eval().requires_grad_(False)
        for teacher in teachers:
            teacher.bbox_head.head_module.training = True  # returns bins; its layers stay in eval
        self.bin_count = teachers[0].bbox_head.head_module.reg_max
        self.class_weight, self.box_weight = class_weight, box_weight
        self.graphs = GraphCache('distillation loss')

    def __call__(self, images: Tensor, outputs: tuple, use_graphs: bool) -> dict[str, Tensor]:
        if use_graphs:
            return self.graphs(self.teachers, self.compute_losses, images, outputs)
        return self.compute_losses(images, outputs)

    def _flatten(self, outputs: tuple) -> tuple[Tensor, Tensor]:
        """Return (B, N, classes) class logits and (B, N, 4, bins) bin logits."""
        logits, bins = (flatten_levels(maps, maps[0].shape[1]).float() for maps in outputs)
        return logits, bins.unflatten(2, (4, self.bin_count))

    def compute_losses(self, images: Tensor, outputs: tuple) -> dict[str, Tensor]:
        teacher: Any
        all_scores, all_fractions = [], []
        with torch.no_grad():
            for teacher in self.teachers:
                logits, bins = self._flatten(teacher.run_network(images))
                all_scores.append(scores := logits.sigmoid())
                # A teacher's box is meaningful only where that teacher detects something.
                all_fractions.append(bins.softmax(3) * scores.amax(2)[..., None, None])
        scores, fractions = torch.stack(all_scores).mean(0), torch.stack(all_fractions).mean(0)
        logits, bins = self._flatten(outputs)
        class_loss = F.binary_cross_entropy_with_logits(logits, scores, reduction='sum')
        box_loss = -(fractions * bins.log_softmax(3)).sum() / 4
        gain = len(images) / scores.sum().clamp(min=1)  # as in `YOLO11Head`
        return dict(
            loss_distil_cls=self.class_weight * gain * class_loss,
            loss_distil_dfl=self.box_weight * gain * box_loss,
        )
