"""Choose the batch size, learning rate, epochs and validations for a time limit."""

import math
from dataclasses import dataclass

from mmdefect.planning.geometry import MIN_VALIDATED_IMAGES, DatasetStatistics, Geometry

MAX_VALIDATION_FRACTION = 0.08  # of the time, for all validations
MAX_VALIDATIONS = 5
# With fewer validation boxes, chance would choose the best epoch, so only the last is validated.
MIN_BOXES_TO_COMPARE = 200
MAX_READING_FRACTION = 0.2  # of the time, for decoding the images
MIN_IMAGES = 16
# A run ends early once it has seen each box this often, and all boxes together that often.
VIEWS_PER_BOX, MIN_VIEWS = 300, 15_000
MIN_BATCH_SIZE, MIN_BATCH_PIXELS = 8, 400_000  # in a smaller batch, the optimizer's cost dominates
MAX_BATCH_SIZE, MAX_BATCH_PIXELS = 64, 32 * 640**2
MIN_GPU_BATCH_SIZE = 32
TARGET_STEPS = 3000  # a larger batch is chosen only if it leaves this many
MAX_WARMUP_STEPS, WARMUP_FRACTION = 100, 0.08
MIN_EPOCHS, USUAL_EPOCHS, MIN_STEPS_PER_EPOCH, MAX_EPOCH_SECONDS = 5, 20, 12, 180


@dataclass(frozen=True)
class Budget:
    """The time that remains, and the measured speed of the machine.

    Args:
        pixel_rate: Input pixels per second in training, with all overheads.
        decode_rate: Source pixels per second in reading the dataset's files.
        cache_pixels: The capacity for decoded frames that are cut into tiles.
    """

    seconds: float
    pixel_rate: float
    decode_rate: float
    is_gpu: bool = False
    cache_pixels: float = math.inf

    @property
    def pixels(self) -> float:
        return self.seconds * self.pixel_rate


@dataclass(frozen=True)
class Schedule:
    """`sample_count` is expected at the measured speed; no run exceeds `max_samples`."""

    sample_count: int
    max_samples: int
    batch_size: int
    max_epochs: int
    val_interval: int
    validation_count: int
    train_image_count: int
    val_image_count: int

    @property
    def step_count(self) -> int:
        return math.ceil(self.sample_count / self.batch_size)

    @property
    def warmup_steps(self) -> int:
        return min(math.ceil(WARMUP_FRACTION * self.step_count), MAX_WARMUP_STEPS)

    @property
    def samples_per_epoch(self) -> int:
        return math.ceil(self.max_samples / self.max_epochs / self.batch_size) * self.batch_size

    @property
    def val_begin(self) -> int:
        """Validations come last, where choosing an epoch by chance costs least."""
        return max(self.max_epochs - (self.validation_count - 1) * self.val_interval, 1)


def choose_batch_size(sample_count: int, sample_pixels: int, is_gpu: bool) -> int:
    minimum = MIN_GPU_BATCH_SIZE if is_gpu else MIN_BATCH_SIZE
    size = max(
        minimum,
        min(MIN_BATCH_PIXELS / sample_pixels, 2 * MIN_BATCH_SIZE),
        sample_count / TARGET_STEPS,
    )
    size = min(size, MAX_BATCH_SIZE, max(MAX_BATCH_PIXELS / sample_pixels, 2))
    return 2 ** round(math.log2(size))


def choose_schedule(
    train: DatasetStatistics,
    val: DatasetStatistics,
    geometry: Geometry,
    budget: Budget,
    batch_size: int | None = None,
    epochs: int | None = None,
) -> Schedule:
    """With `epochs`, make that many passes over all images, whatever `budget.seconds` is."""
    sample_pixels, train_count = math.prod(geometry.sample_size), len(train.image_wh)
    if epochs:
        sample_count = epochs * train_count
        batch_size = batch_size or choose_batch_size(sample_count, sample_pixels, budget.is_gpu)
        counts = MAX_VALIDATIONS, train_count, len(val.image_wh)
        interval = max(epochs // MAX_VALIDATIONS, 1)
        return Schedule(sample_count, sample_count, batch_size, epochs, interval, *counts)

    max_views = max(VIEWS_PER_BOX * train.box_count, MIN_VIEWS)
    max_samples = math.ceil(max_views / geometry.count_boxes_per_sample(train))
    sample_count = max(min(round(budget.pixels / sample_pixels), max_samples), 1)
    batch_size = batch_size or choose_batch_size(sample_count, sample_pixels, budget.is_gpu)

    max_epochs = max(USUAL_EPOCHS, budget.seconds / MAX_EPOCH_SECONDS)
    max_epochs = min(max_epochs, sample_count / batch_size / MIN_STEPS_PER_EPOCH)
    val_interval = max(round(max_epochs / MIN_EPOCHS), 1)

    def count_readable(statistics: DatasetStatistics, fraction: float) -> float:
        """`fraction` is this split's part of the time and the space for decoded images."""
        source_pixels = statistics.image_wh.prod(1).mean()
        cached_pixels = (
            (statistics.image_wh * geometry.get_scales(statistics.image_wh)).prod(1).mean()
        )
        decoded_pixels = MAX_READING_FRACTION * budget.seconds * budget.decode_rate
        count = decoded_pixels / max(source_pixels, cached_pixels)
        if geometry.tiling.tile:
            count = min(count, budget.cache_pixels / cached_pixels)
        return fraction * count

    cost = geometry.estimate_validation_cost(val.image_wh)
    validated = max(MAX_VALIDATION_FRACTION * budget.pixels / cost, MIN_VALIDATED_IMAGES)
    readable = min(max(count_readable(val, 0.25), MIN_IMAGES), len(val.image_wh))
    val_count = int(min(validated / 2, readable))
    validation_count = min(int(validated / val_count), MAX_VALIDATIONS)
    if val_count / len(val.image_wh) * val.box_count < MIN_BOXES_TO_COMPARE:
        val_count, validation_count = int(min(validated, readable)), 1
    return Schedule(
        sample_count,
        max_samples,
        batch_size,
        val_interval * MIN_EPOCHS,
        val_interval,
        validation_count,
        min(max(int(count_readable(train, 0.75)), MIN_IMAGES), train_count),
        val_count,
    )
