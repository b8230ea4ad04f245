"""Every miss and false alarm at one score threshold. All of the report's counts come from here."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mmdefect.evaluation.error_breakdown import BACKGROUND_IOU
from mmdefect.evaluation.matching import UNMATCHED, MatchTable, match_coco
from mmdefect.structures.boxes import get_box_wh

MISS, FALSE_ALARM = 'missed', 'false alarm'
CAUSES = {
    MISS: ('wrong class', 'poor overlap', 'low score', 'no detection'),
    FALSE_ALARM: ('wrong class', 'poor overlap', 'duplicate', 'background'),
}
MIN_SCORE = 0.01  # a match that scores lower counts as no detection


class ErrorCase(NamedTuple):
    """`box` indexes the table's ground truth, and `detection` its detections, or is UNMATCHED."""

    kind: str
    cause: str
    label: int
    image_index: int
    box: int
    detection: int
    iou: float


def find_error_cases(table: MatchTable, threshold: float, min_iou: float = 0.5) -> list[ErrorCase]:
    """Boxes and detections of one class are matched first, as for AP, and then the remainder."""
    matches = table.match(min_iou)
    is_kept = table.detections.scores >= threshold
    is_missed = table.get_match_scores(matches) < threshold
    detection_areas, box_areas = (
        get_box_wh(x.boxes).prod(1) for x in (table.detections, table.ground_truth)
    )

    def find_image_cases(index: int, rows: np.ndarray, columns: np.ndarray) -> Iterator[ErrorCase]:
        ious, scores = table.ious[index], table.detections.scores[rows]
        actual, expected = table.detections.labels[rows], table.ground_truth.labels[columns]
        is_false_alarm = is_kept[rows] & (matches[rows] == UNMATCHED)
        confusions = match_coco(ious * np.outer(is_false_alarm, is_missed[columns]), min_iou)
        # Two boxes overlap if their IoU is high enough, or if most of one lies within the other.
        areas = detection_areas[rows, None], box_areas[columns]
        is_nested = ious * np.add(*areas) / (1 + ious) > np.minimum(*areas) / 2
        overlaps = ious * ((ious >= BACKGROUND_IOU) | is_nested) * is_kept[rows, None]

        def build_case(kind: str, cause: str, row: int | None, column: int | None) -> ErrorCase:
            label = expected[column] if kind == MISS else actual[row]
            box = UNMATCHED if column is None else int(columns[column])
            detection = UNMATCHED if row is None else int(rows[row])
            iou = 0.0 if row is None or column is None else float(ious[row, column])
            return ErrorCase(kind, cause, int(label), index, box, detection, iou)

        for column in np.flatnonzero(is_missed[columns]).tolist():
            is_low_score = (matches[rows] == columns[column]) & (scores >= MIN_SCORE)
            candidates = confusions == column, overlaps[:, column], is_low_score
            for cause, weights in zip(CAUSES[MISS], candidates, strict=False):
                if weights.any():
                    yield build_case(MISS, cause, int(weights.argmax()), column)
                    break
            else:
                yield build_case(MISS, 'no detection', None, column)
        for row in np.flatnonzero(is_false_alarm).tolist():
            if confusions[row] != UNMATCHED:
                yield build_case(FALSE_ALARM, 'wrong class', row, confusions[row])
            elif overlaps[row].any():
                cause = 'duplicate' if overlaps[row].max() >= min_iou else 'poor overlap'
                yield build_case(FALSE_ALARM, cause, row, int(overlaps[row].argmax()))
            else:
                yield build_case(FALSE_ALARM, 'background', row, None)

    return [
        case
        for index in range(len(table.ious))
        for case in find_image_cases(index, *get_image_indices(table, index))
    ]


def get_image_indices(table: MatchTable, image_index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of one image's detections and of its ground-truth boxes."""
    bounds = image_index, image_index + 1
    return (
        np.arange(*np.searchsorted(table.detection_images, bounds)),
        np.arange(*np.searchsorted(table.ground_truth_images, bounds)),
    )


def count_confusions(table: MatchTable, cases: list[ErrorCase], class_count: int) -> np.ndarray:
    """Count (ground-truth class, detected class); the last row and column are the background."""
    matrix = np.diag(np.bincount(table.ground_truth.labels, minlength=class_count + 1))
    for case in cases:
        is_confusion = case.cause == 'wrong class'
        if case.kind == MISS:
            matrix[case.label, case.label] -= 1
            detected = table.detections.labels[case.detection] if is_confusion else class_count
            matrix[case.label, detected] += 1
        elif not is_confusion:
            matrix[class_count, case.label] += 1
    return matrix
