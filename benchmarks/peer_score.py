"""Runs in the baseline's environment: score boxes with its own matching and AP."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import ultralytics
from ultralytics.engine.validator import BaseValidator
from ultralytics.utils.metrics import ap_per_class, box_iou

np.trapz = np.trapezoid  # Ultralytics 8.3 calls this removed alias
validator, rows = SimpleNamespace(iouv=torch.linspace(0.5, 0.95, 10)), []
for image in json.loads(Path(sys.argv[1]).read_text()):
    boxes, scores, labels, true_boxes, true_labels = map(torch.tensor, image)
    overlaps = box_iou(true_boxes.view(-1, 4), boxes.view(-1, 4))
    matches = BaseValidator.match_predictions(validator, labels, true_labels, overlaps)
    rows.append((matches, scores, labels, true_labels))
precision, recall, _, ap = ap_per_class(*map(np.concatenate, zip(*rows, strict=True)))[2:6]
report = {
    'ultralytics/mAP_50': ap[:, 0].mean(),
    'ultralytics/mAP': ap.mean(),
    'best_f1/precision': precision.mean(),
    'best_f1/recall': recall.mean(),
}
print('REPORT', json.dumps(dict(report, version=ultralytics.__version__)))
