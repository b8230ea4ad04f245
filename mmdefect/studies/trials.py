"""What the tables need of each finished run, or of another tool's predictions."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmdefect.data.store import StoredSplit
from mmdefect.evaluation.assessment import compute_all_metrics
from mmdefect.evaluation.bootstrap import compute_weighted_map, draw_group_weights, rank_classes
from mmdefect.evaluation.matching import MatchTable
from mmdefect.evaluation.precision import RECALLS, compute_curves
from mmdefect.evaluation.results import group_by_image, read_results, to_split_results
from mmdefect.structures.detections import Detections
from mmdefect.studies.folds import Fold, pool_folds
from mmdefect.studies.predictions import truncate_rankings
from mmdefect.utils.errors import InputError

MAIN_METRICS = {'mAP50': 'coco/bbox_mAP_50', 'mAP50-95': 'coco/bbox_mAP'}


class Trial(NamedTuple):
    metrics: dict
    pr_curve: Sequence[float] | None
    # On a fold: by `MAIN_METRICS` name, the score under weights that all its runs share.
    resampled: dict[str, np.ndarray] | None = None


def compute_pr_curve(table: MatchTable) -> list[float]:
    curves = compute_curves(table, table.match()).values()
    return np.mean([curve.get_envelope(RECALLS) for curve in curves], 0).tolist()


def build_fold_trial(fold: Fold, detections: Sequence[Detections], metrics: dict) -> Trial:
    table = MatchTable.from_split(fold.test, detections)
    weights = draw_group_weights(fold.groups.max() + 1, fold.index)
    by_iou = compute_weighted_map(rank_classes(table, fold.groups), weights)
    resampled = dict(zip(MAIN_METRICS, (by_iou[0], by_iou.mean(0)), strict=True))
    return Trial(metrics, compute_pr_curve(table), resampled)


def read_split_trials(paths: Sequence[Path], split: StoredSplit) -> dict[int, Trial]:
    """Score each file of COCO results as one seed."""
    scored = (compute_all_metrics(split, read_results(path, split)) for path in paths)
    return {seed: Trial(x[0], compute_pr_curve(x[1])) for seed, x in enumerate(scored)}


def read_fold_trials(paths: Sequence[Path], folds: Sequence[Fold]) -> dict[int, Trial]:
    """Score each file of COCO results on the fold that its images are in, by `plan_runs`' seed."""
    trials: dict[int, Trial] = {}
    pooled = pool_folds(folds)
    fold_by_id = {image.id: fold.index for fold in folds for image in fold.test.images}
    for path in paths:
        results = read_results(path, pooled)
        if len(indices := {fold_by_id[result['image_id']] for result in results}) != 1:
            raise InputError(
                f'{path} has detections in {len(indices)} of the {len(folds)} folds, but must '
                'have them in exactly one. Train and test on a dataset from `export_folds`.'
            )
        fold = folds[seed := indices.pop()]
        detections = truncate_rankings(group_by_image(fold.test, results), fold.test)
        metrics = compute_all_metrics(fold.test, to_split_results(fold.test, detections))[0]
        while seed in trials:
            seed += len(folds)
        trials[seed] = build_fold_trial(fold, detections, metrics)
    return trials
