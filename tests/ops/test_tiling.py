"""Tiling and merging give one box per defect, on synthetic geometry."""

import cv2
import numpy as np
import pytest

from mmdefect.ops.tiling import Tiler, TilingConfig
from tests.blobs import PIT, SCRATCH, create_blob_detector, draw_patches

SEEDS = range(25)


def detect_boxes(image, **options):
    detections = create_blob_detector(tile=128, **options)(image)
    return sorted(zip(detections.names, detections.boxes.round().astype(int).tolist(), strict=True))


@pytest.mark.parametrize('seed', SEEDS)
def test_tiles_cover_the_image_with_the_minimum_overlap(seed):
    generator = np.random.default_rng(seed)
    length, overlap = int(generator.integers(1, 5000)), generator.uniform(0.1, 0.5)
    tiler = Tiler(TilingConfig((128, 128), 128, overlap), length)
    for starts in (tiler.lefts, tiler.get_row_tops(length)):
        assert starts[0] == 0 and starts[-1] == max(length - 128, 0)
        assert (np.diff(starts) > 0).all() and (np.diff(starts) <= 128 * (1 - overlap) + 1).all()


@pytest.mark.parametrize('seed', range(5))
def test_validation_crops_equal_the_detector_tiles(seed):
    generator = np.random.default_rng(seed)
    width, height = generator.integers(20, 500, 2).tolist()
    image = generator.integers(0, 256, (height, width), np.uint8)
    detector = create_blob_detector(tile=128, whole_frame=True)
    crops = [crop(image) for crop in detector.framing.get_input_transforms((width, height))]
    np.testing.assert_array_equal(crops, list(detector.decode_image(image).generate_inputs()))


@pytest.mark.parametrize('seed', SEEDS)
def test_scattered_defects_of_any_size_get_one_exact_box_each(seed):
    generator = np.random.default_rng(seed)
    width, height = generator.integers(300, 800, 2)
    image, expected = draw_patches(width, height), []
    for _ in range(60):
        wh = np.exp(generator.uniform(np.log(4), np.log(280), 2)).astype(int)
        left, top = (int(x) for x in generator.integers(0, (width, height) - wh))
        right, bottom = (wh + np.array([left, top])).tolist()
        if not image[max(top - 8, 0) : bottom + 8, max(left - 8, 0) : right + 8].any():
            name, level = [('scratch', SCRATCH), ('pit', PIT)][generator.integers(2)]
            image[top:bottom, left:right] = level
            expected.append((name, [left, top, right, bottom]))
    assert detect_boxes(image, overlap=generator.choice([0.1, 0.2, 0.4])) == sorted(expected)


@pytest.mark.parametrize('gap', [2, 5, 20])
@pytest.mark.parametrize('left', range(60, 140, 9))
def test_parallel_scratches_across_tile_boundaries_stay_separate(left, gap):
    boxes = [[x, 10, x + 3, 890] for x in range(left, left + 3 * (3 + gap), 3 + gap)]
    image = draw_patches(400, 900, *([SCRATCH, *box] for box in boxes))
    assert detect_boxes(image) == [('scratch', box) for box in boxes]


@pytest.mark.parametrize('seed', SEEDS)
def test_diagonal_scratch_is_one_box(seed):
    generator = np.random.default_rng(seed)
    ends = [int(generator.integers(10, 690)), 10], [int(generator.integers(10, 690)), 690]
    image = cv2.line(draw_patches(700, 700), *ends, SCRATCH, 3)
    image = np.ascontiguousarray(image.T) if seed % 2 else image
    x, y, width, height = cv2.boundingRect(image)
    assert detect_boxes(image) == [('scratch', [x, y, x + width, y + height])]


@pytest.mark.parametrize('level', [SCRATCH, PIT], ids=['same class', 'other class'])
@pytest.mark.parametrize('offset', range(70, 240, 13))
def test_small_defect_inside_large_one_stays_separate(offset, level):
    small = [offset, offset, offset + 12, offset + 12]
    margin = 0, offset - 4, offset - 4, offset + 16, offset + 16
    image = draw_patches(400, 400, (SCRATCH, 30, 30, 330, 330), margin, (level, *small))
    assert sorted(box for _, box in detect_boxes(image)) == [[30, 30, 330, 330], small]


def test_whole_frame_adds_defects_that_tiles_miss():
    image = draw_patches(512, 512, (PIT, 20, 20, 32, 32))
    # These stripes average to the PIT grey level only when the frame is downscaled.
    image[200:240:2, 40:472], image[201:240:2, 40:472] = PIT - 20, PIT + 20
    small, large = ('pit', [20, 20, 32, 32]), ('pit', [40, 200, 472, 240])
    assert detect_boxes(image) == [small]
    assert detect_boxes(image, whole_frame=True) == [small, large]


def test_whole_frame_adds_no_duplicates():
    image = draw_patches(512, 512, (SCRATCH, 40, 200, 472, 240))
    assert detect_boxes(image, whole_frame=True) == [('scratch', [40, 200, 472, 240])]


def test_downscaled_tiles_give_boxes_in_source_pixels():
    detections = create_blob_detector(tile=256)(
        draw_patches(1000, 600, (SCRATCH, 100, 200, 900, 220))
    )
    assert detections.boxes.tolist() == [[100, 200, 900, 220]]
