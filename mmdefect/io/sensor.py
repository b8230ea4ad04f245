"""Interpret raw sensor values: the white level of 16-bit pixels, and Bayer mosaics."""

import cv2
import numpy as np

from mmdefect.utils.errors import InputError

NO_MOSAIC = 'none'
# The colours of the top-left 2 x 2 pixels, row by row.
BAYER_CONVERSIONS = {
    'rggb': cv2.COLOR_BayerRGGB2BGR,
    'bggr': cv2.COLOR_BayerBGGR2BGR,
    'grbg': cv2.COLOR_BayerGRBG2BGR,
    'gbrg': cv2.COLOR_BayerGBRG2BGR,
}
HOT_PIXEL_FRACTION = 1e-4
MAX_CLIPPED_FRACTION = 0.25
MAX_14_BIT, MAX_16_BIT = 2**14 - 1, 2**16 - 1
MOSAIC_SAMPLE_ROWS, MIN_MOSAIC_CELLS = 32, 256
MIN_MOSAIC_CONTRAST = 0.03  # of red or blue against green, as a fraction of green


def declare_white_level(pixels: np.ndarray, white_level: int) -> np.ndarray:
    """Return uint16 pixels whose dtype records the maximum value that their file declares."""
    metadata = {'white_level': white_level} if white_level < MAX_16_BIT else {}
    return pixels.astype(np.uint16, copy=False).view(np.dtype(np.uint16, metadata=metadata))


def get_peak_value(pixels: np.ndarray) -> int:
    """Return the maximum value, excluding hot pixels."""
    sample = pixels.ravel()[:: max(pixels.size // 1_000_003, 1)]
    return int(np.quantile(sample, 1 - HOT_PIXEL_FRACTION, method='lower'))


def resolve_white_level(pixels: np.ndarray, white_level: int | None, name: object) -> int:
    """Return the white level of uint16 pixels, or raise if it is ambiguous or would clip them."""
    declared = pixels.dtype.metadata.get('white_level') if pixels.dtype.metadata else None
    sample = pixels[:: max(len(pixels) // 64, 1)]
    if white_level is None:
        if declared or np.mean(sample > MAX_14_BIT) > 10 * HOT_PIXEL_FRACTION:
            return declared or MAX_16_BIT
        raise InputError(
            f'{name}: has more than 8 bits per pixel, and several white levels fit its values. '
            'Set `white_level`, such as 4095 for 12 bits, or for training import the dataset '
            'with `mmdefect data import`.'
        )
    if (fraction := np.count_nonzero(sample > white_level) / sample.size) > MAX_CLIPPED_FRACTION:
        raise InputError(
            f'{name}: {fraction:.0%} of its pixels exceed the white level of {white_level}, and '
            f'would be clipped; its values reach {get_peak_value(pixels)}. Set `white_level` to '
            "the camera's maximum, which is 65535 if it scales its values to 16 bits."
        )
    return min(white_level, declared or MAX_16_BIT)


def parse_bayer_pattern(bayer: str | None) -> str | None:
    choices = [*BAYER_CONVERSIONS, NO_MOSAIC]
    if bayer is not None and (bayer := str(bayer).lower()) not in choices:
        raise InputError(f'`bayer` must be one of {", ".join(choices)}, got {bayer}.')
    return bayer


def demosaic_pixels(pixels: np.ndarray, bayer: str | None, name: object) -> np.ndarray:
    """Convert one-channel pixels to BGR. If `bayer` is None, require that they are no mosaic."""
    if pixels.ndim == 3 or bayer == NO_MOSAIC:
        return pixels
    if bayer is not None:
        return cv2.cvtColor(pixels, BAYER_CONVERSIONS[bayer]) if min(pixels.shape) > 2 else pixels
    if patterns := detect_bayer_patterns(pixels):
        raise InputError(
            f"{name}: is a raw Bayer mosaic. Set `bayer` to the camera's pattern, {patterns}, "
            f'or to {NO_MOSAIC} to read it as grey.'
        )
    return pixels


def detect_bayer_patterns(pixels: np.ndarray) -> str | None:
    """Name the patterns that fit, if one diagonal of the 2 x 2 cells is equal and the rest differ.

    The odd and even rows or columns of a monochrome sensor may differ too, but on both diagonals.
    """
    height, width = (side // 2 * 2 for side in pixels.shape)
    if height * width < 4 * MIN_MOSAIC_CELLS:
        return None
    step = 2 * max(height // (2 * MOSAIC_SAMPLE_ROWS), 1)
    even, odd = (pixels[row:height:step, :width].reshape(-1, width // 2, 2) for row in (0, 1))
    means = cv2.mean(even)[:2] + cv2.mean(odd)[:2]
    for greens, others, patterns in (
        ((1, 2), (0, 3), 'rggb or bggr'),
        ((0, 3), (1, 2), 'grbg or gbrg'),
    ):
        first, second = (means[index] for index in greens)
        green = (first + second) / 2
        contrast, other = max((abs(means[index] - green), index) for index in others)
        if contrast > max(MIN_MOSAIC_CONTRAST * green, 4 * abs(first - second), 1):
            cells = np.dstack([even, odd]).reshape(-1, 4).astype(np.float32)
            if contrast > (cells[:, other] - cells[:, greens].mean(1)).std() / 2:  # not noise
                return patterns
    return None
