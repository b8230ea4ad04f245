"""Carry an earlier version of a dataset into an import: its splits, image ids and labels."""

import contextlib
import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mmdefect.data.content_hashes import HASH_LENGTH, read_content_hashes
from mmdefect.data.records import AuditFindings, Box, ImageAnnotations, Sample
from mmdefect.data.schema import DatasetInfo
from mmdefect.data.store import SPLITS, StoredImage, get_annotation_path, read_split
from mmdefect.io.images import IMAGE_SUFFIXES
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import format_count

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DatasetVersion:
    root: Path
    info: DatasetInfo
    classes: tuple[str, ...]
    images: dict[Path, tuple[str, StoredImage]]  # with each image's split

    @classmethod
    def read(cls, root: Path) -> DatasetVersion:
        paths = {name: get_annotation_path(root, name) for name in SPLITS}
        train = read_split(paths.pop('train'))
        splits = dict(train=train) | {k: read_split(x, train.classes) for k, x in paths.items()}
        images = {
            root / 'images' / image.file_name: (name, image)
            for name, split in splits.items()
            for image in split.images
        }
        return cls(root, train.info, train.classes, images)

    @property
    def ratios(self) -> tuple[float, ...]:
        """The image count of each split."""
        counts = Counter(split for split, _ in self.images.values())
        return tuple(counts[split] for split in SPLITS)

    def exclude_own_files(self, files: Iterable[Path]) -> list[Path]:
        own = {*self.images, *(get_annotation_path(self.root, split) for split in SPLITS)}
        own = {path.resolve() for path in own}
        return [path for path in files if path.resolve() not in own]

    def to_annotations(self) -> dict[Path, list[ImageAnnotations]]:
        annotated = {}
        for path, (split, image) in self.images.items():
            file = get_annotation_path(self.root, split)
            rows = zip(image.labels.tolist(), image.boxes.round(3).tolist(), strict=True)
            location = f'{file}, {image.file_name}'
            boxes = [Box(self.classes[label], tuple(xyxy), location) for label, xyxy in rows]
            annotated[path] = [ImageAnnotations(file, boxes, declared_classes=self.classes)]
        return annotated

    def match_samples(
        self, samples: Sequence[Sample], by_name: bool
    ) -> list[tuple[Sample, str, StoredImage]]:
        """Pair samples with stored images by content or else, with `by_name`, by file name."""
        names = {sample.file_name for sample in samples}
        entries = [x for x in self.images.values() if x[1].content_hash or x[1].file_name in names]
        hashes = read_content_hashes(self.root, [image for _, image in entries])
        stored: dict[tuple, tuple[str, StoredImage]] = {}
        for content_hash, entry in zip(hashes, entries, strict=True):
            stored.setdefault((content_hash, None), entry)
            stored[content_hash, entry[1].file_name] = stored[None, entry[1].file_name] = entry
        matches = []
        for sample in samples:
            content_hash, name = sample.digest[:HASH_LENGTH], sample.file_name
            keys = [(content_hash, name), (content_hash, None)] + [(None, name)] * by_name
            matches += [(sample, *stored[key]) for key in keys if key in stored][:1]
        return matches


def find_embedded_dataset(files: Sequence[Path]) -> DatasetVersion | None:
    """Return the one dataset among a source's files, if there are other images beside it."""
    roots = [path.parent for path in files if path.name == 'audit.json']
    if len(roots) != 1 or get_annotation_path(roots[0], 'train') not in files:
        return None
    dataset = DatasetVersion.read(roots[0])
    is_intact = set(files) >= dataset.images.keys()  # `ignore` may have excluded some
    others = dataset.exclude_own_files(files)
    return (
        dataset if is_intact and any(x.suffix.lower() in IMAGE_SUFFIXES for x in others) else None
    )


def restore_splits(samples: Sequence[Sample], directory: Path, origin: str) -> DatasetInfo | None:
    """Give samples the split and id that they had in an earlier import with this split `origin`.

    That import is the one in `directory`, or else the dataset beside it that shares the most
    images with `samples`, if they include over half of its own. Return its info.
    """
    earlier, matches = None, list[tuple[Sample, str, StoredImage]]()
    for root in _list_dataset_directories(directory):
        with contextlib.suppress(InputError, OSError):  # a damaged dataset has no split to keep
            if (dataset := DatasetVersion.read(root)).info.split_origin != origin:
                continue
            shared = dataset.match_samples(samples, by_name=root == directory)
            if root == directory:
                earlier, matches = dataset, shared
                break
            if len(shared) > max(len(matches), len(dataset.images) / 2):
                earlier, matches = dataset, shared
    for sample, split, image in matches:
        sample.split, sample.image_id = split, image.id
    if earlier and matches:
        logger.info(f'Kept the split of {format_count(len(matches), "image")} of {earlier.root}.')
    return earlier.info if earlier else None


def _list_dataset_directories(directory: Path) -> list[Path]:
    siblings = sorted(path.parent for path in directory.parent.glob('*/audit.json'))
    return list(dict.fromkeys([directory, *siblings]))


def apply_corrections(
    samples: Sequence[Sample],
    base: DatasetVersion,
    labelled_paths: Collection[Path],
    findings: AuditFindings,
) -> list[Sample]:
    """Give each image of `base` the labels of a new image with equal pixels, which is dropped.

    Args:
        labelled_paths: The new images that have a label file. The others correct nothing.
    """
    corrections = defaultdict(list)
    for sample in samples:
        if sample.path in labelled_paths:
            corrections[sample.digest].append(sample)
    old_samples = [sample for sample in samples if sample.path in base.images]
    for sample in old_samples:
        sample.split, image = base.images[sample.path]
        sample.file_name, sample.image_id = image.file_name, image.id
        sample.source_path = image.source_path or image.file_name
        candidates = corrections[sample.digest]
        candidates = [x for x in candidates if x.path.stem == sample.path.stem] or candidates
        if len({x.sorted_boxes for x in candidates}) > 1:
            raise InputError(
                f'{" and ".join(str(x.path) for x in candidates)} have equal pixels but different '
                f'labels, so they cannot correct {sample.path}. Exclude one with `ignore`.'
            )
        if candidates and candidates[0].sorted_boxes != sample.sorted_boxes:
            before, after = (format_count(len(x.boxes), 'box') for x in (sample, candidates[0]))
            findings.add('replaced_labels', f'{sample.file_name}: {before}, now {after}')
            sample.boxes = candidates[0].boxes
    digests = {sample.digest for sample in old_samples}
    return [x for x in samples if x.path in base.images or x.digest not in digests]
