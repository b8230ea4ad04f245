"""The array implementation of COCO AP equals pycocotools."""

from types import SimpleNamespace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdefect.evaluation.coco import compute_average_precisions
from mmdefect.evaluation.results import to_split_results
from mmdefect.structures.detections import Detections


def build_coco(split, detections):
    coco = COCO()
    coco.dataset = dict(
        images=[dict(id=image.id) for image in split.images],
        categories=[dict(id=category) for category in split.category_ids],
        annotations=[
            dict(box, id=index, area=box['bbox'][2] * box['bbox'][3], iscrowd=0)
            for index, box in enumerate(to_split_results(split, detections), 1)
        ],
    )
    coco.createIndex()
    return coco


@pytest.mark.parametrize('seed', range(30))
def test_average_precisions_equal_pycocotools(seed):
    """Boxes lie on a coarse grid, so IoUs, areas and scores tie and fall on the thresholds."""
    generator = np.random.default_rng(seed)
    grid = generator.choice([8, 16, 32])

    def sample_boxes(count):
        top_left = generator.integers(0, 3, (count, 2))
        return grid * np.hstack([top_left, top_left + generator.integers(1, 7, (count, 2))]) * 1.0

    images, detections, ground_truth = [], [], []
    for image_id in generator.permutation(6).tolist():
        boxes = sample_boxes(generator.choice([0, 1, 5, 20]))
        labels = generator.integers(2, size=len(boxes))
        images.append(SimpleNamespace(id=image_id, boxes=boxes, labels=labels))
        ground_truth.append(Detections(boxes, np.ones(len(boxes)), labels))
        count = generator.choice([0, 3, 40, 350]) if seed else 0
        scores = generator.integers(1, 50, count) / 50
        detections.append(
            Detections(sample_boxes(count), scores, generator.integers(3, size=count))
        )
    split = SimpleNamespace(images=images, classes='abc', category_ids=[1, 2, 3])

    evaluation = COCOeval(build_coco(split, ground_truth), build_coco(split, detections), 'bbox')
    evaluation.params.maxDets = [100]
    evaluation.evaluate()
    evaluation.accumulate()
    expected = evaluation.eval['precision'][..., 0].mean(1).transpose(1, 2, 0)
    actual = np.nan_to_num(compute_average_precisions(split, detections), nan=-1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12)
