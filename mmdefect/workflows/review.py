"""Find probable labelling errors in a dataset, as `mmdefect data review` does."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmdefect.data.store import StoredImage, StoredSplit
from mmdefect.data.versions import DatasetVersion
from mmdefect.evaluation.label_issues import KINDS, MIN_SCORE, LabelIssue, find_label_issues
from mmdefect.evaluation.split_run import SplitRun
from mmdefect.inference.detector import Detector
from mmdefect.inference.image_outputs import StemAllocator, write_labelimg
from mmdefect.io.images import read_image
from mmdefect.io.sensor import NO_MOSAIC
from mmdefect.io.sources import Frame
from mmdefect.io.spreadsheet import open_spreadsheet
from mmdefect.structures.detections import Detections
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import archive_previous_run, check_output_directory, staged_directory
from mmdefect.utils.messages import format_count, format_list
from mmdefect.utils.parallel import map_in_threads
from mmdefect.visualization.figures import LABEL_LAYER, PageBox, build_page_boxes, embed_image
from mmdefect.visualization.pages import format_iframe, write_page

logger = logging.getLogger(__name__)

ENTRIES = TABLE_FILE, PAGE_FILE, LABELIMG_DIRECTORY = 'review.csv', 'review.html', 'labelimg'
DEFAULT_COUNT = 200


@dataclass(frozen=True, repr=False)
class ReviewResult:
    """The result of `review`, with its issues by descending priority. Jupyter displays its page."""

    directory: Path
    issues: list[LabelIssue]
    image_count: int

    def __repr__(self) -> str:
        counts, names = Counter(x.kind for x in self.issues), {x.file_name for x in self.issues}
        return (
            f'{len(names):,} of {format_count(self.image_count, "image")} disagree with the model. '
            f'Suspect labels: {", ".join(f"{counts[kind]:,} {kind}" for kind in KINDS)}.'
        )

    def _repr_html_(self) -> str:
        return format_iframe(self.directory / PAGE_FILE)


def review_labels(
    data: str | Path,
    model: str | Path,
    output_directory: str | Path | None = None,
    *,
    count: int = DEFAULT_COUNT,
    backend: str | None = None,
    device: str = 'auto',
) -> ReviewResult:
    """Rank the probably missing, spurious and misclassified labels of all splits of `data`.

    Args:
        output_directory: For `review.csv`, `review.html` and `labelimg/`; by default `DATA-review`.
            An earlier review in it moves to `earlier-run-N/`.
        count: The number of images to show, and to copy with their labels for correction.

    Example:
        >>> import mmdefect
        >>> result = mmdefect.review('data/neu-det', 'steel_neu', 'review')
        >>> {issue.kind for issue in result.issues} <= {'missing', 'spurious', 'misclassified'}
        True
    """
    if count < 1:
        raise InputError(f'`count` must be at least 1, got {count}.')
    root = Path(data)
    dataset, directory = (
        DatasetVersion.read(root),
        Path(output_directory or f'{root.resolve()}-review'),
    )
    options: dict = dict(overwrite=True, source=root, is_shared=True)
    check_output_directory(directory, 'review', ENTRIES, **options)
    detector = Detector(model, score_thr=MIN_SCORE, backend=backend, device=device, bayer=NO_MOSAIC)
    if set(dataset.classes).isdisjoint(detector.classes):
        raise InputError(
            f'{model} has none of the classes in {root}: {format_list(dataset.classes, 20)}. '
            'Train a model on this dataset first.'
        )
    if unknown := [name for name in dataset.classes if name not in detector.classes]:
        logger.warning(f'The model lacks {format_list(unknown, 20)}, so those are not reviewed.')
    if not (images := [image for _, image in dataset.images.values()]):
        raise InputError(f'{root} has no images.')
    split = StoredSplit(dataset.classes, (), images, dataset.info.white_level, None)
    run = SplitRun.from_split(detector, root, split)
    issues = find_label_issues(split, run.detect_with_split_labels(), detector.classes)
    result = ReviewResult(directory, issues, len(images))

    split_names = {image.file_name: name for name, image in dataset.images.values()}
    with staged_directory(directory, ENTRIES) as staging:
        _write_table(staging / TABLE_FILE, issues, split_names)
        figures = _write_images(staging / LABELIMG_DIRECTORY, run, issues, count)
        values: dict = dict(
            result=result, model=model, data=data, classes=dataset.classes, kinds=KINDS
        )
        values.update(figures=figures, split_names=split_names)
        write_page(staging / PAGE_FILE, 'evaluation/label_issues.html', **values)
        archive_previous_run(directory, ENTRIES)  # its `labelimg` may hold corrections
    logger.info('%s', result)
    if issues:
        logger.info(
            f'Open {directory / PAGE_FILE}. Correct and save the files in '
            f'{directory / LABELIMG_DIRECTORY}, then add them with `mmdefect data import --base`.'
        )
    return result


def _write_table(path: Path, issues: Sequence[LabelIssue], split_names: dict[str, str]) -> None:
    header = [
        'rank',
        'file_name',
        'split',
        'kind',
        'priority',
        'label',
        'suggestion',
        'x1',
        'y1',
        'x2',
        'y2',
    ]
    with open_spreadsheet(path, header) as write_row:
        for rank, x in enumerate(issues, 1):
            finding = x.kind, round(x.priority, 4), x.label, x.suggestion
            write_row([rank, x.file_name, split_names[x.file_name], *finding, *x.box])


def _write_images(
    directory: Path, run: SplitRun, issues: Sequence[LabelIssue], count: int
) -> list[dict]:
    """Copy the first `count` images with their current labels, and return their figures."""
    by_name, classes = defaultdict(list), run.split.classes
    for issue in issues:
        by_name[issue.file_name].append(issue)

    def write_image(job: tuple[StoredImage, Frame, str]) -> dict:
        image, frame, stem = job
        labels = Detections(
            image.boxes, np.ones(len(image.boxes)), image.labels, classes, image.size
        )
        write_labelimg(directory, stem, frame, labels)
        boxes = build_page_boxes(labels, classes, LABEL_LAYER) + [
            PageBox(x.box, classes.index(x.suggestion or x.label), x.description, 'Issues')
            for x in by_name[image.file_name]
        ]
        embedded = embed_image(read_image(frame.path, run.split.white_level))
        return dict(image=embedded, boxes=boxes, issues=by_name[image.file_name])

    directory.mkdir()
    images, allocator, jobs = {x.file_name: x for x in run.split.images}, StemAllocator(), []
    for name in list(by_name)[:count]:
        frame = Frame(run.root / 'images' / name, None, run.root / 'images' / name)
        jobs.append((images[name], frame, allocator.allocate_stem(frame)))
    return list(map_in_threads(write_image, jobs, 'Drawing the page'))
