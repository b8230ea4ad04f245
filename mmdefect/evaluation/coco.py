"""COCO average precision, unrounded and per class, equal to that of pycocotools.

It is computed on arrays: COCO's per-box dictionaries cost a GPU a third of each epoch.
"""

from collections.abc import Sequence

import numpy as np

from mmdefect.data.store import StoredSplit
from mmdefect.evaluation.results import group_by_image
from mmdefect.structures.boxes import get_box_wh, pairwise_iou
from mmdefect.structures.detections import Detections

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
AREA_RANGES = np.array([[0, 1e5], [0, 32], [32, 96], [96, 1e5]]) ** 2  # all, small, medium, large
MAX_DETECTIONS = 100  # per image and class
# Key suffix -> indices of the IoU thresholds and of the area range.
SUMMARIES: dict[str, tuple[int | slice, int]] = {
    'mAP': (slice(None), 0),
    'mAP_50': (0, 0),
    'mAP_75': (5, 0),
    'mAP_s': (slice(None), 1),
    'mAP_m': (slice(None), 2),
    'mAP_l': (slice(None), 3),
}
CLASS_SUMMARIES = {'precision': 'mAP', 'AP_50': 'mAP_50', 'AP_75': 'mAP_75'}
UNDEFINED = -1.0  # COCO's value for a class or size that has no labelled box


def _is_in_area_range(boxes: np.ndarray) -> np.ndarray:
    """Return a (boxes, area ranges, 1) mask."""
    areas = get_box_wh(boxes.astype(np.float64)).prod(1)[:, None]
    return ((areas >= AREA_RANGES[:, 0]) & (areas <= AREA_RANGES[:, 1]))[..., None]


def _rank_within_groups(groups: np.ndarray) -> np.ndarray:
    """Return how many earlier elements belong to each element's group."""
    order, ranks = np.argsort(groups, kind='stable'), np.empty(len(groups), np.intp)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _match_greedily(
    rows: np.ndarray, targets: np.ndarray, ious: np.ndarray, steps: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Give each detection its best unmatched target, preferring those within the area range.

    Args:
        rows, targets, ious: The overlapping pairs, by detection and then by ascending IoU.
        steps: Each detection's rank within its image and class. Equal ranks cannot compete.
        counts: (targets, area ranges, 1); whether each target is within the range.

    Returns:
        (detections, area ranges, IoU thresholds): 1 if matched, -1 if ignored, otherwise 0.
    """
    shape = len(AREA_RANGES), len(IOU_THRESHOLDS)
    outcomes, is_free = (
        np.zeros((len(steps), *shape), np.int8),
        np.ones((len(counts), *shape), bool),
    )
    for step in range(steps.max(initial=-1) + 1):
        pairs = np.flatnonzero(steps[rows] == step)
        row, target = rows[pairs], targets[pairs]
        is_eligible = is_free[target] & (ious[pairs, None, None] >= IOU_THRESHOLDS)
        priority = np.arange(len(pairs))[:, None, None] + len(pairs) * counts[target]
        starts = np.flatnonzero(np.diff(row, prepend=-1))
        best = np.maximum.reduceat(np.where(is_eligible, priority, -1), starts)
        outcomes[row[starts]] = np.where(best >= len(pairs), 1, -1) * (best >= 0)
        _, areas, thresholds = matched = np.nonzero(best >= 0)
        is_free[target[best[matched] % len(pairs)], areas, thresholds] = False
    return outcomes


def compute_average_precisions(split: StoredSplit, detections: Sequence[Detections]) -> np.ndarray:
    """Return (classes, area ranges, IoU thresholds) AP, NaN where there is no labelled box."""
    class_count, kept, target_count = len(split.classes), [], 0
    images = sorted(zip(split.images, detections, strict=True), key=lambda pair: pair[0].id)
    pairs, row_count = [], 0
    for index, (image, unsorted) in enumerate(images):
        ranked = unsorted.sort_by_score()
        kept.append(ranked := ranked[_rank_within_groups(ranked.labels) < MAX_DETECTIONS])
        ious = pairwise_iou(ranked.boxes.astype(np.float64), image.boxes.astype(np.float64))
        row, target = np.nonzero((ious >= 0.5) & (ranked.labels[:, None] == image.labels))
        group = index * class_count + ranked.labels[row]
        pairs.append((row + row_count, target + target_count, ious[row, target], group))
        row_count, target_count = row_count + len(ranked), target_count + len(image.labels)
    rows, targets, ious, groups = map(np.concatenate, zip(*pairs, strict=True))
    combined = Detections.concatenate(kept)
    target_labels = np.concatenate([image.labels for image, _ in images])
    target_counts = _is_in_area_range(np.concatenate([image.boxes for image, _ in images]))

    # Only candidates, which overlap a target, can be anything but a false positive.
    candidates, first_pairs, rows = np.unique(rows, return_index=True, return_inverse=True)
    order, steps = np.lexsort((ious, rows)), _rank_within_groups(groups[first_pairs])
    outcomes = _match_greedily(rows[order], targets[order], ious[order], steps, target_counts)
    candidate_index = np.full(len(combined), -1)
    candidate_index[candidates] = np.arange(len(candidates))

    in_range = _is_in_area_range(combined.boxes)
    result = np.full((class_count, *outcomes.shape[1:]), np.nan)
    for label in range(class_count):
        ranking = np.flatnonzero(combined.labels == label)
        ranking = ranking[np.argsort(-combined.scores[ranking], kind='stable')]
        is_candidate = candidate_index[ranking] >= 0
        outcome = outcomes[candidate_index[ranking[is_candidate]]]
        true_positives = (outcome > 0).cumsum(0)
        matched = ((outcome != 0) & in_range[ranking[is_candidate]]).cumsum(0)
        false_positives = in_range[ranking].cumsum(0)[is_candidate] - matched
        precision = true_positives / np.maximum(true_positives + false_positives, 1)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        totals = target_counts[target_labels == label].sum((0, 2))
        for area, threshold in np.ndindex(result.shape[1:]):
            if totals[area]:
                at = np.searchsorted(true_positives[:, area, threshold] / totals[area], RECALLS)
                samples = envelope[at[at < len(envelope)], area, threshold]
                result[label, area, threshold] = samples.sum() / len(RECALLS)
    return result


def score_detections(split: StoredSplit, detections: Sequence[Detections]) -> dict[str, float]:
    """Score each image's detections under MMDetection's keys; none at all score zero."""
    table = compute_average_precisions(split, detections)

    def summarize(summary: str, label: int | slice = slice(None)) -> float:
        thresholds, area = SUMMARIES[summary]
        values = table[label, area, thresholds]
        return UNDEFINED if np.isnan(values).all() else float(np.nanmean(values))

    scores = {f'bbox_{summary}': summarize(summary) for summary in SUMMARIES}
    for label, name in enumerate(split.classes):
        scores |= {f'{name}_{key}': summarize(of, label) for key, of in CLASS_SUMMARIES.items()}
    return scores


def score_coco(split: StoredSplit, results: Sequence[dict]) -> dict[str, float]:
    """As `score_detections`, for results in COCO's format."""
    return score_detections(split, group_by_image(split, results))
