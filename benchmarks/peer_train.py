"""Train and run Ultralytics' YOLO11n. The benchmarks start this in the peer's environment."""

import json
import os
import sys
import time

import numpy as np
import torch
import ultralytics
from ultralytics.utils import SETTINGS

STREAM_BATCH_SIZE = 30

SETTINGS['sync'] = False
settings = dict(device='cpu') | json.loads(sys.argv[1])
stream_file = settings.pop('stream_file', None)
is_cpu = settings['device'] == 'cpu'


def use_all_cores(_: object) -> None:
    if is_cpu:  # by default it leaves one idle
        torch.set_num_threads(os.process_cpu_count())


def print_marker(line: str) -> None:
    print(f'\n{line}', flush=True)


model = ultralytics.YOLO('yolo11n.yaml')
for event in ('on_train_epoch_start', 'on_val_start', 'on_predict_start'):
    model.add_callback(event, use_all_cores)
model.add_callback('on_train_start', lambda _: print_marker(f'PEER {ultralytics.__version__}'))
model.add_callback('on_fit_epoch_end', lambda _: print_marker('EPOCH DONE'))
model.train(**settings, cache='ram', pretrained=False, plots=False, name='train')
device = settings['device']
model.val(save_json=True, device=device, plots=False, project=settings['project'], name='val')

if stream_file:
    images, rates = list(np.load(stream_file)), []
    options = dict(
        device=device, imgsz=settings['imgsz'], quantize=None if is_cpu else 16, verbose=False
    )
    for _ in range(4):
        start_time = time.perf_counter()
        for start in range(0, len(images), STREAM_BATCH_SIZE):
            for result in model.predict(images[start : start + STREAM_BATCH_SIZE], **options):
                result.boxes.data.cpu()
        rates.append(len(images) / (time.perf_counter() - start_time))
    print_marker(f'REPORT {json.dumps(dict(images_per_second=max(rates)))}')
