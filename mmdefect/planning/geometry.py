"""Choose the scale, the model's input size, its tiles and the training crops.

A larger scale resolves smaller defects, and a smaller one fits more samples into the time.
`estimate_quality` weighs the two. It is a heuristic that ranks settings, and predicts no score.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mmdefect.config import MAX_IMAGE_SIDE, STRIDE, validate_img_scale
from mmdefect.data.store import StoredSplit
from mmdefect.ops.letterbox import Size
from mmdefect.ops.tiling import TilingConfig
from mmdefect.planning.sample_weights import DEFECT_CROP_PROB, MAX_DEFECT_FREE_FRACTION
from mmdefect.structures.boxes import get_box_wh

MAX_SAMPLED_BOXES, MAX_SAMPLED_IMAGES = 4096, 128
SCALES_PER_OCTAVE, MAX_SCALE = 4, 2
MAX_UPSCALED_PIXELS = 2**24  # of one image, which is cached at its scale
# In input pixels:
MIN_INPUT_SIDE, MIN_LONGER_SIDE, CROP_SIDE = 2 * STRIDE, 160, 192
MAX_SQUARE_SIDE, MAX_TILE_SIDE = 640, 1024
MAX_INPUT_PIXELS = MAX_SQUARE_SIDE**2
MIN_TILE_SIDE, TILE_MARGIN = 320, 3  # a tile's side is at least this multiple of a large defect's
HALF_QUALITY_SIZE, HALF_QUALITY_LENGTH = 5.5, 900  # a defect this small or long counts half

MAX_ASPECT_RATIO = 16  # a thinner box has the size that its thickness gives at this ratio
HALF_QUALITY_VIEWS = 700
MAX_VIEWS_PER_BOX = 600  # further views of one box add little
CUT_PENALTY = 0.4  # for a defect that a tile or a crop cannot contain
CROP_PENALTY, TILE_PENALTY = 0.02, 0.01
DOWNSCALE_PENALTY = 0.07  # per halving, for the texture that is lost at any defect size
VALIDATION_COST_RATIO = 0.45  # of a validation input to a training sample of its size
VALIDATION_MARGIN = 2  # of the time reserved for the last validation, as the load may double
MIN_VALIDATED_IMAGES = 2  # over all validations of a run
SIZE_QUANTILE, CROP_MARGIN = 0.9, 1.25


@dataclass(frozen=True)
class DatasetStatistics:
    """The sizes of a split's images, and of a sample of its boxes in which each class counts alike.

    Args:
        image_wh: (N, 2) of all images.
        box_wh, box_image_wh: (B, 2) of the sampled boxes, and of their images.
        box_labels, box_weights: (B,); the weights sum to 1.
    """

    image_wh: np.ndarray
    box_wh: np.ndarray
    box_image_wh: np.ndarray
    box_labels: np.ndarray
    box_weights: np.ndarray
    box_count: int
    defective_count: int

    @classmethod
    def from_split(cls, split: StoredSplit) -> DatasetStatistics:
        image_wh = np.array([image.size for image in split.images])
        box_counts = np.array([len(image.labels) for image in split.images])
        box_wh = get_box_wh(np.concatenate([image.boxes for image in split.images]))
        labels = np.concatenate([image.labels for image in split.images])
        classes, generator = np.unique(labels), np.random.default_rng(0)
        limit = max(MAX_SAMPLED_BOXES // len(classes), 1)
        samples = [generator.permutation(np.flatnonzero(labels == x))[:limit] for x in classes]
        weights = np.concatenate([np.full(len(x), 1 / len(x) / len(classes)) for x in samples])
        indices = np.concatenate(samples)
        box_image_wh = image_wh.repeat(box_counts, 0)[indices]
        counts = len(labels), int(np.count_nonzero(box_counts))
        return cls(image_wh, box_wh[indices], box_image_wh, labels[indices], weights, *counts)

    @property
    def defect_free_fraction(self) -> float:
        return 1 - self.defective_count / len(self.image_wh)

    @cached_property
    def large_image_wh(self) -> np.ndarray:
        return np.quantile(self.image_wh, SIZE_QUANTILE, 0, method='higher')

    def get_box_quantile(self, values: np.ndarray, quantile: float) -> np.ndarray:
        return np.quantile(values, quantile, 0, weights=self.box_weights, method='inverted_cdf')


@dataclass(frozen=True)
class Geometry:
    """`tiling` is for inference. Training takes crops of `crop_size` at the same scale, if set."""

    tiling: TilingConfig
    crop_size: Size | None = None

    @property
    def sample_size(self) -> Size:
        return self.crop_size or self.tiling.input_size

    def get_scales(self, image_wh: np.ndarray) -> np.ndarray:
        """(N, 2) image sizes -> (N, 1) input pixels per source pixel."""
        if self.tiling.tile:
            return np.full((len(image_wh), 1), max(self.tiling.input_size) / self.tiling.tile)
        return np.divide(self.tiling.input_size, image_wh).min(1, keepdims=True)

    def scale_boxes(self, statistics: DatasetStatistics) -> np.ndarray:
        return statistics.box_wh * self.get_scales(statistics.box_image_wh)

    def count_inputs(self, image_wh: np.ndarray) -> float:
        """Return the approximate mean number of model inputs per image at inference."""
        if not self.tiling.tile:
            return 1.0
        scaled_wh, tiling = image_wh * self.get_scales(image_wh), self.tiling
        counts = _count_tiles(scaled_wh, np.array(tiling.input_size), tiling.overlap)
        return float(counts.mean()) + tiling.whole_frame

    def estimate_validation_cost(self, image_wh: np.ndarray) -> float:
        """Return the training pixels that take as long as validating one image."""
        pixels = self.count_inputs(image_wh) * math.prod(self.tiling.input_size)
        return VALIDATION_COST_RATIO * pixels

    def count_boxes_per_sample(self, statistics: DatasetStatistics) -> float:
        per_image = statistics.box_count / statistics.defective_count
        if self.crop_size or self.tiling.tile:
            image_wh = statistics.box_image_wh * self.get_scales(statistics.box_image_wh)
            coverage = float(np.divide(self.sample_size, image_wh).clip(max=1).prod(1).mean())
            per_image = per_image * coverage + DEFECT_CROP_PROB * (1 - coverage)
        return per_image * (1 - min(statistics.defect_free_fraction, MAX_DEFECT_FREE_FRACTION))


def estimate_quality(geometry: Geometry, statistics: DatasetStatistics, pixels: float) -> float:
    """Rate from 0 to 1 a run that has time for `pixels` input pixels."""
    scales = geometry.get_scales(statistics.box_image_wh)
    wh = statistics.box_wh * scales
    sizes = np.sqrt(np.minimum(wh.prod(1), MAX_ASPECT_RATIO * wh.min(1) ** 2))
    sizes /= np.sqrt(scales[:, 0].clip(min=1))  # upscaling adds cells, but no detail
    quality = 1 / (1 + (HALF_QUALITY_SIZE / sizes) ** 2.5)
    quality /= 1 + (wh.max(1) / HALF_QUALITY_LENGTH) ** 2
    quality *= scales[:, 0].clip(max=1) ** (DOWNSCALE_PENALTY / math.log(2))
    image_wh = statistics.box_image_wh * scales
    for window, penalty in (
        (geometry.tiling.tile and geometry.tiling.input_size, TILE_PENALTY),
        (geometry.crop_size, CROP_PENALTY),
    ):
        if window:
            extents = (wh / window * (image_wh > window)).max(1)
            quality *= 1 - penalty - CUT_PENALTY * extents.clip(max=1) ** 2
    validation_pixels = MIN_VALIDATED_IMAGES * geometry.estimate_validation_cost(
        statistics.box_image_wh
    )
    pixels = max(pixels - VALIDATION_MARGIN * validation_pixels, 1)
    views = pixels / math.prod(geometry.sample_size) * geometry.count_boxes_per_sample(statistics)
    useful_views = 1 / (1 / views + 1 / (MAX_VIEWS_PER_BOX * statistics.box_count))
    return quality @ statistics.box_weights / (1 + math.sqrt(HALF_QUALITY_VIEWS / useful_views))


def _round_up(wh: np.ndarray, tolerance: float = 0.0) -> Size:
    """Return a valid input size; it may be smaller than `wh` by `tolerance` of the stride."""
    sides = (np.ceil(wh / STRIDE - tolerance) * STRIDE).clip(MIN_INPUT_SIDE, MAX_IMAGE_SIDE)
    return int(sides[0]), int(sides[1])


def _count_tiles(image_wh: np.ndarray, tile_wh: np.ndarray, overlap: float) -> np.ndarray:
    return (np.ceil((image_wh / tile_wh - 1).clip(min=0) / (1 - overlap)) + 1).prod(-1)


def _choose_tile_size(statistics: DatasetStatistics, scale: float) -> Size:
    """Return the input size that cuts few defects, and needs the fewest pixels at inference."""
    image_wh = scale * statistics.image_wh[:: len(statistics.image_wh) // MAX_SAMPLED_IMAGES + 1]
    large_box_wh = scale * statistics.get_box_quantile(statistics.box_wh, SIZE_QUANTILE)
    minimum = (TILE_MARGIN * large_box_wh).clip(MIN_TILE_SIDE, MAX_SQUARE_SIDE)
    minimum = minimum.clip(max=scale * statistics.large_image_wh)
    sides = [range(side, MAX_TILE_SIDE + 1, STRIDE) for side in _round_up(minimum)]
    sizes = np.array([x for x in itertools.product(*sides) if math.prod(x) <= MAX_INPUT_PIXELS])
    costs = _count_tiles(image_wh, sizes[:, None], TilingConfig.overlap).mean(1) * sizes.prod(1)
    return _round_up(sizes[costs.argmin()])


def _iter_tilings(
    statistics: DatasetStatistics, input_size: Size | None, tile: int | None
) -> Iterator[TilingConfig]:
    """Yield the candidates that have the given `input_size` and `tile`, by ascending scale."""
    if input_size and tile is not None:
        yield TilingConfig(input_size, tile)
        return
    large_wh, median_wh = statistics.large_image_wh, np.median(statistics.image_wh, 0)
    min_scale = min(MIN_LONGER_SIDE / (tile or large_wh.max()), 1)
    max_scale = np.clip(math.sqrt(MAX_UPSCALED_PIXELS / large_wh.prod()), 1, MAX_SCALE)
    exponents = np.arange(
        math.ceil(math.log2(min_scale) * SCALES_PER_OCTAVE),
        math.floor(math.log2(max_scale) * SCALES_PER_OCTAVE) + 1,
    )
    for scale in 2 ** (exponents / SCALES_PER_OCTAVE):
        if tile:
            side = min(max(round(tile * scale / STRIDE), 2) * STRIDE, MAX_SQUARE_SIDE)
            yield TilingConfig((side, side), tile)
            continue
        for wh in (median_wh, large_wh):
            size = input_size or _round_up(wh * scale, tolerance=0.5)
            if input_size or math.prod(size) <= MAX_INPUT_PIXELS:
                yield TilingConfig(size, 0)
        if tile is None:
            size = input_size or _choose_tile_size(statistics, scale)
            yield TilingConfig(size, round(max(size) / scale))


def _iter_geometries(statistics: DatasetStatistics, tiling: TilingConfig) -> Iterator[Geometry]:
    yield (uncropped := Geometry(tiling))
    box_wh = uncropped.scale_boxes(statistics)
    for quantile in (0.5, SIZE_QUANTILE):
        wh = (CROP_MARGIN * statistics.get_box_quantile(box_wh, quantile)).clip(min=CROP_SIDE)
        if (size := _round_up(wh.clip(max=tiling.input_size))) != tiling.input_size:
            yield Geometry(tiling, size)


def choose_geometry(
    statistics: DatasetStatistics,
    pixels: float,
    img_size: int | None = None,
    tile: int | None = None,
    tiling: TilingConfig | None = None,
) -> Geometry:
    """Return the best-rated geometry for `pixels` of training, among those with the set values."""
    input_size = None if img_size is None else validate_img_scale(img_size)
    tilings = [tiling] if tiling else dict.fromkeys(_iter_tilings(statistics, input_size, tile))
    candidates = (geometry for x in tilings for geometry in _iter_geometries(statistics, x))
    return max(candidates, key=lambda geometry: estimate_quality(geometry, statistics, pixels))
