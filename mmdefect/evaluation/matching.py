"""Match detections to ground-truth boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmdefect.data.store import StoredSplit
from mmdefect.structures.boxes import pairwise_iou
from mmdefect.structures.detections import Detections

UNMATCHED = -1


def match_coco(ious: np.ndarray, threshold: float) -> np.ndarray:
    """COCO's rule: by descending score, each detection matches its best unmatched box.

    (detections, boxes) IoUs -> each detection's box index, or UNMATCHED.
    """
    matches, is_unmatched = np.full(len(ious), UNMATCHED), np.ones(ious.shape[1], bool)
    for detection in np.flatnonzero((ious >= threshold).any(1)):
        candidates = np.where(is_unmatched, ious[detection], 0)
        if candidates.max() >= threshold:
            matches[detection] = len(candidates) - 1 - candidates[::-1].argmax()  # ties: the last
            is_unmatched[matches[detection]] = False
    return matches


def match_voc(ious: np.ndarray, threshold: float) -> np.ndarray:
    """VOC's and Ultralytics 8.3's rule: a detection whose best box is already matched fails."""
    matches = np.full(len(ious), UNMATCHED)
    candidates = np.flatnonzero((ious >= threshold).any(1))
    if len(candidates):
        boxes, first = np.unique(ious[candidates].argmax(1), return_index=True)
        matches[candidates[first]] = boxes
    return matches


@dataclass(frozen=True)
class MatchTable:
    """A split's detections and ground-truth boxes, concatenated in image order."""

    detections: Detections
    detection_images: np.ndarray  # each detection's image index
    ground_truth: Detections
    ground_truth_images: np.ndarray
    ious: list[np.ndarray]  # per image, (detections, boxes) IoUs

    @classmethod
    def from_split(cls, split: StoredSplit, detections: Sequence[Detections]) -> MatchTable:
        """`detections` has one entry per image, sorted by descending score."""
        ground_truth = [Detections(x.boxes, np.ones(len(x.boxes)), x.labels) for x in split.images]
        ious = [
            pairwise_iou(x.boxes, y.boxes) for x, y in zip(detections, ground_truth, strict=True)
        ]
        rows, columns = np.array([table.shape for table in ious]).T
        images = np.arange(len(ground_truth))
        return cls(
            Detections.concatenate(detections),
            images.repeat(rows),
            Detections.concatenate(ground_truth),
            images.repeat(columns),
            ious,
        )

    def match(
        self, threshold: float = 0.5, use_voc_rule: bool = False, class_agnostic: bool = False
    ) -> np.ndarray:
        """Return the index of each detection's ground-truth box, or UNMATCHED."""
        parts, row, column = [], 0, 0
        for ious in self.ious:
            rows, columns = ious.shape
            actual, expected = (
                self.detections.labels[row:][:rows],
                self.ground_truth.labels[column:][:columns],
            )
            allowed = ious if class_agnostic else ious * (actual[:, None] == expected)
            matches = (match_voc if use_voc_rule else match_coco)(allowed, threshold)
            parts.append(np.where(matches == UNMATCHED, UNMATCHED, matches + column))
            row, column = row + rows, column + columns
        return np.concatenate(parts)

    def rank_detections(self, label: int) -> np.ndarray:
        """Return the indices of one class's detections, by descending score."""
        rows = np.flatnonzero(self.detections.labels == label)
        return rows[np.argsort(-self.detections.scores[rows], kind='stable')]

    def get_match_scores(self, matches: np.ndarray) -> np.ndarray:
        """Return the score of each ground-truth box's matched detection, or -1."""
        scores = np.full(len(self.ground_truth.labels), -1.0)
        scores[matches[matches != UNMATCHED]] = self.detections.scores[matches != UNMATCHED]
        return scores
