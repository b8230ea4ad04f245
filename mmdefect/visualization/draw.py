"""Draw labelled boxes on an image."""

import contextlib
import functools
import itertools
import os
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmdefect.io.images import to_bgr
from mmdefect.ops.letterbox import fit_size, resize
from mmdefect.utils.errors import InputError

# BGR; bright enough for black text, and distinct on grey steel.
PALETTE = (
    (0, 190, 255), (255, 200, 80), (110, 225, 60), (200, 140, 255), (70, 240, 240),
    (90, 120, 255), (255, 160, 170), (220, 255, 130), (150, 200, 200), (255, 255, 255),
)  # fmt: skip
MIN_SIDE = 512  # smaller images are upscaled, so that captions do not hide them
# Pillow looks for these among the system's fonts. All but the last two have Chinese glyphs.
FONTS = (
    'msyh.ttc', 'Hiragino Sans GB.ttc', 'NotoSansCJK-Regular.ttc', 'wqy-microhei.ttc',
    'wqy-zenhei.ttc', 'DejaVuSans.ttf', 'arial.ttf',
)  # fmt: skip
FALLBACK_FONT = 'DroidSansFallbackFull.ttf'  # has Chinese glyphs, but no Latin ones

type Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


@functools.cache
def _load_font(override: str | None, size: int) -> Font:
    for name in [override] if override else FONTS:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, size)
    if override:
        raise InputError(f'MMDEFECT_FONT names {override}, which is not a font file.')
    return ImageFont.load_default(size)


@functools.lru_cache(4096)
def _select_font(font: Font, character: str, size: int) -> Font:
    """Return `font`, unless it lacks `character` and the fallback font is installed."""
    if character.isascii() or bytes(font.getmask(character)) != bytes(font.getmask('\U0010ffff')):
        return font
    with contextlib.suppress(InputError):
        return _load_font(FALLBACK_FONT, size)
    return font


def _split_by_font(text: str, size: int) -> list[tuple[str, Font]]:
    font = _load_font(os.environ.get('MMDEFECT_FONT'), size)
    runs = itertools.groupby(text, lambda character: _select_font(font, character, size))
    return [(''.join(characters), run_font) for run_font, characters in runs]


def _draw_text_line(draw: ImageDraw.ImageDraw, x: float, y: float, text: str, size: int) -> None:
    for run, font in _split_by_font(text, size):
        draw.text((x, y), run, (0, 0, 0), font)
        x += font.getlength(run)


def format_captions(names: Sequence[str], scores: np.ndarray) -> list[str]:
    return [f'{name} {score:.2f}' for name, score in zip(names, scores, strict=True)]


def draw_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    labels: Sequence[int],
    texts: Sequence[str],
    min_side: int = MIN_SIDE,
) -> np.ndarray:
    """Return a BGR copy with each box in its label's colour; the first box is on top."""
    height, width = image.shape[:2]
    side = max(width, height, min_side)
    canvas = Image.fromarray(to_bgr(resize(image, fit_size((width, height), (side, side)))))
    xyxy = (np.asarray(boxes) * side / max(width, height)).round().astype(int).tolist()
    text_size = max(side // 60, 18)
    draw = ImageDraw.Draw(canvas)
    for box, label, caption in reversed(list(zip(xyxy, labels, texts, strict=True))):
        colour = PALETTE[label % len(PALETTE)]
        draw.rectangle(box, outline=colour, width=max(side // 400, 3))
        if caption := ' '.join(caption.split()):
            text_width = 6 + sum(
                font.getlength(x) for x, font in _split_by_font(caption, text_size)
            )
            text_height = text_size * 1.3
            left, top = max(min(box[0], canvas.width - text_width), 0), max(box[1] - text_height, 0)
            draw.rectangle((left, top, left + text_width, top + text_height), fill=colour)
            _draw_text_line(draw, left + 3, top + 1, caption, text_size)
    return np.array(canvas)


def add_title(image: np.ndarray, title: str) -> np.ndarray:
    """Return a BGR image with a white margin, and up to two lines of text above it."""
    text_size, margin = max(max(image.shape[:2]) // 60, 18), 4
    padding = (3 * text_size, margin), (margin, margin), (0, 0)
    canvas = Image.fromarray(np.pad(image, padding, constant_values=255))
    for index, line in enumerate(title.encode(errors='replace').decode().splitlines()):
        top = margin + 1.25 * text_size * index
        _draw_text_line(ImageDraw.Draw(canvas), margin, top, line, text_size)
    return np.array(canvas)
