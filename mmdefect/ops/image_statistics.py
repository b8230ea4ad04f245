"""Measure the brightness and texture of image regions, and summarise them for a training set."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import cv2
import numpy as np
from annotated_types import Interval

REGION_SIZE = 64
LEVEL_COUNT = 4
CLIPPING_LEVEL = 250
LAPLACIAN_GAIN = 3.57  # the mean absolute Laplacian of white noise with a standard deviation of 1
RANGE_PERCENTILES = (1, 99)

GreyLevel = Annotated[float, Interval(ge=0, le=255)]


class RegionStatistics(NamedTuple):
    """Arrays with one value per region of a grid, in grey levels."""

    row_bounds: np.ndarray  # one more than the grid has rows
    brightness: np.ndarray
    clipped_fraction: np.ndarray
    amplitudes: np.ndarray  # of the Laplacian at 1, 2, 4 and 8 px, on the first axis

    @property
    def noise(self) -> np.ndarray:
        return self.amplitudes[0]

    @property
    def contrast(self) -> np.ndarray:
        return self.amplitudes[2]

    @property
    def sharpness(self) -> np.ndarray:
        return self.get_texture(1)

    def get_texture(self, level: int) -> np.ndarray:
        """Return the amplitude at `level` without white noise, which halves with each level."""
        finer, coarser = self.amplitudes[level - 1 : level + 1]
        return np.sqrt(np.maximum(coarser**2 - finer**2 / 4, 0))


@dataclass(frozen=True)
class ImageStatistics:
    """The range of each statistic over the training images. The field names are stored keys."""

    brightness: tuple[GreyLevel, GreyLevel]
    contrast: tuple[GreyLevel, GreyLevel]
    sharpness: tuple[GreyLevel, GreyLevel]
    noise: tuple[GreyLevel, GreyLevel]


def to_grey(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)


def _split_axis(length: int, count: int) -> np.ndarray:
    return np.arange(count + 1) * length // count


def _average_regions(values: np.ndarray, row_count: int, column_count: int) -> np.ndarray:
    rows, columns = _split_axis(len(values), row_count), _split_axis(values.shape[1], column_count)
    depth = cv2.CV_32S if values.dtype == np.uint8 else cv2.CV_32F
    bands = itertools.pairwise(rows.tolist())
    profiles = [
        cv2.reduce(values[top:end], 0, cv2.REDUCE_SUM, dtype=depth)[0] for top, end in bands
    ]
    sums = np.add.reduceat(profiles, columns[:-1], 1, np.float64)
    return sums / ((rows[1:] - rows[:-1])[:, None] * (columns[1:] - columns[:-1]))


def measure_regions(grey: np.ndarray) -> RegionStatistics:
    """Measure a grid of regions of about `REGION_SIZE` squared pixels in an 8-bit image."""
    height, width = grey.shape
    region_width = REGION_SIZE**2 / min(height, REGION_SIZE)
    grid = max(round(height / REGION_SIZE), 1), max(round(width / region_width), 1)
    laplacian = np.abs(cv2.Laplacian(grey, cv2.CV_16S))
    amplitudes = [_average_regions(laplacian, *grid)]
    level: np.ndarray = grey.astype(np.float32)
    for _ in range(1, LEVEL_COUNT):
        size = max(level.shape[1] // 2, 1), max(len(level) // 2, 1)
        level = cv2.resize(level[: 2 * size[1], : 2 * size[0]], size, interpolation=cv2.INTER_AREA)
        amplitudes.append(_average_regions(np.abs(cv2.Laplacian(level, -1)), *grid))
    return RegionStatistics(
        _split_axis(height, grid[0]),
        _average_regions(grey, *grid),
        _average_regions((grey >= CLIPPING_LEVEL).view(np.uint8), *grid),
        np.array(amplitudes) / LAPLACIAN_GAIN,
    )


def crop_centre(pixels: np.ndarray, max_size: int) -> np.ndarray:
    top, left = (max(length - max_size, 0) // 2 for length in pixels.shape[:2])
    return pixels[top : top + max_size, left : left + max_size]


def summarize_images(images: Iterable[np.ndarray]) -> ImageStatistics:
    """Summarise 8-bit `images`. Each counts as its median region, which ignores its defects."""
    names = ImageStatistics.__dataclass_fields__
    regions = (measure_regions(to_grey(crop_centre(image, 1024))) for image in images)
    medians = [[np.median(getattr(x, name)) for name in names] for x in regions]
    ranges = np.percentile(medians, RANGE_PERCENTILES, axis=0).T.round(2).tolist()
    return ImageStatistics(*map(tuple, ranges))
