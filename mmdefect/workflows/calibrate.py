"""Fit a bundle's thresholds on a validation split."""

import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from mmdefect.evaluation.anomaly_labels import match_on_overlap
from mmdefect.evaluation.matching import UNMATCHED, MatchTable
from mmdefect.evaluation.split_run import SplitRun
from mmdefect.inference.bundle import (
    read_manifest,
    resolve_model_path,
    write_manifest,
)
from mmdefect.inference.detector import Detector
from mmdefect.inspection import thresholds
from mmdefect.inspection.thresholds import MIN_THRESHOLD, get_binomial_bound, get_poisson_bound
from mmdefect.io.sensor import NO_MOSAIC
from mmdefect.utils import pretrained
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import format_count
from mmdefect.workflows.info import exclude_training_images, read_model_info

OUTCOME_NOTES = {
    'no gain': 'no other threshold has a better F1 beyond the sampling error, so it is kept.',
    'too few': f'a new threshold takes {thresholds.MIN_DEFECT_COUNT} defects, so it is kept.',
    'unproven': (
        'too few defects to bound the escape rate. It takes {count} labelled defects if none '
        'escapes, and more if any does. The threshold is only lowered, to avoid observed escapes.'
    ),
    'out of reach': (
        f'the target is out of reach. These escape at any threshold from {MIN_THRESHOLD} up; the '
        'model must improve. The threshold is only lowered, to avoid observed escapes.'
    ),
    'never found': 'the model detects none of them at any threshold. The threshold is kept.',
    'no defects': 'the validation split has none. The threshold is kept.',
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class CalibrationResult:
    """The result of `calibrate`, which displays as a table. `fits` is keyed by class name."""

    fits: dict[str, thresholds.ThresholdFit]
    max_escape: float | None
    image_count: int
    defect_free_count: int
    flagged_count: int  # defect-free images with a detection
    excluded_count: int = 0  # images that the model was trained on

    def __repr__(self) -> str:
        lines = [
            f'On {format_count(self.image_count, "validation image")}, '
            f'with upper bounds at {thresholds.CONFIDENCE:.0%}:\n',
            'Threshold    Escapes  At most  False alarms  At most, per image  Outcome       Class',
        ]
        lines += [
            f'{x.threshold:9.3f}{f"{x.escapes}/{x.defects}":>11}'
            f'{get_binomial_bound(x.escapes, x.defects):9.1%}{x.false_alarms:14}'
            f'{get_poisson_bound(x.false_alarms) / self.image_count:20.3f}  {x.outcome:<14}{name}'
            for name, x in self.fits.items()
        ] + ['']
        count = self.max_escape and thresholds.get_required_defect_count(self.max_escape)
        for outcome, note in OUTCOME_NOTES.items():
            if names := [name for name, fit in self.fits.items() if fit.outcome == outcome]:
                lines.append(f'{", ".join(names)}: {note.format(count=count)}')
        flagged, total = self.flagged_count, self.defect_free_count
        lines.append(
            f'{flagged} of {total} defect-free images are flagged: '
            f'at most {get_binomial_bound(flagged, total):.1%}.'
            if total
            else 'No image is defect-free, so false alarms on good steel are unmeasured.'
        )
        return '\n'.join(lines)


def calibrate(
    model: str | Path,
    data: str | Path,
    max_escape: float | None = None,
    iou: float = 0.5,
    backend: str | None = None,
) -> CalibrationResult:
    """Fit a threshold per class on the validation split of `data`, and store them in `model`.

    Images are tiled as `inspect` tiles a strip. Those that the model was trained on are excluded,
    and a class keeps its threshold unless the others support a change.

    Args:
        model: A bundle.
        data: An imported dataset.
        max_escape: The fraction of defects that may be missed. By default, F1 is maximized.
        iou: A defect escapes unless a detection of its class has at least this IoU with it.

    Example:
        >>> import shutil, mmdefect
        >>> from mmdefect.utils.pretrained import BUNDLE
        >>> bundle = shutil.copytree(BUNDLE, 'bundle')
        >>> result = mmdefect.calibrate(bundle, 'data/neu-det', max_escape=0.2)
        >>> 0.05 <= result.fits['scratches'].threshold <= 1
        True
    """
    model = resolve_model_path(Path(model))
    if model.is_file():
        raise InputError(f'Thresholds are stored in a bundle. Make one: mmdefect export {model}')
    if pretrained.is_pretrained(model):
        raise InputError(f'The pretrained model is read-only. Calibrate a copy of {model}')
    if not 0 < iou < 1 or (max_escape is not None and not 0 < max_escape < 1):
        raise InputError('`max_escape` and `iou` must be above 0 and below 1, such as 0.05.')
    detector = Detector(
        model, score_thr=MIN_THRESHOLD, backend=backend, bayer=NO_MOSAIC
    ).with_strip_tiling()
    run = SplitRun.open(detector, Path(data), 'val')
    run = replace(run, split=exclude_training_images(run.root, run.split, [read_model_info(model)]))
    table = MatchTable.from_split(run.split, list(run.detect_images()))
    if detector.manifest.anomaly:
        table = match_on_overlap(table, len(detector.classes) - 1)
    matched_indices, image_count = table.match(iou), len(run.split.images)
    match_scores, detections = table.get_match_scores(matched_indices), table.detections
    fits = {
        name: thresholds.fit_threshold(
            match_scores[table.ground_truth.labels == label],
            detections.scores[(matched_indices == UNMATCHED) & (detections.labels == label)],
            max_escape,
            detector.manifest.thresholds[name],
        )
        for label, name in enumerate(run.split.classes)
    }
    fitted = {name: fit.threshold for name, fit in fits.items()}
    manifest = read_manifest(model)
    manifest.records['calibration'] = dict(
        max_escape=max_escape,
        iou=iou,
        split_hash=run.split.split_hash,
        images=image_count,
        excluded_images=run.split.excluded_count,
        classes={name: asdict(fit) for name, fit in fits.items()},
    )
    write_manifest(model, replace(manifest, thresholds=fitted))

    defect_free = np.setdiff1d(np.arange(image_count), table.ground_truth_images)
    is_reported = detections.scores >= np.array([*fitted.values()])[detections.labels]
    flagged_count = int(np.isin(defect_free, table.detection_images[is_reported]).sum())
    result = CalibrationResult(
        fits, max_escape, image_count, len(defect_free), flagged_count, run.split.excluded_count
    )
    logger.info(f'{result}\nStored the thresholds in {model}')
    return result
