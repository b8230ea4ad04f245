"""Training crops, subsets of a split and the balanced sampler."""

from collections import Counter

import numpy as np
import pytest

from mmdefect.datasets import BalancedSampler, DefectDataset
from tests.blobs import create_blob_detector, draw_patches, write_dataset
from tests.helpers import edit_split


def add_defect_free_images(root, sizes):
    images = [
        dict(id=index, file_name='train.png', width=width, height=height)
        for index, (width, height) in enumerate(sizes, 2)
    ]
    edit_split(root, 'train', lambda coco: coco['images'].extend(images))


@pytest.fixture
def data_root(tmp_path):
    image = draw_patches(200, 100, (255, 150, 40, 160, 46))
    return write_dataset(tmp_path, ['pit'], image, [150, 40, 10, 6])


@pytest.mark.parametrize(
    'settings, scale',
    [
        (dict(img_scale=(384, 192)), 1.92),
        (dict(img_scale=(128, 64)), 0.64),
        (dict(img_scale=(128, 128), tile=64), 2),
    ],
)
def test_crop_has_scale_of_inference_and_matching_box(data_root, settings, scale):
    dataset = DefectDataset(data_root, 'train', crop_size=(96, 64), **settings)
    np.random.seed(0)
    samples = [dataset.load(0) for _ in range(30)]
    assert {x['img'].shape for x in samples} == {(64, 96)}
    assert {x['img_scale'] for x in samples} == {(96, 64)}
    boxes = np.concatenate([x['gt_bboxes'] for x in samples])
    assert len(boxes) >= 15
    assert (boxes[:, 2:] - boxes[:, :2]).max(0) == pytest.approx((10 * scale, 6 * scale))
    for sample in samples:
        for box in sample['gt_bboxes']:
            rows, columns = np.nonzero(sample['img'] > 127)
            actual = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
            assert actual == pytest.approx(box, abs=1)


def test_sampler_limits_defect_free_images_and_depends_only_on_epoch(data_root):
    add_defect_free_images(data_root, [(200, 100)] * 19)
    dataset = DefectDataset(data_root, 'train', (64, 64))
    sampler = BalancedSampler(dataset, samples_per_epoch=200, seed=0)
    first = list(sampler)
    assert len(first) == len(sampler) == 200 and first == list(sampler)
    assert Counter(spec.sample for spec in first)[0] == 140
    sampler.set_epoch(1)
    assert [spec.sample for spec in sampler] != [spec.sample for spec in first]


def test_max_images_keeps_the_defect(data_root):
    add_defect_free_images(data_root, [(200, 100)] * 19)
    dataset = DefectDataset(data_root, 'train', (64, 64), max_images=3)
    assert [dataset.get_cat_ids(index) for index in range(len(dataset))] == [[0], [], []]


def test_images_that_training_downscales_whole_are_not_tiled_at_inference(data_root):
    add_defect_free_images(data_root, [(100, 100)] * 5 + [(900, 500)] * 3)
    size = DefectDataset(data_root, 'train', (128, 128), lazy_init=True).source_size
    detector = create_blob_detector(size)
    assert detector.framer.fits_one_input((900, 500))
    assert not detector.framer.fits_one_input((2000, 500))
