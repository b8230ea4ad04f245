"""Choose the input size and the tiling of an anomaly model from the sizes of its images."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from mmdefect.ops.image_statistics import to_grey
from mmdefect.ops.letterbox import Size
from mmdefect.ops.tiling import TilingConfig

INPUT_SIDE = 352  # an input has about the area of this square
SIDE_MULTIPLE = 32
MAX_UPSCALE, MAX_DOWNSCALE = 2, 1.5  # of an image that is one input
MAX_WORKING_PIXELS = 2_200_000  # a larger frame is downscaled by a whole factor before tiling
PROFILE_SIZE = 8, 64
MIN_OUTLINE_CONTRAST = 0.15  # of the mean brightness


def _round_side(length: float) -> int:
    return max(round(length / SIDE_MULTIPLE), 1) * SIDE_MULTIPLE


def choose_framing(size: Size, tile: int | None) -> TilingConfig:
    """Return the framing for images of the median `size`. `tile=0` forces a single input."""
    scale = min(INPUT_SIDE / math.sqrt(size[0] * size[1]), MAX_UPSCALE)
    if tile == 0 or (tile is None and scale >= 1 / MAX_DOWNSCALE):
        return TilingConfig((_round_side(size[0] * scale), _round_side(size[1] * scale)))
    tile = tile or INPUT_SIDE * math.ceil(math.sqrt(size[0] * size[1] / MAX_WORKING_PIXELS))
    scale = INPUT_SIDE / tile
    # A tile is no larger than the frames, so that none of it is padding.
    width, height = (
        min(max(int(side * scale) // SIDE_MULTIPLE, 1) * SIDE_MULTIPLE, INPUT_SIDE) for side in size
    )
    return TilingConfig((width, height), round(max(width, height) / scale))


def measure_row_profile(pixels: np.ndarray) -> np.ndarray:
    return cv2.resize(to_grey(pixels), PROFILE_SIZE, interpolation=cv2.INTER_AREA).mean(1)


def has_outline(row_profiles: Sequence[np.ndarray]) -> bool:
    """Return whether the brightness depends on the row, which it cannot on a moving strip."""
    profile = np.median(row_profiles, axis=0)
    return bool(np.ptp(profile) > MIN_OUTLINE_CONTRAST * profile.mean())
