"""Run a detector over a split of a dataset."""

import copy
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from mmdefect.data.store import StoredSplit, get_annotation_path, read_labelled_split
from mmdefect.evaluation.anomaly_labels import read_anomaly_split
from mmdefect.evaluation.coco import score_coco
from mmdefect.evaluation.corruptions import CORRUPTIONS, STRENGTHS, corrupt_image
from mmdefect.evaluation.results import to_split_results
from mmdefect.inference.detector import Detector
from mmdefect.inference.timing import measure_latency
from mmdefect.io.images import read_image
from mmdefect.structures.detections import Detections
from mmdefect.utils.errors import InputError
from mmdefect.utils.parallel import show_progress, stream_in_threads

logger = logging.getLogger(__name__)


def apply_white_level(split: StoredSplit, model_level: int | None) -> StoredSplit:
    """Use the model's white level, as `predict` does, or the dataset's if the model has none."""
    if model_level and split.white_level not in (None, model_level):
        message = "The dataset's white level is %s, but the model's, %s, is used."
        logger.warning(message, split.white_level, model_level)
    return replace(split, white_level=model_level or split.white_level)


@dataclass(frozen=True)
class SplitRun:
    detector: Detector
    root: Path
    split: StoredSplit

    @classmethod
    def open(
        cls, detector: Detector, root: Path, name: str, ignore_unknown_classes: bool = False
    ) -> SplitRun:
        path = get_annotation_path(root, name)
        if detector.manifest.anomaly:
            split = read_anomaly_split(path, detector.classes)
        else:
            split = read_labelled_split(path, detector.classes, ignore_unknown_classes)
        return cls.from_split(detector, root, split)

    @classmethod
    def from_split(cls, detector: Detector, root: Path, split: StoredSplit) -> SplitRun:
        split = apply_white_level(split, detector.white_level)
        detector = copy.copy(detector)  # shares the backend; the caller's is unchanged
        detector.white_level = split.white_level
        detector.manifest = copy.replace(detector.manifest, white_level=split.white_level)
        return cls(detector, root, split)

    @property
    def paths(self) -> list[Path]:
        return [self.root / 'images' / image.file_name for image in self.split.images]

    def detect_images(
        self,
        transform: Callable[[np.ndarray, int], np.ndarray] | None = None,
        description: str = 'Detecting',
    ) -> Iterator[Detections]:
        """Yield each image's detections. `transform` maps pixels and image id to new pixels."""
        jobs = list(zip(self.paths, self.split.images, strict=True))
        inputs: Iterator[Path | np.ndarray] = iter(self.paths)
        if transform:
            inputs = stream_in_threads(
                lambda job: transform(read_image(job[0], self.split.white_level), job[1].id), jobs
            )
        stream = zip(show_progress(jobs, description), self.detector.stream(inputs), strict=True)
        for (path, image), detections in stream:
            if detections.size != image.size:
                raise InputError(
                    f'{path}: is {detections.size} pixels, but its annotations state {image.size}.'
                )
            yield detections

    def detect_with_split_labels(self) -> list[Detections]:
        """Match classes by name, for a split with other classes than the model's. Drop the rest."""
        classes = self.split.classes
        labels = np.array([classes.index(x) if x in classes else -1 for x in self.detector.classes])
        relabelled = (Detections(x.boxes, x.scores, labels[x.labels]) for x in self.detect_images())
        return [x[x.labels >= 0].sort_by_score() for x in relabelled]

    def compute_results(self) -> list[dict]:
        return to_split_results(self.split, self.detect_images())

    def measure_model(self, robustness: bool) -> dict[str, float]:
        """Return the model's cost and latency and, with `robustness`, mAP50 under corruptions."""
        cost = self.detector.manifest.records.get('cost', {})
        metrics = {f'model/{key}': value for key, value in cost.items()}
        metrics |= measure_latency(self.detector.with_threshold(None), self.paths)
        for kind in CORRUPTIONS if robustness else ():
            for strength in STRENGTHS:
                stream = self.detect_images(
                    partial(corrupt_image, kind, strength), f'{kind} {strength}'
                )
                scores = score_coco(self.split, to_split_results(self.split, stream))
                metrics[f'robustness/{kind}_{strength}'] = scores['bbox_mAP_50']
        return metrics
