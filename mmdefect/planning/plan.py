"""All the settings of a run without a config, and the reason for each."""

import math
from dataclasses import dataclass

import numpy as np

from mmdefect.data.audit.sizes import MAX_UNDERSIZED_FRACTION, compute_min_scale
from mmdefect.data.store import StoredSplit
from mmdefect.ops.letterbox import Size
from mmdefect.ops.tiling import TilingConfig
from mmdefect.planning.geometry import (
    DatasetStatistics,
    Geometry,
    choose_geometry,
    estimate_quality,
)
from mmdefect.planning.sample_weights import MAX_DEFECT_FREE_FRACTION
from mmdefect.planning.schedule import Budget, Schedule, choose_schedule
from mmdefect.utils.messages import format_count

# Of `MuonAdamW`, at the base batch size.
NEW_DATA_LR, KNOWN_DATA_LR, BASE_BATCH_SIZE = 0.007, 0.002, 16
SOURCE_SIZE_TOLERANCE = 0.1
MIN_INHERITED_QUALITY = 0.85  # of the best geometry's; below it, the start's scale is not kept
MIN_VIEWS_FOR_STRONG_AUGMENTATION = 40  # per box
MAX_MEAN_LOG_ASPECT = 0.3  # a class beyond this has a preferred direction


@dataclass(frozen=True)
class InitialModel:
    """The weights that a run starts from, and what they were trained on."""

    name: str
    classes: tuple[str, ...]
    tiling: TilingConfig | None
    source_size: Size | None


@dataclass(frozen=True)
class Overrides:
    """The caller's own choices, which the plan keeps."""

    img_size: int | None = None
    tile: int | None = None
    overlap: float | None = None
    whole_frame: bool | None = None
    batch_size: int | None = None
    epochs: int | None = None


@dataclass(frozen=True)
class Augmentation:
    is_strong: bool
    uses_mosaic: bool
    uses_transposition: bool


@dataclass(frozen=True)
class TrainingPlan:
    """`reasons` maps the name of each choice to its value and its reason."""

    geometry: Geometry
    schedule: Schedule
    augmentation: Augmentation
    learning_rate: float
    reasons: dict[str, str]


def plan_training(
    train_split: StoredSplit,
    val_split: StoredSplit,
    initial: InitialModel,
    budget: Budget,
    overrides: Overrides,
) -> TrainingPlan:
    """Choose the settings that `overrides` leaves open. It reads no image."""
    train, val = map(DatasetStatistics.from_split, (train_split, val_split))
    new_classes = [name for name in train_split.classes if name not in initial.classes]
    is_continued = not new_classes and _has_source_size(train, initial.source_size)
    geometry = choose_geometry(train, budget.pixels, overrides.img_size, overrides.tile)
    is_inherited = False
    if is_continued and initial.tiling and (overrides.img_size, overrides.tile) == (None, None):
        tiling = initial.tiling.with_overrides(tile=initial.tiling.tile or 0)
        inherited = choose_geometry(train, budget.pixels, tiling=tiling)
        quality, best = (estimate_quality(x, train, budget.pixels) for x in (inherited, geometry))
        is_continued = is_inherited = quality >= MIN_INHERITED_QUALITY * best
        geometry = inherited if is_inherited else geometry
    final_tiling = geometry.tiling.with_overrides(
        overlap=overrides.overlap, whole_frame=overrides.whole_frame
    )
    # The whole-frame samples must have the scale that they have at inference.
    geometry = Geometry(final_tiling, None if final_tiling.whole_frame else geometry.crop_size)
    schedule = choose_schedule(train, val, geometry, budget, overrides.batch_size, overrides.epochs)

    views = schedule.sample_count * geometry.count_boxes_per_sample(train) / train.box_count
    is_strong, (width, height) = views >= MIN_VIEWS_FOR_STRONG_AUGMENTATION, geometry.sample_size
    augmentation = Augmentation(
        is_strong,
        uses_mosaic=is_strong and not (geometry.crop_size or geometry.tiling.tile),
        uses_transposition=is_strong and width == height and not _has_direction(train),
    )
    base_lr = KNOWN_DATA_LR if is_continued else NEW_DATA_LR
    lr = float(f'{base_lr * math.sqrt(schedule.batch_size / BASE_BATCH_SIZE):.2g}')

    class_count = len(train_split.classes)
    lr_reason = 'low, to retain what' if is_continued else 'high, as the task differs from what'
    reasons = {
        'Start': f'{initial.name}, which knows {class_count - len(new_classes)} of '
        f'{format_count(class_count, "class")}; trained features need far fewer steps and images '
        'than random ones',
        **_explain_geometry(train, geometry, overrides, is_inherited),
        **_explain_schedule(train, val, schedule, budget, overrides),
        'Augmentation': _explain_augmentation(augmentation, views),
        'Learning rate': f'{lr:g}; {lr_reason} the start has learnt',
    }
    return TrainingPlan(geometry, schedule, augmentation, lr, reasons)


def _has_source_size(statistics: DatasetStatistics, size: Size | None) -> bool:
    median_wh = np.median(statistics.image_wh, 0)
    return size is not None and np.allclose(median_wh, size, rtol=SOURCE_SIZE_TOLERANCE)


def _has_direction(statistics: DatasetStatistics) -> bool:
    log_aspects, labels = np.log(np.divide(*statistics.box_wh.T)), statistics.box_labels
    means = [log_aspects[labels == label].mean() for label in np.unique(labels)]
    return bool(np.abs(means).max() > MAX_MEAN_LOG_ASPECT)


def _format_size(size: Size | np.ndarray) -> str:
    return f'{size[0]:.0f}x{size[1]:.0f}'


def _explain_geometry(
    train: DatasetStatistics, geometry: Geometry, overrides: Overrides, is_inherited: bool
) -> dict[str, str]:
    tiling, box_wh = geometry.tiling, geometry.scale_boxes(train)
    small, large = (train.get_box_quantile(box_wh.max(1), x) for x in (0.1, 0.9))
    undersized = (compute_min_scale(box_wh) > 1) @ train.box_weights
    origin = 'it balances the detail of small defects against the number of steps'
    if is_inherited:
        origin = 'the start was trained so, on such images'
    elif overrides.img_size or overrides.tile:
        origin = f'it follows from `{"img_size" if overrides.img_size else "tile"}`'
    size, image_size = _format_size(tiling.input_size), _format_size(np.median(train.image_wh, 0))
    reasons = {
        'Scale': f'{np.median(geometry.get_scales(train.image_wh)):.2f}; {origin}. Most defects '
        f'are then {small:.0f} to {large:.0f} px long, and {undersized:.0%} are too small to learn',
        'Input': f'{size}, without tiles; one input holds a typical image of {image_size}',
        'Crops': 'none; they would cut defects, or save little',
    }
    if undersized > MAX_UNDERSIZED_FRACTION:
        is_fixed = is_inherited or overrides.img_size
        reasons['Scale'] += f'. To enlarge them, raise `{"img_size" if is_fixed else "minutes"}`'
    if tiling.tile:
        reasons['Input'] = (
            f'{size}, in tiles of {tiling.tile} px, {geometry.count_inputs(train.image_wh):.1f} '
            f'per image; tiles keep one scale in images of {_format_size(train.image_wh.min(0))} '
            f'to {_format_size(train.image_wh.max(0))}'
        )
        reasons['Crops'] = 'of the tile size, mostly at defects; smaller ones would cut defects'
    if geometry.crop_size:
        ratio = math.prod(tiling.input_size) / math.prod(geometry.crop_size)
        reasons['Crops'] = (
            f'{_format_size(geometry.crop_size)} in training, mostly at defects; they allow '
            f'{ratio:.1f} times the steps of whole inputs'
        )
    return reasons


def _explain_schedule(
    train: DatasetStatistics,
    val: DatasetStatistics,
    schedule: Schedule,
    budget: Budget,
    overrides: Overrides,
) -> dict[str, str]:
    length = 'each ends by the clock, so that the schedule completes in time under any load'
    if overrides.epochs:
        length = 'set by `epochs`'
    elif schedule.sample_count == schedule.max_samples:
        length = f'more would add little with {format_count(train.box_count, "box")}'
    batch = 'large enough to use the hardware well, and small enough to leave many steps'
    sampling = 'all images'
    if schedule.train_image_count < (train_count := len(train.image_wh)):
        sampling = f'{schedule.train_image_count:,} of {train_count:,} images, as decoding all '
        sampling += 'would take too long'
    if len(np.unique(train.box_labels)) > 1:
        sampling += '; rare classes more often'
    if train.defect_free_fraction > MAX_DEFECT_FREE_FRACTION:
        sampling += (
            f'; defect-free images are {train.defect_free_fraction:.0%} of the data, and are '
            f'limited to {MAX_DEFECT_FREE_FRACTION:.0%} of the samples'
        )
    validation = 'all images'
    if schedule.val_image_count < (val_count := len(val.image_wh)):
        validation = f'{schedule.val_image_count:,} of {val_count:,} images, mostly with defects'
        validation += ', as all would take too long'
    if schedule.validation_count > 1:
        validation += f'; from epoch {schedule.val_begin} on, to choose the best'
    else:
        validation += '; only at the end, as comparing epochs needs more defects or time'
    return {
        'Sampling': sampling,
        'Batch size': f'{schedule.batch_size}; '
        f'{"set by `batch_size`" if overrides.batch_size else batch}',
        'Schedule': f'about {format_count(schedule.step_count, "step")} at the measured '
        f'{budget.pixel_rate / 1e6:.1f} Mpx/s, in {format_count(schedule.max_epochs, "epoch")}; '
        f'{length}',
        'Validation': validation,
    }


def _explain_augmentation(augmentation: Augmentation, views: float) -> str:
    names = ['flips', 'zoom', 'brightness', 'contrast']
    names += ['mosaic'] * augmentation.uses_mosaic
    names += ['transposition'] * augmentation.uses_transposition
    risk = 'often enough to overfit' if augmentation.is_strong else 'too rarely to need more'
    count = f'{views:,.0f}' if views >= 10 else f'{views:.1f}'
    return f'{", ".join(names)}; each defect is seen about {count} times, {risk}'
