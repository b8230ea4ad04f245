"""Compare new models with an old one, as `mmdefect compare` does."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mmdefect.data.audit.schema import read_group_indices
from mmdefect.data.store import (
    StoredSplit,
    get_annotation_path,
    read_labelled_split,
    select_scored_split,
)
from mmdefect.evaluation.comparison import (
    Change,
    ModelComparison,
    ModelScores,
    compare_scores,
    score_model,
)
from mmdefect.evaluation.comparison_page import write_comparison_page
from mmdefect.evaluation.split_run import SplitRun
from mmdefect.inference.detector import Detector
from mmdefect.io.sensor import NO_MOSAIC
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import create_output_directory, write_json
from mmdefect.utils.messages import format_count, format_list
from mmdefect.visualization.pages import format_iframe
from mmdefect.workflows.info import ModelInfo, exclude_training_images, read_model_info

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
ENTRIES = RESULT_FILE, PAGE_FILE = 'comparison.json', 'report.html'
DEFAULT_DIRECTORY, DEFAULT_MAX_DROP = 'work_dirs/compare', 0.02


@dataclass(frozen=True, repr=False)
class ComparisonResult:
    """The result of `compare`, with a comparison per new model. Jupyter displays its page."""

    directory: Path
    title: str
    old: str
    comparisons: list[ModelComparison]
    image_count: int
    excluded_count: int  # images that one of the models was trained on

    @property
    def passed(self) -> bool:
        return not any(comparison.failures for comparison in self.comparisons)

    def __repr__(self) -> str:
        lines = [f'Against {self.old}, on {self.title}']
        for x in self.comparisons:
            rows = [*x.by_class.items(), ("mean of the old model's classes", x.mean)]
            rows = [(f'AP50, {name}', change) for name, change in rows]
            lines += ['', x.name, f'{"Old":>7}{"New":>7}  Change (95% interval)']
            lines += [
                f'{change.old:7.3f}{change.new:7.3f}  {change.format_difference()}  {name}'
                for name, change in (*rows, ('recall at the thresholds', x.recall))
            ]
            lines += [
                f'{len(x.newly_missed):,} newly missed, {len(x.newly_found):,} newly found; false '
                f'alarms go from {x.false_alarms[0]:,} to {x.false_alarms[1]:,}.',
                x.summary,
            ]
        return '\n'.join(lines)

    def _repr_html_(self) -> str:
        return format_iframe(self.directory / PAGE_FILE)


def compare_models(
    old: str | Path,
    new: str | Path | Sequence[str | Path],
    data: str | Path,
    *,
    max_drop: float = DEFAULT_MAX_DROP,
    split: str | None = None,
    output_directory: str | Path = DEFAULT_DIRECTORY,
    backend: str | None = None,
    device: str = 'auto',
) -> ComparisonResult:
    """Score bundles or checkpoints on the images that none was trained on, and gate each new one.

    It writes `comparison.json` and `report.html`.

    Args:
        max_drop: A new model fails if its mAP50 is lower by more than this. It also fails if one
            class's AP50, or its recall at its thresholds, is so, beyond the sampling error.
        split: 'test' or 'val'; by default test, if the dataset has one.

    Example:
        >>> import mmdefect
        >>> result = mmdefect.compare('steel_neu', 'steel_neu', 'data/neu-det')
        >>> result.passed, result.comparisons[0].mean.difference
        (True, 0.0)
    """
    names = list(map(str, [old, *([new] if isinstance(new, str | Path) else dict.fromkeys(new))]))
    if len(names) < 2:
        raise InputError('`new` must name at least one model.')
    if not 0 <= max_drop <= 1:
        raise InputError(f'`max_drop` must be from 0 to 1, such as 0.02, got {max_drop}.')
    root, directory, models = Path(data), Path(output_directory), list(map(read_model_info, names))
    path = get_annotation_path(root, select_scored_split(root, split))
    classes = [*read_labelled_split(path).classes, *(x for model in models for x in model.classes)]
    stored = read_labelled_split(path, list(dict.fromkeys(classes)))
    stored = exclude_training_images(root, stored, models)
    box_counts = Counter(stored.classes[x] for image in stored.images for x in image.labels)
    for model in models:
        if not box_counts.keys() & model.classes:
            raise InputError(
                f'{model.path} has none of the classes in {path}: {format_list(box_counts, 20)}.'
            )
    title = f'{format_count(len(stored.images), "image")} of {path}{stored.format_exclusions()}'

    with create_output_directory(directory, 'comparison', ENTRIES, overwrite=True) as staging:
        jobs = zip(names, models, strict=True)
        scores = [_run_model(name, model, root, stored, backend, device) for name, model in jobs]
        comparisons = [compare_scores(scores[0], x, stored.classes, max_drop) for x in scores[1:]]
        counts = len(stored.images), stored.excluded_count
        result = ComparisonResult(directory, title, names[0], comparisons, *counts)
        _write_result(staging / RESULT_FILE, result, path, max_drop)
        values = dict(title=title, max_drop=max_drop, box_counts=box_counts)
        write_comparison_page(staging / PAGE_FILE, root, stored, scores, comparisons, **values)
    logger.info('%s\n\nFor curves and images, open %s', result, directory / PAGE_FILE)
    return result


def _run_model(
    name: str, model: ModelInfo, root: Path, split: StoredSplit, backend: str | None, device: str
) -> ModelScores:
    """Run twice: AP needs every candidate, whereas a deployed model merges and thresholds them."""
    backend, device = (backend, 'auto') if model.manifest else (None, device)
    detector = Detector(model.path, backend=backend, device=device, bayer=NO_MOSAIC)
    candidates, reported = (
        SplitRun.from_split(detector.with_threshold(x), root, split).detect_with_split_labels()
        for x in (0, None)
    )
    groups = read_group_indices(root, [image.file_name for image in split.images])
    return score_model(name, model.classes, split, groups, candidates, reported)


def _write_result(path: Path, result: ComparisonResult, annotations: Path, max_drop: float) -> None:
    def to_dict(change: Change) -> dict[str, float]:
        return dict(change._asdict(), difference=change.difference)

    models = [
        dict(
            model=x.name,
            passed=not x.failures,
            failures=x.failures,
            mAP_50=to_dict(x.mean),
            AP_50={name: to_dict(change) for name, change in x.by_class.items()},
            recall=to_dict(x.recall),
            false_alarms=dict(zip(('old', 'new'), x.false_alarms, strict=True)),
            newly_missed=len(x.newly_missed),
            newly_found=len(x.newly_found),
        )
        for x in result.comparisons
    ]
    document = dict(
        mmdefect_format=FORMAT_VERSION,
        passed=result.passed,
        old=result.old,
        annotations=str(annotations.absolute()),
        images=result.image_count,
        excluded_images=result.excluded_count,
        max_drop=max_drop,
        new=models,
    )
    write_json(path, document, indent=2)
