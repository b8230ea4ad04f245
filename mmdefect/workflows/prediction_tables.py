"""The incremental writers of the result files of `predict`."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mmdefect.data.store import read_split
from mmdefect.evaluation.results import to_results
from mmdefect.io.sources import Frame
from mmdefect.io.spreadsheet import open_spreadsheet
from mmdefect.structures.detections import Detections
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import atomic_write
from mmdefect.utils.messages import format_list

Outcome = Detections | InputError
Writer = Callable[[Frame, Outcome], None]


@contextmanager
def open_jsonl_writer(path: Path) -> Iterator[Writer]:
    with atomic_write(path, keep_partial=True) as file:

        def write_outcome(frame: Frame, outcome: Outcome) -> None:
            line: dict = dict(source=str(frame.path))
            if frame.number is not None:
                line['frame'] = frame.number
            if isinstance(outcome, InputError):
                line['error'] = str(outcome)
            else:
                line['detections'] = outcome.to_records()
            file.write(json.dumps(line).encode() + b'\n')
            file.flush()

        yield write_outcome


@contextmanager
def open_csv_writer(path: Path) -> Iterator[Writer]:
    """Write one row per detection, and one per defect-free or unreadable image."""
    header = ('source', 'frame', 'status', 'label', 'score', 'x1', 'y1', 'x2', 'y2', 'error')
    with open_spreadsheet(path, header) as write_row:

        def write_outcome(frame: Frame, outcome: Outcome) -> None:
            source = (str(frame.path), frame.number)
            if isinstance(outcome, InputError):
                write_row([*source, 'error', *[None] * 6, str(outcome)])
                return
            for record in outcome.to_records():
                label, score, box = record.values()
                write_row([*source, 'defect', label, score, *box, None])
            if not len(outcome):
                write_row([*source, 'clean', *[None] * 7])

        yield write_outcome


class CocoIds:
    """Image and category ids: from an annotation file, matched by name, or counted from 1."""

    def __init__(
        self, annotations: Path | None, classes: Sequence[str], paths: Sequence[Path]
    ) -> None:
        self.categories, self.images = np.arange(len(classes)) + 1, None
        if annotations:
            split = read_split(annotations, classes)
            by_name = {Path(image.file_name).name: image.id for image in split.images}
            if len(by_name) < len(split.images) or len({path.name for path in paths}) < len(paths):
                raise InputError(f'Two images share a name, so {annotations} cannot identify them.')
            if unknown := [path for path in paths if path.name not in by_name]:
                raise InputError(f'{annotations} does not list {format_list(unknown)}.')
            self.categories, self.images = np.array(split.category_ids), by_name


@contextmanager
def open_coco_writer(path: Path, ids: CocoIds) -> Iterator[Writer]:
    image_count = result_count = 0
    with atomic_write(path) as file:

        def write_outcome(frame: Frame, outcome: Outcome) -> None:
            nonlocal image_count, result_count
            image_count += 1
            if isinstance(outcome, Detections):
                image_id = ids.images[frame.path.name] if ids.images else image_count
                categories = ids.categories[outcome.labels]
                for result in to_results(image_id, outcome.boxes, outcome.scores, categories):
                    file.write(b',\n' * bool(result_count) + json.dumps(result).encode())
                    result_count += 1

        file.write(b'[')
        yield write_outcome
        file.write(b']\n')
