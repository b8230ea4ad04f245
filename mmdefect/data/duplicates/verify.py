"""Verify from their pixels that two images show the same region of a surface."""

import cv2
import numpy as np

from mmdefect.data.duplicates.features import MIRROR, Features, compute_local_contrast

MIN_INLIERS = 4
MIN_OVERLAP = 0.08  # of the smaller image
MIN_CORRELATION = 0.3
MAX_SCALE = 4


def estimate_alignment(first: Features, second: Features, mirrored: bool) -> np.ndarray | None:
    """Return the (2, 3) similarity transform from the first thumbnail to the second, or None."""
    queries = np.sqrt(
        first.descriptors[:, MIRROR] if mirrored else first.descriptors, dtype=np.float32
    )
    keys = np.sqrt(second.descriptors, dtype=np.float32)
    queries, keys = (
        x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-9) for x in (queries, keys)
    )
    similarity = queries @ keys.T
    best = similarity.argmax(1)
    rows = np.flatnonzero(similarity.argmax(0)[best] == np.arange(len(best)))  # mutual best matches
    source, target = first.positions[rows], second.positions[best[rows]]
    frames = first.frames[rows]
    if mirrored:
        source, frames = source.conj(), frames.conj()

    # Each match proposes a transform; the one that is consistent with most others is refined.
    rotations = second.frames[best[rows]] / frames
    expected = rotations[:, None] * (source - source[:, None])
    is_consistent = np.abs(target - target[:, None] - expected) < 3 + 0.2 * np.abs(expected)
    is_consistent &= np.abs(rotations - rotations[:, None]) < 0.35 * np.abs(rotations[:, None])
    consensus = is_consistent[is_consistent.sum(1).argmax()]
    if consensus.sum() < MIN_INLIERS:
        return None
    start, end = (np.column_stack([z.real, z.imag]) for z in (source[consensus], target[consensus]))
    matrix, inliers = cv2.estimateAffinePartial2D(start, end, ransacReprojThreshold=2, maxIters=100)
    if matrix is None or inliers.sum() < MIN_INLIERS:
        return None
    return matrix * (1, -1, 1) if mirrored else matrix


def _extract_texture(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the contrast-normalized fine texture, and a mask of the textured pixels.

    The mixed derivative ignores the streaks along rows or columns that rolling marks and
    line-scan cameras put into every frame.
    """
    mixed = cv2.Sobel(cv2.GaussianBlur(image, (5, 5), 0.9), cv2.CV_32F, 1, 1)
    detail, amplitude = compute_local_contrast(mixed, 3)
    return detail / (amplitude + 0.05), amplitude > 0.1


def compare_texture(first: Features, second: Features, matrix: np.ndarray) -> tuple[float, float]:
    """Return the overlap, as a fraction of the smaller image, and the texture correlation."""
    scale = abs(np.linalg.det(matrix[:, :2])) ** 0.5
    if not 1 / MAX_SCALE < scale < MAX_SCALE:
        return 0.0, 0.0
    if scale > 1:  # compare at the coarser of the two resolutions
        first, second, matrix, scale = second, first, cv2.invertAffineTransform(matrix), 1 / scale
    moving, fixed = (
        np.asarray(cv2.imdecode(f.thumbnail, cv2.IMREAD_GRAYSCALE), np.float32)
        for f in (first, second)
    )
    if scale < 0.8:
        cv2.GaussianBlur(moving, (0, 0), 0.45 / scale, dst=moving)
    size = fixed.shape[::-1]
    covered = cv2.warpAffine(np.ones(moving.shape, np.uint8), matrix, size, flags=cv2.INTER_NEAREST)
    overlap = cv2.countNonZero(covered) / (moving.size * scale**2)
    if overlap < MIN_OVERLAP:
        return overlap, 0.0
    x, y, width, height = cv2.boundingRect(covered)
    window = np.s_[y : y + height, x : x + width]
    warped = cv2.warpAffine(moving, matrix, size, borderMode=cv2.BORDER_REPLICATE)
    (source, source_mask), (target, target_mask) = (
        _extract_texture(warped[window]),
        _extract_texture(fixed[window]),
    )
    valid = (covered[window] > 0) & source_mask & target_mask
    if valid.sum() < MIN_OVERLAP * moving.size * scale**2:
        return overlap, 0.0
    source, target = source[valid], target[valid]
    return overlap, float(source @ target / np.sqrt((source @ source) * (target @ target) + 1e-9))
