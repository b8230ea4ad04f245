"""The single-stage detector that both papers' models are built on."""

from functools import partial
from typing import Any

import torch
from mmengine.registry import DefaultScope
from mmyolo.models import YOLODetector
from mmyolo.registry import MODELS
from torch import Tensor

from mmdefect.models.cuda.graph_cache import GraphCache
from mmdefect.models.dense_heads.yolo11 import flatten_levels
from mmdefect.models.detectors.base import DecodingDetector
from mmdefect.models.losses.distillation import DistillationLoss
from mmdefect.models.targets import pad_targets, stack_targets
from mmdefect.models.task_modules.box_decoding import decode_boxes


@MODELS.register_module()
class DefectDetector(DecodingDetector, YOLODetector):
    """A YOLO detector on the fast path.

    Args:
        precision: For training and validation: auto, float32, bfloat16 or float16.
        use_syncbn: Share batch statistics between processes; CUDA only.
        cuda_graphs: On CUDA, replay the network and the loss as CUDA graphs during training.
    """

    def __init__(
        self,
        precision: str = 'auto',
        use_syncbn: bool = False,
        cuda_graphs: bool = True,
        **kwargs: Any,
    ) -> None:
        with DefaultScope.overwrite_default_scope('mmyolo'):
            super().__init__(use_syncbn=use_syncbn, **kwargs)
        self.configure(precision, self.test_cfg or {})
        self.cuda_graphs = cuda_graphs
        self.network_graphs = GraphCache('network')
        self.loss_graphs = GraphCache('loss', max_graphs=6)  # one per padded box count
        self.distillation_loss: DistillationLoss | None = None  # set by `DistillationHook`

    def run_network(self, images: Tensor) -> tuple:
        with self.mixed_precision():
            return self._forward(images)

    def compute_losses(
        self, outputs: tuple, targets: Tensor, input_shape: torch.Size, **options: bool
    ) -> dict[str, Tensor]:
        metas = [dict(batch_input_shape=input_shape[2:])] * input_shape[0]
        return self.bbox_head.loss_by_feat(*outputs, targets, metas, **options)

    def loss(self, batch_inputs: Tensor, batch_data_samples: dict | list) -> dict[str, Tensor]:
        targets, shape = stack_targets(batch_data_samples), batch_inputs.shape
        if use_graphs := self.cuda_graphs and batch_inputs.is_cuda:
            outputs = self.network_graphs(self, self.run_network, batch_inputs)
        else:
            outputs = self.run_network(batch_inputs)
        if use_graphs and getattr(self.bbox_head, 'has_padded_loss', False):
            compute_padded = partial(self.compute_losses, input_shape=shape, is_padded=True)
            losses = self.loss_graphs(self.bbox_head, compute_padded, outputs, pad_targets(targets))
        else:
            losses = self.compute_losses(outputs, targets, shape)
        if self.distillation_loss:
            return losses | self.distillation_loss(batch_inputs, outputs, use_graphs)
        return losses

    def priors(self, shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
        """The (1, N, 2) points or (1, N, 4) anchors of an (H, W) input, and their (N,) strides."""
        head = self.bbox_head
        sizes = [(shape[0] // stride, shape[1] // stride) for stride in head.featmap_strides]
        levels = head.prior_generator.grid_priors(sizes, device=device)
        strides = [
            level.new_full((len(level),), stride)
            for level, stride in zip(levels, head.featmap_strides, strict=True)
        ]
        return torch.cat(levels)[None], torch.cat(strides)

    def decode(self, batch_inputs: Tensor, priors: Any = None) -> tuple[Tensor, Tensor]:
        head = self.bbox_head
        logits, offsets, *objectness = self._forward(batch_inputs)
        with torch.autocast(batch_inputs.device.type, enabled=False):
            points, strides = priors or self.priors(batch_inputs.shape[2:], batch_inputs.device)
            offsets = flatten_levels(offsets, 4).float()
            boxes = decode_boxes(head.bbox_coder, points, offsets, strides)
            scores = flatten_levels(logits, head.num_classes).float().sigmoid()
            if objectness:
                scores = scores * flatten_levels(objectness[0], 1).float().sigmoid()
        return boxes, scores
