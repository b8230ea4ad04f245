"""The images and boxes of a page's figures. The browser draws the boxes, so it can hide them."""

import base64
import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from mmdefect.ops.letterbox import fit_size, resize
from mmdefect.structures.detections import Detections
from mmdefect.visualization.draw import format_captions

CROP_SIDE, MIN_CROP_SIDE, MAX_IMAGE_SIDE = 256, 96, 1024
MAX_FIGURE_BOXES, JPEG_QUALITY = 30, 80
LABEL_LAYER, DETECTION_LAYER = 'Labels', 'Detections'


class PageBox(NamedTuple):
    xyxy: Sequence[float]  # in the source image's pixels
    label: int
    text: str
    layer: str = DETECTION_LAYER  # the viewer has a checkbox per layer; LABEL_LAYER is dashed


@dataclass(frozen=True)
class EmbeddedImage:
    jpeg: str  # base64
    region: tuple[float, ...]  # the xyxy part of the source image that it shows

    @cached_property
    def id(self) -> str:
        return 'i' + hashlib.sha256(f'{self.region}{self.jpeg}'.encode()).hexdigest()[:16]

    def get_view_box(self, focus: Sequence[float] | None = None) -> str:
        """Return the SVG viewBox of the whole image, or of the surroundings of `focus`."""
        region = self.region if focus is None else get_crop_region(focus, self.region)
        left, top, right, bottom = region
        return f'{left:.1f} {top:.1f} {right - left:.1f} {bottom - top:.1f}'


def get_crop_region(box: Sequence[float], bounds: Sequence[float]) -> tuple[int, ...]:
    """Return a square around an xyxy box, shifted and then clipped to lie within `bounds`."""
    (start, end), (low, high) = np.reshape(box, (2, 2)), np.reshape(bounds, (2, 2))
    wh = np.minimum(max(1.6 * (end - start).max(), MIN_CROP_SIDE), high - low).astype(int)
    origin = ((start + end - wh) / 2).clip(low, high - wh).astype(int)
    return tuple(np.concatenate([origin, origin + wh]).tolist())


def encode_base64_jpeg(image: np.ndarray) -> str:
    jpeg = cv2.imencode('.jpg', image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
    return base64.b64encode(jpeg.tobytes()).decode()


def _shrink_image(pixels: np.ndarray, max_side: int) -> np.ndarray:
    if max(pixels.shape[:2]) <= max_side:
        return pixels
    return resize(pixels, fit_size(pixels.shape[1::-1], (max_side, max_side)))


def embed_image(
    pixels: np.ndarray, size: Sequence[int] | None = None, max_side: int = MAX_IMAGE_SIDE
) -> EmbeddedImage:
    """Encode an 8-bit image. `size` is its source's, if it was decoded at a reduced size."""
    jpeg = encode_base64_jpeg(_shrink_image(pixels, max_side))
    return EmbeddedImage(jpeg, (0, 0, *(size or pixels.shape[1::-1])))


def embed_crop(
    pixels: np.ndarray, box: Sequence[float], max_side: int = CROP_SIDE
) -> EmbeddedImage:
    """Encode the surroundings of an xyxy box in an 8-bit image."""
    left, top, right, bottom = region = get_crop_region(box, (0, 0, *pixels.shape[1::-1]))
    crop = _shrink_image(pixels[top:bottom, left:right], max_side)
    return EmbeddedImage(encode_base64_jpeg(crop), region)


def build_page_boxes(
    detections: Detections, classes: Sequence[str], layer: str = DETECTION_LAYER
) -> list[PageBox]:
    """Caption each box with its class and, except in `LABEL_LAYER`, its score."""
    labels = detections.labels.tolist()
    names = [classes[label] for label in labels]
    texts = names if layer == LABEL_LAYER else format_captions(names, detections.scores)
    return [
        PageBox(*row, layer) for row in zip(detections.boxes.tolist(), labels, texts, strict=True)
    ]


def select_nearest_boxes(
    boxes: Sequence[PageBox], focus: Sequence[float], image: EmbeddedImage
) -> list[PageBox]:
    """Return the boxes on `image` that are nearest to `focus`, to bound a figure's size."""
    xyxy = np.reshape([box.xyxy for box in boxes], (-1, 4))
    is_visible = (xyxy[:, :2] < image.region[2:]).all(1) & (xyxy[:, 2:] > image.region[:2]).all(1)
    order = np.abs(xyxy - focus).sum(1).argsort()
    return [boxes[index] for index in sorted(order[is_visible[order]][:MAX_FIGURE_BOXES])]


def encode_box_thumbnail(image: np.ndarray, box: np.ndarray) -> str:
    """Return a base64 JPEG of a box's surroundings. Its comment holds the box, as JSON."""
    left, top, right, bottom = get_crop_region(box.tolist(), (0, 0, *image.shape[1::-1]))
    crop = _shrink_image(image[top:bottom, left:right], CROP_SIDE)
    scale = np.divide(crop.shape[1::-1], (right - left, bottom - top))
    xyxy = ((box.reshape(2, 2) - (left, top)) * scale).round(1).ravel().tolist()
    buffer = io.BytesIO()
    Image.fromarray(crop if crop.ndim == 2 else crop[..., ::-1]).save(
        buffer, 'JPEG', quality=JPEG_QUALITY, comment=json.dumps(dict(box=xyxy))
    )
    return base64.b64encode(buffer.getvalue()).decode()


def decode_box_thumbnail(jpeg: str) -> tuple[EmbeddedImage, tuple[float, ...] | None]:
    """Return the image and its box. Records of earlier versions have the box drawn in instead."""
    if not jpeg:
        return EmbeddedImage('', (0, 0, 1, 1)), None
    with Image.open(io.BytesIO(base64.b64decode(jpeg)), formats=['JPEG']) as image:
        comment = image.info.get('comment')
        box = tuple(json.loads(comment)['box']) if comment else None
        return EmbeddedImage(jpeg, (0, 0, *image.size)), box
