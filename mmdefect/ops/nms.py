"""Reduce a model's dense predictions to detections."""

import math
from dataclasses import dataclass
from typing import Annotated

import cv2
import numpy as np
from annotated_types import Gt, Interval

from mmdefect.structures.boxes import pairwise_iou, to_xywh
from mmdefect.structures.detections import EMPTY, Detections
from mmdefect.utils.errors import RunError

Fraction = Annotated[float, Interval(ge=0, le=1)]
PositiveInt = Annotated[int, Gt(0)]


def _argsort_descending(scores: np.ndarray) -> np.ndarray:
    """Sort positive scores stably. Their bits order as integers, whose sort is ten times faster."""
    keys = ~scores.astype(np.float32).view(np.int32).astype(np.int64) << 32
    return np.sort(keys | np.arange(len(scores))) & 0xFFFFFFFF


@dataclass(frozen=True)
class Suppression:
    """Multi-label, class-wise non-maximum suppression. A model's `test_cfg` holds these fields.

    Args:
        score_thr: Candidates score above this.
        iou_thr: A box is suppressed if its IoU with a higher-scoring one of its class exceeds this.
        voting: Replace each kept box with the score-weighted mean of the boxes above `iou_thr`.
        nms_pre: The maximum number of candidates per image.
        max_per_img: The maximum number of detections per image.
    """

    score_thr: Fraction = 0.001
    iou_thr: Fraction = 0.7
    voting: bool = False
    nms_pre: PositiveInt = 30000
    max_per_img: PositiveInt = 300

    def __call__(self, boxes: np.ndarray, scores: np.ndarray, min_score: float = 0.0) -> Detections:
        """Reduce (N, 4) `boxes` and (N, classes) `scores` to detections, by descending score.

        `min_score` only saves work: the result equals the full one without the lower scores.
        """
        if math.isnan(max_score := scores.max()):  # NaN passes no threshold, like defect-free steel
            raise RunError("The network's output is not a number")
        if max_score < min_score:
            return EMPTY
        cutoff = self.score_thr if self.voting else max(self.score_thr, min_score * 0.999)
        indices = np.flatnonzero(scores > cutoff)
        indices = indices[_argsort_descending(scores.take(indices))[: self.nms_pre]]
        cells, labels = np.divmod(indices, scores.shape[1])
        boxes, scores = boxes.take(cells, 0), scores.take(indices)
        count = np.count_nonzero(scores >= min_score)
        kept = self._run_nms(boxes[:count], scores[:count], labels[:count])
        kept_boxes = self._vote_boxes(kept, boxes, scores, labels) if self.voting else boxes[kept]
        return Detections(kept_boxes, scores[kept], labels[kept])

    def _run_nms(self, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        # NMS is quadratic, and no box affects a higher-scoring one, so start with a prefix.
        count = 4 * self.max_per_img
        while True:
            per_class: list[np.ndarray] = [np.zeros(0, np.intp)]
            for label in set(labels[:count].tolist()):
                rows = np.flatnonzero(labels[:count] == label)
                xywh = to_xywh(boxes[rows]).astype(np.float64)
                indices = cv2.dnn.NMSBoxes(xywh, scores[rows], 0.0, self.iou_thr)  # type: ignore[arg-type]
                per_class.append(rows[np.asarray(indices, np.intp)])
            kept = np.sort(np.concatenate(per_class))
            if len(kept) >= self.max_per_img or count >= len(boxes):
                return kept[: self.max_per_img]
            count *= 4

    def _vote_boxes(
        self, kept: np.ndarray, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        voted = boxes[kept]
        for label in set(labels[kept].tolist()):
            rows, voters = labels[kept] == label, labels == label
            weights = (pairwise_iou(voted[rows], boxes[voters]) > self.iou_thr) * scores[voters]
            total = weights.sum(1, keepdims=True)  # 0 for a box without area, which is unchanged
            mean = weights @ boxes[voters] / np.maximum(total, 1e-30)
            voted[rows] = np.where(total > 0, mean, voted[rows])
        return voted
