"""The one image reader, for import, training and inference.

The EXIF orientation is always applied, as in viewers and labelling tools.
Arrays are (H, W) for grey images and (H, W, 3) BGR for colour ones.
"""

import io
import itertools
import math
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from mmdefect.io.jpeg import decode_intact_jpeg
from mmdefect.io.sensor import NO_MOSAIC, declare_white_level, demosaic_pixels, resolve_white_level
from mmdefect.ops.letterbox import Size, fit_size, resize
from mmdefect.utils.errors import InputError, TooLargeError
from mmdefect.utils.files import write_file
from mmdefect.utils.messages import describe_error

TIFF_SUFFIXES = frozenset({'.tif', '.tiff'})
IMAGE_SUFFIXES = TIFF_SUFFIXES.union(
    ['.bmp', '.jfif', '.jpeg', '.jpg', '.pgm', '.png', '.pnm', '.ppm', '.webp']
)
PILLOW_FORMATS = ('JPEG', 'PNG', 'BMP', 'PPM', 'WEBP')
TIFF_SIGNATURES = (b'II*\0', b'MM\0*', b'II+\0', b'MM\0+')
# What the decoders raise for malformed files.
DECODER_ERRORS = (
    ArithmeticError, EOFError, LookupError, OSError, RuntimeError, SyntaxError, TypeError,
    ValueError, cv2.error, struct.error,
)  # fmt: skip
MAX_PIXELS = 500_000_000  # a 16k line-scan camera's frame of 30,000 rows fits
CONVERSION_PIXELS = 2**22

# EXIF orientation -> whether to transpose, then mirror left-right, then mirror top-bottom.
ORIENTATIONS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}

# A size to fit into, or a function from the source size to the target size.
type Sizing = Size | Callable[[Size], Size] | None


@dataclass(frozen=True)
class InMemoryFile:
    """An image file's bytes, with the `Path` method that the reader calls."""

    data: bytes

    def __str__(self) -> str:
        return 'The image'

    def open(self, mode: str) -> io.BytesIO:
        return io.BytesIO(self.data)


File = Path | InMemoryFile


class DecodedImage(NamedTuple):
    pixels: np.ndarray
    size: Size  # EXIF-oriented, before any resizing
    orientation: int


class PillowLimitOverride:
    """Raise Pillow's process-wide pixel limit to `MAX_PIXELS` only while images are being read."""

    def __init__(self) -> None:
        self.lock, self.reader_count = threading.Lock(), 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.reader_count:
                self.original = Image.MAX_IMAGE_PIXELS
                Image.MAX_IMAGE_PIXELS = self.original and max(self.original, MAX_PIXELS)
            self.reader_count += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.reader_count -= 1
            if not self.reader_count:
                Image.MAX_IMAGE_PIXELS = self.original


_pillow_limit = PillowLimitOverride()


@contextmanager
def _open_image_file(path: File) -> Iterator[BinaryIO]:
    """Yield the open file, and name it in any decoder's error."""
    try:
        with path.open('rb') as file:
            yield file
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise TooLargeError(
            f'{path}: over the limit of {MAX_PIXELS:,} pixels. Cut it into strips.'
        ) from error
    except UnidentifiedImageError as error:
        formats = 'JPEG, PNG, BMP, TIFF, PNM or WebP'
        raise InputError(f'{path}: not a readable {formats} image.') from error
    except DECODER_ERRORS as error:
        raise InputError(f'{path}: cannot read this image ({describe_error(error)}).') from error


def get_target_size(size: Size, sizing: Sizing) -> Size:
    target_size = sizing(size) if callable(sizing) else min(size, fit_size(size, sizing or size))
    if target_size[0] * target_size[1] > MAX_PIXELS:
        raise TooLargeError(
            f'Enlarged for its tiles, an image of {size} exceeds {MAX_PIXELS:,} pixels.'
        )
    return target_size


def _resolve_sizes(stored_size: Size, orientation: int, sizing: Sizing) -> tuple[Size, Size]:
    """Return the EXIF-oriented size and the target size, before any pixel is decoded."""
    if math.prod(stored_size) > MAX_PIXELS:
        raise Image.DecompressionBombError
    size = stored_size[::-1] if ORIENTATIONS[orientation][0] else stored_size
    return size, get_target_size(size, sizing)


def _is_tiff(file: BinaryIO) -> bool:
    signature = file.read(4)
    file.seek(0)
    return signature in TIFF_SIGNATURES


def _decode_file(path: File, sizing: Sizing, is_mosaic: bool = False) -> tuple[DecodedImage, Size]:
    """Return the image and its target size. Only a JPEG is downscaled, and only partly."""
    several = f'{path}: contains several images. Save each as its own file.'
    with _open_image_file(path) as file:
        if _is_tiff(file):
            from mmdefect.io.tiff import read_tiff_pages

            page, *others = itertools.islice(read_tiff_pages(file), 2)
            if others:
                raise InputError(several)
            return _decode_page(page, sizing)
        with _pillow_limit, Image.open(file, formats=PILLOW_FORMATS) as image:
            if image.format != 'MPO' and getattr(image, 'is_animated', False):
                raise InputError(several)
            # For a PNG, getexif() would decode the whole image in search of a late EXIF chunk.
            exif = image.getexif() if image.format != 'PNG' or 'exif' in image.info else {}
            orientation = _get_orientation(exif.get(ExifTags.Base.Orientation))
            size, target_size = _resolve_sizes(image.size, orientation, sizing)
            pixels = None
            if image.format in ('JPEG', 'MPO'):
                ratio = min(size[0] // target_size[0], size[1] // target_size[1])
                factor = 1 if is_mosaic else min(2 ** (max(ratio, 1).bit_length() - 1), 8)
                width, height = (math.ceil(side / factor) for side in image.size)
                pixels = decode_intact_jpeg(_read_all_bytes(file), (width, height))
            if pixels is None:
                pixels = _decode_with_pillow(file, image)
            image.close()  # frees Pillow's copy, which leaving the block does not
    return DecodedImage(_orient_pixels(pixels, orientation), size, orientation), target_size


def _decode_page(page: Any, sizing: Sizing) -> tuple[DecodedImage, Size]:
    from mmdefect.io.tiff import decode_tiff_page

    orientation = _get_orientation(page.tags.valueof('Orientation'))
    size, target_size = _resolve_sizes((page.imagewidth, page.imagelength), orientation, sizing)
    pixels = _orient_pixels(decode_tiff_page(page), orientation)
    return DecodedImage(pixels, size, orientation), target_size


def count_tiff_frames(path: Path) -> int:
    """Count the pages that are frames, and one more if the file breaks off after them."""
    from mmdefect.io.tiff import read_tiff_pages

    count = 0
    try:
        with _open_image_file(path) as file:
            for _ in read_tiff_pages(file):
                count += 1
    except InputError:
        return count + 1
    return count


def read_tiff_frames(path: Path, skip: int = 0) -> Iterator[np.ndarray | str | None]:
    """Yield each frame's pixels, or the reason that it has none; None for the first `skip`."""
    from mmdefect.io.tiff import read_tiff_pages

    try:
        with path.open('rb') as file:
            for index, page in enumerate(read_tiff_pages(file)):
                try:
                    yield _decode_page(page, None)[0].pixels if index >= skip else None
                except Image.DecompressionBombError:
                    yield f'is over the limit of {MAX_PIXELS:,} pixels'
                except DECODER_ERRORS as error:
                    yield f'cannot read this page ({describe_error(error)})'
    except DECODER_ERRORS as error:
        yield f'cannot read this file ({describe_error(error)})'


def _get_orientation(tag_value: Any) -> int:
    return int(tag_value) if tag_value in ORIENTATIONS else 1


def _read_all_bytes(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def _decode_with_opencv(file: BinaryIO, flags: int = cv2.IMREAD_UNCHANGED) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(_read_all_bytes(file), np.uint8), flags)
    if pixels is None:
        raise ValueError('it is truncated or damaged')
    return pixels[..., :3] if pixels.ndim == 3 else pixels


def _decode_with_pillow(file: BinaryIO, image: ImageFile.ImageFile) -> np.ndarray:
    if image.mode == 'F':
        raise ValueError('it has floating-point pixels; save it with 8 or 16 bits')
    # Pillow would rescale a 16-bit PNM, and keep only the high byte of 16-bit colour.
    layout: Any = image.tile[0].args if image.tile else None
    if image.format == 'PPM' and isinstance(layout, tuple) and layout[-1] > 255:
        return declare_white_level(_decode_with_opencv(file), layout[-1])
    if image.format == 'PNG' and image.mode.startswith('RGB') and ';16' in layout:
        return _decode_with_opencv(file)
    image.load()
    if image.format == 'PNG':
        # Where the zlib stream ends early, Pillow leaves zeros. libpng reports it, but is slower.
        last_rows = image.crop((0, max(image.height - 2, 0), image.width, image.height))
        if not np.asarray(last_rows).reshape(last_rows.height, -1).any(1).all():
            _decode_with_opencv(file, cv2.IMREAD_GRAYSCALE)
    if image.mode.startswith('I'):
        return np.asarray(image).astype(np.uint16)
    if image.mode in ('1', 'L', 'LA'):
        return np.asarray(image if image.mode == 'L' else image.convert('L'))
    image.info.pop('transparency', None)
    # Each conversion copies its input, so a large image is converted a few rows at a time.
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    row_count = max(CONVERSION_PIXELS // image.width, 1)
    for top in range(0, image.height, row_count):
        bottom = min(top + row_count, image.height)
        rows = image if bottom - top == image.height else image.crop((0, top, image.width, bottom))
        rgb = rows if rows.mode == 'RGB' else rows.convert('RGB')
        cv2.cvtColor(np.asarray(rgb), cv2.COLOR_RGB2BGR, pixels[top:bottom])
    return pixels


def decode_image(path: File) -> DecodedImage:
    """Read EXIF-oriented 8- or 16-bit pixels without alpha."""
    return _decode_file(path, None)[0]


def read_image_size(path: File) -> Size:
    """Return the stored width and height from the header, without decoding any pixel."""
    with _open_image_file(path) as file:
        if _is_tiff(file):
            from mmdefect.io.tiff import read_tiff_pages

            page, *_ = itertools.islice(read_tiff_pages(file), 1)
            return page.imagewidth, page.imagelength
        with _pillow_limit, Image.open(file, formats=PILLOW_FORMATS) as image:
            return image.size


def is_grey(image: np.ndarray) -> bool:
    if image.ndim == 2:
        return True
    if image[0, 0, 0] != image[0, 0, 2]:  # early exit for most colour images
        return False
    return cv2.norm(image, to_bgr(cv2.extractChannel(image, 0)), cv2.NORM_INF) == 0


def _reduce_grey_channels(pixels: np.ndarray) -> np.ndarray:
    """Return one channel if all are equal. Grey is often saved as colour, at thrice the cost."""
    if pixels.ndim == 3 and is_grey(pixels):
        return cv2.extractChannel(pixels, 0).view(pixels.dtype)
    return pixels


def _orient_pixels(pixels: np.ndarray, orientation: int) -> np.ndarray:
    transpose, mirror_x, mirror_y = ORIENTATIONS[orientation]
    pixels = _reduce_grey_channels(pixels)
    pixels = pixels.swapaxes(0, 1) if transpose else pixels
    return np.ascontiguousarray(pixels[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1])


def to_8_bit(
    pixels: np.ndarray, white_level: int | None, name: object, bayer: str | None = NO_MOSAIC
) -> np.ndarray:
    """Map 0..white_level of 16-bit pixels linearly to 0..255, and demosaic with `bayer`.

    A `bayer` of None rejects a mosaic. The default suits a dataset, whose import checked for one.
    """
    if pixels.dtype != np.uint8:
        alpha = 255 / resolve_white_level(pixels, white_level, name)
        pixels = cv2.convertScaleAbs(pixels, alpha=alpha)
    if bayer not in (None, NO_MOSAIC):
        pixels = _reduce_grey_channels(pixels)
    return demosaic_pixels(pixels, bayer, name)


def read_8_bit(
    path: File, white_level: int | None, sizing: Sizing = None, bayer: str | None = NO_MOSAIC
) -> DecodedImage:
    """Read an image as `to_8_bit` converts it, resized according to `sizing`."""
    decoded, target_size = _decode_file(path, sizing, bayer not in (None, NO_MOSAIC))
    pixels = to_8_bit(decoded.pixels, white_level, path, bayer)
    return decoded._replace(pixels=resize(pixels, target_size))


def validate_array(image: object) -> np.ndarray:
    """Return a caller's array as (H, W) or (H, W, 3), or raise an `InputError`."""
    if not isinstance(image, np.ndarray):
        raise InputError(f'Expected a path or a NumPy array, got {type(image).__name__}.')
    if image.dtype not in (np.uint8, np.uint16):
        raise InputError(f'An image array must be uint8 or uint16, got {image.dtype}.')
    if image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)) or not image.size:
        raise InputError(
            f'An image array must be (H, W) grey, (H, W, 3) BGR or (H, W, 4) BGRA, '
            f'got shape {image.shape}.'
        )
    if image.shape[0] * image.shape[1] > MAX_PIXELS:
        raise InputError(f'The image array is over the limit of {MAX_PIXELS:,} pixels.')
    if image.shape[2:] == (4,):
        return cv2.cvtColor(image, cv2.COLOR_BGRA2BGR)
    return image[..., 0] if image.shape[2:] == (1,) else image


def read_image(
    path: Path, white_level: int | None = None, bayer: str | None = NO_MOSAIC
) -> np.ndarray:
    return read_8_bit(path, white_level, None, bayer).pixels


def to_bgr(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image


def write_image(path: Path, image: np.ndarray) -> None:
    # cv2.imwrite fails silently, and on Windows cannot open non-ASCII paths.
    is_encoded, data = cv2.imencode(path.suffix, image)
    if not is_encoded:
        height, width = image.shape[:2]
        raise InputError(f'{path}: this format cannot store an image of {width}x{height} pixels.')
    write_file(path, data.tobytes())
