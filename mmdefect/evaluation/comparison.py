"""Compare two models on the same images, with paired bootstrap intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mmdefect.data.store import StoredSplit
from mmdefect.evaluation.bootstrap import compute_weighted_map, draw_group_weights, rank_classes
from mmdefect.evaluation.coco import compute_average_precisions
from mmdefect.evaluation.matching import UNMATCHED, MatchTable
from mmdefect.evaluation.precision import RECALLS, compute_curves
from mmdefect.structures.detections import Detections

SEEDS = range(4)  # each gives a batch of resamples, which bounds the memory


@dataclass(frozen=True)
class ModelScores:
    """One model's results on a split. The dicts have the labels that have a ground-truth box.

    Args:
        classes: The model's own classes.
        ap: COCO AP at IoU 0.5.
        resampled_ap: That AP under weights that all models of the split share.
        precision: At each of `RECALLS`.
        reported: The detections at the model's thresholds.
        match_scores: The score at which `reported` has each ground-truth box, or -1.
    """

    name: str
    classes: tuple[str, ...]
    ap: dict[int, float]
    resampled_ap: dict[int, np.ndarray]
    precision: dict[int, np.ndarray]
    reported: MatchTable
    match_scores: np.ndarray
    resampled_recall: np.ndarray
    false_alarm_count: int


def score_model(
    name: str,
    classes: tuple[str, ...],
    split: StoredSplit,
    groups: np.ndarray,
    candidates: Sequence[Detections],
    reported: Sequence[Detections],
) -> ModelScores:
    """`groups` has each image's group index. Near-duplicates are resampled together."""
    table, reported_table = (MatchTable.from_split(split, x) for x in (candidates, reported))
    curves, matches = compute_curves(table, table.match()), reported_table.match()
    rankings = [x._replace(is_matched=x.is_matched[:1]) for x in rank_classes(table, groups)]
    match_scores = reported_table.get_match_scores(matches)
    areas, recalls = [], []
    for seed in SEEDS:
        weights = draw_group_weights(groups.max() + 1, seed)
        areas.append([compute_weighted_map([ranking], weights)[0] for ranking in rankings])
        box_weights = weights[:, groups[table.ground_truth_images]]
        recalls.append(box_weights @ (match_scores >= 0) / box_weights.sum(1))
    ap = compute_average_precisions(split, candidates)[:, 0, 0]
    return ModelScores(
        name,
        classes,
        {label: float(ap[label]) for label in curves},
        dict(zip(curves, np.hstack(areas), strict=True)),
        {label: curve.get_envelope(RECALLS) for label, curve in curves.items()},
        reported_table,
        match_scores,
        np.hstack(recalls),
        int((matches == UNMATCHED).sum()),
    )


class Change(NamedTuple):
    """A score of the old and the new model, and the 95% interval of new minus old."""

    old: float
    new: float
    low: float
    high: float

    @classmethod
    def from_resamples(cls, scores: np.ndarray, resamples: np.ndarray) -> Change:
        """Both arrays have the old model's row, then the new one's."""
        interval = np.percentile(resamples[1] - resamples[0], [2.5, 97.5])
        # Rounding errors must not count as a change. Adding 0 turns -0.0 into 0.0.
        return cls(*(np.round([*scores, *interval], 9) + 0).tolist())

    @property
    def difference(self) -> float:
        return self.new - self.old

    def format_difference(self) -> str:
        return f'{self.difference:+.3f} ({self.low:+.3f} to {self.high:+.3f})'


@dataclass(frozen=True)
class ModelComparison:
    """A new model against the old one.

    Args:
        by_class: AP50 of each class that has a box. A model without the class scores 0.
        mean: mAP50 over those of the classes that the old model has.
        recall: The fraction of all defects that each model reports at its own thresholds.
        false_alarms: The old and the new model's counts at those thresholds.
        newly_missed, newly_found: Indices of ground-truth boxes, the most confident first.
        failures: Why the new model fails the gate; empty if it passes.
    """

    name: str
    by_class: dict[str, Change]
    mean: Change
    recall: Change
    false_alarms: tuple[int, int]
    newly_missed: list[int]
    newly_found: list[int]
    failures: list[str]

    @property
    def summary(self) -> str:
        if self.failures:
            return f'It fails: {"; ".join(self.failures)}.'
        if self.mean.low > 0:
            return 'It passes, and its mAP50 is higher beyond the sampling error.'
        if self.mean.high < 0:
            return 'It passes: its mAP50 is lower, but by no more than the allowed drop.'
        return 'It passes, but these images do not show that its mAP50 differs.'


def compare_scores(
    old: ModelScores, new: ModelScores, classes: Sequence[str], max_drop: float
) -> ModelComparison:
    def compare_ap(labels: Sequence[int]) -> Change:
        scores = np.array([[model.ap[x] for x in labels] for model in (old, new)])
        resamples = np.array([[model.resampled_ap[x] for x in labels] for model in (old, new)])
        return Change.from_resamples(scores.mean(1), resamples.mean(1))

    def list_exclusive_matches(first: ModelScores, second: ModelScores) -> list[int]:
        indices = np.flatnonzero((first.match_scores >= 0) & (second.match_scores < 0))
        return indices[np.argsort(-first.match_scores[indices], kind='stable')].tolist()

    by_class = {classes[label]: compare_ap([label]) for label in old.ap}
    mean = compare_ap([label for label in old.ap if classes[label] in old.classes])
    recall = Change.from_resamples(
        np.array([(model.match_scores >= 0).mean() for model in (old, new)]),
        np.array([old.resampled_recall, new.resampled_recall]),
    )
    # With few defects a single class is noisy, so its drop must also exceed the sampling error.
    changes = {f'AP50 of {name}': x for name, x in by_class.items()}
    changes['recall at the thresholds'] = recall
    gated = {'mAP50': mean} | {name: x for name, x in changes.items() if x.high < 0}
    failures = [f'it lacks the class {name}' for name in old.classes if name not in new.classes]
    failures += [
        f'{name} drops by {-x.difference:.3f}'
        for name, x in gated.items()
        if -x.difference > max_drop
    ]
    return ModelComparison(
        new.name,
        by_class,
        mean,
        recall,
        (old.false_alarm_count, new.false_alarm_count),
        list_exclusive_matches(old, new),
        list_exclusive_matches(new, old),
        failures,
    )
