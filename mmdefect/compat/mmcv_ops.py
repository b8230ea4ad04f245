"""Supply `mmcv._ext`, the compiled module that mmcv-lite lacks and mmdet imports."""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torchvision import ops

from mmdefect.config import iter_dicts
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import format_list

MODULE_NAME = 'mmcv._ext'


class MissingOpError(InputError, NotImplementedError):
    def __init__(self, names: Iterable[str]) -> None:
        super().__init__(
            f'This model needs compiled MMCV operators, which mmcv-lite lacks: '
            f'{format_list(sorted(names))}. Replace mmcv-lite with a compiled mmcv 2.0.1, or use '
            'a model without them, such as ATSS, RTMDet or FCOS.'
        )


def compute_focal_loss(
    logits: Tensor, labels: Tensor, class_weights: Tensor, gamma: float, alpha: float
) -> Tensor:
    """Return the (N, classes) loss. A label equal to the class count means background."""
    targets = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    loss = ops.sigmoid_focal_loss(logits, targets.to(logits.dtype), alpha, gamma)
    return loss * class_weights[labels, None] if len(class_weights) else loss


class TorchvisionOps(ModuleType):
    """A stub of MMCV's ops: NMS and the focal loss work, and any other fails when it is called."""

    def __init__(self) -> None:
        super().__init__(MODULE_NAME)
        self.__spec__ = importlib.machinery.ModuleSpec(MODULE_NAME, loader=None)

    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        # MMCV's offset of 1 counts both end pixels in a box's width and height.
        xyxy = boxes.float() + boxes.new_tensor([0, 0, offset, offset])
        return ops.nms(xyxy, scores.float(), iou_threshold)

    @staticmethod
    def sigmoid_focal_loss_forward(
        logits: Tensor, labels: Tensor, weights: Tensor, output: Tensor, **options: float
    ) -> None:
        output.copy_(compute_focal_loss(logits, labels, weights, **options))

    @staticmethod
    @torch.enable_grad()
    def sigmoid_focal_loss_backward(
        logits: Tensor, labels: Tensor, weights: Tensor, gradient: Tensor, **options: float
    ) -> None:
        logits = logits.detach().requires_grad_()
        loss = compute_focal_loss(logits, labels, weights, **options)
        gradient.copy_(torch.autograd.grad(loss.sum(), logits)[0])

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith('__'):
            raise AttributeError(name)

        def raise_missing_op(*args: Any, **kwargs: Any) -> NoReturn:
            raise MissingOpError([name])

        return raise_missing_op


def install_ops() -> None:
    """Register the stub, unless a compiled build or `_ext.py` is installed."""
    if MODULE_NAME not in sys.modules and not importlib.util.find_spec(MODULE_NAME):
        sys.modules[MODULE_NAME] = TorchvisionOps()


def require_available_ops(model: nn.Module, model_cfg: dict, device_type: str) -> None:
    """Name every missing operator before a run starts, rather than the first one at its call."""
    if not isinstance(importlib.import_module(MODULE_NAME), TorchvisionOps):
        return
    names = {'soft_nms' for node in iter_dicts(model_cfg) if node.get('type') == 'soft_nms'}
    for layer in model.modules():
        kind = next((x for x in type(layer).__mro__ if x.__module__.startswith('mmcv.ops.')), None)
        if kind and not getattr(layer, 'use_torchvision', False):
            has_option = hasattr(layer, 'use_torchvision')
            names.add(kind.__name__ + ' (unless it has use_torchvision=True)' * has_option)
    if device_type == 'cpu':  # where MMCV computes it in PyTorch
        names.discard('MultiScaleDeformableAttention')
    if names:
        raise MissingOpError(names)
