"""Compare rows with a baseline, given that scores vary with the seed and with the images."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95
MIN_VARIANCE = 1e-12  # identical runs have none


class Comparison(NamedTuple):
    mean: float
    deviation: float | None  # None for a single run
    difference: float | None = None  # from the baseline
    margin: float | None = None  # half the width of its interval

    @property
    def verdict(self) -> str:
        if self.difference is None:
            return ''
        if self.margin is None:
            return 'too few runs to tell'
        if abs(self.difference) <= self.margin:
            return 'not distinguishable'
        return 'better' if self.difference > 0 else 'worse'

    def judge_claim(self, published_difference: float) -> str:
        """Return refuted, confirmed or undecided, by whether the interval has the claim and 0."""
        if self.difference is None or self.margin is None:
            return 'undecided'
        if abs(self.difference - published_difference) > self.margin:
            return 'refuted'
        return 'confirmed' if abs(self.difference) > self.margin else 'undecided'


class FoldScore(NamedTuple):
    value: float
    resampled: np.ndarray  # under weights of the images that all runs on the fold share


def compare(rows: Sequence[Sequence[float]]) -> list[Comparison | None]:
    """Each row's scores by seed, the baseline first -> its comparison, or None if it has none.

    A few seeds estimate one row's variance poorly, so the larger of it and the variance pooled
    over all rows is used. The intervals are simultaneous (Bonferroni correction).
    """
    variances = [float(np.var(row, ddof=1)) if len(row) > 1 else 0.0 for row in rows]
    row_dofs = [max(len(row) - 1, 0) for row in rows]
    dof, baseline = sum(row_dofs), rows[0]  # degrees of freedom
    pooled = float(np.dot(variances, row_dofs)) / max(dof, 1)
    contrast_count = max(sum(map(bool, rows[1:])), 1)
    quantile = stdtrit(max(dof, 1), 1 - (1 - CONFIDENCE) / 2 / contrast_count)

    def compare_row(index: int) -> Comparison:
        row = rows[index]
        deviation = math.sqrt(variances[index]) if len(row) > 1 else None
        result = Comparison(float(np.mean(row)), deviation)
        if not (index and baseline):
            return result
        error = math.sqrt(sum(max(pooled, variances[x]) / len(rows[x]) for x in (0, index)))
        margin = float(quantile * error) if dof else None
        return result._replace(difference=result.mean - float(np.mean(baseline)), margin=margin)

    return [compare_row(index) if row else None for index, row in enumerate(rows)]


def _estimate_run_variance(rows: Sequence[Mapping[int, FoldScore]]) -> tuple[float, float, int]:
    """Fit score = row effect + trial effect, and split the variance of the residuals.

    Returns:
        The variance that resampling the images leaves unexplained, the whole variance, and its
        degrees of freedom.
    """
    cells = [(index, trial) for index, row in enumerate(rows) for trial in row]
    trials = sorted({trial for _, trial in cells})
    design = np.zeros((len(cells), len(rows) + len(trials)))
    for line, (index, trial) in zip(design, cells, strict=True):
        line[[index, len(rows) + trials.index(trial)]] = 1
    if not cells or not (dof := len(cells) - int(np.linalg.matrix_rank(design))):
        return 0.0, 0.0, 0
    to_residuals = np.eye(len(cells)) - design @ np.linalg.pinv(design)
    values, resampled = zip(*(rows[index][trial] for index, trial in cells), strict=True)
    total = float(np.square(to_residuals @ values).sum()) / dof
    from_images = float((to_residuals @ resampled).var(1, ddof=1).sum()) / dof
    return max(total - from_images, 0.0), total, dof


def compare_paired(rows: Sequence[Mapping[int, FoldScore]]) -> list[Comparison | None]:
    """As `compare`, for scores by trial: a fold and a seed, which the rows share.

    A difference is the mean over the trials that the row shares with the baseline. Its variance
    is the bootstrap's over images, plus that between runs. The latter is pooled over all rows, so
    that a row with one trial has it too, unless the row's own is larger. Each interval holds alone.
    """
    baseline = rows[0]
    pooled, total, dof = _estimate_run_variance(rows)

    def compare_row(index: int) -> Comparison:
        row = rows[index]
        values = [score.value for score in row.values()]
        deviation = float(np.std(values, ddof=1)) if len(values) > 1 else None
        result = Comparison(float(np.mean(values)), deviation)
        if not (index and (shared := sorted(row.keys() & baseline.keys()))):
            return result
        difference = float(np.mean([row[x].value - baseline[x].value for x in shared]))
        if not dof:
            return result._replace(difference=difference)
        resampled = np.mean([row[x].resampled - baseline[x].resampled for x in shared], 0)
        own = _estimate_run_variance([baseline, row])[0]
        scale = 2 / len(shared)  # from one run's variance to that of the mean difference
        from_images = float(resampled.var(ddof=1))
        variance = from_images + scale * max(pooled, own)
        # Satterthwaite's approximation: only the residual variance has few degrees of freedom.
        ratio = (from_images + scale * pooled) / max(scale * total, MIN_VARIANCE)
        quantile = stdtrit(dof * max(ratio, 1) ** 2, (1 + CONFIDENCE) / 2)
        return result._replace(difference=difference, margin=float(quantile * math.sqrt(variance)))

    return [compare_row(index) if row else None for index, row in enumerate(rows)]
