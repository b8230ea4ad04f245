"""Measure the cost of a training step on this machine, under its present load."""

import copy
import time

from mmengine import Config
from mmengine.registry import DefaultScope
from mmyolo.registry import MODELS

from mmdefect.config import retarget
from mmdefect.engine.config_loading import config_errors
from mmdefect.engine.runner_setup import build_random_batch

PROBE_SIDE = 192
PROBE_BATCH_SIZES = dict(cpu=8, cuda=64)
TIMED_STEPS = 2


def measure_step_seconds(cfg: Config, batch_size: int, device_type: str) -> float:
    """Return the duration of a forward and a backward pass of the model of `cfg` on noise."""
    with config_errors(cfg), DefaultScope.overwrite_default_scope('mmyolo'):
        model = MODELS.build(copy.deepcopy(cfg.model)).to(device_type)
    model.cuda_graphs = False  # a capture would take longer than the measurement
    data, durations = build_random_batch(cfg, batch_size), []
    for _ in range(1 + TIMED_STEPS):  # the first step selects kernels and allocates memory
        start_time = time.perf_counter()
        batch = model.data_preprocessor(data, True)
        with config_errors(cfg):
            loss = model.parse_losses(model(**batch, mode='loss'))[0]
        loss.backward()
        loss.item()  # synchronizes with a GPU
        durations.append(time.perf_counter() - start_time)
    return min(durations[1:])


def measure_pixel_rate(cfg: Config, device_type: str) -> float:
    """Return the input pixels per second at which the model of `cfg` trains."""
    cfg, batch_size = copy.deepcopy(cfg), PROBE_BATCH_SIZES[device_type]
    retarget(cfg, img_scale=PROBE_SIDE)
    return batch_size * PROBE_SIDE**2 / measure_step_seconds(cfg, batch_size, device_type)
