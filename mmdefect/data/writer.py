"""Write a dataset's images and annotation files."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mmdefect.data.content_hashes import HASH_LENGTH
from mmdefect.data.records import Sample
from mmdefect.data.schema import AnnotationFile, CocoAnnotation, CocoImage, DatasetInfo
from mmdefect.data.store import SPLITS, get_annotation_path, read_split
from mmdefect.io.directories import normalize_name
from mmdefect.io.images import decode_image, write_image
from mmdefect.io.sensor import demosaic_pixels
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import write_file, write_json
from mmdefect.utils.parallel import map_in_threads

DATASET_ENTRIES = ('audit.json', 'annotations', 'audit.html', 'images')
MAX_ID_DIGITS = 9


def assign_file_names(samples: Sequence[Sample]) -> None:
    """Keep each image's name; prefix its directories on a case-insensitive name collision."""
    used_names = {normalize_name(x.file_name) for x in samples if x.file_name}  # of `base`
    samples = [sample for sample in samples if not sample.file_name]
    paths = [Path(x.source_path).with_suffix('.png' if x.bayer else x.path.suffix) for x in samples]
    name_counts = Counter([*used_names, *(normalize_name(path.name) for path in paths)])
    used_names |= {name for name, count in name_counts.items() if count == 1}
    for sample, path in zip(samples, paths, strict=True):
        name = path.name
        if name_counts[normalize_name(name)] > 1:
            name = '_'.join(path.parts)
            while normalize_name(name) in used_names:
                name = f'_{name}'
            used_names.add(normalize_name(name))
        sample.file_name = name


def _assign_image_ids(samples: Sequence[Sample]) -> list[int | str]:
    """Keep the ids of an earlier version, which other tools' predictions refer to.

    A new image named by a number gets that number, which some tools write as its id.
    """
    stems = (Path(sample.file_name).stem for sample in samples)
    numbers = [int(x) if x.isdecimal() and len(x) <= MAX_ID_DIGITS else None for x in stems]
    ids: dict[int, int | str] = {}
    used_ids: set[int | str] = set()
    for candidates in ([sample.image_id for sample in samples], numbers):
        for index, image_id in enumerate(candidates):
            if image_id is not None and index not in ids and image_id not in used_ids:
                used_ids.add(ids.setdefault(index, image_id))
    unused_ids = itertools.count(max((x for x in used_ids if isinstance(x, int)), default=0) + 1)
    return [ids[index] if index in ids else next(unused_ids) for index in range(len(samples))]


def copy_foreign_files(dataset: Path, staging: Path) -> None:
    """Copy the files that the user added inside `dataset` to its replacement in `staging`."""
    owned = {get_annotation_path(dataset, split) for split in SPLITS}
    for path in list(owned):
        with contextlib.suppress(InputError):  # if it is damaged, its images are kept
            owned.update(dataset / 'images' / x.file_name for x in read_split(path).images)
    for name in ('images', 'annotations'):
        for directory, _, file_names in (dataset / name).walk():
            for path in sorted({directory / x for x in file_names} - owned):
                target = staging / path.relative_to(dataset)
                while target.exists():
                    target = target.with_name(f'{target.name}.kept')
                target.parent.mkdir(parents=True, exist_ok=True)
                path.copy(target, follow_symlinks=False, preserve_metadata=True)


def write_dataset(
    directory: Path, samples: Sequence[Sample], classes: Sequence[str], info: DatasetInfo
) -> None:
    """Copy the images byte for byte unless they are demosaiced, and write a COCO file per split."""
    (directory / 'images').mkdir()
    (directory / 'annotations').mkdir()

    def copy_image(sample: Sample) -> None:
        path = directory / 'images' / sample.file_name
        if sample.bayer:
            write_image(path, demosaic_pixels(decode_image(sample.path).pixels, sample.bayer, path))
        else:
            write_file(path, sample.path.read_bytes())

    list(map_in_threads(copy_image, samples, 'Copying images'))
    ids = {name: category_id for category_id, name in enumerate(classes, 1)}
    for split in SPLITS:
        members = sorted((s for s in samples if s.split == split), key=lambda s: s.file_name)
        images: list[CocoImage] = []
        annotations: list[CocoAnnotation] = []
        for image_id, sample in zip(_assign_image_ids(members), members, strict=True):
            images.append(
                dict(
                    id=image_id,
                    file_name=sample.file_name,
                    width=sample.size[0],
                    height=sample.size[1],
                    content_hash=sample.digest[:HASH_LENGTH],
                )
            )
            if sample.source_path not in ('', sample.file_name):
                images[-1]['source_path'] = sample.source_path
            for box in sample.boxes:
                x1, y1, x2, y2 = box.xyxy
                wh = round(x2 - x1, 3), round(y2 - y1, 3)
                annotations.append(
                    dict(
                        id=len(annotations) + 1,
                        image_id=image_id,
                        category_id=ids[box.name],
                        bbox=(x1, y1, *wh),
                        area=wh[0] * wh[1],
                        iscrowd=0,
                    )
                )
        document = AnnotationFile(
            info=info,
            categories=[dict(id=category_id, name=name) for name, category_id in ids.items()],
            images=images,
            annotations=annotations,
        )
        write_json(get_annotation_path(directory, split), document.model_dump())
