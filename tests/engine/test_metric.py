import shutil

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdefect.data.store import get_annotation_path, read_split
from mmdefect.datasets import DefectDataset
from mmdefect.engine import DefectCocoMetric
from mmdefect.evaluation.coco import score_coco
from mmdefect.evaluation.results import to_results
from tests.helpers import edit_split


def score_ground_truth(root, keep=slice(None)):
    dataset, metric = DefectDataset(root, 'val', (64, 64)), DefectCocoMetric()
    metric.dataset_meta = dataset.metainfo
    for info in dataset.data_list:
        boxes, labels = (torch.from_numpy(info[k])[keep] for k in ('gt_bboxes', 'gt_bboxes_labels'))
        instances = dict(bboxes=boxes, labels=labels, scores=torch.ones(len(boxes)))
        metric.process({}, [dict(img_id=info['img_id'], pred_instances=instances)])
    return metric.evaluate(len(dataset))


def test_perfect_detections_score_one_with_reordered_categories(dataset, tmp_path):
    def reorder_annotations(coco):
        coco['categories'].reverse()
        del coco['info']
        for box in coco['annotations']:
            box['id'] -= 1
            del box['area'], box['iscrowd']

    shutil.copytree(dataset, tmp_path / 'data')
    edit_split(tmp_path / 'data', 'val', reorder_annotations)
    assert score_ground_truth(tmp_path / 'data')['coco/bbox_mAP'] == pytest.approx(1)


def test_no_detections_score_zero(dataset):
    scores = score_ground_truth(dataset, keep=slice(0))
    assert scores['coco/bbox_mAP'] == scores['coco/scratch_AP_50'] == 0


@pytest.mark.parametrize('seed', range(5))
def test_scores_equal_pycocotools(dataset, seed):
    path, generator = get_annotation_path(dataset, 'train'), np.random.default_rng(seed)
    split = read_split(path, ('scratch', 'patch', 'pits'))
    results = []
    for image in split.images:
        copies = generator.choice([0, 1, 3, 130])
        boxes = np.vstack([image.boxes.repeat(copies, 0), [[5, 5, 60, 60]]])
        boxes += generator.normal(0, 1.2, boxes.shape).round()  # whole pixels, so that IoUs tie
        labels = np.append(image.labels.repeat(copies), 0)
        scores = generator.random(len(boxes)).round(2)
        results += to_results(image.id, boxes, scores, np.array(split.category_ids)[labels])
    actual = score_coco(split, results)
    ground_truth = COCO(path)
    reference = COCOeval(ground_truth, ground_truth.loadRes(results), 'bbox')
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    keys = ('mAP', 'mAP_50', 'mAP_75', 'mAP_s', 'mAP_m', 'mAP_l')
    assert [actual[f'bbox_{key}'] for key in keys] == pytest.approx(reference.stats[:6], abs=1e-12)
    scratch = reference.eval['precision'][:, :, 2, 0, 2]
    assert 0 < actual['scratch_precision'] == pytest.approx(scratch.mean(), abs=1e-12)
    assert actual['scratch_AP_50'] == pytest.approx(scratch[0].mean(), abs=1e-12)
