"""Two gloo processes on loopback."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch

from mmdefect.config import find_config
from tests.helpers import TINY_RUN, find_differing_keys, run_python, write_text_file

CONFIG = """
_base_ = {base!r}
custom_imports = dict(imports=['mmdefect.register', 'replicas'])
custom_hooks = [dict(type='SaveReplica')]
model = dict(precision='float32')
"""
HOOK = """
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class SaveReplica(Hook):
    def after_train(self, runner):
        torch.save(runner.model.module.state_dict(), f'replica{runner.rank}.pt')
"""


def get_free_port():
    with socket.socket() as listener:
        listener.bind(('127.0.0.1', 0))
        return str(listener.getsockname()[1])


@pytest.fixture
def directory(tmp_path):
    write_text_file(tmp_path / 'replicas.py', HOOK)
    write_text_file(tmp_path / 'two.py', CONFIG.format(base=str(find_config('psc_yolo_neu_cpu'))))
    return tmp_path


def test_replicas_stay_equal_and_score_like_one_process(learned, directory):
    torchrun = ('-m', 'torch.distributed.run', '--nproc-per-node', 2, '--master-addr', '127.0.0.1')
    flags = ('--data', learned / 'data', '--load-from', learned / 'best.pth', '--work-dir', 'run')
    flags += (*TINY_RUN, '--img-size', 96, '--epochs', 1)
    command = ('--master-port', get_free_port(), '-m', 'mmdefect', 'train', 'two.py', *flags)
    result = run_python(*torchrun, *command, cwd=directory)
    assert result.returncode == 0, result.stderr
    assert (
        find_differing_keys(*(torch.load(directory / f'replica{rank}.pt') for rank in (0, 1))) == []
    )
    meta = torch.load(directory / 'run/best.pth')['meta']
    assert meta['iter'] == 10  # each process takes half of some 160 images, 8 at a time

    test = ('-m', 'mmdefect', 'test', 'two.py', 'run/best.pth', '--split', 'val', '--device', 'cpu')
    result = run_python(*test, cwd=directory)
    assert result.returncode == 0, result.stderr
    single_process = json.loads((directory / 'run/metrics.json').read_text())
    assert (
        0.2 < single_process['coco/bbox_mAP_50'] == pytest.approx(meta['best']['coco/bbox_mAP_50'])
    )


def test_the_slurm_launcher_works_on_cpus(dataset, directory):
    shared = dict(SLURM_NTASKS='2', MASTER_ADDR='127.0.0.1', MASTER_PORT=get_free_port())
    flags = ('--data', str(dataset), '--epochs', '1', '--launcher', 'slurm', *TINY_RUN)
    tasks = [
        subprocess.Popen(
            [sys.executable, '-m', 'mmdefect', 'train', 'two.py', *flags],
            cwd=directory,
            env=dict(
                os.environ, **shared, SLURM_PROCID=rank, SLURM_LOCALID=rank, OMP_NUM_THREADS='1'
            ),
        )
        for rank in '01'
    ]
    try:
        assert [task.wait(200) for task in tasks] == [0, 0]
    finally:
        for task in tasks:
            task.kill()
    assert (
        find_differing_keys(*(torch.load(directory / f'replica{rank}.pt') for rank in (0, 1))) == []
    )
