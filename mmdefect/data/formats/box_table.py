"""A CSV file with a row per box, as VoTT, Roboflow and TensorFlow's scripts write it."""

from pathlib import Path

from mmdefect.data.formats.documents import read_csv_header, read_csv_rows
from mmdefect.data.formats.voc import XYXY_TAGS
from mmdefect.data.records import Box, ImageAnnotations, parse_size

IMAGE_COLUMNS, CLASS_COLUMNS = ('image', 'filename', 'file_name'), ('label', 'class')


def is_box_table(path: Path) -> bool:
    header = set(read_csv_header(path))
    return header >= set(XYXY_TAGS) and all(
        map(header.intersection, (IMAGE_COLUMNS, CLASS_COLUMNS))
    )


def read_annotations(path: Path) -> list[ImageAnnotations]:
    images: dict[str, ImageAnnotations] = {}
    for line_number, row in read_csv_rows(path):
        name, label = (
            next(row[x] for x in keys if x in row) for keys in (IMAGE_COLUMNS, CLASS_COLUMNS)
        )
        size = parse_size(row.get('width'), row.get('height'))
        entry = images.setdefault(name, ImageAnnotations(path, [], name, size, False))
        entry.split_hint = path.stem
        xyxy = [row[tag] for tag in XYXY_TAGS]
        if label or any(xyxy):  # a row with only a name is a defect-free image
            location = f'{path}, line {line_number}'
            entry.boxes.append(Box.from_points(label, [xyxy[:2], xyxy[2:]], location))
    return list(images.values())
