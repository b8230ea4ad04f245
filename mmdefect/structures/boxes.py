"""Geometry of (N, 4) boxes in xyxy format."""

import numpy as np


def get_box_wh(boxes: np.ndarray) -> np.ndarray:
    """Return the (N, 2) widths and heights."""
    return boxes[:, 2:] - boxes[:, :2]


def to_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2], get_box_wh(boxes)], 1)


def clip_boxes(boxes: np.ndarray, width: float, height: float) -> np.ndarray:
    return np.minimum(np.maximum(boxes, 0), np.array([width, height] * 2, boxes.dtype))


def intersection_area(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection area of (..., 4) boxes, with broadcasting."""
    width = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union of (..., 4) boxes, with broadcasting."""
    intersection = intersection_area(first, second)
    a, b = ((x[..., 2] - x[..., 0]) * (x[..., 3] - x[..., 1]) for x in (first, second))
    return intersection / np.maximum(a + b - intersection, 1e-9)


def pairwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection over union."""
    return iou(first[:, None], np.asfortranarray(second))  # makes each coordinate contiguous
