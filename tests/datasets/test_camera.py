"""The simulated camera faults equal the real operations, on either rendering path."""

import cv2
import numpy as np
import pytest

from mmdefect.datasets import (
    MosaicAffine,
    RandomBackground,
    RandomBlur,
    RandomCompression,
    RandomResample,
    RandomStripes,
    UnevenLight,
)
from tests.datasets.test_deferred import RandomImages, build_batches
from tests.devices import DEVICES

TRANSFORMS = RandomBackground, RandomBlur, RandomCompression, RandomResample, RandomStripes
TRANSFORMS += (UnevenLight,)
TEXTURE = cv2.GaussianBlur(
    np.random.default_rng(0).integers(256, size=(64, 96), dtype='u1'), (3, 3), 0
)
IMAGE = np.dstack([TEXTURE] * 3)


@pytest.mark.parametrize('device', DEVICES)
@pytest.mark.parametrize('colour_count', [0, 3])
@pytest.mark.parametrize('kind', TRANSFORMS)
def test_batch_rendering_matches_per_image_rendering(device, colour_count, kind):
    dataset, mosaic = RandomImages((128, 96), colour_count), MosaicAffine(0.6)
    expected, actual = build_batches(dataset, [mosaic, kind(prob=0.6)], device)
    assert (actual - expected).abs().mean() < 0.3


@pytest.mark.parametrize(
    ('transform', 'parameters', 'expected'),
    [
        (RandomBlur(), (1.5, 1.5, 0), cv2.GaussianBlur(IMAGE, (0, 0), 1.5)),
        (RandomBlur(), (0, 5, 1), cv2.blur(IMAGE, (1, 5))),
        (RandomResample(), (2,), cv2.resize(cv2.resize(IMAGE, (48, 32)), (96, 64))),
    ],
)
def test_filters_equal_opencv(transform, parameters, expected):
    assert cv2.absdiff(transform.apply(IMAGE, parameters), expected)[6:-6, 6:-6].max() <= 1


def test_compression_error_is_that_of_jpeg():
    encoded = cv2.imencode('.jpg', TEXTURE, [cv2.IMWRITE_JPEG_QUALITY, 15])[1]
    expected = cv2.absdiff(cv2.imdecode(encoded, 0), TEXTURE).mean()
    actual = cv2.absdiff(RandomCompression().apply(IMAGE, (25,)), IMAGE).mean()
    assert actual == pytest.approx(expected, rel=0.25)


def test_stripes_have_the_given_deviation():
    gains = RandomStripes().apply(np.full((4, 800, 3), 128, np.uint8), (0.05, 0, 7))[..., 0] / 128
    assert not gains.std(0).any()
    assert gains.std() == pytest.approx(0.05, rel=0.1)
    assert abs(np.corrcoef(gains[0, 1:], gains[0, :-1])[0, 1]) < 0.15


def test_background_clips_boxes_to_the_visible_pixels():
    np.random.seed(0)
    image, box_counts = np.full((64, 96, 3), (1, 2, 3), np.uint8), set()
    for _ in range(60):
        boxes = np.array([[0, 0, 96, 64]], np.float32)
        sample = dict(img=image, gt_bboxes=boxes, gt_bboxes_labels=np.array([4]))
        sample = RandomBackground(prob=1)(sample)
        x, y, width, height = cv2.boundingRect((sample['img'] == image).all(2).astype(np.uint8))
        is_visible = width * height > 0.1 * 96 * 64
        assert sample['gt_bboxes'].tolist() == [[x, y, x + width, y + height]] * is_visible
        box_counts.add(len(sample['gt_bboxes_labels']))
    assert box_counts == {0, 1}
