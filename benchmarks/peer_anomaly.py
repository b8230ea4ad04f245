"""Fit and time an anomalib model. It runs in the peer's environment.

The arguments are a JSON file with the image paths `reference` and `scored`, and `padim` or
`patchcore`. Both have their default settings, except for PatchCore's `CORESET_RATIO`.
"""

import json
import sys
import time
from pathlib import Path

import torch
from anomalib.data.utils import read_image
from anomalib.models import Padim, Patchcore

BATCH_SIZE = 32
CORESET_RATIO = 0.01  # its default, 0.1, takes ten times as long to fit

paths = json.loads(Path(sys.argv[1]).read_text())
torch.manual_seed(0)
is_padim = sys.argv[2] == 'padim'
module = Padim() if is_padim else Patchcore()
network, transform = module.model, module.pre_processor.transform


def read_batch(names: list[str]) -> torch.Tensor:
    return torch.stack([transform(read_image(name, as_tensor=True)) for name in names])


start = time.perf_counter()
network.train()
for index in range(0, len(paths['reference']), BATCH_SIZE):
    network(read_batch(paths['reference'][index : index + BATCH_SIZE]))
if is_padim:
    network.fit()
else:
    network.subsample_embedding(CORESET_RATIO)
fit_seconds = time.perf_counter() - start

network.eval()
scores, start, cpu_start = [], time.perf_counter(), time.process_time()
with torch.inference_mode():
    scores = [network(read_batch([name])).pred_score.item() for name in paths['scored']]
report = dict(
    scores=scores,
    fit_seconds=fit_seconds,
    ms_per_image=1000 * (time.perf_counter() - start) / len(scores),
    cpu_ms_per_image=1000 * (time.process_time() - cpu_start) / len(scores),
)
print('REPORT', json.dumps(report))
