"""The result type of every inference path."""

import importlib
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, overload

import numpy as np

PLOT_MODULE = 'mmdefect.visualization.plot'  # a higher layer, imported on demand


@dataclass(frozen=True)
class Detection:
    """One row of `Detections`. `label` is the class name, and `box` is x1, y1, x2, y2."""

    label: str
    score: float
    box: tuple[float, ...]
    thumbnail: str | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """The defects in an image, by descending score, or in a strip, by their last row.

    Iteration yields objects with `label`, `score` and `box`. A mask or a slice selects rows, and
    `+` concatenates. In Jupyter, the result displays as its image with the boxes drawn.

    Args:
        boxes: (N, 4) x1, y1, x2, y2 in source pixels, after EXIF orientation.
        scores: (N,) from 0 to 1.
        labels: (N,) indices into `classes`.
        classes: The model's class names.
        size: The image's width and height.
        source: The image's path, or a weak reference to its pixels, for `plot`.
        thumbnails: (N,) base64 JPEGs, if a `StripInspector` was asked for them.

    Example:
        >>> import numpy as np
        >>> from mmdefect import Detector
        >>> image = np.random.default_rng(0).normal(70, 2, (200, 200)).astype(np.uint8)
        >>> image[20:180, 68:73] = 190
        >>> detections = Detector()(image)
        >>> [detection.label for detection in detections[detections.scores > 0.2]]
        ['scratches']
        >>> detections.plot().save('scratch.png')
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    classes: tuple[str, ...] = ()
    size: tuple[int, int] = (0, 0)
    source: Path | weakref.ref | None = None
    thumbnails: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.scores)

    @overload
    def __getitem__(self, index: int) -> Detection: ...
    @overload
    def __getitem__(self, index: np.ndarray | slice) -> Detections: ...
    def __getitem__(self, index: Any) -> Detection | Detections:
        thumbnails: Any = None if self.thumbnails is None else self.thumbnails[index]
        boxes, scores, labels = self.boxes[index], self.scores[index], self.labels[index]
        if boxes.ndim == 1:
            name = self.classes[labels] if self.classes else str(labels)
            return Detection(name, float(scores), tuple(boxes.tolist()), thumbnails)
        return Detections(boxes, scores, labels, self.classes, self.size, self.source, thumbnails)

    def __iter__(self) -> Iterator[Detection]:
        return (self[index] for index in range(len(self)))

    def __add__(self, other: Detections) -> Detections:
        return replace(Detections.concatenate([self, other]), classes=self.classes, size=other.size)

    def __radd__(self, other: list) -> list:
        return [*other, *self]

    def __repr__(self) -> str:
        rows = [f'{x.label} {x.score:.2f} {list(map(round, x.box))}' for x in self[:10]]
        return f'Detections({", ".join(rows + ["..."] * (len(self) > 10))})'

    def __getstate__(self) -> dict:
        """Omit a weak reference, which cannot be pickled."""
        return dict(vars(self), source=self.source if isinstance(self.source, Path) else None)

    def sort_by_score(self) -> Detections:
        return self[np.argsort(-self.scores, kind='stable')]

    @staticmethod
    def concatenate(parts: Iterable[Detections]) -> Detections:
        parts = [part for part in parts if len(part)]
        arrays = ((part.boxes, part.scores, part.labels) for part in (EMPTY, *parts))
        boxes, scores, labels = map(np.concatenate, zip(*arrays, strict=True))
        columns = [part.thumbnails for part in parts if part.thumbnails is not None]
        thumbnails = np.concatenate(columns) if 0 < len(columns) == len(parts) else None
        return Detections(boxes, scores, labels, thumbnails=thumbnails)

    @property
    def names(self) -> list[str]:
        """The class name of each detection."""
        return [self.classes[label] for label in self.labels.tolist()]

    def to_records(self) -> list[dict]:
        """Return the `detections` list of `detections.jsonl`."""
        boxes = self.boxes.astype(np.float64).round(2).tolist()
        return [
            dict(label=name, score=round(score, 6), box=box)
            for name, score, box in zip(self.names, self.scores.tolist(), boxes, strict=True)
        ]

    def plot(self, image: str | Path | np.ndarray | None = None) -> Any:
        """Return a Pillow image with the boxes drawn on `image`, by default the source image.

        A result does not keep an array alive, so pass `image` for a stream or a strip.
        """
        return importlib.import_module(PLOT_MODULE).plot_detections(self, image)

    def _repr_jpeg_(self) -> bytes | None:
        return importlib.import_module(PLOT_MODULE).encode_preview(self)


EMPTY = Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.intp))
