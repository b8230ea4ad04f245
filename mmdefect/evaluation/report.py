"""The HTML report of one set of predictions."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from mmdefect.data.store import StoredSplit
from mmdefect.evaluation.curves import build_plots, write_curves
from mmdefect.evaluation.error_cases import (
    CAUSES,
    FALSE_ALARM,
    MISS,
    ErrorCase,
    count_confusions,
    find_error_cases,
    get_image_indices,
)
from mmdefect.evaluation.matching import UNMATCHED, MatchTable
from mmdefect.evaluation.precision import (
    OperatingPoint,
    compute_bootstrap_intervals,
    compute_curves,
)
from mmdefect.evaluation.summary import REPORT, EvaluationResult
from mmdefect.evaluation.table import format_notes, get_robustness_rows
from mmdefect.io.images import read_image
from mmdefect.structures.boxes import get_box_wh
from mmdefect.utils.parallel import map_in_threads
from mmdefect.visualization.figures import (
    LABEL_LAYER,
    build_page_boxes,
    embed_crop,
    embed_image,
    select_nearest_boxes,
)
from mmdefect.visualization.pages import write_page

MAX_FIGURES = 5000
MAX_WHOLE_IMAGE_SIDE = 640  # of a larger image, only the surroundings of each error are embedded


def compute_confusion_matrix(
    table: MatchTable, threshold: float, class_count: int, min_iou: float = 0.5
) -> np.ndarray:
    return count_confusions(table, find_error_cases(table, threshold, min_iou), class_count)


def _rank_cases(table: MatchTable, cases: Sequence[ErrorCase]) -> list[ErrorCase]:
    """Interleave classes and causes, each with its largest miss or highest score first."""
    areas, scores = get_box_wh(table.ground_truth.boxes).prod(1), table.detections.scores
    groups = defaultdict(list)
    for case in sorted(
        cases,
        key=lambda x: (x.kind != MISS, -(areas[x.box] if x.kind == MISS else scores[x.detection])),
    ):
        groups[case.kind, case.cause, case.label].append(case)
    return [case for row in itertools.zip_longest(*groups.values()) for case in row if case]


def _build_figures(
    result: EvaluationResult,
    split: StoredSplit,
    table: MatchTable,
    cases: Sequence[ErrorCase],
    threshold: float,
) -> list[dict]:
    detections, ground_truth, classes = table.detections, table.ground_truth, split.classes
    cases_by_image = defaultdict(list)
    for case in cases:
        cases_by_image[case.image_index].append(case)

    def build_image_figures(image_index: int) -> dict[ErrorCase, dict]:
        name = split.images[image_index].file_name
        pixels = read_image(result.dataset / 'images' / name, split.white_level)
        whole = embed_image(pixels) if max(pixels.shape[:2]) <= MAX_WHOLE_IMAGE_SIDE else None
        rows, columns = get_image_indices(table, image_index)
        boxes = build_page_boxes(ground_truth[columns], classes, LABEL_LAYER)
        boxes += build_page_boxes(detections[rows[detections.scores[rows] >= threshold]], classes)
        figures = {}
        for case in cases_by_image[image_index]:
            row, column = np.array([case.detection]), np.array([case.box])
            (focus,) = (
                ground_truth[column] if case.kind == MISS else detections[row]
            ).boxes.tolist()
            image = whole or embed_crop(pixels, focus)
            shown = select_nearest_boxes(boxes, focus, image)
            if case.cause == 'low score':
                shown += build_page_boxes(detections[row], classes, 'Below the threshold')
            figure = dict(case=case, file=name, image=image, focus=focus, boxes=shown)
            if case.detection != UNMATCHED:
                figure['detection'] = build_page_boxes(detections[row], classes)[0].text
            if case.box != UNMATCHED:
                figure['labelled_class'] = classes[ground_truth.labels[case.box]]
            figures[case] = figure
        return figures

    parts = map_in_threads(build_image_figures, list(cases_by_image), 'Drawing the report')
    by_case = {case: figure for part in parts for case, figure in part.items()}
    return [by_case[case] for case in cases]


def write_report(
    result: EvaluationResult, split: StoredSplit, table: MatchTable, point: OperatingPoint
) -> None:
    matches, classes = table.match(), split.classes
    plots = build_plots(compute_curves(table, matches), point)
    write_curves(result.directory, plots, classes)
    cases = find_error_cases(table, point.threshold)
    box_counts = np.bincount(table.ground_truth.labels, minlength=len(classes)).tolist()
    kind_counts = Counter((case.label, case.kind) for case in cases)
    rows = [
        dict(
            label=label,
            name=name,
            box_count=box_counts[label],
            miss_count=kind_counts[label, MISS],
            false_alarm_count=kind_counts[label, FALSE_ALARM],
            ap50=result.get(f'coco/{name}_AP_50'),
            ap=result.get(f'coco/{name}_precision'),
        )
        for label, name in enumerate(classes)
        if box_counts[label] or kind_counts[label, FALSE_ALARM]
    ]
    shown = _rank_cases(table, cases)[:MAX_FIGURES]
    write_page(
        result.directory / REPORT,
        'evaluation/report.html',
        result=result,
        classes=classes,
        # The page counts precision and recall; the note's values are interpolated means.
        notes=format_notes({key: x for key, x in result.items() if not key.startswith('best_f1/')}),
        threshold=point.threshold,
        rows=rows,
        causes=CAUSES,
        cause_counts=Counter((case.label, case.kind, case.cause) for case in cases),
        intervals=compute_bootstrap_intervals(table, matches),
        plots=plots,
        confusion=count_confusions(table, cases, len(classes)).tolist(),
        error_count=len(cases),
        figures=_build_figures(result, split, table, shown, point.threshold),
        robustness=get_robustness_rows(result),
    )
