import csv
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

from mmdefect.data.store import get_annotation_path, read_split
from mmdefect.evaluation.error_breakdown import ERROR_KINDS, compute_error_costs
from mmdefect.evaluation.matching import MatchTable
from mmdefect.structures.detections import Detections
from mmdefect.workflows.score import score_predictions
from tests.evaluation.test_scores import generate_noisy_results
from tests.helpers import write_text_file

# Two boxes of class 0 and one of class 1, and a correct detection of each: xyxy, score, label.
BOXES = np.array([[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10.0]])
FIRST, SECOND, THIRD = [*BOXES[0], 0.9, 0], [*BOXES[1], 0.5, 0], [*BOXES[2], 0.9, 1]
LOST_BOX_COST, FALSE_POSITIVE_COST = 50 / 101 / 2, 50 / 101 / 3 / 2


@pytest.mark.parametrize(
    ('rows', 'expected'),
    [
        ([FIRST, THIRD, SECOND], {}),
        ([FIRST, THIRD], dict(missed=LOST_BOX_COST)),
        ([FIRST, THIRD, [*BOXES[1], 0.5, 1]], dict(classification=LOST_BOX_COST)),
        ([FIRST, THIRD, [20, 0, 23, 10, 0.5, 0]], dict(localization=LOST_BOX_COST)),
        ([FIRST, THIRD, [0, 0, 3, 10, 0.7, 0], SECOND], dict(localization=FALSE_POSITIVE_COST)),
        ([FIRST, THIRD, [0, 0, 9, 10, 0.7, 0], SECOND], dict(duplicate=FALSE_POSITIVE_COST)),
        ([FIRST, THIRD, [60, 0, 70, 10, 0.7, 0], SECOND], dict(background=FALSE_POSITIVE_COST)),
        ([FIRST, THIRD, [40, 0, 43, 10, 0.7, 0], SECOND], dict(both=FALSE_POSITIVE_COST)),
        ([], dict(missed=1)),
    ],
)
def test_each_error_costs_the_expected_ap(rows, expected):
    split = SimpleNamespace(images=[SimpleNamespace(boxes=BOXES, labels=np.array([0, 0, 1]))])
    rows = np.array(rows).reshape(-1, 6)
    table = MatchTable.from_split(
        split, [Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(int))]
    )
    costs = compute_error_costs(table, table.match())
    assert costs == pytest.approx(dict.fromkeys(ERROR_KINDS, 0) | expected)


def test_saved_curves_agree_with_the_metrics(dataset, tmp_path):
    split = read_split(get_annotation_path(dataset, 'test'))
    predictions = write_text_file(tmp_path / 'results.json', generate_noisy_results(split, 0))
    result = score_predictions(predictions, dataset)
    assert 'mAP50 lost to errors' in str(result)
    with (result.directory / 'pr_curve.csv').open(encoding='utf-8-sig') as file:
        header, *rows = csv.reader(file)
    assert header == ['Recall', *split.classes, 'all classes']
    expected = [*(result[f'coco/{x}_AP_50'] for x in split.classes), result['coco/bbox_mAP_50']]
    assert np.array(rows, float).mean(0)[1:] == pytest.approx(expected)
    for name in ('pr_curve.svg', 'f1_curve.svg'):
        curves = ElementTree.parse(result.directory / name).findall('{*}polyline/{*}title')
        assert [curve.text for curve in curves] == header[1:]
