"""Fit the threshold on the peak distances of held-out good images."""

import math

import numpy as np

MAX_OUTLIER_FRACTION = 0.1
OUTLIER_PROBABILITY = 0.01  # that any good image is an outlier, if the peaks are Gumbel-distributed
TAIL_FRACTION, MIN_TAIL_COUNT = 0.2, 3
MIN_RELATIVE_SCALE = 0.01  # of the median, for images that are almost identical


def _compute_gumbel_quantile(probability: float) -> float:
    return -math.log(-math.log(probability))


def find_outliers(peaks: np.ndarray) -> np.ndarray:
    """Return a mask of the images whose peak is too high for the distribution of the others."""
    lower, median, upper = np.quantile(peaks, [0.25, 0.5, 0.75])
    probabilities = 0.25, 0.5, 0.75, 1 - OUTLIER_PROBABILITY / len(peaks)
    low, middle, high, extreme = map(_compute_gumbel_quantile, probabilities)
    scale = max((upper - lower) / (high - low), MIN_RELATIVE_SCALE * median)
    max_count = int(MAX_OUTLIER_FRACTION * len(peaks))
    return peaks > max(median + scale * (extreme - middle), np.sort(peaks)[-max_count - 1])


def fit_threshold_distance(peaks: np.ndarray, false_alarm_rate: float) -> float:
    """Return a distance that a new good image exceeds with probability `false_alarm_rate` or less.

    A new image exceeds the k-th highest of n peaks with probability k / (n + 1), whatever their
    distribution. If there are too few peaks for that, an exponential tail extrapolates them.
    """
    descending, median = np.sort(peaks)[::-1], float(np.median(peaks))
    rank = int(false_alarm_rate * (len(peaks) + 1))
    threshold = float(descending[max(rank, 1) - 1]) * 1.001
    if not rank:
        count = max(int(TAIL_FRACTION * len(peaks)), MIN_TAIL_COUNT)
        scale = descending[:count].mean() - descending[count]
        tail_probability = (count + 1) / (len(peaks) + 1)
        extrapolated = descending[count] + scale * math.log(tail_probability / false_alarm_rate)
        threshold = max(threshold, float(extrapolated))
    return max(threshold, median * (1 + MIN_RELATIVE_SCALE))
