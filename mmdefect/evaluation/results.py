"""Detections in COCO's results format."""

import json
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from mmdefect.data.store import StoredSplit
from mmdefect.structures.boxes import to_xywh
from mmdefect.structures.detections import Detections
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import describe_error, format_list

MAX_OUTSIDE_FRACTION = (
    0.5  # of all boxes; more than this outside their images implies another scale
)


def to_results(
    image_id: int, boxes: np.ndarray, scores: np.ndarray, category_ids: np.ndarray
) -> list[dict]:
    """Convert one image's detections to COCO results."""
    rows = zip(to_xywh(boxes).tolist(), scores.tolist(), category_ids.tolist(), strict=True)
    return [
        dict(image_id=image_id, category_id=category, bbox=box, score=score)
        for box, score, category in rows
    ]


def to_split_results(split: StoredSplit, detections: Iterable[Detections]) -> list[dict]:
    """Convert the detections of each of the split's images, in order, to COCO results."""
    ids = np.array(split.category_ids)
    return [
        result
        for image, x in zip(split.images, detections, strict=True)
        for result in to_results(image.id, x.boxes, x.scores, ids[x.labels])
    ]


def group_by_image(split: StoredSplit, results: Iterable[dict]) -> list[Detections]:
    """Group COCO results by image, in the split's order, sorted by descending score."""
    label_by_id = {category: label for label, category in enumerate(split.category_ids)}
    rows: dict[int, list] = {image.id: [] for image in split.images}
    for result in results:
        x, y, width, height = result['bbox']
        label = label_by_id[result['category_id']]
        rows[result['image_id']].append((x, y, x + width, y + height, result['score'], label))
    tables = (np.array(x, np.float64).reshape(-1, 6) for x in rows.values())
    return [Detections(x[:, :4], x[:, 4], x[:, 5].astype(np.intp)).sort_by_score() for x in tables]


def add_names(split: StoredSplit, results: Iterable[dict]) -> list[dict]:
    """Add the file and class names, which unlike ids mean the same in every import."""
    file_names = {image.id: image.file_name for image in split.images}
    classes = dict(zip(split.category_ids, split.classes, strict=True))
    return [
        dict(x, file_name=file_names[x['image_id']], category_name=classes[x['category_id']])
        for x in results
    ]


def _resolve_image_keys(path: Path, split: StoredSplit, keys: Collection) -> dict:
    """Map each key to an image id. Some tools write a numeric stem as an integer id."""
    by_name, by_stem, by_number = {}, {}, {}
    for image in split.images:
        stem = Path(image.file_name).stem
        by_name[image.file_name] = by_stem[stem] = image.id
        if stem.isdecimal():
            by_number[int(stem)] = image.id
    by_id = {image.id: image.id for image in split.images}
    readings = [table | by_stem | by_name for table in (by_id, by_number)]
    complete = [{key: x[key] for key in keys} for x in readings if x.keys() >= set(keys)]
    if not complete:
        unknown = [key for key in keys if key not in readings[0]]
        raise InputError(f'{path} has images that this split lacks: {format_list(unknown)}.')
    if complete[0] != complete[-1]:
        raise InputError(
            f"{path}: each image_id could be the dataset's id or the number in a file name, and "
            'these differ. Give each detection a file_name, or its stem as a string in image_id.'
        )
    return complete[0]


def read_results(path: Path, split: StoredSplit) -> list[dict]:
    """Read any tool's results. Images may be given by id, file name or stem."""
    category_ids = dict(zip(split.classes, split.category_ids, strict=True))
    try:
        entries = json.loads(path.read_bytes())
        if not isinstance(entries, list):
            raise TypeError('expected a list of detections')
        # `test` also writes the detections of classes that the dataset lacks, which no AP counts.
        if any(entry.get('category_name') in category_ids for entry in entries):
            entries = [x for x in entries if x.get('category_name') in (None, *category_ids)]
        keys = [entry.get('file_name', entry.get('image_id')) for entry in entries]
        image_ids = _resolve_image_keys(path, split, dict.fromkeys(keys))
        results = [
            dict(
                image_id=image_ids[key],
                category_id=category_ids.get(entry.get('category_name'), entry['category_id']),
                bbox=[float(value) for value in entry['bbox']],
                score=float(entry['score']),
            )
            for key, entry in zip(keys, entries, strict=True)
        ]
        if unknown_ids := {result['category_id'] for result in results} - set(split.category_ids):
            expected = [
                f'{n} {name}' for n, name in zip(split.category_ids, split.classes, strict=True)
            ]
            raise InputError(
                f'{path} has the category ids {format_list(unknown_ids)}, but the dataset has '
                f'{format_list(expected, 20)}. Renumber them to match.'
            )
        _require_pixel_coordinates(path, split, group_by_image(split, results))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        hint = ' `mmdefect predict --coco ANNOTATIONS` writes them.' * (path.suffix == '.jsonl')
        raise InputError(
            f'Cannot read {path} as COCO results ({describe_error(error)}).{hint}'
        ) from error
    return results


def _require_pixel_coordinates(
    path: Path, split: StoredSplit, detections: list[Detections]
) -> None:
    """Reject boxes in another unit, which would silently score zero."""
    combined = Detections.concatenate(detections)
    if not (
        np.isfinite(combined.boxes).all()
        and ((combined.scores >= 0) & (combined.scores <= 1)).all()
    ):
        raise InputError(f'{path}: boxes must be finite, and scores from 0 to 1.')
    outside_count = sum(
        (x.boxes[:, 2:] > 1.1 * np.array(image.size)).any(1).sum()
        for image, x in zip(split.images, detections, strict=True)
    )
    if len(combined.scores) and (
        combined.boxes.max() <= 2 or outside_count > MAX_OUTSIDE_FRACTION * len(combined.scores)
    ):
        raise InputError(f'{path}: boxes must be x, y, width and height in pixels of the images.')
