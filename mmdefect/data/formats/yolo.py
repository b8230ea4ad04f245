"""YOLO text: a row per box or polygon, in fractions of the image size."""

import re
from pathlib import Path

import numpy as np

from mmdefect.data.formats.class_lists import ClassLists
from mmdefect.data.formats.documents import read_text
from mmdefect.data.records import Box, ImageAnnotations, parse_number
from mmdefect.utils.errors import InputError

FIRST_ROW = re.compile(rb'\W*\d+([ \t,;]+[-+.,\deE]+){4}')
MAX_COORDINATE = 1.5  # boxes may slightly exceed the image; larger values are pixels


def is_label_file(path: Path) -> bool:
    """Distinguish a label file whose image is missing from notes and lists."""
    with path.open('rb') as file:
        return bool(FIRST_ROW.match(file.read(200).replace(b'\0', b'')))


def read_annotations(path: Path, class_lists: ClassLists) -> ImageAnnotations:
    boxes = []
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if not (row := line.partition('#')[0].strip()):
            continue
        location = f'{path}, line {line_number}'
        index, values = _parse_row(row, location, class_lists.has_keypoints)
        if len(values) <= 5:  # a fifth is the confidence of a pre-labelled box
            x, y, width, height = values[:4]
            points = [(x - width / 2, y - height / 2), (x + width / 2, y + height / 2)]
        else:
            points = list(zip(values[::2], values[1::2], strict=True))
        boxes.append(Box.from_points(class_lists.get_name(index, path, location), points, location))
    declared = class_lists.get_names(path.parent)[0]
    return ImageAnnotations(path, boxes, is_relative=True, declared_classes=declared)


def _parse_row(row: str, location: str, has_keypoints: bool) -> tuple[int, list[float]]:
    # A comma is a separator if the row has no other, and a decimal comma if it has.
    fields = re.split(r',?[\s;]+', row.rstrip(',;'))
    fields = fields if len(fields) > 1 else fields[0].split(',')
    try:
        index, *values = map(parse_number, fields)
    except ValueError:
        index, values = -1, []
    values = values[:4] if has_keypoints else values
    if len(values) >= 8 and _is_joined_rows(fields[1:]):
        raise InputError(f'{location}: several boxes are joined on one line. Give each its own.')
    is_polygon = len(values) >= 6 and len(values) % 2 == 0
    if index < 0 or index % 1 or not (len(values) in (4, 5) or is_polygon):
        raise InputError(
            f'{location}: expected a class index and then "x y width height" or polygon points, '
            f'got "{row[:60]}". Correct it, or exclude the file with `ignore`.'
        )
    if max(map(abs, values if is_polygon else values[:4])) > MAX_COORDINATE:
        raise InputError(
            f'{location}: YOLO coordinates run from 0 to 1, got "{row[:60]}". '
            "Divide them by the image's width and height."
        )
    if not is_polygon and min(values[2:4]) < 0:
        raise InputError(f'{location}: a width or height is negative. Correct it or remove it.')
    return int(index), values


def _is_joined_rows(fields: list[str]) -> bool:
    """Return whether these are valid boxes whose newlines were lost, and no plausible polygon."""
    if len(fields) % 5 == 4 and all(map(str.isdigit, fields[4::5])):  # the later rows' indices
        fields = [x for position, x in enumerate(fields) if position % 5 != 4]
        has_indices = not any(map(str.isdigit, fields))
    elif len(fields) % 4:
        return False
    else:  # with no separator, an index extends the preceding number, which shows at a fixed width
        longer = [position for position, x in enumerate(fields) if len(x) != len(fields[0])]
        is_precise = len(fields[0]) >= len('0.123456')
        has_indices = is_precise and longer == list(range(3, len(fields) - 1, 4))
        has_indices &= len(fields[3]) > len(fields[0])
    values = list(map(parse_number, fields))
    points = np.reshape(values, (-1, 2))
    centres, sizes = points[::2], points[1::2]
    if sizes.min() <= 0 or (abs(centres - 0.5) + sizes / 2).max() > 0.51:
        return False
    # Along an outline, the next vertex is nearer than the one after it; here, it is not.
    first, second = (np.hypot(*(points - np.roll(points, x, 0)).T).sum() for x in (1, 2))
    return has_indices or bool(second < first)
