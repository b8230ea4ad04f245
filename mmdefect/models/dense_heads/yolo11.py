"""The YOLO11 head: YOLOv8's, with a depthwise class branch."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from mmdet.models.losses import CrossEntropyLoss, DistributionFocalLoss
from mmengine.dist import get_world_size
from mmyolo.models.dense_heads import YOLOv8Head, YOLOv8HeadModule
from mmyolo.models.losses import IoULoss
from mmyolo.registry import MODELS
from torch import Tensor, nn

from mmdefect.models.feature_maps import require_channels
from mmdefect.models.layers.conv import ConvBN
from mmdefect.models.layers.relu import ConvReLU
from mmdefect.models.losses.adapter import resolve_box_loss
from mmdefect.models.scales import get_scale
from mmdefect.models.task_modules.assigner import SparseTaskAlignedAssigner

BOX_LOSS = dict(bbox_format='xyxy', reduction='sum', loss_weight=7.5, return_iou=False)


def flatten_levels(maps: Sequence[Tensor], channels: int) -> Tensor:
    """Levels of (B, priors * channels, H, W) -> (B, N, channels), over all levels' priors."""
    return torch.cat([x.permute(0, 2, 3, 1).reshape(len(x), -1, channels) for x in maps], 1)


class DFLHeadModule(YOLOv8HeadModule):
    """Predicts each box side as a distribution over bins (Li et al., arXiv:2006.04388).

    Subclasses build `cls_preds` and `reg_preds` in `_init_layers`, one branch per level.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if len(self.in_channels) != len(self.featmap_strides):
            raise ValueError(
                f'in_channels has {len(self.in_channels)} levels, but featmap_strides is '
                f'{self.featmap_strides}'
            )
        self.register_buffer('proj', torch.arange(self.reg_max).float(), persistent=False)

    def compute_distances(self, bins: Tensor) -> Tensor:
        """(..., 4 * reg_max) logits -> (..., 4) expected distances in strides, in float32."""
        with torch.autocast(bins.device.type, enabled=False):
            fractions = bins.float().reshape(*bins.shape[:-1], 4, self.reg_max).softmax(-1)
            # OpenVINO would run a matrix product in 16 bits, and blur the boxes.
            is_export = torch.onnx.is_in_onnx_export()
            return (fractions * self.proj).sum(-1) if is_export else fractions @ self.proj

    def forward(self, maps: Sequence[Tensor]) -> tuple[list[Tensor], ...]:
        require_channels(self, maps, self.in_channels)
        return super().forward(maps)

    def forward_single(
        self, x: Tensor, cls_pred: nn.Module, reg_pred: nn.Module
    ) -> tuple[Tensor, Tensor]:
        """Return class logits, and bin logits when training or else distances."""
        bins = reg_pred(x)  # (B, 4 * reg_max, H, W)
        if self.training:
            return cls_pred(x), bins
        return cls_pred(x), self.compute_distances(bins.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


@MODELS.register_module()
class YOLO11HeadModule(DFLHeadModule):
    """A box branch and a class branch per level. Strides may repeat and come in any order.

    Args:
        scale: n, s, m, l or x.
        in_channels: Base channel counts, which `scale` multiplies.
    """

    def __init__(
        self,
        num_classes: int,
        scale: str = 'n',
        in_channels: Sequence[int] = (256, 512, 1024),
        **kwargs: Any,
    ) -> None:
        super().__init__(
            num_classes, list(map(get_scale(scale).scale_channels, in_channels)), **kwargs
        )

    def _init_layers(self) -> None:
        box_channels = max(4 * self.reg_max, self.in_channels[0] // 4)
        class_channels = max(self.in_channels[0], min(self.num_classes, 100))
        self.reg_preds = nn.ModuleList(
            nn.Sequential(
                ConvBN(channels, box_channels, 3),
                ConvBN(box_channels, box_channels, 3),
                nn.Conv2d(box_channels, 4 * self.reg_max, 1),
            )
            for channels in self.in_channels
        )
        self.cls_preds = nn.ModuleList(
            nn.Sequential(
                ConvBN(channels, channels, 3, groups=channels),
                ConvBN(channels, class_channels),
                ConvBN(class_channels, class_channels, 3, groups=class_channels),
                ConvBN(class_channels, class_channels),
                nn.Conv2d(class_channels, self.num_classes, 1),
            )
            for channels in self.in_channels
        )


@MODELS.register_module()
class ScaledYOLOv8HeadModule(YOLO11HeadModule):
    """YOLOv8's own layers, with a dense class branch, for `YOLO11Head`'s loss and decoding."""

    _init_layers = YOLOv8HeadModule._init_layers


@MODELS.register_module()
class SteelHeadModule(DFLHeadModule):
    """One 3x3 convolution in each branch, for `YOLO11Head`'s loss and decoding."""

    def _init_layers(self) -> None:
        self.reg_preds, self.cls_preds = (
            nn.ModuleList(
                nn.Sequential(ConvReLU(channels, channels, 3), nn.Conv2d(channels, outputs, 1))
                for channels in self.in_channels
            )
            for outputs in (4 * self.reg_max, self.num_classes)
        )


@MODELS.register_module()
class YOLO11Head(YOLOv8Head):
    """YOLOv8's loss, with box gradients computed for the assigned cells alone."""

    def __init__(self, head_module: dict, loss_bbox: dict | None = None, **kwargs: Any) -> None:
        strides = head_module['featmap_strides']
        points = dict(type='mmdet.MlvlPointGenerator', offset=0.5, strides=strides)
        loss_bbox = resolve_box_loss(loss_bbox, BOX_LOSS)
        super().__init__(head_module, prior_generator=points, loss_bbox=loss_bbox, **kwargs)

    @property
    def has_padded_loss(self) -> bool:
        """Whether every component is known to ignore padding rows. A user's own might not."""
        components = self.assigner, self.loss_cls, self.loss_bbox, self.loss_dfl
        expected = SparseTaskAlignedAssigner, CrossEntropyLoss, IoULoss, DistributionFocalLoss
        return (
            tuple(map(type, components)) == expected
            and self.loss_bbox.reduction == 'sum'
            and type(self).loss_by_feat is YOLO11Head.loss_by_feat
        )

    def loss_by_feat(
        self,
        cls_scores: Sequence[Tensor],
        bin_logits: Sequence[Tensor],
        targets: Tensor,
        batch_img_metas: Sequence[dict],
        is_padded: bool = False,
    ) -> dict[str, Tensor]:
        """Compute the losses for (G, 6) `targets`: rows of image index, label and xyxy.

        With `is_padded`, they come from `pad_targets`, and nothing synchronizes with the host.
        """
        reg_max = self.head_module.reg_max
        sizes = [x.shape[2:] for x in cls_scores]
        priors = self.prior_generator.grid_priors(sizes, device=targets.device, with_stride=True)
        points, strides = torch.cat(priors)[:, :3].split([2, 1], 1)  # (N, 2), (N, 1)
        logits = flatten_levels(cls_scores, self.num_classes).float()  # (B, N, classes)
        bins = flatten_levels(bin_logits, 4 * reg_max)  # (B, N, 4 * reg_max)

        distances = self.head_module.compute_distances(bins.detach())
        boxes = self.bbox_coder.decode(points[None], distances, strides[:, 0])
        assign = partial(self.assigner, is_padded=True) if is_padded else self.assigner
        target, cell, score = assign(boxes, logits, points, targets, min(self.featmap_strides))
        image, label = targets[target, :2].long().clamp(min=0).T  # (P,)
        row = image * len(points) + cell  # among all B * N cells
        target_scores = torch.zeros_like(logits)
        target_scores.view(-1).index_add_(0, row * self.num_classes + label, score)
        losses = dict(loss_cls=self.loss_cls(logits, target_scores).sum())

        # From here on, only the P positives, in units of their strides.
        bins = bins.flatten(0, 1).index_select(0, row).float()
        points, target_boxes = points[cell] / strides[cell], targets[target, 2:] / strides[cell]
        top_left, bottom_right = self.head_module.compute_distances(bins).chunk(2, 1)
        boxes = torch.cat([points - top_left, points + bottom_right], 1)  # (P, 4)
        if is_padded:  # given a weight, IoULoss tests it on the host
            box_losses = self.loss_bbox(boxes, target_boxes, reduction_override='none')
            losses['loss_bbox'] = (box_losses * score).sum()
        else:
            losses['loss_bbox'] = self.loss_bbox(boxes, target_boxes, weight=score[:, None])
        losses['loss_dfl'] = self.loss_dfl(
            bins.view(-1, reg_max),
            self.bbox_coder.encode(points, target_boxes, reg_max - 1).flatten(),
            weight=score[:, None].expand(-1, 4).flatten(),
            reduction_override='sum',
        )
        gain = len(logits) * get_world_size() / score.sum().clamp(min=1)
        return {name: loss * gain for name, loss in losses.items()}
