"""Resize and pad an image to the model's input size, and map boxes back."""

import cv2
import numpy as np

from mmdefect.structures.boxes import clip_boxes

PAD_VALUE = 114

Size = tuple[int, int]  # width, height


def fit_size(source: Size, target: Size) -> Size:
    """Return the largest size within `target` with the aspect ratio of `source`, at least 1x1."""
    scale = min(target[0] / source[0], target[1] / source[1])
    return max(round(source[0] * scale), 1), max(round(source[1] * scale), 1)


def resize(image: np.ndarray, size: Size) -> np.ndarray:
    if image.shape[1::-1] == tuple(size):
        return image
    # Bilinear downscaling skips pixels, which erases thin scratches.
    is_smaller = size[0] * size[1] < image.shape[0] * image.shape[1]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if is_smaller else cv2.INTER_LINEAR)


def pad(image: np.ndarray, left: int, top: int, size: Size, use_mean: bool = False) -> np.ndarray:
    """Pad `image` to `size` with `PAD_VALUE`, or with its mean colour if `use_mean`.

    A model detects the intensity step between steel and `PAD_VALUE` as a scratch.
    """
    bottom, right = size[1] - image.shape[0] - top, size[0] - image.shape[1] - left
    if not (top or bottom or left or right):
        return image
    value = cv2.mean(image) if use_mean else (PAD_VALUE,) * 3
    return cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_CONSTANT, value=value)


class Letterbox:
    """Resizes an image of size `source` to fit `target`, and centres it as `pad` does.

    With `stretch`, the image fills `target`, whatever its aspect ratio.
    """

    def __init__(
        self, source: Size, target: Size, use_mean: bool = False, stretch: bool = False
    ) -> None:
        self.source, self.target, self.use_mean = source, target, use_mean
        self.fitted = target if stretch else fit_size(source, target)
        self.left, self.top = (target[0] - self.fitted[0]) // 2, (target[1] - self.fitted[1]) // 2
        self.scale = np.array(self.fitted * 2, np.float32) / np.array(source * 2, np.float32)
        self.offset = np.array([self.left, self.top] * 2, np.float32)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Letterbox `image`, which may already have been resized."""
        return pad(resize(image, self.fitted), self.left, self.top, self.target, self.use_mean)

    def to_source(self, boxes: np.ndarray) -> np.ndarray:
        return clip_boxes((boxes - self.offset) / self.scale, *self.source)
