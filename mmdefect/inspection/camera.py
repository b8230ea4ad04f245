"""Check each region of each frame against the training record and the coil so far."""

import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from mmdefect.inference.image_quality import (
    MIN_FOCUS_ROWS,
    Fault,
    classify_regions,
    combine_faults,
    is_white_noise,
)
from mmdefect.inspection.edges import NO_EDGE, fill_background, track_edges
from mmdefect.ops.image_statistics import (
    ImageStatistics,
    RegionStatistics,
    measure_regions,
    to_grey,
)

CHUNK_ROWS = 1024  # bounds the temporary arrays of a tall frame
HISTORY_FRAME_COUNT, MAX_HISTORY_ROWS = 16, 2**15
MIN_REPEATED_ROWS = 4
MAX_FRAME_CORRELATION = 0.35
MIN_BRIGHTNESS_RATIO, MAX_BRIGHTNESS_RATIO = 0.55, 1.8  # to the coil so far
MIN_UNIFORMITY = 0.33  # a region's brightness relative to the brighter part of the strip
MIN_TEXTURE_RATIO, MAX_NOISE_RATIO = 0.25, 4
BRIGHTNESS_UPDATE_RATE = 0.1  # per row of regions
PROFILE_LENGTH = 32


class CheckedRows(NamedTuple):
    """Consecutive rows of one frame with the same result."""

    pixels: np.ndarray  # with the background filled
    margins: np.ndarray  # (2, rows): the background's width at the left and at the right
    fault: Fault
    has_content: bool  # False if a detection here could only be an artefact or a duplicate


@dataclass
class CameraState:
    """The coil so far, in arrays of bounded size. The field names are stored keys."""

    edges: np.ndarray = field(default_factory=lambda: np.full(2, NO_EDGE))
    brightness: np.ndarray = field(default_factory=lambda: np.zeros(0))  # across the strip
    # The count of rows of regions, and their sums of log noise, contrast and sharpness.
    texture_sums: np.ndarray = field(default_factory=lambda: np.zeros(4))
    row_hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    texture_signs: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.int8))


def _keep_runs(mask: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Keep the parts of a 2-D `mask` that contain a rectangle of `shape`, or of its own size."""
    if not mask.any():
        return mask
    height, width = np.minimum(shape, mask.shape).tolist()
    kernel = np.ones((height, width), np.uint8)
    eroded = cv2.erode(mask.astype(np.uint8), kernel, anchor=(0, 0), borderValue=0)
    return cv2.dilate(eroded, kernel, anchor=(width - 1, height - 1)).astype(bool)


def _keep_row_runs(mask: np.ndarray) -> np.ndarray:
    return _keep_runs(mask[:, None], (MIN_REPEATED_ROWS, 1))[:, 0]


def _resample(profile: np.ndarray, length: int) -> np.ndarray:
    return np.interp(np.linspace(0, len(profile) - 1, length), np.arange(len(profile)), profile)


def _get_median(values: np.ndarray) -> np.ndarray:
    """Along the last axis. `np.median` costs ten times more on arrays this small."""
    return np.sort(values)[..., values.shape[-1] // 2]


def _find_constant_rows(strip: np.ndarray) -> np.ndarray:
    """Mask the rows whose range is negligible beside that of the typical row."""
    ranges = np.ptp(strip, axis=1)
    is_constant = ranges <= _get_median(ranges) // 12
    if is_constant.any():  # a long scratch raises most rows' range, but not their percentiles
        low, high = np.percentile(strip, (10, 90), axis=1)
        is_constant &= ranges <= _get_median(high - low) / 2
    return is_constant


class CameraMonitor:
    """Checks the consecutive 8-bit frames of one camera.

    With `fill`, the returned rows have the strip's colour in place of the background.
    """

    def __init__(
        self, record: ImageStatistics | None, state: CameraState | None = None, fill: bool = True
    ) -> None:
        self.record, self.state, self.fill = record, state or CameraState(), fill

    def reset_edges(self) -> None:
        """Call this after a gap, in which the strip may have moved by any distance."""
        self.state.edges[:] = NO_EDGE

    def check_frame(self, pixels: np.ndarray) -> Iterator[CheckedRows]:
        grey = to_grey(pixels)
        count = max(round(len(grey) / CHUNK_ROWS), 1)
        bounds = np.arange(count + 1) * len(grey) // count
        chunks = [slice(*pair) for pair in itertools.pairwise(bounds)]
        tracks = [track_edges(grey[chunk], self.state.edges) for chunk in chunks]
        left, right = tracks[0][0].max(1)
        repeats = self._find_repeats(grey, (left + grey.shape[1] - right) // 2)
        for chunk, (margins, has_jumped) in zip(chunks, tracks, strict=True):
            faults, is_empty = self._check_rows(grey[chunk], margins)
            faults = np.maximum(faults, repeats[chunk]).clip(min=Fault.EDGE_JUMP * has_jumped)
            is_empty |= repeats[chunk] == Fault.FROZEN
            filled = fill_background(pixels[chunk], margins) if self.fill else pixels[chunk]
            changes = np.flatnonzero((faults[1:] != faults[:-1]) | (is_empty[1:] != is_empty[:-1]))
            for top, end in itertools.pairwise([0, *(changes + 1).tolist(), len(faults)]):
                fault = Fault(faults[top])
                yield CheckedRows(filled[top:end], margins[:, top:end], fault, not is_empty[top])

    def _find_repeats(self, grey: np.ndarray, centre: int) -> np.ndarray:
        """Return a `Fault` for each row that repeats the row above it, or an earlier frame's."""
        state, height = self.state, len(grey)
        hashes = np.fromiter(map(zlib.crc32, np.ascontiguousarray(grey)), np.int64, height)
        is_duplicate = np.append(False, hashes[1:] == hashes[:-1])
        keys = hashes | np.arange(height) << 32
        history = np.sort(np.append(state.row_hashes, np.iinfo(np.int64).max))
        is_stale = history[history.searchsorted(keys)] == keys
        history_rows = max(min(HISTORY_FRAME_COUNT * height, MAX_HISTORY_ROWS), height)
        state.row_hashes = np.append(state.row_hashes, keys)[-history_rows:]
        is_stale = _keep_row_runs(is_stale & ~is_duplicate)
        is_stale |= self._find_correlated_rows(grey, centre) & ~is_duplicate
        return combine_faults(
            {Fault.FROZEN: is_stale, Fault.LOST_ROWS: _keep_row_runs(is_duplicate) & (height > 1)}
        )

    def _find_correlated_rows(self, grey: np.ndarray, centre: int) -> np.ndarray:
        """Find rows that equal the previous frame's apart from sensor or compression noise."""
        left, height = max(centre // 64 * 64 - 128, 0), len(grey)
        window = grey[: height // 4 * 4, left : left + min(256, (grey.shape[1] - left) // 4 * 4)]
        if window.size < 8192 or min(window.shape) < 8:
            return np.zeros(height, bool)
        small = cv2.resize(window, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
        # The mixed derivative removes the column and row patterns that all frames share.
        signs = np.sign(np.diff(np.diff(small.astype(np.int16), axis=0))).astype(np.int8)
        previous, self.state.texture_signs = self.state.texture_signs, signs
        if previous.shape != signs.shape:
            return np.zeros(height, bool)
        count = max(signs.size // 1500, 1)
        tops = np.arange(count) * len(signs) // count
        products = (signs * previous, np.abs(signs) | np.abs(previous))
        agreement, total = (np.add.reduceat(x.sum(1), tops) for x in products)
        is_correlated = agreement > MAX_FRAME_CORRELATION * np.maximum(total, 400)
        return is_correlated[np.arange(height) * count // height]

    def _check_rows(self, grey: np.ndarray, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's `Fault`, and whether the row shows nothing at all."""
        left, right = margins.max(1)
        strip = grey[:, left : grey.shape[1] - right]
        regions = measure_regions(strip)
        faults = classify_regions(regions, self.record)
        is_empty = (faults >= Fault.SATURATED).all(1)
        faults = np.maximum(faults, self._compare_with_coil(regions, faults))
        # One region alone may be covered by a defect.
        is_faulty = faults > 0
        faults *= _keep_runs(is_faulty, (1, 2)) | _keep_runs(is_faulty, (2, 1)) & (len(faults) > 1)
        faults[(faults == Fault.DARK) & ~is_empty[:, None]] = Fault.UNEVEN
        heights = np.diff(regions.row_bounds)

        levels = cv2.reduce(strip, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[:, 0] / strip.shape[1]
        level, is_constant = _get_median(levels), _find_constant_rows(strip)
        is_dead_column = cv2.reduce(strip, 0, cv2.REDUCE_MAX) == 0
        has_dead_columns = len(strip) >= 32 and _keep_runs(is_dead_column, (1, 4)).any()
        row_faults = combine_faults(
            {
                Fault.LOST_ROWS: is_constant & ~is_constant.all(),
                Fault.BLANK: is_constant | has_dead_columns,
                Fault.UNEVEN: _keep_row_runs(levels < 0.5 * level),
                Fault.BRIGHT: _keep_row_runs(levels > 2 * level),
            }
        )
        row_faults = np.maximum(row_faults, faults.max(1).repeat(heights))
        return row_faults, is_constant | is_empty.repeat(heights)

    def _compare_with_coil(self, regions: RegionStatistics, faults: np.ndarray) -> np.ndarray:
        """Return each region's `Fault` relative to earlier rows, and update the references."""
        state, brightness = self.state, regions.brightness
        column_count, is_usable = brightness.shape[1], ~faults.any(1)
        brighter = np.sort(brightness)[:, column_count * 3 // 4, None]
        is_dim, is_bright = brightness < MIN_UNIFORMITY * brighter, np.zeros(faults.shape, bool)
        masks = {Fault.UNEVEN: is_dim, Fault.BRIGHT: is_bright}
        if not len(state.brightness) and not is_usable.any():
            return combine_faults(masks)
        if len(state.brightness):
            reference = _resample(state.brightness, column_count)
        else:
            reference = _get_median(brightness[is_usable].T)
        if regions.row_bounds[-1] < 64:  # its regions are wider, so only the mean is comparable
            reference = reference.mean() * brightness[0] / max(brightness[0].mean(), 1)
        for index, row in enumerate(brightness):
            is_dim[index] |= row < MIN_BRIGHTNESS_RATIO * reference
            is_bright[index] = row > MAX_BRIGHTNESS_RATIO * reference
            is_tracked = ~is_dim[index] & (faults[index] == Fault.NONE)
            reference = reference + BRIGHTNESS_UPDATE_RATE * (row - reference) * is_tracked
        state.brightness = _resample(reference, PROFILE_LENGTH)
        if regions.row_bounds[-1] < MIN_FOCUS_ROWS:
            return combine_faults(masks)

        # Relative to the brightness, and to the whole coil's mean, so that slow defocus is found.
        values = np.array([regions.noise, regions.contrast, regions.sharpness])
        values = (values + 0.01) / (brightness + 1)
        logs = np.log(_get_median(values))
        count, *sums = state.texture_sums
        means = np.divide(sums, count) if count else logs[:, is_usable.argmax()]
        noise, contrast, sharpness = np.exp(means)
        is_smooth = values[1] < MIN_TEXTURE_RATIO * contrast
        if sharpness > 0.45 * noise:  # otherwise it is within the noise of its estimate
            is_smooth |= values[2] < MIN_TEXTURE_RATIO * sharpness
        masks[Fault.DEFOCUSED] = is_smooth
        masks[Fault.NOISY] = (values[0] > MAX_NOISE_RATIO * noise) & is_white_noise(regions)
        result = combine_faults(masks)
        is_usable &= ~result.any(1)
        state.texture_sums += np.append(is_usable.sum(), logs[:, is_usable].sum(1))
        return result
