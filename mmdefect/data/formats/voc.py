"""Pascal VOC XML, as LabelImg writes it."""

import math
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from mmdefect.data.records import Box, ImageAnnotations, parse_number, parse_size, rotate_box
from mmdefect.utils.files import write_file

XYXY_TAGS = ('xmin', 'ymin', 'xmax', 'ymax')
ROTATED_TAGS = ('cx', 'cy', 'w', 'h', 'angle')
# Holds a checksum of the boxes that mmdefect wrote. A labelling tool drops it when it saves.
UNREVIEWED_TAG = 'mmdefect_unreviewed'
INVALID_XML = re.compile(r'[\x00-\x1f\ud800-\udfff\ufffe\uffff]')


def read_annotations(path: Path, root: Element) -> ImageAnnotations:
    """Coordinates are taken as written, and `difficult` boxes count like any other."""
    boxes = []
    for index, item in enumerate(root.findall('.//object'), 1):
        location = f'{path}, object {index}'
        boxes.append(Box.from_points(item.findtext('name'), _get_points(item), location))
    size = parse_size(root.findtext('size/width'), root.findtext('size/height'))
    name, checksum = root.findtext('filename') or root.findtext('path'), root.find(UNREVIEWED_TAG)
    is_unchanged = checksum is not None and checksum.text == _compute_checksum(root)
    is_unreviewed = is_unchanged and root.get('verified') != 'yes'
    return ImageAnnotations(path, boxes, name, size, is_unreviewed=is_unreviewed)


def _compute_checksum(root: Element) -> str:
    texts = ' '.join(text for item in root.iter('object') for text in item.itertext())
    return f'{zlib.crc32(" ".join(texts.split()).encode()):08x}'


def _get_points(item: Element) -> list:
    if (box := item.find('robndbox')) is not None:  # roLabelImg
        x, y, width, height, radians = (parse_number(box.findtext(x)) for x in ROTATED_TAGS)
        return rotate_box((x - width / 2, y - height / 2, x + width / 2, y + height / 2), radians)
    xyxy = [item.findtext(f'bndbox/{tag}') for tag in XYXY_TAGS]
    # CVAT stores the unrotated box, and degrees among the attributes.
    degrees = parse_number(item.findtext("attributes/attribute[name='rotation']/value") or 0)
    return rotate_box(xyxy, math.radians(degrees)) if degrees else [xyxy[:2], xyxy[2:]]


def write_annotations(
    path: Path,
    image_name: str,
    size: tuple[int, int],
    boxes: Iterable[tuple[str, Iterable[float]]],
    is_unreviewed: bool = True,
) -> None:
    """Write names and xyxy boxes, in the whole pixels that LabelImg expects."""
    root = Element('annotation')
    SubElement(root, 'filename').text = INVALID_XML.sub('_', image_name)
    size_element = SubElement(root, 'size')
    for tag, value in zip(('width', 'height'), size, strict=True):
        SubElement(size_element, tag).text = str(value)
    for name, xyxy in boxes:
        item = SubElement(root, 'object')
        SubElement(item, 'name').text = INVALID_XML.sub('_', name)
        SubElement(item, 'difficult').text = '0'
        box = SubElement(item, 'bndbox')
        for tag, coordinate in zip(XYXY_TAGS, xyxy, strict=True):
            SubElement(box, tag).text = str(round(coordinate))
    if is_unreviewed:
        SubElement(root, UNREVIEWED_TAG).text = _compute_checksum(root)
    ElementTree.indent(root)
    write_file(path, ElementTree.tostring(root, encoding='utf-8'))
