"""LabelMe and X-AnyLabeling JSON."""

import math
from pathlib import Path

from mmdefect.data.records import Box, ImageAnnotations, parse_size

RECTANGLE_TYPES = ('rectangle', 'rotation', 'oriented_rectangle')


def read_annotations(path: Path, document: dict) -> ImageAnnotations:
    """Shapes of one label and `group_id` are parts of one defect, and get one box."""
    parts: dict[tuple, tuple[int, list]] = {}
    for index, shape in enumerate(document['shapes'] or [], 1):
        points, kind = shape['points'], shape.get('shape_type')
        if kind == 'circle':  # the centre and a point on the circumference
            (x, y), radius = points[0], math.dist(*points)
            points = [(x - radius, y - radius), (x + radius, y + radius)]
        # A rectangle is already a whole box, however it is grouped.
        group = shape.get('group_id') if kind not in RECTANGLE_TYPES else None
        key = (shape.get('label'), group, index if group is None else 0)
        parts.setdefault(key, (index, []))[1].extend(points)
    boxes = [
        Box.from_points(label, points, f'{path}, shape {index}')
        for (label, *_), (index, points) in parts.items()
    ]
    size = parse_size(document.get('imageWidth'), document.get('imageHeight'))
    tags = tuple(name for name, is_set in (document.get('flags') or {}).items() if is_set is True)
    return ImageAnnotations(path, boxes, document.get('imagePath'), size, tags=tags)
