import json
from collections import Counter

import numpy as np
import pytest

from mmdefect.data.store import StoredImage, StoredSplit, get_annotation_path, read_split
from mmdefect.evaluation.error_cases import count_confusions, find_error_cases
from mmdefect.evaluation.matching import UNMATCHED, MatchTable
from mmdefect.structures.detections import Detections


def build_table(*images):
    """Each image is a list of (label, xyxy) and a list of (label, xyxy, score)."""
    stored, detections = [], []
    for index, (expected, actual) in enumerate(images):
        arrays = [
            (np.reshape([x[1] for x in rows], (-1, 4)) * 1.0, np.array([x[0] for x in rows], int))
            for rows in (expected, actual)
        ]
        stored.append(StoredImage(index, 'a.png', (200, 200), *arrays[0]))
        scores = np.array([x[2] for x in actual])
        detections.append(Detections(arrays[1][0], scores, arrays[1][1]).sort_by_score())
    return MatchTable.from_split(StoredSplit(('a', 'b'), (1, 2), stored, None, None), detections)


BOX = 0, 0, 100, 100


@pytest.mark.parametrize(
    'detections, expected',
    [
        ([(0, BOX, 0.9)], []),
        ([], ['missed: no detection']),
        ([(0, BOX, 0.1)], ['missed: low score']),
        ([(1, BOX, 0.9)], ['missed: wrong class', 'false alarm: wrong class']),
        ([(0, (9, 9, 20, 20), 0.89)], ['missed: poor overlap', 'false alarm: poor overlap']),
        ([(1, BOX, 0.9), (0, BOX, 0.8)], ['false alarm: duplicate']),
        ([(0, BOX, 0.9), (0, (99, 99, 150, 150), 0.9)], ['false alarm: background']),
    ],
)
def test_error_causes(detections, expected):
    cases = find_error_cases(build_table(([(0, BOX)], detections)), 0.5)
    assert [f'{x.kind}: {x.cause}' for x in cases] == expected


@pytest.mark.parametrize('seed', range(10))
def test_confusion_matrix_agrees_with_the_matches_of_ap(seed):
    generator = np.random.default_rng(seed)

    def create_boxes():
        starts = generator.integers(0, 30, (generator.integers(0, 8), 2))
        return [(generator.integers(2), (*x, *x + 40), generator.random()) for x in starts]

    table = build_table(*[(create_boxes(), create_boxes()) for _ in range(8)])
    matrix = count_confusions(table, find_error_cases(table, 0.3), 2)
    is_kept, labels = table.detections.scores >= 0.3, table.detections.labels
    is_matched = table.match() != UNMATCHED
    assert (matrix.diagonal() == np.bincount(labels[is_kept & is_matched], minlength=3)).all()
    assert (matrix.sum(0)[:2] == np.bincount(labels[is_kept])).all()
    assert (matrix.sum(1)[:2] == np.bincount(table.ground_truth.labels)).all()


def test_report_names_the_weakest_class_and_shows_its_errors(cli, dataset, browser, tmp_path):
    split, results = read_split(get_annotation_path(dataset, 'test')), []
    for image in split.images:
        for (x, y, right, bottom), label in zip(image.boxes.tolist(), image.labels, strict=True):
            bbox = [x, y, (right - x) / (3 if label == 1 else 1), bottom - y]
            category_id = split.category_ids[label]
            results.append(dict(image_id=image.id, category_id=category_id, bbox=bbox, score=0.89))
    (path := tmp_path / 'thirds.json').write_text(json.dumps(results))
    cli('score', path, '--data', dataset, '--out', tmp_path / 'out')
    name, count = (
        split.classes[1],
        Counter(x['category_id'] for x in results)[split.category_ids[1]],
    )

    browser.open(tmp_path / 'out/report.html')
    assert f'weakest class is {name}' in browser.get_text('.answer')
    assert 'thirds.json' in browser.get_text('.facts')
    browser.check_layout()
    browser.click('.answer a')
    captions = browser.get_texts('figcaption')
    assert len(captions) == count
    assert all('missed: poor overlap' in x and f'{name} 0.89 on' in x for x in captions)
    browser.click('figure:not([hidden]) svg')
    assert {name, f'{name} 0.89'} <= set(browser.get_texts('#viewer text'))
