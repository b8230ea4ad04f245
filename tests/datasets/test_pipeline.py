import shutil

import cv2
import numpy as np
import pytest
from mmengine.logging import MessageHub
from mmengine.runner import Runner

from mmdefect.config import retarget
from mmdefect.datasets import (
    ContrastJitter,
    DefectDataset,
    GaussianNoise,
    HSVJitter,
    LetterboxResize,
    MosaicAffine,
    RandomTranspose,
)
from mmdefect.datasets.samplers import SampleSpec
from mmdefect.utils.errors import InputError
from tests.helpers import edit_split, load_config


class WhiteBoxDataset:
    """Black images with one white box, which is where the label says."""

    def __init__(self, size, box, channels=()):
        self.image = np.zeros((*size[::-1], *channels), np.uint8)
        self.image[box[1] : box[3], box[0] : box[2]] = 255
        self.box = box

    def __len__(self):
        return 5

    def load(self, index):
        return dict(
            img=self.image,
            ori_shape=self.image.shape[:2],
            img_scale=(160, 128),
            gt_bboxes=np.array([self.box], np.float32),
            gt_bboxes_labels=np.array([index]),
            dataset=self,
        )


@pytest.mark.parametrize('seed', range(40))
def test_mosaic_boxes_match_transformed_pixels(seed):
    np.random.seed(seed)
    width, height = np.random.randint(100, 240, 2).tolist()
    source = WhiteBoxDataset((width, height), [20, 35, width - 40, height - 25], (3,) * (seed % 2))
    result = MosaicAffine(0.7, flip_probs=(0.5, 0.5))(source.load(0))
    assert result['img'].shape == (128, 160, 3)
    count, _, blobs, _ = cv2.connectedComponentsWithStats((result['img'][..., 0] > 127).view('u1'))
    blob_boxes = np.hstack([blobs[1:, :2], blobs[1:, :2] + blobs[1:, 2:4]])
    for box in result['gt_bboxes']:
        assert np.abs(blob_boxes - box).max(1).min() < 0.75
    # A quarter of the smallest whole box is far more than may go unlabelled.
    whole = (width - 60) * (height - 60) * (1.5 * min(160 / width, 128 / height)) ** 2
    assert (blobs[1:, 4] > 0.12 * whole).sum() <= len(result['gt_bboxes']) <= count - 1


def test_mosaic_keeps_one_pixel_wide_boxes():
    source = WhiteBoxDataset((640, 512), [320, 60, 321, 450])
    np.random.seed(0)
    assert all(len(MosaicAffine(0)(source.load(0))['gt_bboxes']) == 1 for _ in range(30))


@pytest.mark.parametrize(('max_epochs', 'first_plain'), [(300, 290), (20, 16), (4, 4)])
def test_mosaic_stops_for_the_last_epochs_of_any_run(max_epochs, first_plain):
    transform = MosaicAffine(1.0, plain_epochs=10)
    results = [dict(sample_spec=SampleSpec(0, 0, epoch, max_epochs)) for epoch in range(max_epochs)]
    expected = [epoch < first_plain for epoch in range(max_epochs)]
    assert [transform.sample_use_mosaic(sample_spec) for sample_spec in results] == expected


@pytest.mark.parametrize('size', [(160, 128), (160, 101), (77, 128)])
def test_final_epochs_match_evaluation_preprocessing(size):
    source, transform = (
        WhiteBoxDataset(size, [20, 35, 60, 70]),
        MosaicAffine(1.0, 0, 0.5, 0.1, (0, 0), 0.1),
    )
    expected = LetterboxResize()(source.load(0))['img']
    np.random.seed(0)
    samples = [
        transform(dict(source.load(0), sample_spec=SampleSpec(0, 0, epoch, 20)))
        for epoch in range(20)
    ]
    assert [np.array_equal(x['img'], expected) for x in samples] == [False] * 18 + [True] * 2
    x1, y1, x2, y2 = samples[-1]['gt_bboxes'][0].astype(int)
    assert (expected[y1:y2, x1:x2] == 255).all() and (x2 - x1, y2 - y1) == (40, 35)


def test_transposing_moves_boxes_with_their_pixels_and_keeps_the_input_size():
    transposed = RandomTranspose(1)(WhiteBoxDataset((90, 90), [20, 35, 30, 70], (3,)).load(0))
    assert transposed['gt_bboxes'].tolist() == [[35, 20, 70, 30]]
    assert np.array_equal(
        transposed['img'], WhiteBoxDataset((90, 90), [35, 20, 70, 30], (3,)).image
    )
    assert RandomTranspose(1)(WhiteBoxDataset((90, 80), [20, 35, 30, 70]).load(0))['img'].shape == (
        80,
        90,
    )


def test_contrast_jitter_keeps_the_mean_and_saturates():
    np.random.seed(0)
    image = np.repeat([80, 120], 8 * 16 * 3).astype(np.uint8).reshape(16, 16, 3)
    results = np.array([ContrastJitter(2)(dict(img=image))['img'] for _ in range(50)])
    assert results.mean((1, 2, 3)) == pytest.approx(100, abs=0.5)
    ranges = np.ptp(results, axis=(1, 2, 3))
    assert 20 <= ranges.min() < 24 and 72 < ranges.max() <= 80
    extreme = np.where(image > 100, 255, 0).astype(np.uint8)
    assert all(ContrastJitter(2)(dict(img=extreme))['img'][0].max() <= 64 for _ in range(20))


def test_intensity_augmentation_keeps_grey_images_grey():
    np.random.seed(0)
    image = np.full((64, 64, 3), 100, np.uint8)
    levels = [HSVJitter()(dict(img=image))['img'][0, 0] for _ in range(50)]
    assert np.ptp(levels, axis=1).max() == 0
    assert 60 <= np.min(levels) < 70 and 130 < np.max(levels) <= 140
    noisy = [GaussianNoise(prob=1)(dict(img=image))['img'] for _ in range(50)]
    assert np.ptp(noisy, axis=3).max() == 0
    assert 9 < np.std(noisy, axis=(1, 2, 3)).max() < 10.5


def test_colour_jitter_changes_saturation():
    np.random.seed(0)
    image = np.full((4, 4, 3), (50, 100, 150), np.uint8)
    pixels = np.array([HSVJitter(0, 0.5, 0)(dict(img=image))['img'][0, 0] for _ in range(20)])
    assert (pixels[:, 2] == 150).all() and np.ptp(pixels[:, 0]) > 50


def test_classes_are_matched_by_name(dataset):
    default = DefectDataset(dataset, 'val', (64, 64))
    names = default.metainfo['classes']
    reordered = DefectDataset(dataset, 'val', (64, 64), metainfo=dict(classes=names[::-1]))
    for index in range(len(default)):
        assert reordered.get_cat_ids(index) == [2 - label for label in default.get_cat_ids(index)]
    with pytest.raises(InputError, match='lacks: scratch'):
        DefectDataset(dataset, 'val', (64, 64), metainfo=dict(classes=('patch', 'pits', 'scrach')))


def test_cache_budget_does_not_change_pixels(dataset):
    whole = DefectDataset(dataset, 'train', (64, 64)).images
    part = DefectDataset(dataset, 'train', (64, 64), cache_megabytes=5 * 64 * 64 / 2**20).images
    assert (len(whole.spans), len(part.spans), len(part.arena)) == (23, 5, 5 * 64 * 64)
    assert all(np.array_equal(whole[index], part[index]) for index in range(23))


def test_an_image_of_another_size_than_labelled_is_rejected(dataset, tmp_path):
    shutil.copytree(dataset, tmp_path / 'data')
    edit_split(tmp_path / 'data', 'train', lambda coco: coco['images'][3].update(width=97))
    with pytest.raises(InputError, match=r'synthetic_\d+\.png: is \(96, 96\)'):
        DefectDataset(tmp_path / 'data', 'train', (64, 64))


def test_batches_do_not_depend_on_spawned_workers(dataset):
    from mmengine.registry import init_default_scope

    init_default_scope('mmyolo')
    MessageHub.get_current_instance().update_info('max_epochs', 5)
    cfg = load_config('scb_yolo_neu_cpu')
    retarget(cfg, data_root=dataset, img_scale=64, batch_size=8)
    workers = dict(num_workers=1, multiprocessing_context='spawn', persistent_workers=True)
    loaders = [Runner.build_dataloader(dict(cfg.train_dataloader, **x), 0) for x in ({}, workers)]
    first_batches = []
    for epoch in (0, 4):  # mosaic is off in the last of five
        for loader in loaders:
            loader.sampler.set_epoch(epoch)
        inline, spawned = ([batch['inputs'] for batch in loader] for loader in loaders)
        assert len(inline) == 3 and all(map(np.array_equal, inline, spawned, strict=False))
        first_batches.append(inline[0])
    assert not first_batches[0].equal(first_batches[1])
