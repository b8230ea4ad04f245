"""MMDetection's COCO metric, on the dataset's own class mapping."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.evaluation import CocoMetric
from mmengine.logging import MMLogger
from mmyolo.registry import METRICS

from mmdefect.data.store import StoredSplit, read_split
from mmdefect.evaluation.coco import score_detections
from mmdefect.evaluation.results import to_split_results
from mmdefect.evaluation.table import format_scores
from mmdefect.ops.merging import merge_frame
from mmdefect.ops.tiling import Tiler, TilingConfig
from mmdefect.structures.detections import Detections
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import write_json

MAX_DETECTIONS = 100  # per image and class; pycocotools reports -1 for any other limit


@METRICS.register_module()
class DefectCocoMetric(CocoMetric):
    """COCO box AP for a `DefectDataset`, overall and per class, unrounded.

    It takes the arguments of `CocoMetric`, which reads classes in file order, so that a reordered
    file scores zero, and which reports nothing without detections. With `iou_thrs`, `metric_items`
    or a proposal metric, `CocoMetric` computes the scores, from classes matched by name.
    """

    def __init__(self, ann_file: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if 'segm' in self.metrics:
            raise InputError("A DefectDataset has no masks, so metric cannot be 'segm'.")
        if 'bbox' in self.metrics and MAX_DETECTIONS not in self.proposal_nums:
            raise InputError(f'proposal_nums must include {MAX_DETECTIONS} to compute mAP.')
        self.ann_file = ann_file
        has_options = self.metric_items or kwargs.get('iou_thrs') is not None
        self.is_customized = bool(has_options) or self.metrics != ['bbox']
        self.stock_arguments = dict(kwargs, outfile_prefix=None, iou_thrs=np.ravel(self.iou_thrs))

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            tensors = (sample['pred_instances'][key] for key in ('bboxes', 'scores', 'labels'))
            self.results.append((sample['img_id'], *(x.cpu().numpy() for x in tensors)))

    def compute_metrics(self, results: list) -> dict[str, float]:
        meta = self.dataset_meta
        path = Path(meta['ann_file'])
        if self.ann_file and Path(self.ann_file).resolve() != path.resolve():
            raise InputError(f'The metric has ann_file {self.ann_file}, but the dataset {path}.')
        split = read_split(path, meta['classes'])
        config = TilingConfig(**meta['framing'])
        outputs: dict[int, list[Detections]] = {}
        for image_id, *arrays in results:
            outputs.setdefault(image_id, []).append(Detections(*arrays))
        # A subset, if the dataset's `indices` is set.
        split.images[:] = [image for image in split.images if image.id in outputs]
        frames = [
            merge_frame(Tiler(config, image.size[0]), image.size[1], outputs[image.id])
            if config.tile
            else outputs[image.id][0]
            for image in split.images
        ]
        if self.outfile_prefix:
            write_json(Path(f'{self.outfile_prefix}.bbox.json'), to_split_results(split, frames))
        if self.format_only:
            return {}
        if self.is_customized:
            return self.compute_stock_metrics(split, frames)
        scores = score_detections(split, frames)
        if self.classwise:
            table = format_scores({f'coco/{key}': x for key, x in scores.items()}, split.classes)
            MMLogger.get_current_instance().info(f'\n{table}')
        return scores

    def compute_stock_metrics(self, split: StoredSplit, frames: list[Detections]) -> dict:
        metric, pairs = CocoMetric(**self.stock_arguments), []
        metric.dataset_meta = self.dataset_meta
        for index, (image, frame) in enumerate(zip(split.images, frames, strict=True)):
            rows = zip(image.boxes.tolist(), image.labels.tolist(), strict=True)
            annotations = [dict(bbox=box, bbox_label=label) for box, label in rows]
            expected = dict(width=image.size[0], height=image.size[1], anns=annotations)
            actual = dict(bboxes=frame.boxes, scores=frame.scores, labels=frame.labels)
            pairs.append((dict(expected, img_id=index), dict(actual, img_id=index)))
        return {key: float(value) for key, value in metric.compute_metrics(pairs).items()}
