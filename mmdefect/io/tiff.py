"""Read the pages of a TIFF. This module is imported on demand, as tifffile is slow to import."""

import logging
from collections.abc import Iterator
from typing import Any, BinaryIO

import cv2
import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile

from mmdefect.io.jpeg import decode_intact_jpeg
from mmdefect.io.sensor import declare_white_level

logging.getLogger('tifffile').addHandler(logging.NullHandler())  # damage is raised instead


def read_tiff_pages(file: BinaryIO) -> Iterator[Any]:
    """Yield the pages that are frames, undecoded. Raise after them if later pages are missing."""
    with TiffFile(file, is_lsm=False, is_ndpi=False, is_scanimage=False) as tiff:
        first = None
        for page in tiff.pages:
            if not _is_auxiliary(page, first):
                first = page if first is None else first
                yield page
        if first is None:
            raise ValueError('it has no full-size page')
        file.seek(tiff.pages.next_page_offset or 0)
        is_last_page = file.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)
        if not is_last_page or (tiff.imagej_metadata or {}).get('images', 0) > len(tiff.pages):
            raise ValueError(f'it breaks off after page {len(tiff.pages)}')


def _is_auxiliary(page: Any, first: Any) -> bool:
    """Return whether `page` is a preview or a mask, which not every writer flags as such."""
    if page.is_reduced or page.is_mask or page.photometric == PHOTOMETRIC.MASK:
        return True
    if first is None:
        return False
    scale = page.imagewidth / first.imagewidth
    is_preview = scale <= 0.5 and abs(page.imagelength - scale * first.imagelength) <= 2
    return is_preview or page.bitspersample == 1 < first.bitspersample


def decode_tiff_page(page: Any) -> np.ndarray:
    """Return grey or BGR pixels in which black is 0, before the orientation is applied."""
    if page.dtype is None or page.dtype.kind not in 'bui':
        raise ValueError('it has floating-point pixels; save it with 8 or 16 bits')
    _check_segments(page)
    planes = page.asarray(squeeze=False, maxworkers=1)  # (planes, depth, H, W, samples)
    if planes.shape[1] > 1:
        raise ValueError('it is a volume; save its slices as pages')
    pixels = planes[0, 0] if len(planes) == 1 else np.dstack(planes[:, 0])  # (H, W, C)
    white_level = min(2**page.bitspersample - 1, 65535)
    if pixels.dtype not in (bool, np.uint8, np.uint16) and not (
        0 <= pixels.min() <= pixels.max() <= 65535
    ):
        raise ValueError('it has values outside 0 to 65535; save it with 16 bits')
    pixels = pixels.astype(np.uint8 if white_level <= 255 else np.uint16, copy=False)
    match page.photometric:
        case PHOTOMETRIC.MINISBLACK | PHOTOMETRIC.CFA:
            pixels = pixels[..., 0]
        case PHOTOMETRIC.MINISWHITE:
            # Without the tag, tifffile reports this value, but other readers assume black is 0.
            is_inverted = 'PhotometricInterpretation' in page.tags
            pixels = white_level - pixels[..., 0] if is_inverted else pixels[..., 0]
        case PHOTOMETRIC.PALETTE:
            palette = page.colormap[::-1].T
            return (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)[
                pixels[..., 0]
            ]
        case PHOTOMETRIC.YCBCR if page.compression not in (COMPRESSION.JPEG, COMPRESSION.OJPEG):
            pixels = cv2.cvtColor(pixels[..., [0, 2, 1]], cv2.COLOR_YCrCb2BGR)
        case PHOTOMETRIC.RGB | PHOTOMETRIC.YCBCR:  # the JPEG decoder returns RGB
            pixels = cv2.cvtColor(pixels[..., :3], cv2.COLOR_RGB2BGR)
        case PHOTOMETRIC.SEPARATED:  # CMYK
            inverse = white_level - pixels
            pixels = (inverse[..., 2::-1] * (inverse[..., 3:4] / white_level)).astype(pixels.dtype)
        case other:
            raise ValueError(f'its colour space, {other!r}, is not supported')
    if white_level > 255:
        return declare_white_level(pixels, white_level)
    return pixels if white_level == 255 else cv2.convertScaleAbs(pixels, alpha=255 / white_level)


def _check_segments(page: Any) -> None:
    """tifffile would fill a missing strip or tile with zeros, and decode damaged data."""
    file = page.parent.filehandle
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if len(segments) < np.prod(page.chunked) or not all(
        offset and length and offset + length <= file.size for offset, length in segments
    ):
        raise ValueError('it is truncated or damaged: pixel data is missing')
    for offset, length in segments * (page.compression in (COMPRESSION.JPEG, COMPRESSION.LZW)):
        file.seek(offset)
        data = file.read(length)
        if page.compression == COMPRESSION.JPEG:
            decode_intact_jpeg(page.jpegtables[:-2] + data[2:] if page.jpegtables else data, (1, 1))
        elif bytes(32) in data.rstrip(b'\0'):  # no LZW encoder repeats a code
            raise ValueError('it is damaged: its LZW data has a block of zeros')
