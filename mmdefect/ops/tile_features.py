"""Measure the texture and the strongest marks of each tile of a tile row, without a network.

Each filter subtracts the mean of a surrounding box from that of a centre box, at one level of an
image pyramid. Its extremes in a tile respond to spots, streaks and patches of the centre's shape.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from mmdefect.ops.image_statistics import to_grey

GAIN = 16  # int16 steps per grey level
MIN_SIZE = 64
AMPLITUDE_FLOOR, PEAK_FLOOR = 0.1, 0.3  # grey levels, added so that quantization is no difference
# Differences of natural logarithms within which two tiles have one texture: for the amplitude at
# each pyramid level, and for the brightness.
AMPLITUDE_TOLERANCES, BRIGHTNESS_TOLERANCE = (0.08, 0.1, 0.15, 0.25, 0.35), 0.12
CHROMA_TOLERANCE = 6  # grey levels
# Per pyramid level: the centre's width and height, and the spread of the log peak on clean steel.
FILTERS = (
    ((1, 1, 0.17),),
    ((1, 1, 0.2), (4, 1, 0.19), (1, 4, 0.2), (16, 1, 0.2), (1, 16, 0.2)),
    ((1, 1, 0.2), (4, 1, 0.22), (1, 4, 0.22), (6, 2, 0.24), (2, 6, 0.21)),
    ((2, 2, 0.24), (6, 2, 0.3), (2, 6, 0.29)),
    ((1, 1, 0.26),),
)
DIAGONALS, DIAGONAL_SPREAD = (np.eye(5) / 5, np.eye(5)[::-1] / 5), 0.18
CLUSTER_SPREADS, CLUSTER_CELL_SIZE = {0: 0.12, 2: 0.16}, 16  # by pyramid level; input pixels
CHROMA_SPREAD = 0.25
MAX_CREST_FACTOR = 12  # a peak of this many mean amplitudes is a structure, not noise


class TileFeatures(NamedTuple):
    """Arrays with one row per tile."""

    texture: np.ndarray  # in tolerances
    peaks: np.ndarray  # in spreads
    has_structure: np.ndarray


def _halve(plane: np.ndarray) -> np.ndarray:
    height, width = len(plane) // 2, plane.shape[1] // 2
    even = plane[: 2 * height, : 2 * width]
    return cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)


def _apply_filter(plane: np.ndarray, width: int, height: int) -> np.ndarray:
    centre = plane if width == height == 1 else cv2.blur(plane, (width, height))
    # A long filter has no surround along its length, so that it also sees lines without an end.
    surround = [1 if side > 8 else max(2 * side + 1, 5) for side in (width, height)]
    return cv2.subtract(centre, cv2.blur(centre, surround))


def _get_extremes(response: np.ndarray) -> list[np.ndarray]:
    return [response.max(0), -response.min(0)]


def _measure_clusters(band: np.ndarray, stride: int) -> Iterator[np.ndarray]:
    """Yield the local fourth-power means of the bright and dark spots, which add up faint pits."""
    # The column means are rolling marks and sensor stripes.
    spots = cv2.blur(cv2.subtract(band, cv2.blur(band, (1, 15))), (2, 2))
    step = CLUSTER_CELL_SIZE // stride
    row_count, column_count = (length // step for length in band.shape)
    values = spots[: row_count * step, : column_count * step].astype(np.float32)
    signed = (values * np.abs(values)).reshape(row_count, step, -1)
    bright = np.maximum(signed, 0)
    for squares in (bright, bright - signed):
        sums = np.einsum('ijk,ijk->ik', squares, squares).reshape(row_count, column_count, step)
        profile = (cv2.blur(sums.sum(2), (2, 2)).max(0).clip(0) / step**2) ** 0.25
        yield np.resize(profile.repeat(step), band.shape[1])


def _reduce_tiles(
    operation: np.ufunc, profiles: Sequence[np.ndarray], spans: np.ndarray
) -> np.ndarray:
    """Return (tiles, profiles) grey levels: the maximum or the mean of each span's columns."""
    stacked = np.zeros((len(profiles), len(profiles[0]) + 1), np.float32)
    stacked[:, :-1] = profiles
    spans = spans.clip(max=len(profiles[0]))
    result = operation.reduceat(stacked, spans.ravel(), 1)[:, ::2].T / GAIN
    return result / np.diff(spans) if operation is np.add else result


def _scale_peaks(peaks: np.ndarray, spreads: Sequence[float] | float) -> np.ndarray:
    return np.log(peaks.clip(0) + PEAK_FLOOR) / spreads


def _measure_chroma(tile_row: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the texture and peaks of blue and red minus green, which the grey image may lack."""
    means, peaks = np.zeros((len(spans), 2)), np.zeros((len(spans), 8))
    if tile_row.ndim == 3:
        blue, green, red = cv2.split(_halve(tile_row).astype(np.int16) * GAIN)
        fine = blue - green, red - green
        coarse = [_halve(_halve(plane)) for plane in fine]
        means = _reduce_tiles(np.add, [plane.mean(0) for plane in coarse], spans // 8)
        for index, (planes, stride) in enumerate([(fine, 2), (coarse, 8)]):
            profiles = [x for plane in planes for x in _get_extremes(_apply_filter(plane, 2, 2))]
            peaks[:, index::2] = _reduce_tiles(np.maximum, profiles, spans // stride)
    return means / CHROMA_TOLERANCE, _scale_peaks(peaks, CHROMA_SPREAD)


def measure_tiles(tile_row: np.ndarray, lefts: Sequence[int], tile_width: int) -> TileFeatures:
    """Measure the tiles at `lefts` of an 8-bit image of at least `MIN_SIZE` in each direction."""
    spans = np.add.outer(lefts, (0, tile_width))
    plane = np.multiply(to_grey(tile_row), GAIN, dtype=np.int16)
    texture, peaks, has_structure = [], [], np.zeros(len(lefts), bool)
    for level, filters in enumerate(FILTERS):
        plane = _halve(plane) if level else plane
        band, profiles, spreads = _apply_filter(plane, 1, 1), [], []
        for width, height, spread in filters:
            response = band if width == height == 1 else _apply_filter(plane, width, height)
            profiles += _get_extremes(response)
            spreads += [spread] * 2
        for kernel in DIAGONALS if level == 1 else ():
            profiles += _get_extremes(cv2.filter2D(band, -1, kernel))
            spreads += [DIAGONAL_SPREAD] * 2
        if level in CLUSTER_SPREADS:
            profiles += _measure_clusters(band, 1 << level)
            spreads += [CLUSTER_SPREADS[level]] * 2
        maxima = _reduce_tiles(np.maximum, profiles, spans >> level)
        columns = cv2.reduce(np.abs(band), 0, cv2.REDUCE_AVG, dtype=cv2.CV_32F)
        amplitude = _reduce_tiles(np.add, [columns[0]], spans >> level) + AMPLITUDE_FLOOR
        if level <= 2:
            has_structure |= (maxima[:, :2] > MAX_CREST_FACTOR * amplitude).any(1)
        texture.append(np.log(amplitude) / AMPLITUDE_TOLERANCES[level])
        peaks.append(_scale_peaks(maxima, spreads))
    brightness = _reduce_tiles(np.add, [plane.mean(0)], spans >> level)
    chroma_texture, chroma_peaks = _measure_chroma(tile_row, spans)
    texture += [np.log(brightness + 1) / BRIGHTNESS_TOLERANCE, chroma_texture]
    arrays = (np.hstack(x, dtype=np.float32) for x in (texture, [*peaks, chroma_peaks]))
    return TileFeatures(next(arrays), next(arrays), has_structure)
