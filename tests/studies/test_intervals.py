"""The intervals of paired runs, and the words for published claims."""

import numpy as np
import pytest
from scipy import stats

from mmdefect.evaluation.bootstrap import Ranking, compute_weighted_map, draw_group_weights
from mmdefect.evaluation.precision import Curve, compute_coco_ap
from mmdefect.studies.comparison import Comparison, FoldScore, compare_paired

GROUP_COUNT = 60


def make_row(*values):
    return {trial: FoldScore(value, np.zeros(4)) for trial, value in enumerate(values)}


def test_without_image_variance_the_interval_is_the_paired_t_interval():
    first, second = [0.60, 0.72, 0.80, 0.66], [0.62, 0.73, 0.83, 0.665]
    low, high = stats.ttest_rel(second, first).confidence_interval()
    result = compare_paired([make_row(*first), make_row(*second)])[1]
    assert (result.difference, result.margin) == pytest.approx(((high + low) / 2, (high - low) / 2))


def test_one_trial_has_an_interval_only_if_other_rows_measure_the_run_variance():
    baseline, single = make_row(0.6, 0.7, 0.8), make_row(0.65)
    assert compare_paired([baseline, single])[1][2:] == (pytest.approx(0.05), None)
    _, result, replicated, absent = compare_paired(
        [baseline, single, make_row(0.6, 0.72, 0.81), {}]
    )
    assert result.margin == pytest.approx(replicated.margin * 3**0.5) and absent is None
    assert compare_paired([{}, single])[1].difference is None
    assert compare_paired([baseline, baseline])[1].margin == pytest.approx(0)


@pytest.mark.parametrize('run_deviation', [0, 0.01, 0.04])
def test_intervals_contain_the_true_difference_about_95_percent_of_the_time(run_deviation):
    """A score is a mean over groups, which differ in difficulty and in how they suit each row."""
    generator, is_covered = np.random.default_rng(0), []
    weights = draw_group_weights(GROUP_COUNT, 0)
    weights /= weights.sum(1, keepdims=True)
    for _ in range(400):
        scores = generator.normal(0.7, 0.2, (5, GROUP_COUNT)) + np.arange(4)[:, None, None] / 100
        scores += generator.normal(0, 0.08, scores.shape)
        scores += generator.normal(0, run_deviation, (4, 5, 1))
        rows = [
            {fold: FoldScore(x.mean(), weights @ x) for fold, x in enumerate(row[:count])}
            for row, count in zip(scores, (5, 5, 2, 1), strict=True)
        ]
        results = enumerate(compare_paired(rows)[1:], 1)
        is_covered.append([abs(x.difference - index / 100) <= x.margin for index, x in results])
    assert all(0.93 < coverage < 0.995 for coverage in np.mean(is_covered, 0))


def test_integer_weights_give_the_ap_of_repeated_groups():
    generator = np.random.default_rng(0)
    groups, repeats = generator.integers(20, size=900), generator.integers(1, 6, 20)
    is_matched = generator.random(900) < np.linspace(1, 0, 900) * (1 - groups / 25)
    box_groups = np.r_[groups[is_matched], :20]
    actual = compute_weighted_map([Ranking(is_matched[None], groups, box_groups)], repeats[None])
    curve = Curve.from_matches(is_matched.repeat(repeats[groups]), repeats[box_groups].sum())
    assert actual.item() == pytest.approx(compute_coco_ap(curve), abs=0.004)


@pytest.mark.parametrize(
    ('difference', 'margin', 'expected'),
    [
        (0.025, 0.015, 'confirmed'),
        (0.005, 0.015, 'refuted'),
        (0.060, 0.015, 'refuted'),
        (-0.03, 0.015, 'refuted'),
        (0.015, 0.020, 'undecided'),
        (0.030, None, 'undecided'),
    ],
)
def test_word_for_a_published_gain_of_three_points(difference, margin, expected):
    assert Comparison(0.7, None, difference, margin).judge_claim(0.03) == expected
