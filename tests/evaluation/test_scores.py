import json
import shutil

import numpy as np
import pytest

import mmdefect.register  # noqa: F401  # MMDetection imports only after this
from mmdefect.data.store import get_annotation_path, read_split
from mmdefect.evaluation.assessment import compute_all_metrics
from mmdefect.evaluation.corruptions import CORRUPTIONS, STRENGTHS, corrupt_image
from mmdefect.evaluation.matching import match_coco, match_voc
from mmdefect.evaluation.precision import (
    Curve,
    compute_bootstrap_intervals,
    compute_coco_ap,
    compute_resampled_ap,
    compute_ultralytics_ap,
    compute_voc_ap,
)
from mmdefect.evaluation.results import group_by_image, to_results
from tests.helpers import write_text_file


@pytest.fixture
def split(dataset):
    return read_split(get_annotation_path(dataset, 'train'))


def generate_noisy_results(split, seed):
    generator, results = np.random.default_rng(seed), []
    for image in split.images:
        rows = np.repeat(np.arange(len(image.boxes)), generator.integers(0, 4, len(image.boxes)))
        boxes = image.boxes[rows] + generator.uniform(-4, 4, (len(rows), 4))
        labels = (image.labels[rows] + (generator.random(len(rows)) < 0.2)) % 3
        ids = np.array(split.category_ids)[labels]
        results += to_results(image.id, boxes, generator.random(len(rows)), ids)
    return results


def test_ap_definitions_match_worked_example():
    # TP, FP, TP with four boxes: precision is 1 up to recall 1/4, and 2/3 up to 1/2.
    curve = Curve.from_matches(np.array([True, False, True]), 4)
    assert compute_voc_ap(curve) == pytest.approx((3 + 3 * 2 / 3) / 11)
    assert compute_coco_ap(curve) == pytest.approx((26 + 25 * 2 / 3) / 101)
    # Then a ramp from 2/3 down to 0 at recall 1; the step at 1/4 is cut by one grid cell.
    assert compute_ultralytics_ap(curve) == pytest.approx(1 / 4 + 1 / 6 + 1 / 6 - 0.01 / 6)
    assert compute_ultralytics_ap(Curve.from_matches(np.array([True]), 1)) == pytest.approx(0.995)


def test_only_coco_matches_second_best_box():
    ious = np.array([[0.9, 0.0], [0.8, 0.6]])
    assert match_coco(ious, 0.5).tolist() == [0, 1]
    assert match_voc(ious, 0.5).tolist() == [0, -1]


@pytest.mark.parametrize('seed', range(5))
def test_voc_matches_mmdetection(split, seed):
    from mmdet.evaluation.functional.mean_ap import average_precision, tpfp_default

    results, areas = generate_noisy_results(split, seed), []
    for label in range(3):
        is_matched, scores, boxes = [], [], 0
        for image, detections in zip(split.images, group_by_image(split, results), strict=True):
            ground_truth = image.boxes[image.labels == label]
            table = np.column_stack([detections.boxes, detections.scores])[
                detections.labels == label
            ]
            is_matched += tpfp_default(table, ground_truth, np.zeros((0, 4)))[0][0].tolist()
            scores, boxes = scores + table[:, 4].tolist(), boxes + len(ground_truth)
        true_positives = np.cumsum(np.array(is_matched)[np.argsort(scores)[::-1]])
        # Its recall steps are 0.1 * n, of which some lie slightly above the exact tenth.
        recall, precision = (
            true_positives / boxes + 1e-9,
            true_positives / np.arange(1, len(true_positives) + 1),
        )
        areas.append(average_precision(recall, precision, mode='11points'))
    assert (
        0.1
        < compute_all_metrics(split, results)[0]['voc/mAP_50']
        == pytest.approx(np.mean(areas), 1e-5)
    )


@pytest.mark.parametrize('seed', range(3))
def test_bootstrap_ap_equals_coco_ap(split, seed):
    metrics, table, _ = compute_all_metrics(split, generate_noisy_results(split, seed))
    repeats, matches = np.ones((1, len(split.images)), int), table.match()
    for label, name in enumerate(split.classes):
        assert compute_resampled_ap(table, label, matches, repeats)[0] == pytest.approx(
            metrics[f'coco/{name}_AP_50']
        )
    low, high = compute_bootstrap_intervals(table, matches)[None]
    assert low < metrics['coco/bbox_mAP_50'] < high < low + 0.5


@pytest.mark.parametrize('kind', CORRUPTIONS)
@pytest.mark.parametrize('shape', [(60, 80), (60, 80, 3)])
def test_corruption_is_deterministic_and_monotonic(kind, shape):
    image = np.random.default_rng(0).integers(60, 160, shape, np.uint8)
    corrupted = [corrupt_image(kind, strength, image, 1) for strength in STRENGTHS]
    changes = [abs(x.astype(int) - image).mean() for x in corrupted]
    assert 0 < changes[0] < changes[1] < changes[2]
    assert np.array_equal(corrupted[0], corrupt_image(kind, 1, image, 1))


def test_results_are_written_outside_bundle(cli, bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / 'copy')
    cli('test', 'psc_yolo_neu_cpu', copy / 'model.onnx')
    assert (tmp_path / 'copy-test/metrics.json').is_file()
    assert sorted(path.name for path in copy.iterdir()) == [
        'manifest.json',
        'model.onnx',
        'provenance.json',
    ]


def test_bundle_robustness_metrics(cli, bundle, tmp_path):
    assert 'glare' in cli('test', bundle, '--robustness', '--work-dir', tmp_path)
    metrics = json.loads((tmp_path / 'metrics.json').read_text())
    assert sum(key.startswith('robustness/') for key in metrics) == 3 * len(CORRUPTIONS)
    assert metrics['robustness/blur_3'] < metrics['coco/bbox_mAP_50']
    page = (tmp_path / 'report.html').read_text('utf-8')
    assert 'data:image/jpeg' in page and 'src="http' not in page


@pytest.mark.parametrize(
    ('change', 'cause'),
    [
        (dict(image_id='other'), 'images that this split lacks'),
        (dict(category_id=99), 'Renumber'),
        (dict(bbox=[0.1, 0.1, 0.5, 0.5]), 'in pixels'),
        (dict(bbox=[300, 300, 50, 50]), 'in pixels'),
        (dict(score=87), 'from 0 to 1'),
        (dict(bbox=[1, 2]), 'Cannot read'),
    ],
)
def test_invalid_predictions_are_rejected(cli, dataset, tmp_path, change, cause):
    split = read_split(get_annotation_path(dataset, 'test'))
    path = write_text_file(
        tmp_path / 'detections.json', [x | change for x in generate_noisy_results(split, 0)]
    )
    assert cause in cli('score', path, '--data', dataset, status=2)
