"""Compare the class `anomaly` with the labels of a dataset, which name other classes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmdefect.data.store import StoredSplit, read_labelled_split, read_split
from mmdefect.evaluation.matching import MatchTable


def read_anomaly_split(path: Path, classes: Sequence[str]) -> StoredSplit:
    """Read a split in which every class that is not in `classes` counts as their last."""
    unknown = [name for name in read_split(path).classes if name not in classes]
    split, count = read_labelled_split(path, (*classes, *unknown)), len(classes)
    images = [replace(image, labels=image.labels.clip(max=count - 1)) for image in split.images]
    return replace(
        split, classes=tuple(classes), category_ids=split.category_ids[:count], images=images
    )


def match_on_overlap(table: MatchTable, label: int) -> MatchTable:
    """Let detections of `label` match any box that they overlap, at every IoU threshold.

    An anomaly's box is a contour of a coarse map, so its IoU with a thin crack is always low.
    """
    ends = np.cumsum([len(ious) for ious in table.ious])
    masks = np.split(table.detections.labels == label, ends[:-1])
    ious = [
        np.where(mask[:, None] & (values > 0), 1 + values, values)
        for mask, values in zip(masks, table.ious, strict=True)
    ]
    return replace(table, ious=ious)
