"""Render `Detections` as a Pillow image."""

import io
import weakref
from pathlib import Path

import numpy as np
from PIL import Image

from mmdefect.io.images import decode_image, to_8_bit, validate_array
from mmdefect.ops.letterbox import resize
from mmdefect.structures.detections import Detections
from mmdefect.utils.errors import InputError
from mmdefect.visualization.draw import draw_boxes, format_captions

PREVIEW_SIZE = 1600, 1600


def plot_detections(detections: Detections, image: str | Path | np.ndarray | None) -> Image.Image:
    source = detections.source
    if image is None and (image := source() if isinstance(source, weakref.ref) else source) is None:
        raise InputError('The source image is no longer available. Pass it as `image`.')
    is_file = isinstance(image, str | Path)
    pixels = decode_image(Path(image)).pixels if is_file else validate_array(image)  # type: ignore[arg-type]
    pixels = to_8_bit(pixels, max(int(pixels.max()), 1), 'The image')
    if source is not None:  # an encoded image may have been decoded at a reduced size
        pixels = resize(pixels, detections.size)
    texts = format_captions([detection.label for detection in detections], detections.scores)
    bgr = draw_boxes(pixels, detections.boxes, detections.labels.tolist(), texts)
    return Image.fromarray(bgr[..., ::-1])


def encode_preview(detections: Detections) -> bytes | None:
    """Return a JPEG for Jupyter, or None, which makes it display the text representation."""
    try:
        preview, buffer = plot_detections(detections, None), io.BytesIO()
    except InputError:
        return None
    preview.thumbnail(PREVIEW_SIZE)
    preview.save(buffer, 'JPEG', quality=90)
    return buffer.getvalue()
