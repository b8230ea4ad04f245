"""Decode JPEG strictly: lenient decoders fill missing data with grey, which resembles steel."""

import re

import numpy as np
from simplejpeg import decode_jpeg, decode_jpeg_header

START_OF_SCAN, SEQUENTIAL_FRAMES, APPLICATION_MARKERS = 0xDA, (0xC0, 0xC1), range(0xE0, 0xF0)
SEGMENT_MARKER = re.compile(rb'\xff[\xc0-\xcf\xda-\xfe]')
ZERO_PADDING = re.compile(rb'(?<!\x00)\x00++(?=\xff\xd9)')
# libjpeg's warnings that pixels were lost. A few extraneous bytes at the end are common padding.
DAMAGE_WARNING = re.compile(
    r'[Pp]remature end|bad \w+ code|instead of RST|Inconsistent progression'
    r'|\d{3} extraneous bytes|extraneous bytes before marker 0xd[0-7]'
)


def decode_intact_jpeg(data: bytes, min_size: tuple[int, int] = (0, 0)) -> np.ndarray | None:
    """Return grey or BGR pixels, downscaled to no less than `min_size`; raise on damage.

    Return None for an irregular but intact file, which needs a lenient decoder.
    """
    try:
        return _decode_strictly(data, *min_size)
    except ValueError:
        pass
    try:  # libjpeg stops at its first warning, so a harmless one would hide any damage after it
        _decode_strictly(_normalize_jpeg(data), 1, 1)
    except ValueError as error:
        if DAMAGE_WARNING.search(str(error)):
            raise ValueError(f'it is truncated or damaged: {error}') from error
    return None


def _decode_strictly(data: bytes, width: int, height: int) -> np.ndarray | None:
    source = decode_jpeg_header(data)[2]
    target = {'Gray': 'GRAY', 'CMYK': 'CMYK', 'YCCK': 'CMYK'}.get(source, 'BGR')
    pixels = decode_jpeg(data, target, min_height=height, min_width=width)
    return {'GRAY': pixels[..., 0], 'BGR': pixels}.get(target)


def _normalize_jpeg(data: bytes) -> bytes:
    """Remove what causes harmless warnings: metadata, padding and invalid scan parameters."""
    segments, offset = [data[:2]], 2
    while match := SEGMENT_MARKER.search(data, offset):
        marker = match[0][1]
        offset = match.end() + int.from_bytes(data[match.end() : match.end() + 2])
        segment = data[match.start() : offset]
        if marker == START_OF_SCAN:
            if any(x[1] in SEQUENTIAL_FRAMES for x in segments):
                segment = segment[:-3] + b'\x00\x3f\x00'
            # One zero stays, since the scan itself may end with it.
            return b''.join([*segments, segment, ZERO_PADDING.sub(b'\x00', data[offset:])])
        if marker not in APPLICATION_MARKERS:
            segments.append(segment)
    raise ValueError('Premature end of the JPEG header')
