"""Convert the boxes of an image's label files to EXIF-oriented pixels, and merge them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mmdefect.data.records import AuditFindings, Box, ImageAnnotations
from mmdefect.io.images import ORIENTATIONS
from mmdefect.structures.boxes import clip_boxes, get_box_wh, pairwise_iou
from mmdefect.utils.errors import InputError

PIXEL_TOLERANCE = 1.5  # covers the formats' rounding, and 0- or 1-based coordinates
SAME_DEFECT_IOU = 0.5


def stack_xyxy(boxes: Sequence[Box]) -> np.ndarray:
    return np.array([box.xyxy for box in boxes], np.float64).reshape(-1, 4)


def _is_same_box(first: Box, second: Box) -> bool:
    pairs = zip(first.xyxy, second.xyxy, strict=True)
    return first.name == second.name and all(abs(a - b) <= PIXEL_TOLERANCE for a, b in pairs)


def merge_annotations(
    all_annotations: Sequence[ImageAnnotations],
    size: tuple[int, int],
    orientation: int,
    size_mismatch: str | None,
    findings: AuditFindings,
) -> list[Box]:
    """Return the boxes of all files, deduplicated and clipped to the EXIF-oriented `size`."""
    merged: list[Box] = []
    for annotations in all_annotations:
        xyxy = _convert_to_pixels(annotations, size, orientation, size_mismatch, findings)
        boxes = _clip_to_image(annotations.boxes, xyxy, size, findings)
        new = [box for box in boxes if not any(_is_same_box(box, old) for old in merged)]
        unconfirmed = [old for old in merged if not any(_is_same_box(box, old) for box in boxes)]
        conflicts = pairwise_iou(stack_xyxy(unconfirmed), stack_xyxy(new)) > SAME_DEFECT_IOU
        for old, conflicting in np.argwhere(conflicts)[:1]:
            first, second = unconfirmed[old], new[conflicting]
            raise InputError(
                f'{first.location} ("{first.name}") and {second.location} ("{second.name}") '
                'label the same defect differently. Exclude the outdated file with `ignore`, or '
                'resolve the names with `classes` or `rename`.'
            )
        if annotations is not all_annotations[0]:
            kind = 'merged_labels' if new or unconfirmed else 'repeated_labels'
            findings.add(kind, f'{all_annotations[0].file} and {annotations.file}')
        merged += new
    return merged


def _convert_to_pixels(
    annotations: ImageAnnotations,
    size: tuple[int, int],
    orientation: int,
    size_mismatch: str | None,
    findings: AuditFindings,
) -> np.ndarray:
    xyxy, declared = stack_xyxy(annotations.boxes), annotations.size
    is_verifiable = declared and ORIENTATIONS[orientation][0] and size[0] != size[1]
    if orientation != 1 and len(xyxy) and not is_verifiable:
        findings.add('unverified_orientation', annotations.file)
    if annotations.is_relative:
        return xyxy * (size * 2)
    if declared in (None, size):
        return xyxy
    assert declared is not None

    def fits_within(frame: tuple[int, int]) -> bool:
        return bool((xyxy[:, 2:] <= np.add(frame, PIXEL_TOLERANCE)).all())

    transpose, *mirrors = ORIENTATIONS[orientation]
    if transpose and declared == size[::-1] and fits_within(declared):
        # A transposed size shows that the labelling tool ignored the EXIF orientation.
        findings.add('turned_boxes', annotations.file)
        xyxy = xyxy[:, [1, 0, 3, 2]]
        for axis in np.flatnonzero(mirrors):
            xyxy[:, [axis, axis + 2]] = size[axis] - xyxy[:, [axis + 2, axis]]
        return xyxy
    sizes = f'states {declared[0]}x{declared[1]} for an image of {size[0]}x{size[1]}'
    if size_mismatch == 'rescale':
        findings.add('rescaled_boxes', f'{annotations.file} {sizes}')
        return xyxy * (size * 2) / (declared * 2)
    if size_mismatch is None and fits_within(declared) and not fits_within(size):
        raise InputError(
            f'{annotations.file} {sizes}, and its boxes fit only the former. If the images were '
            "resized after labelling, add `size_mismatch='rescale'`; else `size_mismatch='keep'`."
        )
    findings.add('wrong_size', f'{annotations.file} {sizes}')
    return xyxy


def _clip_to_image(
    boxes: Sequence[Box], xyxy: np.ndarray, size: tuple[int, int], findings: AuditFindings
) -> list[Box]:
    kept = []
    for box, original, wh in zip(boxes, xyxy, get_box_wh(xyxy), strict=True):
        if wh.max() < 1e-3:
            findings.add('empty_box', box.location)
            continue
        # A scratch marked with a horizontal or vertical line gets a thickness of one pixel.
        widened = original + np.concatenate([wh < 1e-3] * 2) * (-0.5, -0.5, 0.5, 0.5)
        clipped = clip_boxes(widened, *size).round(3)
        if (clipped[2:] <= clipped[:2]).any():
            findings.add('box_outside', box.location)
            continue
        if np.abs(clipped - original).max() > PIXEL_TOLERANCE:
            findings.add('box_clipped', box.location)
        kept.append(replace(box, xyxy=tuple(clipped.tolist())))
    return kept
