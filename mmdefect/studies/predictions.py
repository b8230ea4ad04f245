"""A run's detections on its scored fold, in about ten bytes each."""

from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from mmdefect.data.store import StoredSplit
from mmdefect.structures.detections import Detections
from mmdefect.utils.errors import InputError, require_readable_format
from mmdefect.utils.files import atomic_write
from mmdefect.utils.messages import describe_error

FORMAT_VERSION = 1
STEPS_PER_PIXEL, SCORE_STEPS = 8, 2**16 - 1
MAX_PER_BOX = 20  # a class's ranking ends where its precision must be under 5%
MIN_PER_CLASS = 2000


def truncate_rankings(detections: Sequence[Detections], split: StoredSplit) -> list[Detections]:
    """Drop each class's lowest scores over all the images of `split`."""
    labels = np.concatenate([image.labels for image in split.images])
    combined = Detections.concatenate(detections)
    min_scores = np.zeros(combined.labels.max(initial=0) + 1)
    for label in np.unique(combined.labels):
        scores = np.sort(combined.scores[combined.labels == label])[::-1]
        limit = max(MAX_PER_BOX * int((labels == label).sum()), MIN_PER_CLASS)
        min_scores[label] = scores[:limit][-1]
    return [x[x.scores >= min_scores[x.labels]] for x in detections]


def write_predictions(path: Path, detections: Sequence[Detections]) -> None:
    """Write the detections of each image, by descending score, as an .npz file."""
    combined = Detections.concatenate(detections)
    boxes = (combined.boxes.T * STEPS_PER_PIXEL).round().clip(0).astype(np.uint32, order='C')
    with atomic_write(path) as file:
        np.savez_compressed(
            file,
            format_version=FORMAT_VERSION,
            counts=[len(x) for x in detections],
            boxes=boxes.astype(np.min_scalar_type(boxes.max(initial=0))),
            scores=(combined.scores * SCORE_STEPS).round().astype(np.uint16),
            labels=combined.labels.astype(np.uint16),
        )


def read_predictions(path: Path) -> list[Detections]:
    try:
        with np.load(path) as stored:
            require_readable_format(path, int(stored['format_version']), FORMAT_VERSION)
            boxes, scores = stored['boxes'].T / STEPS_PER_PIXEL, stored['scores'] / SCORE_STEPS
            arrays, ends = (boxes, scores, stored['labels'].astype(int)), stored['counts'].cumsum()
    except InputError:
        raise
    except (OSError, EOFError, ValueError, KeyError, BadZipFile) as error:
        raise InputError(
            f'Cannot read the predictions {path} ({describe_error(error)}).'
        ) from error
    return [Detections(*x) for x in zip(*(np.split(x, ends[:-1]) for x in arrays), strict=True)]
