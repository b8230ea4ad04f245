"""MMDetection's YOLOv3 head, behind the interface of MMYOLO's heads."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.dense_heads import YOLOV3Head
from mmengine.registry import DefaultScope
from mmyolo.registry import MODELS
from torch import Tensor

from mmdefect.models.dense_heads.anchors import FittedAnchors
from mmdefect.models.targets import split_targets


@MODELS.register_module()
class FittedYOLOv3Head(FittedAnchors, YOLOV3Head):
    """The same layers and loss, with anchors fitted to the data."""

    prior_match_thr = 2.0  # about where an anchor's IoU falls below the assigner's 0.5

    def __init__(self, **kwargs: Any) -> None:
        with DefaultScope.overwrite_default_scope('mmdet'):
            super().__init__(**kwargs)
        self.store_anchors()

    def forward(self, x: Sequence[Tensor]) -> tuple[list[Tensor], ...]:
        """Class logits, box offsets and objectness: per level, (B, priors * channels, H, W)."""
        (maps,) = super().forward(x)
        rows = [x.reshape(len(x), self.num_base_priors, -1, *x.shape[2:]) for x in maps]
        parts = slice(5, None), slice(0, 4), slice(4, 5)
        return tuple([level[:, :, part].flatten(1, 2) for level in rows] for part in parts)

    def loss_by_feat(
        self,
        cls_scores: Sequence[Tensor],
        bbox_preds: Sequence[Tensor],
        objectnesses: Sequence[Tensor],
        targets: Tensor,
        batch_img_metas: Sequence[dict],
    ) -> dict[str, Tensor]:
        maps = [
            torch.cat([x.float().unflatten(1, (self.num_base_priors, -1)) for x in level], 2)
            for level in zip(bbox_preds, objectnesses, cls_scores, strict=True)
        ]
        ground_truth = split_targets(targets, len(batch_img_metas))
        losses = super().loss_by_feat(
            [x.flatten(1, 2) for x in maps], ground_truth, batch_img_metas
        )
        return {name: torch.stack(levels).sum() for name, levels in losses.items()}
