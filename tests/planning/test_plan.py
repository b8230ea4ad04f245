"""The planner, on synthetic sizes and counts. Nothing is read or trained."""

import math
from dataclasses import replace

import numpy as np
import pytest

from mmdefect.config import validate_img_scale
from mmdefect.data.audit.sizes import find_undersized_classes
from mmdefect.data.store import StoredImage, StoredSplit
from mmdefect.ops.tiling import TilingConfig
from mmdefect.planning.geometry import MAX_INPUT_PIXELS
from mmdefect.planning.plan import InitialModel, Overrides, plan_training
from mmdefect.planning.sample_weights import compute_sample_weights, select_images
from mmdefect.planning.schedule import MIN_IMAGES, Budget

INITIAL = InitialModel('start', ('patch',), TilingConfig((192, 192)), (200, 200))
CPU = Budget(seconds=360, pixel_rate=3e6, decode_rate=1e8)
GPU = Budget(seconds=360, pixel_rate=1e8, decode_rate=8e8, is_gpu=True)


def create_split(image_sizes, box_sizes, count=200, defective_count=None, boxes_per_image=1):
    """There is a class per box size, and each size varies by 30%."""
    generator, images = np.random.default_rng(0), []
    for index in range(count):
        size = image_sizes[index % len(image_sizes)]
        box_count = boxes_per_image * (index < (defective_count or count))
        labels = (index + np.arange(box_count)) % len(box_sizes)
        wh = np.array(box_sizes)[labels] * generator.uniform(0.7, 1.3, (box_count, 2))
        boxes = np.hstack([np.zeros_like(wh), wh.clip(max=size)])
        images.append(StoredImage(index, f'{index}.png', size, boxes, labels))
    labels = range(len(box_sizes))
    return StoredSplit(tuple(f'class_{x}' for x in labels), tuple(labels), images, None, None)


def create_plan(split, budget=CPU, **overrides):
    return plan_training(split, split, INITIAL, budget, Overrides(**overrides))


def get_scale(plan, size):
    return plan.geometry.tiling.get_scale(size).min()


@pytest.mark.parametrize('seed', range(48))
def test_plan_is_valid_for_random_dataset_and_machine(seed):
    generator = np.random.default_rng(seed)

    def sample_log_uniform(low, high, shape=None):
        return np.exp(generator.uniform(math.log(low), math.log(high), shape))

    image_sizes = sample_log_uniform(8, 20_000, (generator.integers(1, 4), 2)).astype(int)
    count = int(sample_log_uniform(1, 300))
    split = create_split(
        list(map(tuple, image_sizes.tolist())),
        sample_log_uniform(0.5, 5000, (generator.integers(1, 6), 2)),
        count,
        defective_count=int(sample_log_uniform(1, count + 1)),
        boxes_per_image=int(sample_log_uniform(1, 30)),
    )
    budget = Budget(*sample_log_uniform(1, 1e5, 3) * (1, 1e4, 1e5), is_gpu=seed % 3 == 0)
    overrides = [{}, {}, dict(img_size=256), dict(tile=0), dict(tile=500), dict(epochs=3)][seed % 6]
    plan = create_plan(split, budget, **overrides)

    geometry, schedule = plan.geometry, plan.schedule
    assert math.prod(validate_img_scale(geometry.tiling.input_size)) <= MAX_INPUT_PIXELS
    assert np.less_equal(validate_img_scale(geometry.sample_size), geometry.tiling.input_size).all()
    assert 2 <= schedule.batch_size <= 64 and 0 < plan.learning_rate <= 0.01
    assert 1 <= schedule.val_begin <= schedule.max_epochs and schedule.warmup_steps >= 1
    assert min(count, MIN_IMAGES) <= schedule.train_image_count <= count
    assert schedule.samples_per_epoch * schedule.max_epochs >= schedule.sample_count
    if 'epochs' not in overrides:
        assert (schedule.sample_count - 1) * math.prod(geometry.sample_size) <= budget.pixels
    assert not {'nan', 'inf'} & set(' '.join(plan.reasons.values()).replace(';', '').split())


@pytest.mark.parametrize('budget', [CPU, GPU], ids=['cpu', 'gpu'])
@pytest.mark.parametrize(
    'image_sizes, box_sizes',
    [
        ([(4096, 3000)], [(14, 14)]),
        ([(8192, 128)], [(12, 12), (400, 6)]),
        ([(256, 12_000)], [(60, 8)]),
        ([(300, 300), (2400, 1800)], [(16, 16)]),
        ([(48, 48)], [(6, 6)]),
    ],
    ids=['large', 'wide', 'tall', 'mixed', 'tiny'],
)
def test_small_defects_remain_learnable(image_sizes, box_sizes, budget):
    split = create_split(image_sizes, box_sizes)
    assert find_undersized_classes(split, create_plan(split, budget).geometry.tiling) == {}


def test_large_defects_are_downscaled_and_not_cut():
    plan = create_plan(create_split([(4000, 3000)], [(1500, 900)]))
    assert not plan.geometry.tiling.tile and get_scale(plan, (4000, 3000)) < 0.15


def test_input_has_aspect_ratio_of_images():
    width, height = create_plan(create_split([(300, 1200)], [(150, 60)])).geometry.tiling.input_size
    assert 3 <= height / width <= 5


def test_more_time_never_lowers_scale():
    split = create_split([(800, 800)], [(20, 20), (300, 300)], count=2000, boxes_per_image=3)
    budgets = (replace(CPU, seconds=seconds) for seconds in (30, 360, 36_000))
    scales = [get_scale(create_plan(split, budget), (800, 800)) for budget in budgets]
    assert scales == sorted(scales) and scales[0] < scales[-1]


def test_rare_small_class_is_not_outweighed():
    split = create_split([(2000, 2000)], [(120, 120)], count=1000)
    rare = create_split([(2000, 2000)], [(16, 16)], count=20).images
    images = split.images + [replace(image, labels=image.labels + 1) for image in rare]
    split = replace(split, classes=('common', 'rare'), images=images)
    assert find_undersized_classes(split, create_plan(split).geometry.tiling) == {}


def test_tiny_dataset_ends_early_with_strong_augmentation():
    plan = create_plan(create_split([(200, 200)], [(60, 60)], count=10), GPU)
    assert plan.schedule.sample_count * math.prod(plan.geometry.sample_size) < GPU.pixels / 10
    assert plan.augmentation.uses_transposition and plan.schedule.batch_size >= 32


def test_classes_with_a_direction_are_not_transposed():
    plan = create_plan(create_split([(200, 200)], [(90, 20), (20, 90)], count=10))
    assert plan.augmentation.is_strong and not plan.augmentation.uses_transposition


def test_huge_dataset_is_read_in_part():
    plan = create_plan(create_split([(2000, 2000)], [(200, 200)], count=20_000))
    image_count = plan.schedule.train_image_count + plan.schedule.val_image_count
    assert image_count * 2000**2 / CPU.decode_rate <= 0.2 * CPU.seconds
    assert 'of 20,000 images' in plan.reasons['Sampling'] and not plan.augmentation.is_strong


def test_validation_of_huge_frames_leaves_most_of_the_time_to_training():
    split = create_split([(8192, 8192)], [(10, 10)])
    plan = create_plan(split, replace(CPU, cache_pixels=2e9))
    tiling, schedule = plan.geometry.tiling, plan.schedule
    input_pixels = len(tiling.get_input_transforms((8192, 8192))) * math.prod(tiling.input_size)
    assert input_pixels * schedule.val_image_count * schedule.validation_count < CPU.pixels / 2
    assert schedule.train_image_count * math.prod(tiling.get_working_size((8192, 8192))) <= 2e9


@pytest.mark.parametrize('count, expected', [(30, 1), (600, 5)])
def test_epochs_are_compared_only_on_enough_validation_boxes(count, expected):
    schedule = create_plan(create_split([(200, 200)], [(60, 60)], count), GPU).schedule
    epochs = range(schedule.val_begin, schedule.max_epochs + 1)
    assert sum(epoch % schedule.val_interval == 0 for epoch in epochs) == expected


def test_start_that_knows_the_data_keeps_its_scale_and_a_low_learning_rate():
    split = create_split([(200, 200)], [(80, 80)])
    new, known = create_plan(split), create_plan(replace(split, classes=INITIAL.classes))
    assert known.geometry.tiling == TilingConfig((192, 192), 0) != new.geometry.tiling
    assert known.learning_rate < new.learning_rate / 2


def test_start_whose_scale_erased_the_defects_does_not_pass_it_on():
    split = create_split([(2000, 2000)], [(20, 20)])
    initial = replace(INITIAL, classes=split.classes, source_size=(2000, 2000))
    assert (
        plan_training(split, split, initial, CPU, Overrides()).geometry
        == create_plan(split).geometry
    )


def test_overrides_are_kept():
    split = create_split([(2000, 1000)], [(20, 20)])
    assert create_plan(split, img_size=96).geometry.tiling.input_size == (96, 96)
    assert create_plan(split, tile=700).geometry.tiling.tile == 700
    assert not create_plan(split, tile=0).geometry.tiling.tile
    plan = create_plan(split, img_size=320, tile=640, overlap=0.3, batch_size=5, epochs=7)
    assert plan.geometry.tiling == TilingConfig((320, 320), 640, 0.3)
    assert (plan.schedule.batch_size, plan.schedule.max_epochs) == (5, 7)


def test_sample_weights_limit_defect_free_images_and_repeat_rare_classes():
    weights = compute_sample_weights([[0]] * 100 + [[1, 0]] * 4 + [[]] * 896)
    assert weights.sum() == pytest.approx(1) and weights[104:].sum() == pytest.approx(0.3)
    assert weights[100] / weights[0] == pytest.approx(math.sqrt(104 / 4))
    assert compute_sample_weights([[0]] * 9 + [[]]) == pytest.approx(0.1)


def test_selected_images_include_every_class():
    labels = [[0]] * 5000 + [[]] * 5000 + [[1], [2]]
    indices = select_images(labels, 20)
    assert len(set(indices)) == 20 and indices[-2:] == [10_000, 10_001]
