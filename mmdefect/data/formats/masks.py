"""Segmentation masks: image files, and the run-length CSV of Kaggle's Severstal dataset."""

import re
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from mmdefect.data.formats.documents import read_text
from mmdefect.data.pairing import ImageIndex
from mmdefect.data.records import Box, ImageAnnotations
from mmdefect.data.split_names import parse_split_name
from mmdefect.io.images import IMAGE_SUFFIXES, decode_image
from mmdefect.utils.parallel import map_in_threads

MASK_DIRECTORY = re.compile(r'(.*[_ -])?(masks?|gt|ground_?truths?|labels?|annotations?)', re.I)
MASK_STEM_SUFFIX = re.compile(r'[_-](mask|gt|label)$', re.I)
GENERIC_DIRECTORY = re.compile(r'(.*[_ -])?(images?|imgs?|data|defective|defects?|ng|\d+)', re.I)
DEFAULT_CLASS = 'defect'
MAX_CLASS_COUNT = 32
MIN_BINARY_FRACTION = 0.8  # the remainder may be antialiased edges


def read_mask_files(root: Path, files: Sequence[Path]) -> list[ImageAnnotations]:
    """Read the images that are named as another image's mask, and whose values are a mask's."""
    paths = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    named = {
        path
        for path in paths
        if MASK_STEM_SUFFIX.search(path.stem)
        or any(map(MASK_DIRECTORY.fullmatch, path.relative_to(root).parts[:-1]))
    }
    stems = {path.stem for path in paths if path not in named}
    others = {path.with_suffix('') for path in paths if path.suffix.lower() != '.png'}
    candidates = [
        path
        for path in paths
        if (path in named and MASK_STEM_SUFFIX.sub('', path.stem) in stems)
        or (path.suffix.lower() == '.png' and path.with_suffix('') in others)
    ]
    results = map_in_threads(lambda x: _read_mask_file(x, root), candidates, 'Reading masks')
    return list(filter(None, results))


def _read_mask_file(path: Path, root: Path) -> ImageAnnotations | None:
    pixels, size, _ = decode_image(path)
    is_colour = pixels.ndim == 3
    values = pixels @ np.array([1, 2**8, 2**16]) if is_colour else pixels
    levels, counts = np.unique(values, return_counts=True)
    extreme_count = counts[(levels < 0.1 * levels[-1]) | (levels > 0.9 * levels[-1])].sum()
    is_binary, directory = extreme_count >= MIN_BINARY_FRACTION * values.size, path.parent.name
    is_generic = MASK_DIRECTORY.fullmatch(directory) or GENERIC_DIRECTORY.fullmatch(directory)
    is_class = path.parent != root and not is_generic and not parse_split_name(directory)
    name = directory if is_class else DEFAULT_CLASS
    if (is_colour or levels[-1] <= MAX_CLASS_COUNT) and len(levels) <= MAX_CLASS_COUNT:
        names = {x: f'colour_{x:06x}' if is_colour else f'class_{x}' for x in levels if x}
        regions = {name if level == 1 else x: values == level for level, x in names.items()}
    elif not is_colour and is_binary and levels[0] in (0, 255):
        regions = {name: values > levels[-1] / 2}
    else:
        return None
    boxes = [box for label, mask in regions.items() for box in _find_boxes(mask, label, str(path))]
    return ImageAnnotations(path, boxes, MASK_STEM_SUFFIX.sub('', path.stem), size, False)


def _find_boxes(mask: np.ndarray, name: str, location: str) -> list[Box]:
    """Return a box for each 8-connected region."""
    statistics = cv2.connectedComponentsWithStats(np.ascontiguousarray(mask, np.uint8))[2][1:]
    return [Box(name, (x, y, x + w, y + h), location) for x, y, w, h, _ in statistics.tolist()]


def is_run_length_file(path: Path) -> bool:
    with path.open('rb') as file:
        header = file.readline(200)
    return b'ImageId' in header and b'EncodedPixels' in header and 'submission' not in path.name


def read_run_length_file(path: Path, index: ImageIndex) -> list[ImageAnnotations]:
    """Runs are pairs of a start and a length, and count from 1 down the columns."""
    images: dict[str, ImageAnnotations] = {}
    # csv.reader limits the length of a field, and these fields contain no commas.
    header, *lines = read_text(path).splitlines()
    columns = header.replace('"', '').split(',')
    for line_number, line in enumerate(lines, 2):
        if not line.strip():
            continue
        row = dict(zip(columns, line.replace('"', '').split(','), strict=True))
        key = row.get('ImageId_ClassId') or f'{row["ImageId"]}_{row["ClassId"]}'
        name, class_id = key.rsplit('_', 1)
        entry = images.setdefault(name, ImageAnnotations(path, [], name, is_sidecar=False))
        runs = np.array(row['EncodedPixels'].split(), int).reshape(-1, 2)
        if len(runs) and (image := index.find_image(name, path)):
            width, height = entry.size = entry.size or decode_image(image).size
            if runs.min() < 1 or runs.sum(1).max() - 1 > width * height:
                raise ValueError(f'line {line_number} has a run outside its {width}x{height} image')
            mask = np.zeros(width * height, np.uint8)
            for start, length in runs.tolist():
                mask[start - 1 : start - 1 + length] = 1
            location = f'{path}, line {line_number}'
            entry.boxes += _find_boxes(mask.reshape(width, height).T, f'class_{class_id}', location)
    return list(images.values())
