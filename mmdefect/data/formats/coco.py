"""COCO JSON."""

from pathlib import Path

import numpy as np
from pycocotools import mask

from mmdefect.data.records import (
    AuditFindings,
    Box,
    ImageAnnotations,
    parse_number,
    parse_size,
    rotate_box,
)
from mmdefect.utils.errors import InputError


def read_annotations(path: Path, document: dict, findings: AuditFindings) -> list[ImageAnnotations]:
    if 'annotations' not in document:  # a list of images to predict on, not of defect-free ones
        findings.add('unknown_file', path)
        return []
    names = _index_by_id(path, document['categories'], 'category')
    declared = tuple(str(category['name']) for category in names.values())
    images = {
        key: ImageAnnotations(
            path,
            [],
            str(image['file_name']),
            parse_size(image.get('width'), image.get('height')),
            is_sidecar=False,
            split_hint=path.stem,
            declared_classes=declared,
        )
        for key, image in _index_by_id(path, document['images'], 'image').items()
    }
    for index, item in enumerate(document['annotations'], 1):
        location = f'{path}, annotation {index}'
        for key, known in (('image_id', images), ('category_id', names)):
            if str(item.get(key)) not in known:
                raise InputError(
                    f'{location}: its {key} {item.get(key)} is not listed in the file. '
                    'Add that entry, or remove the annotation.'
                )
        if item.get('iscrowd') in (1, '1'):
            findings.add('crowd_box', location)
        name = names[str(item['category_id'])]['name']
        images[str(item['image_id'])].boxes.append(
            Box.from_points(name, _get_points(item), location)
        )
    return list(images.values())


def _index_by_id(path: Path, entries: list[dict], kind: str) -> dict[str, dict]:
    by_id: dict[str, dict] = {}
    for entry in entries:
        if by_id.setdefault(str(entry['id']), entry) != entry:
            raise InputError(f'{path}: two {kind} entries have the id {entry["id"]}. Renumber one.')
    return by_id


def _get_points(item: dict) -> list:
    box, shape = item.get('bbox'), item.get('segmentation')
    if not (box and any(box)) and shape:
        if isinstance(shape, list):
            return np.hstack(shape).reshape(-1, 2).tolist()
        is_compressed = isinstance(shape['counts'], str)
        box = mask.toBbox(shape if is_compressed else mask.frPyObjects(shape, *shape['size']))
    try:
        x, y, width, height = map(parse_number, box)  # type: ignore[arg-type]
    except TypeError, ValueError:
        return []  # which Box.from_points reports, with the location
    attributes = item.get('attributes')  # CVAT stores the unrotated box, and degrees here
    if isinstance(attributes, dict) and (degrees := parse_number(attributes.get('rotation') or 0)):
        return rotate_box((x, y, x + width, y + height), np.radians(degrees))
    return [(x, y), (x + width, y + height)]
