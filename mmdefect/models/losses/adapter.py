"""Let the YOLO heads, which call MMYOLO's `IoULoss`, take any MMDetection box loss."""

import inspect

import torch
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps
from mmyolo.models.losses import IoULoss
from mmyolo.registry import MODELS
from torch import Tensor, nn

from mmdefect.utils.errors import InputError

IOU_MODES = ('ciou', 'giou', 'siou')
HEAD_ARGUMENTS = ('bbox_format', 'return_iou')  # of `IoULoss`; the head determines them


class BoxLossAdapter(nn.Module):
    """Calls an MMDetection loss with xyxy boxes in strides, and reduces it as `IoULoss` does."""

    def __init__(self, loss_cfg: dict, bbox_format: str, return_iou: bool, reduction: str) -> None:
        super().__init__()
        self.loss = MODELS.build(loss_cfg)
        self.bbox_format, self.return_iou, self.reduction = bbox_format, return_iou, reduction

    def forward(
        self, boxes: Tensor, targets: Tensor, weight: Tensor | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        """`boxes` and `targets` are (P, 4), and `weight` is (P, 1)."""
        if self.bbox_format == 'xywh':
            boxes, targets = bbox_cxcywh_to_xyxy(boxes), bbox_cxcywh_to_xyxy(targets)
        loss = boxes.sum()  # zero without positives, but part of the graph
        if len(boxes):
            losses = self.loss(boxes, targets, torch.ones_like(boxes), reduction_override='none')
            if losses.shape[:1] != boxes.shape[:1]:
                raise InputError(
                    f"With reduction_override='none', {type(self.loss).__name__} must return "
                    f'{len(boxes)} rows, one per box; got the shape {tuple(losses.shape)}.'
                )
            loss = (losses.reshape(len(boxes), -1) * (1 if weight is None else weight)).sum()
            loss = loss / len(boxes) if self.reduction == 'mean' else loss
        return (loss, bbox_overlaps(boxes, targets, is_aligned=True)) if self.return_iou else loss


def resolve_box_loss(cfg: dict | None, defaults: dict) -> dict:
    """Complete a head's `loss_bbox` from `defaults`, the head's arguments for `IoULoss`.

    A loss that takes `bbox_format` follows MMYOLO's convention, and any other MMDetection's.
    """
    cfg = {'type': 'mmyolo.IoULoss', **(cfg or {})}
    name = cfg['type']
    if (loss_type := MODELS.get(name) if isinstance(name, str) else name) is None:
        raise InputError(
            f'`loss_bbox` has the unregistered type {name!r}. Prefix an MMDetection loss, as in '
            'mmdet.EIoULoss, or add its module to `custom_imports`.'
        )
    parameters = inspect.signature(loss_type).parameters
    cfg = {key: value for key, value in defaults.items() if key in parameters} | cfg
    if 'bbox_format' not in parameters and not issubclass(loss_type, IoULoss):
        inherited = {*HEAD_ARGUMENTS, 'reduction'}
        loss_cfg = {key: x for key, x in cfg.items() if key in parameters or key not in inherited}
        return dict(type=BoxLossAdapter, loss_cfg=loss_cfg) | {x: defaults[x] for x in inherited}
    if loss_type is IoULoss and cfg.get('iou_mode', 'ciou') not in IOU_MODES:
        raise InputError(
            f'`iou_mode` must be one of {", ".join(IOU_MODES)}, got {cfg["iou_mode"]!r}. For '
            'another loss, set the `type` of `loss_bbox`, such as mmdet.EIoULoss or a custom class.'
        )
    for key in HEAD_ARGUMENTS:
        if cfg.get(key, defaults[key]) != defaults[key]:
            raise InputError(f'This head requires {key}={defaults[key]!r} in `loss_bbox`.')
    return cfg
