"""Decode each image once, and extract the metadata that an import needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmdefect.data.content_hashes import compute_digest
from mmdefect.data.duplicates.features import Features, extract_features
from mmdefect.io.images import DecodedImage, decode_image
from mmdefect.io.sensor import demosaic_pixels, get_peak_value, resolve_white_level
from mmdefect.utils.errors import InputError
from mmdefect.utils.parallel import map_in_threads

MAX_NAMED_ERRORS = 10


@dataclass(frozen=True)
class ImageMetadata:
    size: tuple[int, int]
    orientation: int
    digest: str
    peak: int | None  # of a 16-bit image, its maximum value excluding hot pixels
    features: Features
    bayer: str | None  # if it was demosaiced


def build_metadata(image: DecodedImage, bayer: str | None, name: object) -> ImageMetadata:
    pixels = demosaic_pixels(image.pixels, bayer, name)
    peak = get_peak_value(pixels) if pixels.dtype == np.uint16 else None
    digest, bayer = compute_digest(pixels), None if pixels is image.pixels else bayer
    return ImageMetadata(
        image.size, image.orientation, digest, peak, extract_features(pixels), bayer
    )


def _read_metadata(
    path: Path, bayer: str | None, white_level: int | None
) -> ImageMetadata | InputError:
    try:
        image = decode_image(path)
        if white_level and image.pixels.dtype == np.uint16:
            resolve_white_level(image.pixels, white_level, path)  # raises if it would clip
        return build_metadata(image, bayer, path)
    except InputError as error:
        return InputError(str(error))  # without the traceback, which would keep pixels alive


def read_image_metadata(
    paths: Sequence[Path], bayer: str | None = None, white_level: int | None = None
) -> dict[Path, ImageMetadata]:
    """Read all images, and name every unreadable one in a single error."""
    results = list(
        map_in_threads(lambda x: _read_metadata(x, bayer, white_level), paths, 'Reading images')
    )
    if errors := [str(result) for result in results if isinstance(result, InputError)]:
        remaining = len(errors) - MAX_NAMED_ERRORS
        lines = errors[:MAX_NAMED_ERRORS] + [f'... and {remaining} more.'] * (remaining > 0)
        raise InputError('\n'.join(lines) + ' Replace such files, or exclude them with `ignore`.')
    return {path: x for path, x in zip(paths, results, strict=True) if isinstance(x, ImageMetadata)}


def estimate_white_level(metadata: Sequence[ImageMetadata]) -> int | None:
    """Return the maximum of the smallest bit depth that fits all 16-bit images, such as 4095."""
    peaks = [x.peak for x in metadata if x.peak is not None]
    return 2 ** max(max(peaks).bit_length(), 8) - 1 if peaks else None
