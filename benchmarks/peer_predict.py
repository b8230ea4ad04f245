"""Runs in the baseline's environment: write its COCO results for a dataset's annotation file."""

import json
import sys
from pathlib import Path

import ultralytics
from ultralytics.utils import SETTINGS

SETTINGS['sync'] = False
weights, annotation_path, output_path = map(Path, sys.argv[1:])
model, coco, results = ultralytics.YOLO(weights), json.loads(annotation_path.read_bytes()), []
category_ids = {category['name']: category['id'] for category in coco['categories']}
for image in coco['images']:
    path = annotation_path.parents[1] / 'images' / image['file_name']
    (prediction,) = model.predict(path, conf=0.001, device='cpu', verbose=False)
    for x1, y1, x2, y2, score, label in prediction.boxes.data.tolist():
        results.append(
            dict(
                file_name=image['file_name'],
                category_id=category_ids[model.names[int(label)]],
                bbox=[x1, y1, x2 - x1, y2 - y1],
                score=score,
            )
        )
output_path.write_text(json.dumps(results))
