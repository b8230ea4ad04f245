"""Divide a whole dataset into class-balanced folds that keep near-duplicates together."""

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mmdefect.data.schema import DatasetInfo
from mmdefect.data.store import SPLITS, StoredSplit, get_annotation_path, read_split
from mmdefect.structures.boxes import to_xywh
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import write_json
from mmdefect.utils.messages import describe_error

MAX_GROUP_RATIO = 1.5  # of the largest group's size to the mean fold size
WEIGHT_SCALE = 2**20  # integer weights make the assignment equal on every machine
ORIGIN_PREFIX = 'cross-validation fold'
MONITORING_STEP = 10  # a fold's `val` split is every tenth of its training images


@dataclass(frozen=True)
class Fold:
    index: int  # zero-based
    count: int
    train: StoredSplit
    test: StoredSplit  # the scored images
    groups: np.ndarray  # for each scored image, its group's index within this fold

    @property
    def digest(self) -> str:
        """The SHA-256 of the scored images' ids, which are their positions in the dataset."""
        return hashlib.sha256(json.dumps([x.id for x in self.test.images]).encode()).hexdigest()


def make_folds(root: Path, fold_count: int) -> list[Fold]:
    """Pool the splits of the dataset in `root`, and divide its groups among `fold_count` folds."""
    first = read_split(get_annotation_path(root, 'train'))
    splits = [first, *(read_split(get_annotation_path(root, x), first.classes) for x in SPLITS[1:])]
    by_name = {image.file_name: image for split in splits for image in split.images}
    images = [replace(image, id=index) for index, image in enumerate(by_name.values(), 1)]
    groups = read_groups(root, {image.file_name: image.id - 1 for image in images})
    largest = max(groups, key=len, default=[])
    if len(largest) > MAX_GROUP_RATIO * len(images) / fold_count:
        raise InputError(
            f'{len(largest)} of the {len(images)} images of {root} are in one group with '
            f'{images[largest[0]].file_name}, which is too many for one of {fold_count} `folds`. '
            'Use fewer folds, or add independent images.'
        )
    class_count = len(first.classes)
    counts = np.zeros((len(groups), class_count + 2), np.int64)  # boxes, defect-free, images
    for row, group in zip(counts, groups, strict=True):
        for index in group:
            np.add.at(row, images[index].labels.tolist() or [class_count], 1)
        row[-1] = len(group)
    group_by_image = np.zeros(len(images), int)
    for group_index, group in enumerate(groups):
        group_by_image[group] = group_index
    fold_by_image = assign_groups(counts, fold_count)[group_by_image]
    folds = []
    for index in range(fold_count):
        is_scored = fold_by_image == index
        train, test = (
            replace(first, images=[images[x] for x in np.flatnonzero(mask)], split_hash=None)
            for mask in (~is_scored, is_scored)
        )
        if not any(len(image.boxes) for image in test.images):
            raise InputError(
                f'{root} has too few independent images with boxes for {fold_count} `folds`.'
            )
        _, local_groups = np.unique(group_by_image[is_scored], return_inverse=True)
        folds.append(Fold(index, fold_count, train, test, local_groups))
    return folds


def pool_folds(folds: Sequence[Fold]) -> StoredSplit:
    return replace(folds[0].test, images=[image for fold in folds for image in fold.test.images])


def read_groups(root: Path, indices: Mapping[str, int]) -> list[list[int]]:
    """Partition the image `indices` by the groups of the import, in a fixed pseudorandom order."""
    path = root / 'audit.json'
    try:
        stored = json.loads(path.read_bytes())['related_groups']
        group_by_name = {name: index for index, names in enumerate(stored) for name in names}
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f'`folds` needs the groups of overlapping images in {path} ({describe_error(error)}). '
            'Import the data again with `mmdefect data import`.'
        ) from error
    groups: dict[int | str, list[int]] = {}
    for name, index in indices.items():
        groups.setdefault(group_by_name.get(name, name), []).append(index)
    return sorted(groups.values(), key=lambda x: hashlib.sha256(str(x[0]).encode()).digest())


def assign_groups(counts: np.ndarray, fold_count: int) -> np.ndarray:
    """Give each row of `counts`, largest first, to the fold that has the least of its columns."""
    fractions = counts * WEIGHT_SCALE // np.maximum(counts.sum(0), 1)
    totals = np.zeros((fold_count, counts.shape[1]), np.int64)
    assignment = np.zeros(len(counts), int)
    for index in np.argsort(-counts[:, -1], kind='stable'):
        assignment[index] = (totals @ fractions[index]).argmin()
        totals[assignment[index]] += fractions[index]
    return assignment


def write_folds(folds: Sequence[Fold], root: Path, directory: Path) -> list[Path]:
    """Write the datasets `directory`/fold1 and so on. Only earlier folds may be replaced."""
    paths = [directory / f'fold{fold.index + 1}' for fold in folds]
    for path in paths:
        annotations = get_annotation_path(path, 'train')
        if annotations.exists() and ORIGIN_PREFIX.encode() not in annotations.read_bytes():
            raise InputError(f'{path} holds another dataset. Choose another directory.')
    for fold, path in zip(folds, paths, strict=True):
        write_fold(fold, root, path)
    return paths


def write_fold(fold: Fold, root: Path, directory: Path) -> None:
    """Write `fold` as a dataset whose `test` split is the scored fold, and link its images.

    Its `val` split repeats training images, so that no tool can choose an epoch on scored ones.
    """
    (directory / 'annotations').mkdir(parents=True, exist_ok=True)
    link, source = directory / 'images', (root / 'images').resolve()
    if link.is_symlink() and link.resolve() != source:
        link.unlink()
    if not link.is_symlink():
        try:
            link.symlink_to(source, target_is_directory=True)
        except OSError:  # on Windows, a link needs a privilege
            shutil.copytree(source, link, dirs_exist_ok=True)
    info = DatasetInfo(
        split_origin=f'{ORIGIN_PREFIX} {fold.index + 1} of {fold.count}',
        split_hash=fold.digest,
        white_level=fold.train.white_level,
    )
    parts = fold.train.images, fold.train.images[::MONITORING_STEP], fold.test.images
    for name, images in zip(SPLITS, parts, strict=True):
        document = _to_coco(replace(fold.train, images=images)) | dict(info=info.model_dump())
        write_json(get_annotation_path(directory, name), document)


def _to_coco(split: StoredSplit) -> dict[str, Sequence | dict]:
    boxes = [
        dict(image_id=x.id, category_id=split.category_ids[label], bbox=box, area=box[2] * box[3])
        for x in split.images
        for box, label in zip(to_xywh(x.boxes).tolist(), x.labels.tolist(), strict=True)
    ]
    categories = zip(split.category_ids, split.classes, strict=True)
    return dict(
        categories=[dict(id=category_id, name=name) for category_id, name in categories],
        images=[
            dict(id=x.id, file_name=x.file_name, width=x.size[0], height=x.size[1])
            | (dict(content_hash=x.content_hash) if x.content_hash else {})
            for x in split.images
        ],
        annotations=[dict(box, id=index, iscrowd=0) for index, box in enumerate(boxes, 1)],
    )
