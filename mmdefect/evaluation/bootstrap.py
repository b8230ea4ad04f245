"""How a run's mAP on a fold would vary with the sample of images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mmdefect.evaluation.matching import UNMATCHED, MatchTable
from mmdefect.evaluation.precision import IOU_THRESHOLDS, get_coco_mask

RESAMPLE_COUNT = 256


class Ranking(NamedTuple):
    """One class's detections by descending score, and the image group that each is in."""

    is_matched: np.ndarray  # (IoU thresholds, detections)
    detection_groups: np.ndarray
    box_groups: np.ndarray  # of the ground-truth boxes


def rank_classes(table: MatchTable, groups: np.ndarray) -> list[Ranking]:
    """Return a ranking for each class that has a box. `groups` has each image's group index."""
    is_matched = np.array([table.match(threshold) != UNMATCHED for threshold in IOU_THRESHOLDS])
    is_counted, rankings = get_coco_mask(table), []
    for label in np.unique(table.ground_truth.labels):
        rows = table.rank_detections(label)
        rows = rows[is_counted[rows]]
        box_images = table.ground_truth_images[table.ground_truth.labels == label]
        detection_groups = groups[table.detection_images[rows]]
        rankings.append(Ranking(is_matched[:, rows], detection_groups, groups[box_images]))
    return rankings


def draw_group_weights(group_count: int, seed: int) -> np.ndarray:
    """Return (resamples, groups) weights of the Bayesian bootstrap.

    Unlike resampled counts they are never zero, so a class that has one group never disappears.
    """
    return np.random.default_rng(seed).exponential(size=(RESAMPLE_COUNT, group_count))


def compute_weighted_map(rankings: Sequence[Ranking], weights: np.ndarray) -> np.ndarray:
    """Return (IoU thresholds, resamples) mean areas under the precision envelopes."""
    areas = np.zeros((len(rankings[0].is_matched), len(weights)))
    for ranking in rankings:
        detection_weights = weights[:, ranking.detection_groups]
        totals, box_total = detection_weights.cumsum(1), weights[:, ranking.box_groups].sum(1)
        for area, is_matched in zip(areas, ranking.is_matched, strict=True):
            matched_weights = detection_weights[:, is_matched]  # recall rises only at these
            precision = matched_weights.cumsum(1) / totals[:, is_matched]
            envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
            area += (envelope * matched_weights).sum(1) / box_total
    return areas / len(rankings)
