"""Measure the size of defects at the network's input size."""

from collections.abc import Sequence

import numpy as np

from mmdefect.data.audit.schema import ClassSizes, SizeAudit
from mmdefect.data.box_conversion import stack_xyxy
from mmdefect.data.records import AuditFindings, Sample
from mmdefect.data.store import StoredSplit
from mmdefect.ops.tiling import TilingConfig
from mmdefect.structures.boxes import get_box_wh

INPUT_SIZES = (192, 224, 320, 640, 1024, 1280)
# Heuristics, in input pixels: one cell of the finest level, and the thinnest visible line.
MIN_LENGTH, MIN_THICKNESS = 8, 2
MAX_UNDERSIZED_FRACTION = 0.1
BIN_STARTS = (0, 4, 8, 16, 32, 64, 128, 256, 512)


def compute_min_scale(wh: np.ndarray) -> np.ndarray:
    """(N, 2) widths and heights -> the minimum scale at which each box can be learnt."""
    return np.maximum(MIN_LENGTH / wh.max(1), MIN_THICKNESS / wh.min(1))


def find_undersized_classes(split: StoredSplit, tiling: TilingConfig) -> dict[str, float]:
    """Return the fraction of undersized boxes for each class in which it exceeds the tolerance."""
    wh = np.concatenate([get_box_wh(x.boxes) * tiling.get_scale(x.size) for x in split.images])
    labels = np.concatenate([x.labels for x in split.images])
    is_small = compute_min_scale(wh) > 1
    fractions = {split.classes[x]: float(is_small[labels == x].mean()) for x in np.unique(labels)}
    return {name: x for name, x in fractions.items() if x > MAX_UNDERSIZED_FRACTION}


def audit_sizes(
    samples: Sequence[Sample], classes: Sequence[str], img_size: int, findings: AuditFindings
) -> SizeAudit:
    """Return box sizes per class, and the undersized fraction at each input size."""
    wh = get_box_wh(stack_xyxy([box for sample in samples for box in sample.boxes]))  # (N, 2)
    names = np.array([box.name for sample in samples for box in sample.boxes])
    image_sizes = np.array([max(sample.size) for sample in samples for _ in sample.boxes])
    min_scales = compute_min_scale(wh)
    input_sizes = sorted({*INPUT_SIZES, img_size})

    by_class: dict[str, ClassSizes] = {}
    for name in filter(set(names).__contains__, classes):
        class_wh, max_sides, scales = (x[names == name] for x in (wh, image_sizes, min_scales))
        fractions = {size: float((size / max_sides < scales).mean()) for size in input_sizes}
        by_class[name] = ClassSizes(
            median_width=float(np.median(class_wh[:, 0])),
            median_height=float(np.median(class_wh[:, 1])),
            histogram=np.histogram(np.sqrt(class_wh.prod(1)), (*BIN_STARTS, np.inf))[0].tolist(),
            too_small=fractions,
        )
        if (fraction := fractions[img_size]) > MAX_UNDERSIZED_FRACTION:
            findings.add('too_small', f'{name}: {fraction:.0%} of boxes at {img_size} px')

    sufficient_sizes = [
        size
        for size in input_sizes
        if all(entry.too_small[size] <= MAX_UNDERSIZED_FRACTION for entry in by_class.values())
    ]
    if not by_class:
        advice = 'There are no boxes, so nothing can be trained on this dataset.'
    elif sufficient_sizes:
        advice = (
            f'At --img-size {sufficient_sizes[0]} and above, nine in ten defects of every class '
            'are large enough to learn.'
        )
    else:
        scale = max(
            np.quantile(min_scales[names == x], 1 - MAX_UNDERSIZED_FRACTION) for x in by_class
        )
        advice = (
            f'Even at {input_sizes[-1]} px many defects are too small to learn. '
            f'Train on tiles: --tile {max(round(img_size / scale), img_size // 4)} '
            f'--img-size {img_size}.'
        )
    return SizeAudit(
        img_size=img_size, bin_starts=list(BIN_STARTS), by_class=by_class, advice=advice
    )
