"""Compute every metric of a split's predictions, and write the outputs of `test` and `score`."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmdefect.data.store import StoredImage, StoredSplit
from mmdefect.evaluation.coco import score_coco
from mmdefect.evaluation.error_breakdown import compute_error_costs
from mmdefect.evaluation.image_level import compute_image_metrics
from mmdefect.evaluation.matching import MatchTable
from mmdefect.evaluation.precision import OperatingPoint, compute_paper_metrics
from mmdefect.evaluation.report import write_report
from mmdefect.evaluation.results import group_by_image
from mmdefect.evaluation.summary import METRICS, REPORT, EvaluationResult, write_result
from mmdefect.io.images import read_image, write_image
from mmdefect.structures.detections import Detections
from mmdefect.utils.parallel import map_in_threads
from mmdefect.visualization.draw import draw_boxes, format_captions

logger = logging.getLogger(__name__)


def compute_all_metrics(
    split: StoredSplit, results: Sequence[dict]
) -> tuple[dict, MatchTable, OperatingPoint]:
    table = MatchTable.from_split(split, group_by_image(split, results))
    metrics, point = compute_paper_metrics(table)
    coco = {f'coco/{key}': value for key, value in score_coco(split, results).items()}
    errors = {f'errors/{key}': x for key, x in compute_error_costs(table, table.match()).items()}
    return coco | metrics | errors | compute_image_metrics(table), table, point


def evaluate_predictions(
    result: EvaluationResult,
    split: StoredSplit,
    predictions: Sequence[dict],
    save_predictions: bool,
) -> None:
    """Add the accuracy metrics to `result`, write its files and log it."""
    metrics, table, point = compute_all_metrics(split, predictions)
    result.update(metrics)
    result.title += split.format_exclusions()
    write_result(result, predictions if save_predictions else None, split)
    write_report(result, split, table, point)
    logger.info(
        '%s\n\nWrote %s, %s and the curves in %s', result, METRICS, REPORT, result.directory
    )


def draw_comparisons(
    split: StoredSplit,
    image_directory: Path,
    results: Sequence[dict],
    output_directory: Path,
    min_score: float,
) -> None:
    """Save each image twice side by side: ground truth on the left, detections on the right."""

    def draw_comparison(job: tuple[StoredImage, Detections]) -> None:
        stored, detections = job[0], job[1][job[1].scores >= min_score]
        image = read_image(image_directory / stored.file_name, split.white_level)
        expected, actual = ([split.classes[i] for i in x.labels] for x in (stored, detections))
        left = draw_boxes(image, stored.boxes, stored.labels.tolist(), expected)
        texts = format_captions(actual, detections.scores)
        right = draw_boxes(image, detections.boxes, detections.labels.tolist(), texts)
        gap = np.full((len(left), 8, 3), 255, np.uint8)
        # The id makes the name unique, and distinct from the source image's.
        name = f'{Path(stored.file_name).stem}-{stored.id}.jpg'
        write_image(output_directory / name, np.hstack([left, gap, right]))

    output_directory.mkdir(parents=True, exist_ok=True)
    jobs = list(zip(split.images, group_by_image(split, results), strict=True))
    list(map_in_threads(draw_comparison, jobs, 'Drawing'))
    logger.info('Images (ground truth left, detections right) are in %s', output_directory)
