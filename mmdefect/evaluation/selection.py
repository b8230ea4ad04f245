"""Order unlabelled images by how much their labels would teach a model."""

import numpy as np
from scipy.special import entr

from mmdefect.structures.detections import Detections


def measure_uncertainty(detections: Detections) -> np.ndarray:
    """Return, for each class, the summed binary entropy of its detections' scores, in bits."""
    scores = detections.scores.astype(np.float64).clip(0, 1)
    entropy = (entr(scores) + entr(1 - scores)) / np.log(2)
    return np.bincount(detections.labels, entropy, len(detections.classes))


def order_candidates(
    uncertainty: np.ndarray, candidates: np.ndarray, selected: list[int], count: int
) -> list[int]:
    """Greedily add up to `count` of `candidates` to maximize the sum of each class's square root.

    The root gives diminishing returns, so that one confusing class does not fill the selection.

    Args:
        uncertainty: (images, classes).
        candidates, selected: Indices into `uncertainty`. Of equal candidates, the first is taken.
    """
    totals, values = uncertainty[selected].sum(0), uncertainty[candidates]
    is_available, order = np.ones(len(candidates), bool), []
    for _ in range(min(count, len(candidates))):
        best = np.where(is_available, np.sqrt(totals + values).sum(1), -1).argmax()
        totals, is_available[best] = totals + values[best], False
        order.append(int(candidates[best]))
    return order
