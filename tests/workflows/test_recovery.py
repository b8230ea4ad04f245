"""A run survives interruptions, full disks and divergence."""

import errno
import os
import shutil

import pytest
import torch
from filelock import FileLock

from mmdefect.engine import ProgressHook
from mmdefect.models import DefectDetector
from mmdefect.utils.files import lock_directory
from tests.helpers import find_differing_keys, read_weights


def patch_iteration(patch, iteration, action):
    def before_train_iter(self, runner, **_):
        if runner.iter == iteration:
            action(runner)

    patch.setattr(ProgressHook, 'before_train_iter', before_train_iter)


def interrupt(runner):
    raise KeyboardInterrupt


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob('*') if path.is_file()}


def assert_same_run(first, second):
    for name in ('last.pth', 'best.pth'):
        assert find_differing_keys(read_weights(first / name), read_weights(second / name)) == []
    histories = [
        torch.load(directory / 'last.pth')['meta']['history'] for directory in (first, second)
    ]
    assert histories[0] == histories[1]


@pytest.mark.parametrize('iteration', [4, 13], ids=['with mosaic', 'after the mosaic switch'])
def test_a_copied_run_resumes_exactly_without_its_flags(cli, train, trained, tmp_path, iteration):
    with pytest.MonkeyPatch.context() as patch:
        patch_iteration(patch, iteration, interrupt)
        assert 'rerun with --resume' in train(status=130)
    before = read_files(tmp_path / 'run')
    copy = shutil.copytree(tmp_path / 'run', tmp_path / 'copy')
    printed = cli('train', 'psc_yolo_neu', '--work-dir', copy, '--resume', '--device', 'cpu')
    assert f'resuming after epoch {iteration // 3}' in printed
    assert_same_run(copy, trained)
    assert read_files(tmp_path / 'run') == before


def test_sgd_with_fitted_anchors_resumes_exactly(train, tmp_path):
    flags = ('--epochs', 2, '--cfg-options', 'default_hooks.anchors.keep_above=1')
    train('--work-dir', tmp_path / 'whole', *flags, config='scb_yolo_neu')
    with pytest.MonkeyPatch.context() as patch:
        patch_iteration(patch, 4, interrupt)
        train(*flags, config='scb_yolo_neu', status=130)
    assert 'Repeat them' in train('--resume', config='scb_yolo_neu', status=2)
    other_weights = ('--load-from', tmp_path / 'whole/best.pth')
    train('--resume', *other_weights, *flags, config='scb_yolo_neu')
    assert_same_run(tmp_path / 'run', tmp_path / 'whole')


def test_muon_resumes_exactly(train, tmp_path):
    train('--work-dir', tmp_path / 'whole', config='steel_neu')
    with pytest.MonkeyPatch.context() as patch:
        patch_iteration(patch, 7, interrupt)
        train(config='steel_neu', status=130)
    assert 'WARNING' not in train('--resume', config='steel_neu')
    assert_same_run(tmp_path / 'run', tmp_path / 'whole')


@pytest.mark.parametrize('fault', ['loss', 'gradient', 'disk'])
def test_a_failure_keeps_the_last_finite_checkpoint(train, trained, tmp_path, fault):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def inject_fault(runner):
        if fault == 'disk':
            patch.setattr(os, 'fsync', raise_disk_full)
        elif fault == 'loss':
            patch.setattr(
                DefectDetector,
                'loss',
                lambda *_: dict(loss=torch.tensor(torch.nan, requires_grad=True)),
            )
        else:
            next(runner.model.parameters()).register_hook(lambda gradient: gradient * torch.nan)

    with pytest.MonkeyPatch.context() as patch:
        patch_iteration(patch, 8, inject_fault)  # the last step of the third epoch
        message = train(status=1)
    assert (
        dict(loss='became nan at iteration 9', gradient='non-finite', disk='No space')[fault]
        in message
    )
    assert torch.load(tmp_path / 'run/last.pth')['meta']['epoch'] == 2
    assert not list((tmp_path / 'run').glob('*.partial'))
    train('--resume')
    assert_same_run(tmp_path / 'run', trained)


def test_a_new_run_archives_the_previous_run(train, trained, tmp_path):
    shutil.copytree(trained, tmp_path / 'run')
    assert 'earlier-run-1' in train('--epochs', 1)
    assert_same_run(tmp_path / 'run/earlier-run-1', trained)
    assert torch.load(tmp_path / 'run/best.pth')['meta']['max_epochs'] == 1


def test_two_runs_cannot_share_a_directory(train, tmp_path):
    (tmp_path / 'run').mkdir()
    with FileLock(tmp_path / 'run/.lock'):
        assert 'Another run is training' in train(status=2)


def test_a_resume_that_would_be_another_run_is_rejected(cli, train, trained, dataset, tmp_path):
    shutil.copytree(trained, tmp_path / 'run')
    assert 'img_scale (64, 64)' in train('--resume', '--img-size', 96, status=2)
    assert 'seed 3' in train('--resume', '--seed', 1, status=2)
    assert 'only weights' in train('--resume', tmp_path / 'run/best.pth', status=2)
    assert 'do not fit' in train('--resume', config='yolo11n_neu', status=2)
    cli('data', 'import', dataset, '--out', tmp_path / 'other', '--split', '2:1:1')
    assert 'not the dataset' in train('--resume', '--data', tmp_path / 'other', status=2)
    assert '6 epochs resuming after epoch 5' in train('--resume', '--epochs', 6)


def test_a_training_run_can_be_tested_but_two_tests_cannot_write_at_once(cli, trained, tmp_path):
    argv = 'test', trained / 'best.pth', '--work-dir', tmp_path
    with FileLock(tmp_path / '.lock'):  # as `train` holds it
        assert 'all classes' in cli(*argv)
    with lock_directory(tmp_path):
        assert 'Another command is writing' in cli(*argv, status=2)
