"""Augment the pixel values of an 8-bit BGR image."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from mmyolo.registry import TRANSFORMS
from torch import Tensor

from mmdefect.datasets.transforms.deferred import DeferrableTransform
from mmdefect.io.images import is_grey

LEVELS = np.arange(256, dtype=np.float32)


def _build_gain_table(gain: float) -> np.ndarray:
    return np.minimum(LEVELS * gain + 0.5, 255).astype(np.uint8)


@TRANSFORMS.register_module()
class HSVJitter(DeferrableTransform):
    """Multiply hue, saturation and value by random gains within 1 +- each argument."""

    def __init__(self, hue: float = 0.015, saturation: float = 0.7, value: float = 0.4) -> None:
        self.jitter_ranges = np.array([hue, saturation, value])

    def sample_parameters(self, results: dict) -> tuple[float, ...]:
        return tuple(1 + np.random.uniform(-1, 1, 3) * self.jitter_ranges)

    @staticmethod
    def apply(image: np.ndarray, parameters: Sequence[float]) -> np.ndarray:
        hue_gain, saturation_gain, value_gain = parameters
        if hue_gain == saturation_gain == 1 or is_grey(image):
            return cv2.convertScaleAbs(image, alpha=value_gain)
        hue_table = (LEVELS * hue_gain % 180).astype(np.uint8)
        tables = np.dstack([hue_table, *map(_build_gain_table, (saturation_gain, value_gain))])
        hsv = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), tables)
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)

    @staticmethod
    def apply_to_batch(images: Tensor, parameters: Tensor) -> Tensor:
        hue_gain, saturation_gain, value_gain = parameters
        if images.shape[3] == 1:
            return images * value_gain
        blue, green, red = images.split(1, 3)
        value = images.amax(3, keepdim=True)
        chroma = value - images.amin(3, keepdim=True)
        hue = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
        hue = hue.where(value != red, green - blue) * 30 / chroma.clamp(min=1)  # OpenCV's 0..180
        hue = ((hue + 0.5).floor() % 180 * hue_gain % 180).floor()
        chroma_ratio = (chroma / value.clamp(min=1) * saturation_gain).clamp(max=1)
        sector = (hue / 30 + torch.arange(1, 6, 2, device=images.device)) % 6  # blue, green, red
        depth = sector.minimum(4 - sector).clamp(0, 1)
        jittered = (value * value_gain).clamp(max=255) * (1 - chroma_ratio * depth)
        return jittered.where((hue_gain != 1) | (saturation_gain != 1), images * value_gain)


@TRANSFORMS.register_module()
class ContrastJitter(DeferrableTransform):
    """Scale values about their mean by a random gain from 1 / max_gain to max_gain."""

    def __init__(self, max_gain: float = 1.35) -> None:
        self.max_gain = max_gain

    def sample_parameters(self, results: dict) -> tuple[float, ...]:
        return (self.max_gain ** np.random.uniform(-1, 1),)

    @staticmethod
    def apply(image: np.ndarray, parameters: Sequence[float]) -> np.ndarray:
        (gain,) = parameters
        return cv2.addWeighted(image, gain, image, 0, (1 - gain) * image[::4, ::4].mean())

    @staticmethod
    def apply_to_batch(images: Tensor, parameters: Tensor) -> Tensor:
        return images[:, ::4, ::4].mean((1, 2, 3), keepdim=True).lerp(images, parameters[0])


@TRANSFORMS.register_module()
class GaussianNoise(DeferrableTransform):
    """With probability `prob`, add noise whose deviation is uniform in 0..max_std grey levels.

    All channels get the same noise, so that grey images stay grey.
    """

    def __init__(self, prob: float = 0.2, max_std: float = 10.0) -> None:
        self.prob, self.max_std = prob, max_std

    def sample_parameters(self, results: dict) -> tuple[float, ...]:
        if np.random.random() >= self.prob:
            return 0, 0
        return np.random.randint(2**31), np.random.uniform(0, self.max_std)

    @staticmethod
    def apply(image: np.ndarray, parameters: Sequence[float]) -> np.ndarray:
        seed, std = parameters
        if not std:
            return image
        noise = np.random.default_rng(int(seed)).standard_normal((*image.shape[:2], 1), np.float32)
        return (image + noise * std).round().clip(0, 255).astype(np.uint8)

    @staticmethod
    def apply_to_batch(images: Tensor, parameters: Tensor) -> Tensor:
        """The noise comes from the device's generator, which the sampler seeds for each epoch."""
        return images.addcmul(torch.randn_like(images[..., :1]), parameters[1])
