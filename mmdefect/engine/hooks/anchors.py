"""Fit YOLOv5's anchors to the training boxes at the input size."""

from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmyolo.registry import HOOKS

from mmdefect.engine.unwrap import find_defect_dataset, unwrap_model
from mmdefect.structures.boxes import get_box_wh
from mmdefect.utils.errors import InputError

MAX_BOXES = 20_000  # a larger sample no longer moves the anchors


def compute_anchor_mismatch(wh: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """(boxes, anchors) log of the worse side ratio, which is what YOLOv5 matches by."""
    return np.abs(np.log(wh)[:, None] - np.log(anchors)[None]).max(2)


def fit_anchors(wh: np.ndarray, count: int) -> np.ndarray:
    """Cluster (N, 2) box sizes in log space; return (count, 2) anchors, smallest first."""
    generator = np.random.default_rng(0)
    wh = generator.permutation(wh)[:MAX_BOXES]
    # Farthest-point seeds give rare shapes, such as long scratches, an anchor of their own.
    anchors = np.exp(np.log(wh).mean(0, keepdims=True))
    while len(anchors) < count:
        anchors = np.vstack([anchors, wh[compute_anchor_mismatch(wh, anchors).min(1).argmax()]])
    for _ in range(50):
        nearest = compute_anchor_mismatch(wh, anchors).argmin(1)
        for index in np.unique(nearest):
            anchors[index] = np.exp(np.log(wh[nearest == index]).mean(0))
    return anchors[anchors.prod(1).argsort(kind='stable')]


@HOOKS.register_module()
class FitAnchorsHook(Hook):
    """Before a new run, set the anchors of a head with `FittedAnchors`.

    Args:
        keep_above: Keep the configured anchors, scaled to the input size, if they can match
            more than this fraction of the boxes. 1 always fits new ones.
    """

    priority = 'HIGH'  # before weight averaging copies the model

    def __init__(self, keep_above: float = 0.98) -> None:
        self.keep_above = keep_above

    def before_train(self, runner: Runner) -> None:
        if runner.iter > 0:
            return
        head: Any = getattr(unwrap_model(runner.model), 'bbox_head', None)
        dataset = find_defect_dataset(runner.train_dataloader.dataset)
        if dataset is None or not hasattr(head, 'set_anchors'):
            raise InputError(
                'FitAnchorsHook needs a DefectDataset and a head such as FittedYOLOv5Head. '
                'Set default_hooks.anchors to None.'
            )
        wh = np.concatenate(
            [
                get_box_wh(image.boxes) * dataset.framing.get_scale(image.size)
                for image in dataset.stored.images
            ]
        ).clip(max=dataset.img_scale)

        def compute_matched_fraction(anchors: np.ndarray) -> float:
            return (
                compute_anchor_mismatch(wh, anchors).min(1) < np.log(head.prior_match_thr)
            ).mean()

        base_anchors = head.get_base_anchors(max(dataset.img_scale))  # (levels, priors, 2)
        anchors = base_anchors.view(-1, 2).numpy()
        if compute_matched_fraction(anchors) <= self.keep_above:
            ranks = np.argsort(np.argsort(head.featmap_strides))  # YOLOv3 lists the coarsest first
            anchors = (
                fit_anchors(wh, len(anchors)).reshape(base_anchors.shape)[ranks].reshape(-1, 2)
            )
        head.set_anchors(torch.from_numpy(anchors).float().view_as(base_anchors))
        fraction = compute_matched_fraction(anchors)
        runner.logger.info(f'Anchors {anchors.round(1).tolist()} can match {fraction:.1%} of boxes')
