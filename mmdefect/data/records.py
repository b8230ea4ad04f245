"""Format-independent records of the images, boxes and findings of an import."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from mmdefect.utils.errors import InputError

Xyxy = tuple[float, float, float, float]


@dataclass(frozen=True)
class Box:
    name: str
    xyxy: Xyxy
    location: str  # file and line or object, for messages

    @classmethod
    def from_points(cls, name: object, points: Iterable[Iterable], location: str) -> Box:
        """Return the axis-aligned bounding box of x, y `points`, which may be strings."""
        if name is None or not str(name).strip():
            raise InputError(f'{location}: has no class name. Name it or remove it.')
        try:
            xs, ys = zip(*((parse_number(x), parse_number(y)) for x, y in points), strict=True)
        except (TypeError, ValueError) as error:
            raise InputError(
                f'{location}: a coordinate is missing or not a number. Correct it or remove it.'
            ) from error
        return cls(str(name), (min(xs), min(ys), max(xs), max(ys)), location)


def rotate_box(xyxy: Iterable[object], radians: float) -> list[tuple[float, float]]:
    """Return two opposite corners of the bounding box of a box rotated about its centre."""
    x1, y1, x2, y2 = map(parse_number, xyxy)
    cos, sin, width, height = map(abs, (math.cos(radians), math.sin(radians), x2 - x1, y2 - y1))
    dx, dy = (cos * width + sin * height) / 2, (sin * width + cos * height) / 2
    return [((x1 + x2) / 2 + sign * dx, (y1 + y2) / 2 + sign * dy) for sign in (-1, 1)]


def parse_number(value: object) -> float:
    """Read a finite number. Tools in many locales write a decimal comma."""
    number = float(str(value).replace(',', '.'))
    if not math.isfinite(number):
        raise ValueError(f'{value} is not finite')
    return number


def parse_size(width: object, height: object) -> tuple[int, int] | None:
    """Return the image size that a label file declares, or None if it is invalid."""
    try:
        size = round(parse_number(width)), round(parse_number(height))
    except ValueError:
        return None
    return size if min(size) > 0 else None


@dataclass
class ImageAnnotations:
    """The annotations of one image in one label file."""

    file: Path
    boxes: list[Box]
    image_name: str | None = None  # as written; often a path on another machine
    size: tuple[int, int] | None = None  # as written
    is_sidecar: bool = True  # the file describes only this image, and is named after it
    is_relative: bool = False  # coordinates are fractions of the image size
    split_hint: str = ''
    declared_classes: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()  # labels of the whole image
    is_unreviewed: bool = False  # mmdefect wrote the file, and nobody has changed or saved it


@dataclass
class Sample:
    """An image to import, with boxes in EXIF-oriented pixels."""

    path: Path
    size: tuple[int, int]
    boxes: list[Box]
    digest: str  # of the decoded pixels
    bayer: str | None = None  # if it is stored demosaiced
    split: str = ''
    file_name: str = ''  # within the dataset
    source_path: str = ''  # below the directory that it was first imported from
    image_id: int | str | None = None  # in an earlier version of the dataset

    @property
    def sorted_boxes(self) -> tuple[tuple[str, Xyxy], ...]:
        return tuple(sorted((box.name, box.xyxy) for box in self.boxes))


@dataclass
class AuditFindings:
    """What an import changed, excluded or found suspicious, by kind; see `audit/kinds.py`."""

    by_kind: dict[str, list[str]] = field(default_factory=dict)

    def add(self, kind: str, detail: object) -> None:
        self.by_kind.setdefault(kind, []).append(str(detail))
