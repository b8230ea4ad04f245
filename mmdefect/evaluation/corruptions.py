"""Image corruptions that are typical of a production line, at three strengths."""

from collections.abc import Callable

import cv2
import numpy as np

Generator = np.random.Generator


def _make_gaussian(generator: Generator, shape: tuple[int, ...], radius: float) -> np.ndarray:
    """Return an (H, W) Gaussian of peak 1 at a random location; `radius` is relative to `shape`."""
    vertical, horizontal = (
        np.exp(-(((np.arange(side) - generator.uniform(0, side)) / (radius * min(shape))) ** 2))
        for side in shape
    )
    return np.outer(vertical, horizontal).astype(np.float32)


def _add_noise(image: np.ndarray, sigma: float, generator: Generator) -> np.ndarray:
    return image + sigma * generator.standard_normal((*image.shape[:2], 1), np.float32)


def _apply_blur(image: np.ndarray, sigma: float, generator: Generator) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma).reshape(image.shape)


def _apply_falloff(image: np.ndarray, attenuation: float, generator: Generator) -> np.ndarray:
    """Attenuate brightness linearly towards one side."""
    ramp = np.linspace(1 - attenuation / 2, 1 - attenuation, image.shape[1], dtype=np.float32)
    return image * ramp[:: generator.choice([-1, 1]), None]


def _add_glare(image: np.ndarray, peak: float, generator: Generator) -> np.ndarray:
    return image + peak * _make_gaussian(generator, image.shape[:2], 0.3)[..., None]


def _add_dirt(image: np.ndarray, spot_count: float, generator: Generator) -> np.ndarray:
    """Add blurred dark spots, as from dirt on a lens."""
    for _ in range(int(spot_count)):
        image = image * (1 - 0.5 * _make_gaussian(generator, image.shape[:2], 0.04)[..., None])
    return image


def _apply_motion(image: np.ndarray, length: float, generator: Generator) -> np.ndarray:
    """Blur along the direction of travel."""
    return cv2.blur(image, (1, int(length))).reshape(image.shape)


def _reduce_resolution(image: np.ndarray, factor: float, generator: Generator) -> np.ndarray:
    size = image.shape[1::-1]
    coarse = cv2.resize(
        image, [max(round(x / factor), 1) for x in size], None, 0, 0, cv2.INTER_AREA
    )
    return cv2.resize(coarse, size).reshape(image.shape)


def _add_stripes(image: np.ndarray, sigma: float, generator: Generator) -> np.ndarray:
    """Give each column its own gain, as an uncalibrated line-scan sensor does."""
    return image * (1 + sigma * generator.standard_normal((image.shape[1], 1), np.float32))


def _compress(image: np.ndarray, quality: float, generator: Generator) -> np.ndarray:
    _, encoded = cv2.imencode(
        '.jpg', image.astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, int(quality)]
    )
    return np.reshape(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)), image.shape)


def _apply_gamma(image: np.ndarray, gamma: float, generator: Generator) -> np.ndarray:
    return 255 * (image / 255) ** (gamma ** generator.choice([-1, 1]))


def _add_hot_pixels(image: np.ndarray, fraction: float, generator: Generator) -> np.ndarray:
    return np.where(generator.random((*image.shape[:2], 1)) < fraction, 255, image)


CORRUPTIONS: dict[str, tuple[Callable, tuple[float, ...]]] = dict(
    noise=(_add_noise, (5, 10, 20)),
    blur=(_apply_blur, (0.75, 1.5, 3)),
    lighting=(_apply_falloff, (0.3, 0.55, 0.8)),
    glare=(_add_glare, (60, 120, 200)),
    dirt=(_add_dirt, (2, 5, 12)),
    motion=(_apply_motion, (3, 5, 9)),
    resolution=(_reduce_resolution, (1.5, 2, 3)),
    stripes=(_add_stripes, (0.015, 0.03, 0.06)),
    jpeg=(_compress, (60, 35, 20)),
    gamma=(_apply_gamma, (1.3, 1.7, 2.2)),
    hot_pixels=(_add_hot_pixels, (0.0003, 0.001, 0.003)),
)
STRENGTHS = (1, 2, 3)


def corrupt_image(kind: str, strength: int, image: np.ndarray, seed: int) -> np.ndarray:
    """Corrupt `image`. `seed` alone determines the random parts, such as the location of dirt."""
    transform, amounts = CORRUPTIONS[kind]
    pixels = np.atleast_3d(image).astype(np.float32)  # (H, W, 1 or 3)
    corrupted = transform(pixels, amounts[strength - 1], np.random.default_rng(abs(seed)))
    return corrupted.round().clip(0, 255).astype(np.uint8).reshape(image.shape)
