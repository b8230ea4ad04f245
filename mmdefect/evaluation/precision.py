"""AP, precision and recall as the papers define them, and bootstrap intervals of COCO AP."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mmdefect.evaluation.matching import UNMATCHED, MatchTable

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
CONFIDENCES = np.linspace(0, 1, 1000)
F1_WINDOW = 101
COCO_MAX_DETECTIONS = 100
RESAMPLE_COUNT = 300


class Curve(NamedTuple):
    """One class's recall and precision after each detection, by descending score."""

    recall: np.ndarray
    precision: np.ndarray

    @classmethod
    def from_matches(
        cls, is_matched: np.ndarray, box_count: float, weights: np.ndarray | None = None
    ) -> Curve:
        weights = np.ones(len(is_matched)) if weights is None else weights
        true_positives = np.cumsum(is_matched * weights)
        return cls(true_positives / box_count, true_positives / np.maximum(np.cumsum(weights), 1))

    def get_envelope(self, recalls: np.ndarray) -> np.ndarray:
        """Return the highest precision at each recall or above; 0 beyond the maximum recall."""
        best = np.append(np.maximum.accumulate(self.precision[::-1])[::-1], 0)
        return best[np.searchsorted(self.recall, recalls)]


def compute_coco_ap(curve: Curve) -> float:
    return float(curve.get_envelope(RECALLS).mean())


def compute_voc_ap(curve: Curve) -> float:
    """VOC 2007's 11 points, which is S-C-B-YOLO's formula."""
    return float(curve.get_envelope(np.arange(11) / 10).mean())


def compute_ultralytics_ap(curve: Curve) -> float:
    """Ultralytics 8.3's area, which ramps down to recall 1 where the others drop to zero."""
    if not len(curve.recall):
        return 0.0
    recall, precision = np.r_[0, curve.recall, 1], np.r_[1, curve.precision, 0]
    best = np.maximum.accumulate(precision[::-1])[::-1]
    return float(np.trapezoid(np.interp(RECALLS, recall, best), RECALLS))


def compute_curves(table: MatchTable, matches: np.ndarray) -> dict[int, Curve]:
    """Return a curve for each class that has a ground-truth box."""
    counts = enumerate(np.bincount(table.ground_truth.labels).tolist())
    return {
        x: Curve.from_matches(matches[table.rank_detections(x)] != UNMATCHED, n)
        for x, n in counts
        if n
    }


def compute_mean_ap(by_class: dict[int, Curve], compute_ap: Callable[[Curve], float]) -> float:
    return float(np.mean([compute_ap(curve) for curve in by_class.values()]))


class OperatingPoint(NamedTuple):
    """The single threshold that maximizes the smoothed mean F1 over all classes."""

    threshold: float
    precision: dict[int, float]
    recall: dict[int, float]
    f1_curves: dict[int, np.ndarray]  # over CONFIDENCES

    @classmethod
    def from_curves(cls, table: MatchTable, by_class: dict[int, Curve]) -> OperatingPoint:
        precision, recall = np.zeros((2, len(by_class), len(CONFIDENCES)))
        for row, (label, curve) in enumerate(by_class.items()):
            if len(scores := table.detections.scores[table.rank_detections(label)]):
                precision[row] = np.interp(-CONFIDENCES, -scores, curve.precision, left=1)
                recall[row] = np.interp(-CONFIDENCES, -scores, curve.recall, left=0)
        f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-16)
        padded = np.pad(f1.mean(0), F1_WINDOW // 2, mode='edge')
        peak = np.convolve(padded, np.ones(F1_WINDOW), 'valid').argmax()
        columns = (precision[:, peak].tolist(), recall[:, peak].tolist(), f1)
        return cls(
            float(CONFIDENCES[peak]), *(dict(zip(by_class, x, strict=True)) for x in columns)
        )


def compute_paper_metrics(table: MatchTable) -> tuple[dict[str, float], OperatingPoint]:
    by_iou = [
        compute_curves(table, table.match(threshold, use_voc_rule=True))
        for threshold in IOU_THRESHOLDS
    ]
    areas = [compute_mean_ap(by_class, compute_ultralytics_ap) for by_class in by_iou]
    point = OperatingPoint.from_curves(table, by_iou[0])
    scores = {
        'voc/mAP_50': compute_mean_ap(by_iou[0], compute_voc_ap),
        'ultralytics/mAP_50': areas[0],
        'ultralytics/mAP': float(np.mean(areas)),
        'best_f1/threshold': point.threshold,
        'best_f1/precision': float(np.mean([*point.precision.values()])),
        'best_f1/recall': float(np.mean([*point.recall.values()])),
    }
    return scores, point


def get_coco_mask(table: MatchTable) -> np.ndarray:
    """Mask the detections that COCO AP counts: the highest-scoring of each image and class."""
    mask = np.ones(len(table.detections), bool)
    for label in np.unique(table.detections.labels):
        images = table.detection_images[is_class := table.detections.labels == label]
        ranks = np.arange(len(images)) - np.searchsorted(images, images)
        mask[is_class] = ranks < COCO_MAX_DETECTIONS
    return mask


def compute_resampled_ap(
    table: MatchTable, label: int, matches: np.ndarray, repeats: np.ndarray
) -> np.ndarray:
    """One class's COCO AP if image i appeared repeats[r, i] times; NaN without a box."""
    rows = table.rank_detections(label)
    rows = rows[get_coco_mask(table)[rows]]
    is_matched, images = matches[rows] != UNMATCHED, table.detection_images[rows]
    counts = repeats[:, table.ground_truth_images[table.ground_truth.labels == label]].sum(1)
    return np.array(
        [
            compute_coco_ap(Curve.from_matches(is_matched, box_count, weights[images]))
            if box_count
            else np.nan
            for weights, box_count in zip(repeats, counts, strict=True)
        ]
    )


def compute_bootstrap_intervals(
    table: MatchTable, matches: np.ndarray
) -> dict[int | None, list[float]]:
    """95% intervals of AP50 over resampled images, per class and under None for their mean."""
    image_count, labels = len(table.ious), np.unique(table.ground_truth.labels).tolist()
    repeats = np.random.default_rng(0).multinomial(
        image_count, np.full(image_count, 1 / image_count), RESAMPLE_COUNT
    )
    repeats = repeats[repeats[:, table.ground_truth_images].any(1)]
    ap = np.array([compute_resampled_ap(table, label, matches, repeats) for label in labels])
    rows = zip([*labels, None], [*ap, np.nanmean(ap, 0)], strict=True)
    return {label: np.nanpercentile(row, [2.5, 97.5]).tolist() for label, row in rows}
