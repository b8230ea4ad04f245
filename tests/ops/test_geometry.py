import numpy as np
import pytest
import torch
from torchvision import ops

from mmdefect.ops.letterbox import Letterbox
from mmdefect.ops.nms import Suppression
from mmdefect.structures.boxes import pairwise_iou


def create_random_boxes(generator, count):
    origins = generator.uniform(0, 200, (count, 2))
    return np.hstack([origins, origins + generator.uniform(1, 90, (count, 2))]).astype(np.float32)


@pytest.mark.parametrize('seed', range(20))
def test_letterbox_boxes_match_resized_pixels(seed):
    generator = np.random.default_rng(seed)
    width, height = generator.integers(60, 400, 2).tolist()
    box = np.array([[width // 4, height // 3, width // 2, height * 3 // 4]], np.float32)
    image = np.zeros((height, width), np.uint8)
    image[height // 3 : height * 3 // 4, width // 4 : width // 2] = 255
    letterbox = Letterbox((width, height), (160, 128))
    result = letterbox(image)
    rows, columns = np.nonzero(result > 127)
    assert result.shape == (128, 160)
    actual = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    in_input = box * letterbox.scale + letterbox.offset
    np.testing.assert_allclose(in_input[0], actual, atol=0.6)
    np.testing.assert_allclose(letterbox.to_source(in_input), box, atol=1e-3)


def test_letterbox_pads_every_channel():
    result = Letterbox((4096, 4), (64, 64))(np.zeros((4, 4096, 3), np.uint8))
    assert result[0, 0].tolist() == [114] * 3
    assert (result == 0).all(2).sum() == 64


def test_iou_matches_torchvision():
    first, second = (create_random_boxes(np.random.default_rng(seed), 30) for seed in (0, 1))
    expected = ops.box_iou(torch.from_numpy(first), torch.from_numpy(second))
    np.testing.assert_allclose(pairwise_iou(first, second), expected, atol=1e-6)


@pytest.mark.parametrize(('seed', 'limit', 'iou'), [(0, 300, 0.5), (1, 5, 0.7), (2, 150, 0.1)])
def test_suppression_matches_torchvision(seed, limit, iou):
    generator = np.random.default_rng(seed)
    boxes, scores = create_random_boxes(generator, 600), generator.random((600, 3), np.float32)
    cells, labels = np.nonzero(scores > 0.2)
    candidates = map(torch.from_numpy, (boxes[cells], scores[cells, labels], labels))
    kept = ops.batched_nms(*candidates, iou)[:limit].numpy()
    detections = Suppression(0.2, iou, max_per_img=limit)(boxes, scores)
    np.testing.assert_array_equal(detections.boxes, boxes[cells[kept]])
    np.testing.assert_array_equal(detections.labels, labels[kept])


def test_voting_averages_overlapping_boxes_of_one_class():
    boxes = np.array([[0, 0, 10, 10], [0, 0, 14, 10], [0, 0, 12, 10]], np.float32)
    scores = np.array([[0.6, 0], [0.2, 0], [0, 0.5]], np.float32)
    detections = Suppression(iou_thr=0.5, voting=True)(boxes, scores)
    np.testing.assert_allclose(detections.boxes, [[0, 0, 11, 10], [0, 0, 12, 10]], atol=1e-5)
    assert detections.labels.tolist() == [0, 1]


def test_suppression_without_candidates_is_empty():
    detections = Suppression(voting=True)(np.ones((5, 4), np.float32), np.zeros((5, 2), np.float32))
    assert [detections.boxes.shape, detections.scores.shape, detections.labels.shape] == [
        (0, 4),
        (0,),
        (0,),
    ]
