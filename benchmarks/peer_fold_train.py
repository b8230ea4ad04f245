"""Runs in the peer's environment: train on a fold, and write the last epoch's COCO results."""

import json
import sys
from pathlib import Path

import ultralytics
from ultralytics.utils import SETTINGS

BATCH_SIZE = 32

SETTINGS['sync'] = False
settings, root, output_path = json.loads(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3])
name = settings.pop('model')
model_class = ultralytics.RTDETR if name.startswith('rtdetr') else ultralytics.YOLO
model = model_class(name)
model.train(**settings, cache='ram', pretrained=False, plots=False, val=False, deterministic=False)
model = model_class(str(model.trainer.last))

coco, results = json.loads((root / 'annotations/test.json').read_bytes()), []
options = dict(imgsz=settings['imgsz'], device=settings['device'], conf=0.001, iou=0.5)
for start in range(0, len(coco['images']), BATCH_SIZE):
    images = coco['images'][start : start + BATCH_SIZE]
    paths = [str(root / 'images' / image['file_name']) for image in images]
    for image, output in zip(images, model.predict(paths, verbose=False, **options), strict=True):
        for x1, y1, x2, y2, score, label in output.boxes.data.tolist():
            box = [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)]
            category_id = coco['categories'][int(label)]['id']
            entry = dict(category_id=category_id, bbox=box, score=round(score, 5))
            results.append(dict(entry, file_name=image['file_name']))
output_path.write_text(json.dumps(results))
