"""The result of `test` and `score`, and the files that store it."""

import contextlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mmdefect.data.store import SPLITS, StoredSplit
from mmdefect.evaluation.curves import CURVE_FILES
from mmdefect.evaluation.results import add_names
from mmdefect.evaluation.table import format_notes, format_robustness, format_scores, get_class_rows
from mmdefect.inference.bundle import is_bundle
from mmdefect.utils import pretrained
from mmdefect.utils.files import (
    archive_previous_run,
    check_output_directory,
    rename_path,
    write_json,
)
from mmdefect.visualization.pages import render_template

logger = logging.getLogger(__name__)

METRICS, REPORT, PREDICTIONS = 'metrics.json', 'report.html', 'predictions.json'


def get_default_directory(model: Path, split: str) -> Path:
    """Return a directory beside the model, so that a bundle stays as it was exported."""
    if pretrained.is_pretrained(model):
        return Path('work_dirs', f'{model.stem}-{split}')
    return Path(f'{model.absolute()}-{split}') if is_bundle(model) else model.parent


def read_scored_images(predictions: Path) -> list[str]:
    """Return the file names that `test` ran on, if it wrote `predictions` in this directory."""
    if predictions.stem.partition('-')[0] == Path(PREDICTIONS).stem:
        path = predictions.with_name(predictions.name.replace('predictions', 'metrics'))
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            return list(json.loads(path.read_bytes())['images'])
    return []


def check_results_directory(directory: Path) -> None:
    """Reject a directory whose `report.html` is not an evaluation's, such as a coil's."""
    entries = METRICS, REPORT, *CURVE_FILES
    check_output_directory(directory, 'test result', entries, overwrite=True, is_shared=True)


@dataclass(eq=False, repr=False)
class EvaluationResult(dict[str, float]):
    """A dict of the metrics in `metrics.json`, which prints as a table and displays in Jupyter.

    Args:
        title: The image count, annotation file and input size, in one line.
        split: 'test' or 'val'.
        model: The checkpoint, bundle or predictions file that was scored.
        dataset: The dataset directory, or the annotation file of another dataset type.
        classes: The classes that were scored.
        directory: Where the files were written.
    """

    title: str
    split: str
    model: Path
    dataset: Path
    classes: Sequence[str]
    directory: Path

    def __repr__(self) -> str:
        scores, notes = format_scores(self, self.classes), '\n'.join(format_notes(self))
        return '\n\n'.join(filter(None, (self.title, scores, notes, format_robustness(self))))

    def _repr_html_(self) -> str:
        rows, notes = get_class_rows(self, self.classes), format_notes(self)
        values = dict(title=self.title, rows=rows, notes=notes, robustness=format_robustness(self))
        return ''.join(render_template('evaluation/summary.html', **values))


def write_result(
    result: EvaluationResult,
    predictions: Sequence[dict] | None = None,
    split: StoredSplit | None = None,
) -> None:
    """Write `metrics.json` and any `predictions`, after renaming another split's files."""
    directory = result.directory
    directory.mkdir(parents=True, exist_ok=True)
    names = [METRICS, REPORT, *CURVE_FILES] + [PREDICTIONS] * (predictions is not None)
    previous_split = None
    with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        previous_split = json.loads((directory / METRICS).read_bytes())['split']
    if previous_split not in SPLITS:  # any files that are present may belong to either split
        archive_previous_run(directory, names)
    elif previous_split != result.split:
        for path in filter(Path.exists, (directory / name for name in names)):
            rename_path(path, path.with_stem(f'{path.stem}-{previous_split}'))
        renamed = directory / f'metrics-{previous_split}.json'
        logger.info('The results of the %s split are now in %s', previous_split, renamed)
    header = dict(
        split=result.split,
        model=str(result.model.absolute()),
        dataset=str(result.dataset.absolute()),
    )
    footer: dict = {}
    if split:
        file_names = [image.file_name for image in split.images]
        footer = dict(excluded_images=split.excluded_count, images=file_names)
        predictions = predictions and add_names(split, predictions)
    write_json(directory / METRICS, header | result | footer, indent=2)
    if predictions is not None:
        write_json(directory / PREDICTIONS, predictions)
    if previous_split in SPLITS and previous_split != result.split:
        for path in (directory / name for name in names):  # this split's superseded results
            path.with_stem(f'{path.stem}-{result.split}').unlink(missing_ok=True)
