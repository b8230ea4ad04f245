"""Measure how well an image's highest score separates defective from defect-free images."""

import numpy as np

from mmdefect.evaluation.matching import MatchTable

FALSE_ALARM_PERCENTS = (1, 5, 10)


def compute_auroc(defective: np.ndarray, defect_free: np.ndarray) -> float:
    """Return the probability that a defective image scores higher. A tie counts half."""
    ascending = np.sort(defect_free)
    ranks = ascending.searchsorted(defective, 'left') + ascending.searchsorted(defective, 'right')
    return float(ranks.mean() / 2 / len(ascending))


def compute_detection_rate(defective: np.ndarray, defect_free: np.ndarray, percent: int) -> float:
    """Return the fraction of `defective` detected with false alarms on at most `percent`."""
    allowed_count = len(defect_free) * percent // 100
    return float((defective > np.sort(defect_free)[-allowed_count - 1]).mean())


def compute_image_metrics(table: MatchTable) -> dict[str, float]:
    """Return the `image/` metrics, or none unless there are defective and defect-free images."""
    scores, is_defective = np.zeros(len(table.ious)), np.zeros(len(table.ious), bool)
    np.maximum.at(scores, table.detection_images, table.detections.scores)
    is_defective[table.ground_truth_images] = True
    defective, defect_free = scores[is_defective], scores[~is_defective]
    if not (len(defective) and len(defect_free)):
        return {}
    return {
        'image/auroc': compute_auroc(defective, defect_free),
        'image/defective_count': len(defective),
        'image/defect_free_count': len(defect_free),
    } | {
        f'image/detection_rate_at_{percent}': compute_detection_rate(
            defective, defect_free, percent
        )
        for percent in FALSE_ALARM_PERCENTS
    }
