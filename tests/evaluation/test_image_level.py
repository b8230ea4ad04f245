from dataclasses import replace

import numpy as np
import pytest

from mmdefect.data.store import get_annotation_path
from mmdefect.evaluation.anomaly_labels import match_on_overlap, read_anomaly_split
from mmdefect.evaluation.image_level import (
    compute_auroc,
    compute_detection_rate,
    compute_image_metrics,
)
from mmdefect.evaluation.matching import UNMATCHED, MatchTable
from mmdefect.evaluation.table import format_notes
from mmdefect.structures.detections import EMPTY, Detections
from tests.blobs import draw_patches, write_dataset


@pytest.fixture
def path(tmp_path):
    write_dataset(tmp_path, ('pit', 'crack'), draw_patches(64, 64), [10, 30, 40, 2])
    return get_annotation_path(tmp_path, 'val')


def create_detection(score, box=(5, 15, 55, 45)):
    return Detections(np.array([box], float), np.array([score]), np.array([0]))


def test_auroc_equals_the_pairwise_comparison():
    defective, defect_free = np.random.default_rng(0).integers(0, 9, (2, 40)) + np.c_[[2, 0]]
    expected = (np.sign(defective[:, None] - defect_free).mean() + 1) / 2
    assert compute_auroc(defective, defect_free) == pytest.approx(expected)


def test_detection_rate_never_exceeds_the_false_alarm_rate():
    defective, defect_free = np.array([50, 94, 94.5, 99, 100]), np.arange(100)
    rates = [compute_detection_rate(defective, defect_free, x) for x in (0, 1, 5)]
    assert rates == [0.2, 0.4, 0.6]


def test_image_metrics_need_defect_free_images(path):
    split = read_anomaly_split(path, ['anomaly'])
    assert compute_image_metrics(MatchTable.from_split(split, [create_detection(0.5)])) == {}
    defect_free = replace(split.images[0], boxes=EMPTY.boxes, labels=EMPTY.labels)
    split = replace(split, images=[*split.images, defect_free, defect_free])
    table = MatchTable.from_split(split, [create_detection(0.5), create_detection(0.7), EMPTY])
    assert 'AUROC 0.500, of 1 defective against 2' in format_notes(compute_image_metrics(table))[0]


@pytest.mark.parametrize(('classes', 'label'), [(['pit', 'anomaly'], 1), (['crack', 'anomaly'], 0)])
def test_only_unknown_classes_count_as_anomaly(path, classes, label):
    split = read_anomaly_split(path, classes)
    assert split.images[0].labels.tolist() == [label]
    assert len(set(split.category_ids)) == 2


@pytest.mark.parametrize(('box', 'expected'), [((5, 15, 55, 45), 0), ((0, 0, 9, 9), UNMATCHED)])
def test_anomaly_matches_a_thin_box_that_it_overlaps(path, box, expected):
    table = MatchTable.from_split(read_anomaly_split(path, ['anomaly']), [create_detection(1, box)])
    assert table.match(0.5).tolist() == [UNMATCHED]
    assert match_on_overlap(table, 0).match(0.5).tolist() == [expected]
