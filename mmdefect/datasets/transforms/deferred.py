"""Separate sampling an augmentation from rendering it, so that a GPU can render whole batches."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import cv2
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from torch import Tensor

from mmdefect.io.images import is_grey, to_bgr
from mmdefect.ops.letterbox import PAD_VALUE, Size

MAX_PLACEMENTS = 4


class DeferrableTransform(BaseTransform):
    """Samples its parameters once, and applies them to one image or, later, to a batch."""

    @abstractmethod
    def sample_parameters(self, results: dict) -> tuple[float, ...]:
        """Return a fixed number of values, and update the boxes in `results` to match."""

    def apply(self, image: np.ndarray, parameters: Sequence[float]) -> np.ndarray:
        """Transform an 8-bit BGR image. A subclass may override this with a faster way."""
        pixels = torch.tensor(image[None, ..., :1] if is_grey(image) else image[None]).float()
        values = torch.tensor(parameters, dtype=torch.float32).view(-1, 1, 1, 1, 1)
        output = self.apply_to_batch(pixels, values)[0].round().clamp(0, 255).byte()
        return to_bgr(output.squeeze(2).contiguous().numpy())

    @staticmethod
    @abstractmethod
    def apply_to_batch(images: Tensor, parameters: Tensor) -> Tensor:
        """Transform float (B, H, W, 1 or 3) images by (count, B, 1, 1, 1) parameters."""

    def transform(self, results: dict) -> dict:
        parameters, image = self.sample_parameters(results), results['img']
        if isinstance(image, DeferredImage):
            image.steps.append((type(self), parameters))
        else:
            results['img'] = self.apply(image, parameters)
        return results


@dataclass
class Placement:
    """Source pixel `p` lands on output pixel `p * scale + offset`, if that is within `area`."""

    pixels: np.ndarray
    scale: np.ndarray  # x, y
    offset: np.ndarray  # x, y
    area: np.ndarray  # xyxy


@dataclass
class DeferredImage:
    """Scaled images on a grey canvas of `size`, then flips, then the transforms in `steps`."""

    size: Size
    placements: list[Placement] = field(default_factory=list)
    flipped_axes: list[int] = field(default_factory=list)
    steps: list[tuple[type[DeferrableTransform], tuple]] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size[1], self.size[0], 3

    @property
    def is_grey(self) -> bool:
        return all(placement.pixels.ndim == 2 for placement in self.placements)

    def place(
        self, pixels: np.ndarray, origin: np.ndarray, extent: np.ndarray, area: np.ndarray
    ) -> None:
        """Scale an image to `extent`, put its corner at `origin`, and keep what is in `area`."""
        if (area[2:] > area[:2]).all():
            scale = extent / pixels.shape[1::-1]
            offset = origin + (scale - 1) / 2  # between pixel centres
            self.placements.append(Placement(pixels, scale, offset, area))

    def render(self) -> np.ndarray:
        """Return the placements and flips as a BGR image."""
        image: np.ndarray = np.full(self.shape[: 2 if self.is_grey else 3], PAD_VALUE, np.uint8)
        for placement in self.placements:
            x1, y1, x2, y2 = placement.area.tolist()
            matrix = np.column_stack([np.diag(placement.scale), placement.offset - (x1, y1)])
            patch = cv2.warpAffine(
                placement.pixels, matrix, (x2 - x1, y2 - y1), borderMode=cv2.BORDER_REPLICATE
            )
            image[y1:y2, x1:x2] = to_bgr(patch) if image.ndim == 3 else patch
        for axis in self.flipped_axes:
            image = cv2.flip(image, 1 - axis)
        return to_bgr(image)


class DeferredBatch:
    """The visible source pixels of `DeferredImage`s in one buffer, and their parameters."""

    def __init__(self, images: Sequence[DeferredImage]) -> None:
        self.size = images[0].size
        self.steps = [(kind, len(parameters)) for kind, parameters in images[0].steps]
        channels = 1 if all(image.is_grey for image in images) else 3
        # Per axis: source step and bias, start and stop of the area, crop size, buffer offset.
        geometry = np.zeros((len(images), MAX_PLACEMENTS, 6, 2))
        geometry[:, :, 4] = 1
        crops, pixel_count = [np.zeros((1, channels), np.uint8)], 1
        for image, rows in zip(images, geometry, strict=True):
            for placement, row in zip(image.placements, rows, strict=False):
                step, area = 1 / placement.scale, placement.area.reshape(2, 2)
                source = (area - placement.offset) * step
                last = np.subtract(placement.pixels.shape[1::-1], 1)
                (x1, y1), (x2, y2) = (source + np.array([[0], [1]])).clip(0, last).astype(int)
                crop = placement.pixels[y1 : y2 + 1, x1 : x2 + 1]
                crops.append((to_bgr(crop) if channels == 3 else crop).reshape(-1, channels))
                row[:5] = step, -placement.offset * step - (x1, y1), *area, crop.shape[1::-1]
                row[5] = pixel_count
                pixel_count += len(crops[-1])
            for axis in image.flipped_axes:
                (step, bias, start, stop), side = rows[:, :4, axis].T.copy(), image.size[axis]
                rows[:, :4, axis].T[:] = -step, bias + step * (side - 1), side - stop, side - start
        values = np.array([[x for _, step in image.steps for x in step] for image in images], float)
        self.pixels = torch.from_numpy(np.concatenate(crops))  # (P, channels)
        self.parameters = torch.from_numpy(np.hstack([geometry.reshape(len(images), -1), values]))

    def __len__(self) -> int:
        return len(self.parameters)

    def pin_memory(self) -> Self:
        self.pixels, self.parameters = self.pixels.pin_memory(), self.parameters.pin_memory()
        return self

    def render(self, device: torch.device) -> Tensor:
        """Return (B, 3, H, W) 8-bit BGR."""
        counts = [MAX_PLACEMENTS * 12, *(count for _, count in self.steps)]
        geometry, *parameters = self.parameters.to(device, non_blocking=True).split(counts, 1)
        pixels = self.pixels.to(device, non_blocking=True)
        images = _resample(pixels, geometry.unflatten(1, (MAX_PLACEMENTS, 6, 2)), self.size)
        for (kind, _), values in zip(self.steps, parameters, strict=True):
            images = kind.apply_to_batch(images, values.float().T[..., None, None, None])
            images = images.round_().clamp_(0, 255)
        return images.to(torch.uint8).permute(0, 3, 1, 2).expand(-1, 3, -1, -1)


def _resample(pixels: Tensor, geometry: Tensor, size: Size) -> Tensor:
    """Interpolate bilinearly from each output pixel's placement; return (B, H, W, channels)."""

    def map_axis(axis: int) -> tuple[Tensor, ...]:  # each (B, placements, side)
        step, bias, start, stop, length, _ = geometry[..., axis, None].unbind(2)
        target = torch.arange(size[axis], device=pixels.device)
        source = (target * step + bias).clamp(min=0).minimum(length - 1)
        is_inside = (target >= start) & (target < stop)
        return is_inside, source.floor().int(), source.ceil().int(), source.frac().float()

    (inside_x, *columns), (inside_y, top, bottom, weight_y) = map_axis(0), map_axis(1)
    is_covered, placement = (inside_y[..., None] & inside_x[:, :, None]).max(1)  # (B, H, W)
    crop_width, offset = geometry[:, :, 4:, :1].int().unbind(2)
    rows = offset + top * crop_width, offset + bottom * crop_width, weight_y
    left, right, weight_x = (x.gather(1, placement) for x in columns)
    top, bottom, weight_y = (x.mT.gather(2, placement) for x in rows)
    source = pixels.float()
    upper, lower = (
        source[row + left].lerp_(source[row + right], weight_x[..., None]) for row in (top, bottom)
    )
    return upper.lerp_(lower, weight_y[..., None]).round_().where(is_covered[..., None], PAD_VALUE)
