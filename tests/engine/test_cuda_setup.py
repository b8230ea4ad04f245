"""What selects and configures a GPU, with the GPU mocked."""

import pytest
import torch
from mmengine.runner import Runner

import mmdefect.register  # noqa: F401
from mmdefect.compat.device import resolve_device
from mmdefect.config import retarget
from mmdefect.engine import ProgressHook, runner_setup
from mmdefect.engine.hooks.cuda import can_defer_rendering
from mmdefect.utils.errors import InputError
from tests.helpers import TINY_RUN, load_config


def test_auto_skips_a_gpu_that_cannot_run_kernels(monkeypatch, caplog):
    def raise_kernel_error(*args, **kwargs):
        raise RuntimeError('CUDA error: no kernel image is available\nSee the documentation.')

    monkeypatch.setattr(torch.cuda, 'is_available', lambda: True)
    monkeypatch.setattr(torch.cuda, 'device_count', lambda: 1)
    monkeypatch.setattr(torch, 'ones', raise_kernel_error)
    assert resolve_device('auto').type == 'cpu'
    assert 'no kernel image is available. Using the CPU.' in caplog.text
    with pytest.raises(InputError, match='cannot run on cuda:0'):
        resolve_device('cuda')


def test_out_of_memory_names_the_remedy(cli, dataset, tmp_path, monkeypatch):
    def raise_out_of_memory(*args, **kwargs):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(ProgressHook, 'before_train_iter', raise_out_of_memory)
    argv = ('train', 'steel_quick', '--data', dataset, '--work-dir', tmp_path, *TINY_RUN)
    assert 'out of memory. Lower --batch-size' in cli(*argv, status=1)


@pytest.mark.parametrize(('device_type', 'expected'), [('cuda', [False]), ('cpu', [])])
def test_cuda_hook_options_need_no_type(dataset, tmp_path, monkeypatch, device_type, expected):
    monkeypatch.setattr(runner_setup, 'select_device', lambda name: device_type)
    cfg = load_config('steel_quick')
    retarget(cfg, data_root=dataset)
    cfg.merge_from_dict({'default_hooks.cuda.compile': False, 'work_dir': str(tmp_path)})
    hooks = runner_setup.build_runner(cfg, 'auto', 'none').hooks
    assert [hook.compile for hook in hooks if type(hook).__name__ == 'CudaHook'] == expected


@pytest.mark.parametrize('extra_transforms', [[], [dict(type='mmdet.PhotoMetricDistortion')]])
def test_rendering_is_deferred_only_for_deferrable_transforms(dataset, extra_transforms):
    from mmengine.registry import init_default_scope

    init_default_scope('mmyolo')
    cfg = load_config('steel_neu')
    retarget(cfg, data_root=dataset)
    cfg.train_dataloader.dataset.pipeline += extra_transforms
    loader = Runner.build_dataloader(cfg.train_dataloader)
    assert can_defer_rendering(loader) == (not extra_transforms)
