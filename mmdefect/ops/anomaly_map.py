"""Convert a map of patch distances to scored boxes."""

import math
from dataclasses import dataclass
from typing import Annotated

import cv2
import numpy as np
from annotated_types import Gt

from mmdefect.ops.letterbox import Size
from mmdefect.ops.merging import MERGE_SCORE
from mmdefect.ops.nms import PositiveInt
from mmdefect.structures.detections import EMPTY, Detections
from mmdefect.utils.errors import RunError

ANOMALY_CLASS = 'anomaly'
ANOMALY_THRESHOLD = 0.5
PATCH_SIZE = 16  # input pixels per cell of a distance map
SMOOTHING_KERNEL = np.array([1, 4, 6, 4, 1], np.float32) / 16
MAX_SIZE_DEVIATION = 1.5  # from the range of the good images' sizes, for an image to be stretched
MAX_BOXES = 30  # per model input
UPSAMPLING = 4
# A box's contour is at this fraction of the distance from the map's median to the peak.
CONTOUR_FRACTION = 0.6

PositiveFloat = Annotated[float, Gt(0)]


def smooth_distances(distances: np.ndarray) -> np.ndarray:
    """Average neighbouring patches: a defect raises several distances, and noise raises one."""
    return cv2.sepFilter2D(
        distances, -1, SMOOTHING_KERNEL, SMOOTHING_KERNEL, borderType=cv2.BORDER_CONSTANT
    )


@dataclass(frozen=True)
class AnomalyConfig:
    """Interprets a network's `distances` output. The field names are keys of the manifest.

    Args:
        median_distance: The median of the good images' peak distances, which scores 0.05.
        threshold_distance: The distance that scores 0.5.
        size_range: The smallest and the largest width and height of the good images, if each was
            stretched to the input size.
        has_outline: The good images have a common vertical profile, so they are not one strip.
    """

    median_distance: PositiveFloat
    threshold_distance: PositiveFloat
    size_range: tuple[tuple[PositiveInt, PositiveInt], tuple[PositiveInt, PositiveInt]] | None
    has_outline: bool

    def __post_init__(self) -> None:
        if not self.median_distance < self.threshold_distance < math.inf:
            raise ValueError('threshold_distance must be finite and exceed median_distance')

    def is_stretched(self, size: Size) -> bool:
        return self.size_range is not None and all(
            low / MAX_SIZE_DEVIATION <= side <= high * MAX_SIZE_DEVIATION
            for side, low, high in zip(size, *self.size_range, strict=True)
        )

    def compute_scores(self, distances: np.ndarray) -> np.ndarray:
        """Map smoothed distances to 0..1 with a logistic function of their logarithm."""
        exponent = math.log(1 / MERGE_SCORE - 1) / math.log(
            self.threshold_distance / self.median_distance
        )
        logits = exponent * np.log(np.maximum(distances, 1e-9) / self.threshold_distance)
        return 1 / (1 + np.exp(-logits.clip(-80, 80)))

    def find_boxes(
        self, distances: np.ndarray, label: int, min_score: float, known_boxes: np.ndarray
    ) -> Detections:
        """Return a box in input pixels for each peak that is not at one of `known_boxes`."""
        if math.isnan(distances.max()):  # NaN passes no threshold, like defect-free steel
            raise RunError("The network's output is not a number")
        smoothed = smooth_distances(distances)
        scores = self.compute_scores(smoothed)
        if scores.max() < min_score:
            return EMPTY
        background = min(float(np.median(smoothed)), self.median_distance)
        is_peak = smoothed == cv2.dilate(smoothed, np.ones((3, 3), np.uint8))
        rows, columns = np.nonzero(is_peak & (scores >= min_score))
        fine = cv2.resize(smoothed, None, fx=UPSAMPLING, fy=UPSAMPLING)
        pixel_size = PATCH_SIZE // UPSAMPLING
        is_known = np.zeros(fine.shape, bool)
        owners = np.zeros(fine.shape, np.uint8)  # each pixel's index into `boxes`, plus 1
        # A defect also raises the distances of the patches beside it.
        expanded = (known_boxes + np.repeat([-PATCH_SIZE, PATCH_SIZE], 2)) / pixel_size
        for left, top, right, bottom in expanded.clip(0).round().astype(int).tolist():
            is_known[top:bottom, left:right] = True
        boxes: list[np.ndarray] = []
        box_scores: list[float] = []
        for index in np.argsort(-smoothed[rows, columns], kind='stable'):
            row, column = rows[index], columns[index]
            y, x = (int(value) * UPSAMPLING + UPSAMPLING // 2 for value in (row, column))
            if is_known[y, x] or owners[y, x]:
                continue
            contour = min(background + CONTOUR_FRACTION * (fine[y, x] - background), fine[y, x])
            region = _flood_region((fine >= contour) & ~is_known, x, y)
            if owner := owners[region].max():  # a weaker part of a defect that has a box
                if scores[row, column] < ANOMALY_THRESHOLD:
                    continue
                region &= fine >= min(self.threshold_distance, fine[y, x])
            elif len(boxes) < MAX_BOXES:
                boxes.append(EMPTY.boxes)
                box_scores.append(scores[row, column])
                owner = len(boxes)
            else:
                break
            owners[region & (owners == 0)] = owner
            left, top, width, height = cv2.boundingRect((owners == owner).view(np.uint8))
            boxes[owner - 1] = np.array([left, top, left + width, top + height])
        xyxy = np.array(boxes, np.float32).reshape(-1, 4) * pixel_size
        return Detections(xyxy, np.array(box_scores, np.float32), np.full(len(boxes), label))


def _flood_region(mask: np.ndarray, x: int, y: int) -> np.ndarray:
    """Return the connected component of the boolean `mask` that contains (`x`, `y`)."""
    components = cv2.connectedComponents(mask.view(np.uint8))[1]
    return components == components[y, x]
