"""The HTML page of `compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmdefect.data.store import StoredSplit
from mmdefect.evaluation.comparison import ModelComparison, ModelScores
from mmdefect.io.images import read_image
from mmdefect.structures.boxes import iou
from mmdefect.utils.parallel import map_in_threads
from mmdefect.visualization.figures import LABEL_LAYER, PageBox, build_page_boxes, embed_crop
from mmdefect.visualization.pages import write_page

MAX_FIGURES = 96  # per model and kind of change
MIN_SHOWN_IOU = 0.1
LAYERS = 'Old model', 'New model', LABEL_LAYER  # a box's colour is its layer's, not its class's


def write_comparison_page(
    path: Path,
    root: Path,
    split: StoredSplit,
    scores: Sequence[ModelScores],
    comparisons: Sequence[ModelComparison],
    **values: Any,
) -> None:
    """`scores` has the old model, and then the new one of each of `comparisons`."""
    old, table = scores[0], scores[0].reported

    def build_figure(job: tuple[ModelScores, str, int]) -> dict:
        new, kind, index = job
        image_index, xyxy = table.ground_truth_images[index], table.ground_truth.boxes[index]
        image, label = split.images[image_index], table.ground_truth.labels[index]
        boxes = [
            PageBox(xyxy.tolist(), LAYERS.index(LABEL_LAYER), split.classes[label], LABEL_LAYER)
        ]
        for colour, reported in enumerate((old.reported, new.reported)):
            detections = reported.detections[reported.detection_images == image_index]
            nearby = detections[iou(detections.boxes, xyxy) >= MIN_SHOWN_IOU]
            page_boxes = build_page_boxes(nearby, split.classes, LAYERS[colour])
            boxes += [box._replace(label=colour) for box in page_boxes]
        pixels = read_image(root / 'images' / image.file_name, split.white_level)
        return dict(
            image=embed_crop(pixels, xyxy.tolist()),
            boxes=boxes,
            tags=dict(Change=kind, Class=split.classes[label], Model=new.name),
            file_name=image.file_name,
            score=max(old.match_scores[index], new.match_scores[index]),
        )

    jobs = [
        (new, kind, index)
        for new, x in zip(scores[1:], comparisons, strict=True)
        for kind, indices in (('newly missed', x.newly_missed), ('newly found', x.newly_found))
        for index in indices[:MAX_FIGURES]
    ]
    curves = {split.classes[x]: [model.precision[x] for model in scores] for x in old.precision}
    shared = [rows for name, rows in curves.items() if name in old.classes]
    write_page(
        path,
        'evaluation/comparison.html',
        names=[model.name for model in scores],
        comparisons=comparisons,
        curves=[('all classes', np.mean(shared, 0)), *curves.items()],
        figures=list(map_in_threads(build_figure, jobs, 'Drawing the page')),
        layers=LAYERS,
        max_figures=MAX_FIGURES,
        **values,
    )
