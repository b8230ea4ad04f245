"""YOLOv5's and YOLOv7's heads, with anchors and loss gains fitted to the data."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.losses import CrossEntropyLoss
from mmengine.dist import get_world_size
from mmyolo.models.dense_heads import YOLOv5Head, YOLOv7Head
from mmyolo.models.losses import IoULoss
from mmyolo.registry import MODELS
from torch import Tensor

from mmdefect.models.dense_heads.anchors import BASE_SIDE, FittedAnchors
from mmdefect.models.losses.adapter import resolve_box_loss

# What the configured loss weights refer to.
BASE_CLASS_COUNT = 80
BOX_LOSS = dict(bbox_format='xywh', reduction='mean', loss_weight=0.05, return_iou=True)


@MODELS.register_module()
class FittedYOLOv5Head(FittedAnchors, YOLOv5Head):
    """MMYOLO's YOLOv5 head, with the same layers and loss.

    Its anchors are saved with the weights, since they are fitted to the data. Its class and
    objectness gains are given for 80 classes at 640 px, and scale themselves from there.
    """

    num_classes: int
    __getattr__: Any  # the attributes of the untyped parent

    def __init__(self, *args: Any, loss_bbox: dict | None = None, **kwargs: Any) -> None:
        super().__init__(*args, loss_bbox=resolve_box_loss(loss_bbox, BOX_LOSS), **kwargs)

    def special_init(self) -> None:
        super().special_init()
        self.store_anchors()
        self.loss_cls.loss_weight *= self.num_classes / BASE_CLASS_COUNT

    @property
    def has_padded_loss(self) -> bool:
        """Whether the loss is exactly the one that `_compute_padded_losses` restates."""
        losses = self.loss_cls, self.loss_obj, self.loss_bbox
        return (
            type(self) is FittedYOLOv5Head
            and tuple(map(type, losses)) == (CrossEntropyLoss, CrossEntropyLoss, IoULoss)
            and all(loss.reduction == 'mean' for loss in losses)
            and self.loss_cls.use_sigmoid
            and self.ignore_iof_thr == -1
        )

    def loss_by_feat(
        self,
        cls_scores: Sequence[Tensor],
        bbox_preds: Sequence[Tensor],
        objectnesses: Sequence[Tensor],
        targets: Tensor,
        batch_img_metas: Sequence[dict],
        is_padded: bool = False,
    ) -> dict[str, Tensor]:
        """Compute the losses for (G, 6) `targets`: rows of image index, label and xyxy.

        With `is_padded`, they come from `pad_targets`, and nothing synchronizes with the host.
        """
        outputs = [[x.float() for x in maps] for maps in (cls_scores, bbox_preds, objectnesses)]
        if is_padded:
            losses = self._compute_padded_losses(outputs, targets)
        else:  # MMYOLO normalizes the targets in place
            losses = super().loss_by_feat(*outputs, targets.clone(), batch_img_metas)
        height, width = batch_img_metas[0]['batch_input_shape']
        losses['loss_obj'] = losses['loss_obj'] * (height * width / BASE_SIDE**2)
        return losses

    def _compute_padded_losses(self, outputs: list, targets: Tensor) -> dict[str, Tensor]:
        """MMYOLO's loss over all 5 * priors * G candidates, with masks in place of selection."""
        image, label = targets[:, :2].long().clamp(min=0).T  # (G,)
        prior_count, threshold = self.num_base_priors, self.near_neighbor_thr
        priors = torch.arange(prior_count, device=targets.device)[:, None]
        loss_cls = loss_obj = loss_bbox = targets.new_zeros(1)
        for level, maps in enumerate(zip(*outputs, strict=True)):
            batch_size, _, height, width = maps[0].shape
            size = torch.stack([targets.new_full((), width), targets.new_full((), height)])
            stride, anchors = self.featmap_strides[level], self.priors_base_sizes[level][:, None]
            xy = (targets[:, 2:4] + targets[:, 4:]) / (2 * stride)  # (G, 2), in cells
            wh = (targets[:, 4:] - targets[:, 2:4]) / stride
            is_matched = torch.maximum(wh / anchors, anchors / wh).amax(2) < self.prior_match_thr
            # The centre's cell, then its left, upper, right and lower neighbours.
            margins = torch.cat([xy, size - xy], 1).T  # (4, G)
            is_near = (margins % 1 < threshold) & (margins > 1)
            mask = torch.cat([torch.ones_like(is_near[:1]), is_near])[:, None] & is_matched
            cell = (xy - self.grid_offset * threshold).clamp(min=0).minimum(size - 1).long()
            cell = cell[:, None].expand(-1, prior_count, -1, -1)  # (5, priors, G, 2)
            row = ((image * height + cell[..., 1]) * width + cell[..., 0]) * prior_count + priors
            row, mask = row.flatten(), mask.flatten()  # (P,)
            logits, offsets, objectness = (
                x.permute(0, 2, 3, 1).reshape(-1, x.shape[1] // prior_count) for x in maps
            )
            weight = mask / mask.sum().clamp(min=1)

            sizes = anchors.expand(cell.shape).flatten(0, 2)
            boxes = self._decode_bbox_to_xywh(offsets.index_select(0, row), sizes)
            target_boxes = torch.cat([xy - cell, wh.expand(cell.shape)], 3).flatten(0, 2)
            box_losses, iou = self.loss_bbox(boxes, target_boxes, reduction_override='none')
            loss_bbox = loss_bbox + (box_losses * weight).sum()

            # Where candidates share a prior, the last one sets its objectness.
            order = torch.arange(len(row), device=row.device).where(mask, -1)
            last = order.new_full((len(objectness),), -1).scatter_reduce_(0, row, order, 'amax')
            target_objectness = (iou.detach().clamp(min=0)[last] * (last >= 0))[:, None]
            level_weight = self.obj_level_weights[level]
            loss_obj = loss_obj + self.loss_obj(objectness, target_objectness) * level_weight

            logits = logits.index_select(0, row)
            labels = label.expand(cell.shape[:3]).reshape(-1, 1)
            one_hot = torch.zeros_like(logits).scatter_(1, labels, 1)
            class_losses = self.loss_cls(logits, one_hot, reduction_override='none').mean(1)
            loss_cls = loss_cls + (class_losses * weight).sum() * (self.num_classes > 1)
        losses = dict(loss_cls=loss_cls, loss_obj=loss_obj, loss_bbox=loss_bbox)
        return {name: loss * batch_size * get_world_size() for name, loss in losses.items()}


@MODELS.register_module()
class FittedYOLOv7Head(FittedYOLOv5Head, YOLOv7Head):
    """MMYOLO's YOLOv7 head, fitted in the same way."""
