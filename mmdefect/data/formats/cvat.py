"""CVAT for images, XML."""

from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from mmdefect.data.records import Box, ImageAnnotations, parse_number, parse_size, rotate_box
from mmdefect.utils.errors import InputError


def read_annotations(path: Path, root: Element) -> list[ImageAnnotations]:
    if root.find('track') is not None:
        raise InputError(f'{path}: contains video tracks. Export it as "CVAT for images".')
    declared = tuple(name.text or '' for name in root.findall('meta//labels/label/name'))
    all_annotations = []
    for image in root.findall('image'):
        name = image.attrib['name']
        boxes = [
            Box.from_points(
                shape.get('label'), _get_points(shape), f'{path}, {name}, shape {index}'
            )
            for index, shape in enumerate(image, 1)
            if shape.tag != 'tag'  # a label for the whole image
        ]
        size = parse_size(image.get('width'), image.get('height'))
        subset = image.get('subset', '')
        tags = tuple(tag.get('label', '') for tag in image.findall('tag'))
        all_annotations.append(
            ImageAnnotations(path, boxes, name, size, False, False, subset, declared, tags)
        )
    return all_annotations


def _get_points(shape: Element) -> list:
    def get_values(*keys: str) -> np.ndarray:
        return np.array([parse_number(shape.attrib[key]) for key in keys])

    if 'points' in shape.attrib:
        return [point.split(',') for point in shape.attrib['points'].split(';')]
    if shape.tag == 'mask':
        return [
            get_values('left', 'top'),
            get_values('left', 'top') + get_values('width', 'height'),
        ]
    angle = np.radians(parse_number(shape.get('rotation', 0)))  # about the shape's centre
    if shape.tag == 'box':
        return rotate_box(get_values('xtl', 'ytl', 'xbr', 'ybr'), angle)
    if shape.tag != 'ellipse':
        raise ValueError(f'a {shape.tag} has no box')
    rotation = np.array([[np.cos(angle), np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    centre = get_values('cx', 'cy')
    half_size = np.linalg.norm(rotation * get_values('rx', 'ry'), axis=1)
    return [centre - half_size, centre + half_size]
