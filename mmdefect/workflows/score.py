"""Score another tool's predictions, as `mmdefect score` does."""

import logging
from dataclasses import replace
from pathlib import Path

from mmdefect.data.store import get_annotation_path, read_labelled_split, select_scored_split
from mmdefect.evaluation.assessment import evaluate_predictions
from mmdefect.evaluation.results import read_results
from mmdefect.evaluation.summary import (
    EvaluationResult,
    check_results_directory,
    read_scored_images,
)
from mmdefect.utils.files import lock_directory
from mmdefect.utils.messages import format_count

logger = logging.getLogger(__name__)


def score_predictions(
    predictions: str | Path,
    data: str | Path,
    split: str | None = None,
    out: str | Path | None = None,
) -> EvaluationResult:
    """Score a file of COCO results, and write `metrics.json` and `report.html`.

    Args:
        predictions: The file. Images may be identified by id, file name or stem.
        data: The dataset that the predictions are for.
        split: 'test' or 'val'; by default test, if the dataset has one.
        out: The output directory; by default `PREDICTIONS-scores`.

    Example:
        >>> from mmdefect.workflows.score import score_predictions
        >>> from mmdefect.workflows.test import test
        >>> tested = test('steel_neu', data='data/neu-det')
        >>> result = score_predictions(tested.directory / 'predictions.json', 'data/neu-det')
        >>> result['coco/bbox_mAP'] == tested['coco/bbox_mAP']
        True
    """
    predictions, data = Path(predictions), Path(data)
    directory = Path(out or predictions.with_name(f'{predictions.stem}-scores'))
    check_results_directory(directory)
    split = select_scored_split(data, split)
    annotation_path = get_annotation_path(data, split)
    stored = read_labelled_split(annotation_path)
    results, names = read_results(predictions, stored), set(read_scored_images(predictions))
    images = [image for image in stored.images if image.file_name in names]
    is_subset = 0 < len(images) < len(stored.images) and any(len(x.boxes) for x in images)
    if is_subset and results and {x['image_id'] for x in results} <= {x.id for x in images}:
        skipped = format_count(len(stored.images) - len(images), 'image')
        logger.warning(
            f'Excluded {skipped} of {annotation_path} that `mmdefect test` did not run on.'
        )
        stored = replace(stored, images=images)
    title = f'{predictions} on {format_count(len(stored.images), "image")} of {annotation_path}'
    result = EvaluationResult(title, split, predictions, data, stored.classes, directory)
    with lock_directory(directory):
        evaluate_predictions(result, stored, results, save_predictions=False)
    return result
