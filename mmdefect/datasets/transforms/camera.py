"""Simulate the faults of a line camera: defocus, motion, low resolution, stripes, uneven light."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from mmyolo.registry import TRANSFORMS
from torch import Tensor
from torch.nn import functional as F

from mmdefect.datasets.transforms.deferred import DeferrableTransform
from mmdefect.datasets.transforms.geometry import is_visible_after_crop
from mmdefect.structures.boxes import get_box_wh

JPEG_BLOCK = 8


class OccasionalTransform(DeferrableTransform):
    """Applies with probability `prob`. Subclasses write it once, in PyTorch, for a whole batch."""

    parameter_count: int

    def __init__(self, prob: float) -> None:
        self.prob = prob

    @abstractmethod
    def sample_fault(self, results: dict) -> tuple[float, ...]:
        """Return `parameter_count` values. All zeros must leave an image unchanged."""

    def sample_parameters(self, results: dict) -> tuple[float, ...]:
        is_applied = np.random.random() < self.prob
        return self.sample_fault(results) if is_applied else (0.0,) * self.parameter_count

    def apply(self, image: np.ndarray, parameters: Sequence[float]) -> np.ndarray:
        return super().apply(image, parameters) if any(parameters) else image


def _sample_mostly_mild(maximum: float) -> float:
    return maximum * np.random.random() ** 2


def _get_indices(images: Tensor, dimension: int) -> Tensor:
    return torch.arange(images.shape[dimension], device=images.device).float()


def _get_coordinates(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the pixel indices along x as (W, 1) and along y as (H, 1, 1)."""
    return _get_indices(images, 2)[:, None], _get_indices(images, 1)[:, None, None]


def _normalize_rows(weights: Tensor) -> Tensor:
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-9)


def _filter_separably(images: Tensor, horizontal: Tensor, vertical: Tensor) -> Tensor:
    """Multiply rows by (B, 1, W, W) and columns by (B, 1, H, H) matrices."""
    return (vertical @ images.permute(0, 3, 1, 2) @ horizontal.mT).permute(0, 2, 3, 1)


@TRANSFORMS.register_module()
class RandomBlur(OccasionalTransform):
    """Defocus of up to `max_sigma` pixels, or motion along one axis of up to `max_length`."""

    parameter_count = 3

    def __init__(self, prob: float = 0.3, max_sigma: float = 3.0, max_length: float = 11) -> None:
        super().__init__(prob)
        self.max_sigma, self.max_length = max_sigma, max_length

    def sample_fault(self, results: dict) -> tuple[float, ...]:
        if np.random.random() < 0.6:
            return (0.4 + _sample_mostly_mild(self.max_sigma - 0.4),) * 2 + (0,)
        length = 1.5 + _sample_mostly_mild(self.max_length - 1.5)
        return *np.random.permutation([length, 0]), 1

    @staticmethod
    def apply_to_batch(images: Tensor, parameters: Tensor) -> Tensor:
        def build_matrix(dimension: int, extent: Tensor) -> Tensor:
            indices = _get_indices(images, dimension)
            distance = (indices - indices[:, None]).abs()
            gaussian = (-0.5 * (distance / extent.clamp(min=0.1)) ** 2).exp()
            box = (extent / 2 + 0.5 - distance).clamp(0, 1)
            return _normalize_rows(box.where(parameters[2] > 0, gaussian))

        matrices = build_matrix(2, parameters[0]), build_matrix(1, parameters[1])
        return _filter_separably(images, *matrices)


@TRANSFORMS.register_module()
class RandomResample(OccasionalTransform):
    """Average into pixels up to `max_factor` times as large, and interpolate back."""

    parameter_count = 1

    def __init__(self, prob: float = 0.15, max_factor: float = 3.0) -> None:
        super().__init__(prob)
        self.max_factor = max_factor

    def sample_fault(self, results: dict) -> tuple[float, ...]:
        return (np.random.uniform(1, self.max_factor),)

    @staticmethod
    def apply_to_batch(images: Tensor, parameters: Tensor) -> Tensor:
        factor = parameters[0].clamp(min=1)

        def build_matrix(dimension: int) -> Tensor:
            centres = _get_indices(images, dimension) + 0.5
            distance = (centres - centres[:, None] * factor).abs()  # coarse by fine pixels
            average = _normalize_rows(((factor + 1) / 2 - distance).clamp(0, 1))
            interpolate = (1 - distance / factor).clamp(min=0).mT
            return _normalize_rows(interpolate @ average)

        return _filter_separably(images, build_matrix(2), build_matrix(1))


@TRANSFORMS.register_module()
class RandomStripes(OccasionalTransform):
    """Give each column or row its own gain, with a deviation of up to `max_std`."""

    parameter_count = 3

    def __init__(self, prob: float = 0.15, max_std: float = 0.08) -> None:
        super().__init__(prob)
        self.max_std = max_std

    def sample_fault(self, results: dict) -> tuple[float, ...]:
        deviation = _sample_mostly_mild(self.max_std)
        deviations = (deviation, 0) if np.random.random() < 0.7 else (0, deviation)
        return *deviations, np.random.randint(1, 2**20)

    @staticmethod
    def apply_to_batch(images: Tensor, parameters: Tensor) -> Tensor:
        x, y = _get_coordinates(images)
        column_std, row_std, seed = parameters
        gain = 1 + column_std * _hash_to_noise(x, seed) + row_std * _hash_to_noise(y, seed)
        return images * gain


def _hash_to_noise(indices: Tensor, seed: Tensor) -> Tensor:
    """Return uniform noise of unit variance that is the same on every device."""
    modulus = 2**31 - 1
    state = (indices.long() + seed.long() * 4099) * 48271 % modulus
    state = (state * state + 12345) % modulus
    return (state * state % modulus / modulus - 0.5) * math.sqrt(12)


@TRANSFORMS.register_module()
class UnevenLight(OccasionalTransform):
    """Multiply by a smooth gain, and add a smooth offset of up to `max_offset` grey levels.

    Each is a plane wave longer than the image. The gain's logarithm varies by `max_log_gain`.
    """

    parameter_count = 8

    def __init__(
        self, prob: float = 0.35, max_log_gain: float = 1.0, max_offset: float = 80
    ) -> None:
        super().__init__(prob)
        self.amplitudes = max_log_gain, max_offset

    def sample_fault(self, results: dict) -> tuple[float, ...]:
        frequency = 5 / max(results['img'].shape[:2])
        return tuple(
            value
            for amplitude in self.amplitudes
            for value in (
                _sample_mostly_mild(amplitude),
                *np.random.uniform(-frequency, frequency, 2),
                np.random.uniform(0, math.tau),
            )
        )

    @staticmethod
    def apply_to_batch(images: Tensor, parameters: Tensor) -> Tensor:
        x, y = _get_coordinates(images)
        attenuation, offset = (
            amplitude * (1 + (x * along_x + y * along_y + phase).sin()) / 2
            for amplitude, along_x, along_y, phase in parameters.chunk(2)
        )
        return images * (-attenuation).exp() + offset


@TRANSFORMS.register_module()
class RandomCompression(OccasionalTransform):
    """Quantize the DCT of 8x8 blocks as JPEG does, with steps that grow with the frequency.

    A `max_step` of 25 for the mean is about a quality of 15.
    """

    parameter_count = 1

    def __init__(self, prob: float = 0.15, max_step: float = 25) -> None:
        super().__init__(prob)
        self.max_step = max_step

    def sample_fault(self, results: dict) -> tuple[float, ...]:
        return (2 + _sample_mostly_mild(self.max_step - 2),)

    @staticmethod
    def apply_to_batch(images: Tensor, parameters: Tensor) -> Tensor:
        def build_transform(dimension: int) -> tuple[Tensor, Tensor]:
            indices = _get_indices(images, dimension)
            block, phase = indices // JPEG_BLOCK, indices % JPEG_BLOCK
            basis = (phase[:, None] * (phase + 0.5) * math.pi / JPEG_BLOCK).cos()
            return F.normalize(basis * (block == block[:, None]), dim=1), phase

        (horizontal, u), (vertical, v) = build_transform(2), build_transform(1)
        step = parameters[0].clamp(min=1e-3) * (1 + (u + v[:, None])[..., None] / 2)
        coefficients = (_filter_separably(images, horizontal, vertical) / step).round() * step
        compressed = _filter_separably(coefficients, horizontal.mT, vertical.mT)
        return compressed.where(parameters[0] > 0, images)


@TRANSFORMS.register_module()
class RandomBackground(OccasionalTransform):
    """Cover sides of the image with one grey level, and clip the boxes to the rest.

    A model then ignores blank frames and the background beside a strip.

    Args:
        blank_fraction: The fraction of these samples that are covered entirely.
    """

    parameter_count = 5

    def __init__(self, prob: float = 0.15, blank_fraction: float = 0.2) -> None:
        super().__init__(prob)
        self.blank_fraction = blank_fraction

    def sample_fault(self, results: dict) -> tuple[float, ...]:
        size = np.array(results['img'].shape[1::-1])
        fractions = np.zeros((2, 2))  # left, top; right, bottom
        fractions[np.random.randint(2, size=2), [0, 1]] = np.random.uniform(-0.3, 0.7, 2).clip(0)
        if np.random.random() < self.blank_fraction:
            fractions = np.array([[1, 1], [0, 0]])
        margins = (fractions * size).round()
        boxes = results['gt_bboxes']
        visible = boxes.reshape(-1, 2).clip(margins[0], size - margins[1]).reshape(-1, 4)
        keep = is_visible_after_crop(get_box_wh(boxes), get_box_wh(visible))
        results['gt_bboxes'] = visible[keep].astype(np.float32)
        for key in results.keys() & {'gt_bboxes_labels', 'gt_ignore_flags'}:
            results[key] = results[key][keep]
        return *margins.ravel(), np.clip(np.random.randint(-20, 276), 0, 255)

    @staticmethod
    def apply_to_batch(images: Tensor, parameters: Tensor) -> Tensor:
        (x, y), (height, width) = _get_coordinates(images), images.shape[1:3]
        left, top, right, bottom, level = parameters
        is_inside_x = (x >= left) & (x < width - right)
        return images.where(is_inside_x & (y >= top) & (y < height - bottom), level)
