"""Build a config's runner for a device and a launcher."""

import itertools
import os
import warnings
from pathlib import Path

import numpy as np
import torch
from mmengine import Config
from mmengine.registry import FUNCTIONS
from mmengine.runner import Runner
from mmyolo.registry import RUNNERS

from mmdefect.compat.device import select_device
from mmdefect.compat.distributed import get_launched_rank
from mmdefect.compat.mmcv_ops import require_available_ops
from mmdefect.config import LOADERS, validate_img_scale
from mmdefect.engine.config_components import configure_data, configure_hooks, enable_amp
from mmdefect.engine.config_loading import config_errors
from mmdefect.utils.memory import retain_freed_memory
from mmdefect.utils.parallel import get_cpu_count

MAX_WORKERS = 8
RUN_COUNTER = itertools.count(1)


def resolve_launcher(launcher: str) -> str:
    """Under torchrun with no launcher, each process would train alone in the same directory."""
    if launcher == 'none' and 'TORCHELASTIC_RUN_ID' in os.environ:
        return 'pytorch'
    get_launched_rank(launcher)
    return launcher


def build_runner(cfg: Config, device: str, launcher: str, amp: bool = False) -> Runner:
    device_type = select_device(device)
    cuda_options = cfg.setdefault('default_hooks', {}).pop('cuda', {})
    if device_type == 'cuda':
        if cuda_options is not None:
            cfg.default_hooks['cuda'] = {'type': 'CudaHook', **cuda_options}
        # On the CPU, workers would take cores from a step that is far more expensive than loading.
        for loader in filter(None, map(cfg.get, LOADERS)):
            workers = loader.setdefault('num_workers', min(get_cpu_count(), MAX_WORKERS))
            loader.setdefault('persistent_workers', workers > 0)
            loader.setdefault('pin_memory', True)
    if 'OMP_NUM_THREADS' not in os.environ and torch.get_num_threads() > get_cpu_count():
        torch.set_num_threads(get_cpu_count())  # PyTorch ignores a container's CPU quota
    retain_freed_memory()
    warnings.filterwarnings('ignore', module=r'mm(cv|det|engine|yolo)\.')
    # MMEngine shares loggers and run state by name, and its own names differ only by the second.
    cfg.setdefault('experiment_name', f'{Path(cfg.filename).stem}_{next(RUN_COUNTER)}')
    if visualizer_name := (cfg.get('visualizer') or {}).get('name'):
        cfg.visualizer.name = f'{visualizer_name}_{next(RUN_COUNTER)}'
    cfg.launcher = launcher
    cfg.setdefault('runner_type', 'DefectRunner')
    with config_errors(cfg):
        configure_hooks(cfg)
        configure_data(cfg)
        if amp:
            enable_amp(cfg, device_type)
        runner = RUNNERS.get(cfg.runner_type).from_cfg(cfg)
    require_available_ops(runner.model, cfg.model, device_type)
    return runner


def build_random_batch(cfg: Config, batch_size: int) -> dict:
    """Return a training batch of noise with one box each, in the format of the config's model."""
    configure_data(cfg)
    shape = validate_img_scale(cfg.train_dataloader.dataset.img_scale)[::-1]
    sample = dict(
        img=np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8),
        img_shape=shape,
        gt_bboxes=np.array([[8, 8, 48, 48]], np.float32),
        gt_bboxes_labels=np.array([0]),
        gt_ignore_flags=np.zeros(1, bool),
    )
    return FUNCTIONS.get(cfg.train_dataloader.collate_fn.type)([sample] * batch_size)
