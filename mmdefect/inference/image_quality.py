"""Decide whether a working camera took an image, from its own pixels and the training record."""

from enum import IntEnum

import cv2
import numpy as np

from mmdefect.ops.image_statistics import (
    ImageStatistics,
    RegionStatistics,
    measure_regions,
    to_grey,
)

# In grey levels. A training record moves these limits towards its own range.
MIN_BRIGHTNESS, MIN_SHARPNESS, MIN_AMPLITUDE, MAX_NOISE = 40, 0.35, 0.6, 30
BLANK_AMPLITUDE = 0.05
MAX_CLIPPED_FRACTION = 0.6
MIN_FOCUS_ROWS = 8
MAX_SAMPLE_SIZE, MAX_FOCUS_DOWNSCALE = 1024, 2.5


class Fault(IntEnum):
    """Why pixels are unusable. Where several causes apply, the highest is reported."""

    NONE = 0
    EDGE_JUMP = 1
    DEFOCUSED = 2
    NOISY = 3
    UNEVEN = 4
    BRIGHT = 5
    BLANK = 6
    SATURATED = 7
    LOST_ROWS = 8
    FROZEN = 9
    DARK = 10

    @property
    def description(self) -> str:
        return DESCRIPTIONS[self]


DESCRIPTIONS = {
    Fault.EDGE_JUMP: 'partly lit, or the strip edge jumped',
    Fault.NOISY: 'noise instead of an image',
    Fault.DEFOCUSED: 'defocused',
    Fault.UNEVEN: 'dimmed or partly lit',
    Fault.BRIGHT: 'overexposed',
    Fault.BLANK: 'blank',
    Fault.SATURATED: 'saturated',
    Fault.LOST_ROWS: 'rows lost in transfer',
    Fault.FROZEN: 'frozen: repeats an earlier frame',
    Fault.DARK: 'dark, or no strip in view',
}


def combine_faults(masks: dict[Fault, np.ndarray]) -> np.ndarray:
    return np.max([mask * np.uint8(fault) for fault, mask in masks.items()], axis=0)


def is_white_noise(regions: RegionStatistics) -> np.ndarray:
    return regions.sharpness < 0.5 * regions.amplitudes[1]


def classify_regions(regions: RegionStatistics, record: ImageStatistics | None) -> np.ndarray:
    """Return each region's `Fault`."""
    min_brightness, max_brightness, max_noise = float(MIN_BRIGHTNESS), 255.0, float(MAX_NOISE)
    min_contrast, texture_scale, min_noise = 0.0, 1.0, BLANK_AMPLITUDE
    if record:
        darkest, brightest = record.brightness
        min_brightness = max(min(MIN_BRIGHTNESS, 0.8 * darkest), 0.45 * darkest)
        max_brightness, max_noise = 1.8 * brightest, max(MAX_NOISE, 2 * record.noise[1])
        min_contrast = 0.35 * record.contrast[0]
        texture_scale = min(0.5 * record.sharpness[0] / MIN_SHARPNESS, 1)
        min_noise = min(texture_scale * BLANK_AMPLITUDE + 1e-3, record.noise[1])
    # Defocus removes fine texture, and leaves coarse texture and the sensor's noise.
    coarse = regions.get_texture(3)
    is_smooth = regions.sharpness < texture_scale * (MIN_SHARPNESS + 0.12 * coarse)
    is_weak = regions.amplitudes[1] < texture_scale * MIN_AMPLITUDE
    is_defocused = is_smooth & (is_weak | (coarse > 0.14 * regions.noise))
    is_defocused |= regions.contrast < min_contrast
    return combine_faults(
        {
            Fault.DARK: regions.brightness < min_brightness,
            Fault.SATURATED: regions.clipped_fraction > MAX_CLIPPED_FRACTION,
            Fault.BLANK: regions.noise < min_noise,
            Fault.BRIGHT: regions.brightness > max_brightness,
            Fault.DEFOCUSED: is_defocused & (regions.row_bounds[-1] >= MIN_FOCUS_ROWS),
            Fault.NOISY: (regions.noise > max_noise) & is_white_noise(regions),
        }
    )


def find_image_fault(
    pixels: np.ndarray, record: ImageStatistics | None, downscale: float = 1
) -> Fault:
    """Return the most frequent fault of an 8-bit image that has almost no usable region."""
    if len(pixels) > MAX_SAMPLE_SIZE:  # evenly spaced groups of rows
        tops = np.linspace(0, len(pixels) - 128, MAX_SAMPLE_SIZE // 128, dtype=int)
        pixels = cv2.vconcat([pixels[top : top + 128] for top in tops])
    faults = classify_regions(measure_regions(to_grey(pixels)), record)
    if downscale > MAX_FOCUS_DOWNSCALE:  # its texture is not comparable with the limits
        faults[faults == Fault.DEFOCUSED] = Fault.NONE
    counts = np.bincount(faults.ravel())
    is_usable = counts[Fault.NONE] > 0.15 * faults.size
    return Fault.NONE if is_usable else Fault(int(counts.argmax()))
