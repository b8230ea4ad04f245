"""Render the augmented crops, with drawn defects, on which `distil_student.py` trains."""

import json
import math
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

SOURCE_SIZE = 320
MAX_UNCROPPED_SIZE = 400
JPEG_QUALITY = 88


def list_sources(data: Path, neu_det: Path) -> list[tuple[list[Path], int]]:
    """Return each dataset's images, and how many squares to take. NEU-DET's are for training."""
    images = json.loads((neu_det / 'annotations/train.json').read_bytes())['images']
    counts = {'cr7-det/image': 600, 'bsdata/data': 300, 'gc10-samples': 150}
    return [([neu_det / 'images' / image['file_name'] for image in images], 700)] + [
        (sorted((data / name).iterdir()), count) for name, count in counts.items()
    ]


def load_sources(datasets: list[tuple[list[Path], int]]) -> Tensor:
    """Return random squares of the images, as (N, 3, SOURCE_SIZE, SOURCE_SIZE) 8-bit RGB."""
    generator, squares = np.random.default_rng(0), []
    for paths, count in datasets:
        for index in generator.choice(len(paths), count, replace=count > len(paths)):
            image = cv2.imread(str(paths[index]))
            if (side := min(image.shape[:2])) > MAX_UNCROPPED_SIZE:
                side = int(generator.uniform(SOURCE_SIZE, side))
            top, left = (generator.integers(length - side + 1) for length in image.shape[:2])
            image = image[top : top + side, left : left + side]
            if side > SOURCE_SIZE:
                image = cv2.resize(image, (SOURCE_SIZE,) * 2, interpolation=cv2.INTER_AREA)
            encoded = cv2.imencode('.jpg', image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
            image = cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)
            squares.append(cv2.resize(image, (SOURCE_SIZE,) * 2, interpolation=cv2.INTER_CUBIC))
    return torch.from_numpy(np.stack(squares)).permute(0, 3, 1, 2).contiguous()


class BatchRenderer:
    """Renders augmented RGB crops, from 0 to 1, on the device of `sources`."""

    def __init__(self, sources: Tensor, count: int, shape: tuple[int, int]) -> None:
        self.sources, self.count, self.shape, self.device = sources, count, shape, sources.device
        # Pixel coordinates relative to the centre.
        y, x = (torch.arange(size, device=self.device) - (size - 1) / 2 for size in shape)
        self.y, self.x = y.view(1, 1, -1, 1), x.view(1, 1, 1, -1)

    def sample_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return torch.empty(self.count, channels, 1, 1, device=self.device).uniform_(low, high)

    def sample_log_uniform(self, low: float, high: float) -> Tensor:
        return self.sample_uniform(math.log(low), math.log(high)).exp()

    def sample_flags(self, probability: float) -> Tensor:
        return (self.sample_uniform(0, 1) < probability).float()

    def sample_noise(self, period_y: float, period_x: float) -> Tensor:
        rows, columns = int(self.shape[0] / period_y) + 1, int(self.shape[1] / period_x) + 1
        noise = torch.randn(self.count, 1, rows, columns, device=self.device)
        return F.interpolate(noise, self.shape, mode='bilinear')

    def sample_axes(self, offset: float, oblique_probability: float) -> tuple[Tensor, Tensor]:
        """Return pixel coordinates in a randomly translated and rotated frame."""
        angle = self.sample_uniform(0, 4).floor() * math.pi / 2
        angle += self.sample_flags(oblique_probability) * self.sample_uniform(-0.8, 0.8)
        x = self.x - self.sample_uniform(-offset, offset) * self.shape[1]
        y = self.y - self.sample_uniform(-offset, offset) * self.shape[0]
        return x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()

    def crop_sources(self) -> Tensor:
        indices = torch.randint(len(self.sources), (self.count,), device=self.device)
        u, v = self.sample_axes(0.12, 0.25)
        scale = self.sample_log_uniform(0.5, 1.7) * 2 / SOURCE_SIZE
        u = u * scale * self.sample_log_uniform(0.7, 1.4) * (2 * self.sample_flags(0.5) - 1)
        grid = torch.stack([u[:, 0], (v * scale)[:, 0]], -1)
        images = self.sources[indices] / 255
        return F.grid_sample(images, grid, padding_mode='reflection', align_corners=False)

    def add_texture(self, images: Tensor) -> Tensor:
        for periods in ((2, 2), (4, 4), (9, 9), (60, 2.5), (2.5, 60)):
            amplitude = self.sample_flags(0.2) * self.sample_log_uniform(0.01, 0.09)
            images = images + amplitude * self.sample_noise(*periods)
        return images

    def add_outline(self, images: Tensor) -> Tensor:
        """Replace all but a rounded rectangle with another, usually darker, surface."""
        u, v = self.sample_axes(0.1, 0.15)
        radius = self.sample_log_uniform(2, 80)
        u = u.abs() - self.sample_uniform(0.3, 0.65) * self.shape[1] + radius
        v = v.abs() - self.sample_uniform(0.3, 0.65) * self.shape[0] + radius
        distance = torch.hypot(u.relu(), v.relu()) - radius
        distance += self.sample_noise(20, 20) * self.sample_log_uniform(0.2, 4)
        mask = (distance / self.sample_log_uniform(1, 10)).clamp(0, 1) * self.sample_flags(0.3)
        return torch.lerp(images, images.roll(1, 0) * self.sample_uniform(0, 1.2) ** 2, mask)

    def add_defect(self, images: Tensor, mask: Tensor) -> Tensor:
        """Darken, brighten, tint or retexture `images` inside `mask`."""
        gain = self.sample_uniform(0.1, 0.9) + self.sample_flags(0.3) * self.sample_uniform(
            0.6, 1.2
        )
        gain = gain * (1 + self.sample_flags(0.1) * self.sample_uniform(-0.4, 0.4, 3))
        pasted = self.sample_flags(0.3)
        fill = torch.lerp(images * gain, images.roll(2, 0), pasted * self.sample_uniform(0.4, 1))
        return torch.lerp(images, fill, mask.clamp(0, 1))

    def sample_line_mask(self) -> Tensor:
        u, v = self.sample_axes(0.4, 0.7)
        v = v + self.sample_uniform(-1, 1) ** 3 * u * u / 150
        v = v + self.sample_noise(14, 14) * self.sample_log_uniform(0.2, 5)
        half_width = self.sample_log_uniform(0.6, 4) * (1 + 0.4 * self.sample_noise(8, 8))
        taper = (4 - 4 * u.abs() / self.sample_log_uniform(15, 160)).clamp(0, 1)
        return (half_width + 0.5 - v.abs()).clamp(0, 1) * taper * self.sample_flags(0.35)

    def sample_blob_mask(self) -> Tensor:
        u, v = self.sample_axes(0.48, 0.7)
        radius = self.sample_log_uniform(3, 60)
        distance = torch.hypot(u * self.sample_log_uniform(0.4, 2.5), v) / radius
        distance += self.sample_noise(10, 10) * self.sample_uniform(0, 0.3)
        return (1 - distance) * self.sample_log_uniform(0.5, 8) * self.sample_flags(0.35)

    def vary_exposure(self, images: Tensor) -> Tensor:
        images = torch.lerp(images, images.mean(1, keepdim=True), self.sample_flags(0.6))
        images = torch.lerp(
            images, F.avg_pool2d(images, 3, 1, 1, count_include_pad=False), self.sample_flags(0.2)
        )
        mean = images.mean((1, 2, 3), keepdim=True)
        images = mean + (images - mean) * self.sample_log_uniform(0.6, 1.8)
        shading = 1 + self.sample_noise(120, 120) * self.sample_log_uniform(0.01, 0.2)
        tint = 1 + self.sample_flags(0.15) * self.sample_uniform(-0.2, 0.2, 3)
        images = images * shading * (tint * self.sample_log_uniform(0.45, 1.5))
        return (images + self.sample_noise(1.2, 1.2) * self.sample_log_uniform(0.002, 0.03)).clamp(
            0, 1
        )

    def render_batch(self) -> Tensor:
        images = self.add_outline(self.add_texture(self.crop_sources()))
        images = self.add_defect(images, self.sample_line_mask())
        return self.vary_exposure(self.add_defect(images, self.sample_blob_mask()))
