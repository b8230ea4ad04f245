"""Assemble heat maps at an image's scale, and draw them."""

import cv2
import numpy as np

from mmdefect.io.images import to_bgr

OPACITY = 0.5


def paste_heat_map(canvas: np.ndarray, heat_map: np.ndarray, box: np.ndarray) -> None:
    """Stretch `heat_map` over the xyxy `box`, which may exceed `canvas`, and keep the maximum."""
    x1, y1, x2, y2 = box.round().clip(0, canvas.shape[::-1] * 2).astype(int).tolist()
    if x2 > x1 and y2 > y1:
        scale = (box[2:] - box[:2]) / heat_map.shape[::-1]
        matrix = np.column_stack([np.diag(scale), box[:2] - (x1, y1) + (scale - 1) / 2])
        size, region = (x2 - x1, y2 - y1), canvas[y1:y2, x1:x2]
        patch = cv2.warpAffine(heat_map, matrix, size, borderMode=cv2.BORDER_REPLICATE)
        np.maximum(region, patch, out=region)


def normalize_range(heat_map: np.ndarray) -> np.ndarray:
    """Scale to 0..1; a constant map becomes 0."""
    return (heat_map - heat_map.min()) / (np.ptp(heat_map) or 1)


def overlay_heat_map(image: np.ndarray, heat_map: np.ndarray) -> np.ndarray:
    """Blend an image with a map of its size, from blue at 0 to red at 1."""
    colours = cv2.applyColorMap((heat_map * 255).round().astype(np.uint8), cv2.COLORMAP_JET)
    return cv2.addWeighted(to_bgr(image), 1 - OPACITY, colours, OPACITY, 0)


def highlight_heat_map(image: np.ndarray, heat_map: np.ndarray) -> np.ndarray:
    """Like `overlay_heat_map`, but transparent at 0, so that good surface keeps its colour."""
    weights = np.sqrt(heat_map, dtype=np.float32)
    return cv2.blendLinear(overlay_heat_map(image, heat_map), to_bgr(image), weights, 1 - weights)
