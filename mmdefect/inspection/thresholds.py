"""Fit one class's score threshold, and bound its escape and false alarm rates."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, gammaincinv

from mmdefect.ops.merging import MERGE_SCORE

CONFIDENCE = 0.95
MIN_THRESHOLD = MERGE_SCORE  # below it, nearly every image has detections
MIN_DEFECT_COUNT = 20  # with fewer, the lowest scores that defects get are probably unobserved
RESAMPLE_COUNT = 2000


def get_binomial_bound(events: int, trials: int) -> float:
    """Return the exact (Clopper-Pearson) one-sided upper bound on a proportion."""
    return float(betaincinv(events + 1, trials - events, CONFIDENCE)) if events < trials else 1.0


def get_poisson_bound(events: int) -> float:
    """Return the exact one-sided upper bound on the mean of a Poisson count."""
    return float(gammaincinv(events + 1, CONFIDENCE))


def get_required_defect_count(max_escape: float) -> int:
    """Return the defect count that bounds the escape rate by `max_escape` if none escapes."""
    return int(np.ceil(np.log(1 - CONFIDENCE) / np.log(1 - max_escape)))


@dataclass(frozen=True)
class ThresholdFit:
    """The field names are keys in the manifest's calibration record.

    `outcome` is best F1, no gain, too few, met, unproven, out of reach, never found or no defects.
    """

    threshold: float
    outcome: str
    defects: int
    escapes: int
    false_alarms: int


def _is_f1_gain_significant(
    match_scores: np.ndarray, false_scores: np.ndarray, current: float, proposed: float
) -> bool:
    """Resample the counts below, between and above the two thresholds, with Jeffreys' prior."""
    edges, generator = [-np.inf, *sorted((current, proposed)), np.inf], np.random.default_rng(0)
    matches, alarms = (
        generator.gamma(np.histogram(scores, edges)[0] + 0.5, size=(RESAMPLE_COUNT, 3))
        for scores in (match_scores, false_scores)
    )
    lower, higher = (
        matches[:, x:].sum(1) / (matches.sum(1) + matches[:, x:].sum(1) + alarms[:, x:].sum(1))
        for x in (1, 2)
    )
    return bool(np.mean(higher > lower if proposed > current else lower > higher) >= CONFIDENCE)


def fit_threshold(
    match_scores: np.ndarray, false_scores: np.ndarray, max_escape: float | None, current: float
) -> ThresholdFit:
    """`match_scores` has a score per ground truth box, and `false_scores` one per false alarm.

    The `current` threshold stays unless these scores support another.
    """
    defect_count, threshold = len(match_scores), current
    candidates = np.unique(match_scores[match_scores >= MIN_THRESHOLD]).astype(np.float64)
    candidates = np.floor(candidates * 1000) / 1000  # ascending; rounding up would lose the defect
    escapes = np.searchsorted(np.sort(match_scores), candidates)
    if not len(candidates):
        outcome = 'never found' if defect_count else 'no defects'
    elif max_escape is None:
        false_alarms = len(false_scores) - np.searchsorted(np.sort(false_scores), candidates)
        half_f1 = (defect_count - escapes) / (2 * defect_count - escapes + false_alarms)
        best = candidates[np.argmax(half_f1)]
        if defect_count < MIN_DEFECT_COUNT:
            outcome = 'too few'
        elif _is_f1_gain_significant(match_scores, false_scores, current, best):
            threshold, outcome = best, 'best F1'
        else:
            outcome = 'no gain'
    else:
        # Escapes are monotonic in the threshold, so the bound holds for the selected one.
        is_met = np.array([get_binomial_bound(x, defect_count) <= max_escape for x in escapes])
        if is_met.any():
            threshold, outcome = candidates[is_met][-1], 'met'
        else:  # an observed escape supports a lower threshold, but nothing supports a higher one
            threshold = min(candidates[0], current)
            outcome = 'unproven' if escapes[0] / defect_count <= max_escape else 'out of reach'
    counts = (match_scores < threshold).sum(), (false_scores >= threshold).sum()
    return ThresholdFit(float(threshold), outcome, defect_count, *map(int, counts))
