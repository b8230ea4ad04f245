"""Read a dataset: `images/` and `annotations/{train,val,test}.json` in COCO format."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mmdefect.data.schema import FORMAT_VERSION, AnnotationFile, DatasetInfo
from mmdefect.utils.errors import InputError, require_readable_format
from mmdefect.utils.memory import gc_disabled
from mmdefect.utils.messages import describe_error, format_command, format_list

logger = logging.getLogger(__name__)

SPLITS = ('train', 'val', 'test')
NEU_DET_ROOT = 'data/neu-det'


@dataclass(frozen=True)
class StoredImage:
    id: Any  # an integer, or a string in some other tools' files
    file_name: str
    size: tuple[int, int]  # EXIF-oriented width and height
    boxes: np.ndarray  # (N, 4) xyxy
    labels: np.ndarray  # (N,) indices into the split's `classes`
    content_hash: str | None = None  # None unless the import stored it
    source_path: str | None = None


@dataclass(frozen=True)
class StoredSplit:
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]  # the file's id for each class
    images: list[StoredImage]
    white_level: int | None
    split_hash: str | None
    ignored_classes: tuple[str, ...] = ()  # in the file but not in `classes`
    info: DatasetInfo = field(default_factory=DatasetInfo)
    excluded_count: int = 0  # of the file's images, those that a model was trained on

    def format_exclusions(self) -> str:
        """Return a clause for a title, or '' if nothing is excluded."""
        parts = [f'the boxes of {format_list(self.ignored_classes)}'] * bool(self.ignored_classes)
        parts += [f'{self.excluded_count:,} seen in training'] * bool(self.excluded_count)
        return f', excluding {" and ".join(reversed(parts))}' if parts else ''


def get_annotation_path(root: Path, split: str) -> Path:
    return root / 'annotations' / f'{split}.json'


def read_split(
    path: Path, classes: Sequence[str] | None = None, ignore_unknown_classes: bool = False
) -> StoredSplit:
    """Read one annotation file, with labels in the order of `classes`, or else in file order.

    Args:
        ignore_unknown_classes: Drop the boxes of classes not in `classes`, instead of raising.
    """
    if not path.is_file():
        raise InputError(_format_missing_data_error(path))
    try:
        with gc_disabled():
            document = json.loads(path.read_bytes())
            version = (document.get('info') or {}).get('mmdefect_format', FORMAT_VERSION)
            require_readable_format(path, version, FORMAT_VERSION)
            split = _build_split(AnnotationFile.model_validate(document), classes)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f'{path}: not a valid COCO file ({describe_error(error)}). '
            'Import the data again with `mmdefect data import`.'
        ) from error
    if split.ignored_classes:
        mismatch = (
            f'{path} has classes that the model lacks: {format_list(split.ignored_classes, 20)}.'
        )
        if not (ignore_unknown_classes and any(len(image.boxes) for image in split.images)):
            raise InputError(f'{mismatch} The model has {format_list(split.classes, 20)}.')
        logger.warning('%s Their boxes are excluded from the scores.', mismatch)
    return split


def select_scored_split(root: Path | None, split: str | None) -> str:
    """Return `split`. By default it is test, or val if the dataset has no test image."""
    if split not in (None, 'test', 'val'):
        raise InputError(f"`split` must be 'test' or 'val', got {split!r}.")
    path = get_annotation_path(root, 'test') if root else None
    if split or not (path and path.is_file()) or read_split(path).images:
        return split or 'test'
    logger.warning(
        f'{root} has no test images, so its validation split is scored. That split selects the '
        'best epoch and the thresholds, so its scores are optimistic.'
    )
    return 'val'


def read_labelled_split(
    path: Path, classes: Sequence[str] | None = None, ignore_unknown_classes: bool = False
) -> StoredSplit:
    """Read a split for training or evaluation, which requires at least one box."""
    split = read_split(path, classes, ignore_unknown_classes)
    if not any(len(image.boxes) for image in split.images):
        is_test = path.stem == 'test'
        hint = "Score the validation split with `split='val'`, or import" if is_test else 'Import'
        raise InputError(
            f'{path} has no boxes. {hint} labelled images with a new split: '
            'mmdefect data import SOURCE --out DIR --split 8:1:1'
        )
    return split


def _format_missing_data_error(path: Path) -> str:
    root = path.parent.parent
    if root == Path(NEU_DET_ROOT):
        return f'NEU-DET is not in {root}. Get it with: mmdefect data download neu-det'
    if root.is_file():
        return f'{root} is a file. `data` takes the directory that `mmdefect data import` wrote.'
    if root.is_dir() and not path.parent.is_dir():
        command = format_command('mmdefect', 'data', 'import', root, '--out', f'{root}-dataset')
        return f'{root} is not an imported dataset. Create one with: {command}'
    command = format_command('mmdefect', 'data', 'import', 'SOURCE', '--out', root)
    return f'{path} does not exist. Set `data` to a dataset, or create one with: {command}'


def _build_split(coco: AnnotationFile, classes: Sequence[str] | None) -> StoredSplit:
    ids = {category['name']: category['id'] for category in coco.categories}
    if len(set(ids.values())) != len(coco.categories):
        raise ValueError('a category name or id is listed twice')
    classes = tuple(classes or ids)
    ignored = tuple(name for name in ids if name not in classes)
    for name in classes:  # a model may have more classes than the dataset
        ids.setdefault(name, max(ids.values(), default=0) + 1)
    label_by_id = {ids[name]: label for label, name in enumerate((*classes, *ignored))}
    rows: dict[int | str, list] = {image['id']: [] for image in coco.images}
    if len(rows) != len(coco.images):
        raise ValueError('an image id is listed twice')
    for box in coco.annotations:
        x, y, width, height = box['bbox']
        if box.get('iscrowd') or not (width > 0 and height > 0):
            raise ValueError(f'annotation {box.get("id")} is a crowd region or has no area')
        if (label := label_by_id[box['category_id']]) < len(classes):
            rows[box['image_id']].append((x, y, x + width, y + height, label))
    images = []
    for image in coco.images:
        table = np.array(rows[image['id']], np.float64).reshape(-1, 5)
        boxes, labels = table[:, :4], table[:, 4].astype(int)
        size = image['width'], image['height']
        origin = image.get('content_hash'), image.get('source_path')
        images.append(StoredImage(image['id'], image['file_name'], size, boxes, labels, *origin))
    category_ids, info = tuple(ids[name] for name in classes), coco.info
    return StoredSplit(
        classes, category_ids, images, info.white_level, info.split_hash, ignored, info
    )
