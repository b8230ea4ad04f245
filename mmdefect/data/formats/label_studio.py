"""Label Studio's JSON and JSON-MIN exports, whose coordinates are percentages."""

import cmath
import math
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, urlsplit

from mmdefect.data.records import AuditFindings, Box, ImageAnnotations, parse_number, parse_size
from mmdefect.io.images import IMAGE_SUFFIXES
from mmdefect.utils.errors import InputError

# The keys of a JSON-MIN row that come from neither the task's data nor a labelling control.
METADATA_KEYS = ('id', 'annotator', 'annotation_id', 'created_at', 'updated_at', 'lead_time')


def is_export(tasks: list) -> bool:
    signatures = {'annotation_id', 'annotator'}, {'data', 'annotations'}, {'data', 'completions'}
    return any(isinstance(x, dict) and x.keys() >= keys for x in tasks for keys in signatures)


def read_annotations(path: Path, tasks: list, findings: AuditFindings) -> list[ImageAnnotations]:
    """Skipped tasks and a model's predictions are not labels, so their images have none."""
    all_annotations = []
    for index, task in enumerate(tasks, 1):
        location = f'{path}, task {index}'
        name = _find_image_name(task.get('data', task), location)
        if 'data' not in task:
            regions, tags = _read_flat_task(task)
        else:
            submitted = task.get('annotations') or task.get('completions') or []
            if not (submitted := [x for x in submitted if not x.get('was_cancelled')]):
                continue
            if len(submitted) > 1:
                findings.add('several_annotations', location)
            submitted.sort(key=lambda x: (bool(x.get('ground_truth')), x.get('updated_at') or ''))
            regions, tags = _read_results(submitted[-1]['result'])
        boxes = [box for region in regions for box in _read_boxes(region, location)]
        size = _get_size(regions[0]) if regions else None
        all_annotations.append(ImageAnnotations(path, boxes, name, size, False, True, tags=tags))
    return all_annotations


def _parse_image_url(url: object) -> str | None:
    if not isinstance(url, str):
        return None
    parts = urlsplit(url)
    for name in (*parse_qs(parts.query.replace('+', '%2B')).get('d', ()), parts.path, url):
        if PurePosixPath(name).suffix.lower() in IMAGE_SUFFIXES:  # `d` names a local file
            return name
    return None


def _find_image_name(data: dict, location: str) -> str:
    if name := next(filter(None, map(_parse_image_url, [data.get('image'), *data.values()])), None):
        return name
    raise InputError(f'{location}: names no image file. Export it as COCO or YOLO with images.')


def _read_results(results: list[dict]) -> tuple[list[dict], tuple[str, ...]]:
    """Return the regions and the image's tags. A shape and its label may be two results."""
    merged: dict[object, dict] = {}
    for index, result in enumerate(results):
        sizes = {key: result[key] for key in ('original_width', 'original_height') if key in result}
        merged.setdefault(result.get('id', index), {}).update(result.get('value', {}), **sizes)
    others = [value for value in merged.values() if not _is_region(value)]
    tags = tuple(str(tag) for value in others for tag in value.get('choices', ()))
    return list(filter(_is_region, merged.values())), tags


def _read_flat_task(task: dict) -> tuple[list[dict], tuple[str, ...]]:
    """JSON-MIN does not distinguish choices from other text, so all of it counts as tags."""
    values = [value for key, value in task.items() if key not in METADATA_KEYS]
    regions = [x for value in values if isinstance(value, list) for x in value if _is_region(x)]
    choices = [x for value in values if isinstance(value, dict) for x in value.get('choices', ())]
    texts = [x for x in values if x and isinstance(x, str) and not _parse_image_url(x)]
    return regions, (*choices, *texts)


def _is_region(value: object) -> bool:
    return isinstance(value, dict) and bool({'x', 'points', 'rle'} & value.keys())


def _get_size(region: dict) -> tuple[int, int] | None:
    return parse_size(region.get('original_width'), region.get('original_height'))


def _read_boxes(region: dict, location: str) -> list[Box]:
    if 'rle' in region:
        raise InputError(f'{location}: has a brush mask. Export it as "Brush labels to COCO".')
    names = [x for key, value in region.items() if key.endswith('labels') for x in value]
    points = [(x / 100, y / 100) for x, y in _get_points(region)]
    return [
        Box.from_points(name, points, location) for name in names or region.get('choices', [''])
    ]


def _get_points(region: dict) -> list[tuple[float, float]]:
    """A rectangle rotates about its top left corner and an ellipse about its centre, in pixels."""
    if 'points' in region:
        return [(parse_number(x), parse_number(y)) for x, y in region['points']]
    x, y = parse_number(region['x']), parse_number(region['y'])
    radians = math.radians(parse_number(region.get('rotation') or 0))
    if not (size := _get_size(region)) and radians:
        raise KeyError('original_width')
    aspect, rotation = size[0] / size[1] if size else 1, cmath.rect(1, radians)
    if 'radiusX' in region:
        a, b = region['radiusX'] * aspect * rotation, region['radiusY'] * 1j * rotation
        half_size = complex(math.hypot(a.real, b.real), math.hypot(a.imag, b.imag))
        offsets = [-half_size, half_size]
    else:  # a keypoint has a `width` but no `height`
        width, height = (region['width'], region['height']) if 'height' in region else (0, 0)
        offsets = [complex(dx * aspect, dy) * rotation for dx in (0, width) for dy in (0, height)]
    return [(x + offset.real / aspect, y + offset.imag) for offset in offsets]
