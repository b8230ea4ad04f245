"""Simulate studies on folds, and measure how often their 95% intervals contain the truth.

A simulated fold has NEU-DET's size: six classes of 60 images, in groups of up to all 60. Each box
has a score that depends on its group, on the model, on the run, and on how its group suits that
model and that run. The truth is the mean difference over all simulated studies.
"""

import argparse
from typing import NamedTuple

import numpy as np
from measure import record

from mmdefect.evaluation.bootstrap import Ranking, compute_weighted_map, draw_group_weights
from mmdefect.studies.comparison import FoldScore, compare_paired
from mmdefect.utils.parallel import show_progress

CLASS_COUNT, IMAGES_PER_CLASS, BOXES_PER_IMAGE = 6, 60, 2
RESAMPLE_COUNT = 64


class Scenario(NamedTuple):
    fold_counts: tuple[int, ...]  # of each row
    run_deviations: tuple[float, ...]  # of each row's quality, in units of the box scores


TABLE = (5, 5, 2, 2, 2, 1)
SCENARIOS = {
    'two rows, runs differ only by image': Scenario((5, 5), (0, 0)),
    'two rows, runs differ in quality': Scenario((5, 5), (0.1, 0.1)),
    'six rows, runs differ only by image': Scenario(TABLE, (0,) * 6),
    'six rows, runs differ in quality': Scenario(TABLE, (0.1,) * 6),
    'six rows, three of them twice as noisy': Scenario(TABLE, (0.05, 0.1, 0.1, 0.05, 0.05, 0.1)),
    'six rows, only the last twice as noisy': Scenario(TABLE, (0.05,) * 5 + (0.1,)),
}


def simulate_fold(generator: np.random.Generator, qualities: list[float]) -> list[FoldScore]:
    """Score one run of each quality on a new sample of images."""
    rankings: list[list[Ranking]] = [[] for _ in qualities]
    group_count = 0
    for _ in range(CLASS_COUNT):
        ends = generator.zipf(1.9, IMAGES_PER_CLASS).cumsum()  # heavy-tailed group sizes
        groups = np.searchsorted(ends, np.arange(IMAGES_PER_CLASS), 'right').repeat(BOXES_PER_IMAGE)
        local_count, groups = groups.max() + 1, np.tile(groups, 2)  # the boxes, then false alarms
        is_box = np.arange(len(groups)) < len(groups) // 2
        shared = generator.normal(0, 0.5, local_count)[groups] * is_box
        shared += generator.normal(0, 0.8, len(groups))
        for ranking, quality in zip(rankings, qualities, strict=True):
            suitability = generator.normal(quality, 0.15, local_count)[groups]
            order = np.argsort(
                -shared - suitability * is_box - generator.normal(0, 0.3, len(groups))
            )
            indices = groups + group_count
            ranking.append(Ranking(is_box[None, order], indices[order], indices[is_box]))
        group_count += local_count
    weights = draw_group_weights(group_count, generator.integers(2**32))[: RESAMPLE_COUNT + 1]
    weights[0] = 1
    scores = [compute_weighted_map(ranking, weights)[0] for ranking in rankings]
    return [FoldScore(x[0], x[1:]) for x in scores]


def measure_coverage(scenario: Scenario, study_count: int) -> dict:
    generator, outcomes = np.random.default_rng(0), []
    means = [0.8] + [0.9] * (len(scenario.fold_counts) - 1)
    for _ in show_progress(range(study_count), 'Simulating'):
        rows: list[dict[int, FoldScore]] = [{} for _ in means]
        for fold in range(max(scenario.fold_counts)):
            qualities = generator.normal(means, scenario.run_deviations)
            indices = [i for i, count in enumerate(scenario.fold_counts) if fold < count]
            scores = simulate_fold(generator, qualities[indices].tolist())
            for index, score in zip(indices, scores, strict=True):
                rows[index][fold] = score
        outcomes.append([(x.difference, x.margin) for x in compare_paired(rows)[1:]])
    differences, margins = np.array(outcomes).T  # (rows, studies)
    fold_counts = np.array(scenario.fold_counts[1:])
    truth = np.average(differences.mean(1), weights=fold_counts)
    return {
        f'{count} of 5 folds': dict(
            coverage=round(float(np.mean(abs(differences - truth)[mask] <= margins[mask])), 3),
            median_margin=round(float(np.median(margins[mask])), 4),
        )
        for count in sorted(set(fold_counts.tolist()), reverse=True)
        for mask in [fold_counts == count]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--studies', type=int, default=500, help='per scenario')
    study_count = parser.parse_args().studies
    scenarios = {name: measure_coverage(x, study_count) for name, x in SCENARIOS.items()}
    record('interval_coverage', dict(studies=study_count, scenarios=scenarios))


if __name__ == '__main__':
    main()
