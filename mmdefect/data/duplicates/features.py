"""Describe an image by local features invariant to flips, rotation, scale and lighting."""

from dataclasses import dataclass

import cv2
import numpy as np

from mmdefect.ops.letterbox import resize

THUMBNAIL_PIXELS = 200 * 200
KEYPOINT_SCALE = 0.64  # SIFT doubles its input; finer detail would not survive recompression
MAX_KEYPOINTS = 160

# A SIFT descriptor is 4 rows x 4 columns x 8 directions, with its columns along the keypoint's
# direction. In a mirror image, the rows and the directions run the other way.
MIRROR = np.arange(128).reshape(4, 4, 8)[::-1][..., -np.arange(8)].ravel()


@dataclass(frozen=True)
class Features:
    """Positions are complex numbers in thumbnail pixels, so a similarity is `a * z + b`."""

    thumbnail: np.ndarray  # JPEG bytes, to keep a large dataset in memory
    positions: np.ndarray  # (N,)
    frames: np.ndarray  # (N,) each keypoint's size and direction
    descriptors: np.ndarray  # (N, 128) uint8


def compute_local_contrast(image: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a float image's high-pass component, and its local RMS amplitude."""
    size = (2 * round(2 * sigma) + 1,) * 2
    detail = image - cv2.GaussianBlur(image, size, sigma)
    return detail, np.sqrt(cv2.GaussianBlur(detail * detail, size, sigma))


def extract_features(pixels: np.ndarray) -> Features:
    grey = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) if pixels.ndim == 3 else pixels
    scale = (THUMBNAIL_PIXELS / grey.size) ** 0.5
    width, height = (int(np.clip(round(side * scale), 16, 2500)) for side in grey.shape[::-1])
    small = resize(grey, (width, height)).astype(np.float32)
    cv2.normalize(small, small, 0, 255, cv2.NORM_MINMAX)
    thumbnail = cv2.imencode(
        '.jpg', small.round().astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 92]
    )[1]

    # Normalize contrast, or all keypoints would lie on the defect, and defects are similar.
    coarse = resize(small, (round(width * KEYPOINT_SCALE), round(height * KEYPOINT_SCALE)))
    detail, amplitude = compute_local_contrast(coarse, 4)
    normalized = (128 + 40 * detail / (amplitude + 0.5)).clip(0, 255).astype(np.uint8)
    sift = cv2.SIFT.create(MAX_KEYPOINTS, 3, 0.02, 10, 1.6, cv2.CV_8U, True)
    keypoints, descriptors = sift.detectAndCompute(normalized, None)
    table = np.array([(*k.pt, k.size, k.angle) for k in keypoints]).reshape(-1, 4)[:MAX_KEYPOINTS]
    x, y = ((table[:, :2] + 0.5) * np.divide(small.shape, coarse.shape)[::-1] - 0.5).T
    return Features(
        thumbnail,
        (x + 1j * y).astype(np.complex64),
        (table[:, 2] * np.exp(1j * np.radians(table[:, 3]))).astype(np.complex64),
        descriptors[:MAX_KEYPOINTS] if keypoints else np.zeros((0, 128), np.uint8),
    )
