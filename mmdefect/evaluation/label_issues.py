"""Rank the labels that disagree with a model, by how reliable the model is in such cases."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from mmdefect.data.store import StoredImage, StoredSplit
from mmdefect.evaluation.matching import MatchTable
from mmdefect.structures.boxes import get_box_wh, intersection_area
from mmdefect.structures.detections import Detections

KINDS = MISSING, SPURIOUS, MISCLASSIFIED = 'missing', 'spurious', 'misclassified'
MIN_SCORE = 0.02  # of the detections that count as evidence
MIN_IOU = 0.3  # two correct boxes of one defect can differ widely
MAX_COVERAGE = 0.3  # of the smaller box; a detection that overlaps a label more is not missing
MIN_PRIORITY = 0.35
# A model misses real defects more often than it invents them, so a miss is the weaker evidence.
SPURIOUS_WEIGHT, SPURIOUS_EXPONENT = 0.75, 6


@dataclass(frozen=True)
class LabelIssue:
    """A suspected labelling error.

    Args:
        kind: missing, spurious or misclassified.
        priority: From 0 to 1. It ranks the issues, and is not a probability.
        box: The xyxy box of the label or, if that is missing, of the detection.
        label: The labelled class; '' if missing.
        suggestion: The class that the model sees; '' if spurious.
    """

    file_name: str
    kind: str
    priority: float
    box: tuple[float, ...]
    label: str
    suggestion: str

    @property
    def description(self) -> str:
        if self.kind == MISCLASSIFIED:
            return f'{self.label} may be {self.suggestion}'
        return f'{self.label or self.suggestion} may be {self.kind}'


def _estimate_precision(table: MatchTable, is_confirmed: np.ndarray) -> np.ndarray:
    """Return how often a label confirms detections of each detection's class and score."""
    precision, detections = np.zeros(len(is_confirmed)), table.detections
    for label in np.unique(detections.labels):
        rows = table.rank_detections(label)
        # Half of each observation is its own score, which stabilizes classes with few detections.
        observed = isotonic_regression(is_confirmed[rows].astype(float), increasing=False).x
        precision[rows] = (observed + detections.scores[rows]) / 2
    return precision


def _estimate_recall(labels: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Return the fraction of each box's class that the model supports more than that box."""
    recall = np.zeros(len(labels))
    for label in np.unique(labels):
        values = support[labels == label]
        recall[labels == label] = 1 - np.searchsorted(np.sort(values), values, 'right') / len(
            values
        )
    return recall


def _judge_labels(
    image: StoredImage,
    candidates: Detections,
    classes: Sequence[str],
    rivals: np.ndarray,
    support: np.ndarray,
    recall: np.ndarray,
) -> Iterator[LabelIssue]:
    """`rivals` is (detections, boxes): the precision of each unconfirmed detection on each box."""
    for index, (box, label) in enumerate(zip(image.boxes, image.labels, strict=True)):
        doubt, rival = recall[index] * (1 - support[index]), rivals[:, index].max(initial=0)
        kind, priority, suggestion = SPURIOUS, SPURIOUS_WEIGHT * doubt**SPURIOUS_EXPONENT, ''
        if rival > max(support[index], MIN_PRIORITY):
            kind, priority = MISCLASSIFIED, max(priority, doubt * rival)
            suggestion = classes[candidates.labels[rivals[:, index].argmax()]]
        yield LabelIssue(
            image.file_name, kind, float(priority), _round_box(box), classes[label], suggestion
        )


def _find_missing_labels(
    image: StoredImage, candidates: Detections, classes: Sequence[str], precision: np.ndarray
) -> Iterator[LabelIssue]:
    boxes = image.boxes
    for index in np.flatnonzero(precision >= MIN_PRIORITY):
        box, suggestion = candidates.boxes[index], classes[candidates.labels[index]]
        smaller_areas = np.minimum(get_box_wh(boxes).prod(1), get_box_wh(box[None]).prod())
        if (intersection_area(box, boxes) <= MAX_COVERAGE * smaller_areas).all():
            yield LabelIssue(
                image.file_name, MISSING, float(precision[index]), _round_box(box), '', suggestion
            )
            boxes = np.vstack([boxes, box])  # one issue per defect, with its best class


def _round_box(box: np.ndarray) -> tuple[float, ...]:
    return tuple(round(x, 1) for x in box.tolist())


def find_label_issues(
    split: StoredSplit, detections: Sequence[Detections], model_classes: Collection[str]
) -> list[LabelIssue]:
    """Return the issues by descending priority. Boxes not of `model_classes` are not judged.

    `detections` has each image's, from `MIN_SCORE` up, with the labels of `split`.
    """
    table = MatchTable.from_split(split, detections)
    confirmations, supports = (
        [],
        [],
    )  # a box's support is its best score, less if it barely overlaps
    for image, candidates, ious in zip(split.images, detections, table.ious, strict=True):
        overlap = np.minimum(ious / MIN_IOU, 1) * (candidates.labels[:, None] == image.labels)
        confirmations.append((overlap == 1).any(1))
        supports.append((overlap * candidates.scores[:, None]).max(0, initial=0))
    is_confirmed = np.concatenate(confirmations)
    precision = _estimate_precision(table, is_confirmed) * ~is_confirmed
    recall = _estimate_recall(table.ground_truth.labels, np.concatenate(supports))
    ends = np.cumsum([ious.shape for ious in table.ious], 0)[:-1]
    precisions, recalls = np.split(precision, ends[:, 0]), np.split(recall, ends[:, 1])

    issues: list[LabelIssue] = []
    for index, (image, candidates) in enumerate(zip(split.images, detections, strict=True)):
        rivals = precisions[index][:, None] * (table.ious[index] >= MIN_IOU)
        judged = _judge_labels(
            image, candidates, split.classes, rivals, supports[index], recalls[index]
        )
        issues += [x for x in judged if x.priority >= MIN_PRIORITY and x.label in model_classes]
        issues += _find_missing_labels(image, candidates, split.classes, precisions[index])
    return sorted(issues, key=lambda issue: -issue.priority)
