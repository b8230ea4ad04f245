"""MMEngine's and MMDetection's components are honoured, or rejected with a reason."""

import errno
import json
import logging
import os
import shutil

import pytest
import torch
from mmengine.runner import find_latest_checkpoint

import mmdefect
from mmdefect.engine import BestAndLastHook, DefectCocoMetric, ProgressHook
from tests.helpers import (
    ROOT,
    TINY_RUN,
    find_differing_keys,
    read_weights,
    run_python,
    write_text_file,
)

CHECKPOINT_HOOK = """
train_cfg = dict(val_interval=1)
default_hooks = dict(
    checkpoint=dict(type='CheckpointHook', interval=1, save_best='coco/bbox_mAP', max_keep_ckpts=2)
)"""
SCORES = {1: 0.1, 2: 0.3, 3: 0.5, 4: 0.2}  # by epoch


@pytest.fixture
def train_with(train, tmp_path):
    """Train a child of `steel_quick` whose text is `body`."""

    def run(body, *flags, status=0):
        config = write_text_file(
            tmp_path / 'child.py', f"_base_ = 'mmdefect::steel_quick.py'\n{body}"
        )
        return train('--epochs', 1, *flags, config=config, status=status)

    return run


@pytest.fixture
def fixed_scores(monkeypatch):
    def compute_metrics(self, results):
        from mmengine.logging import MessageHub

        score = SCORES[MessageHub.get_current_instance().get_info('epoch') + 1]
        return dict(bbox_mAP=score, bbox_mAP_50=score)

    monkeypatch.setattr(DefectCocoMetric, 'compute_metrics', compute_metrics)


def list_checkpoints(directory):
    return {path.name: torch.load(path)['meta']['epoch'] for path in directory.glob('*.pth')}


def interrupt_at(patch, iteration):
    def before_train_iter(self, runner, **_):
        if runner.iter == iteration:
            raise KeyboardInterrupt

    patch.setattr(ProgressHook, 'before_train_iter', before_train_iter)


def test_checkpoint_hook_writes_documented_files_and_resumes_a_copy(
    train_with, fixed_scores, tmp_path
):
    run, copy, whole = (tmp_path / name for name in ('run', 'copy', 'whole'))
    train_with(CHECKPOINT_HOOK, '--epochs', 4, '--work-dir', whole)
    expected = {'epoch_3.pth': 3, 'epoch_4.pth': 4, 'best_coco_bbox_mAP_epoch_3.pth': 3}
    assert list_checkpoints(whole) == expected | {'best.pth': 3, 'last.pth': 4}
    assert find_latest_checkpoint(whole) == str(whole / 'epoch_4.pth')

    with pytest.MonkeyPatch.context() as patch:
        interrupt_at(patch, 7)
        train_with(CHECKPOINT_HOOK, '--epochs', 4, status=130)
    before = list_checkpoints(run)
    shutil.copytree(run, copy)
    train_with(CHECKPOINT_HOOK, '--epochs', 4, '--work-dir', copy, '--resume', copy / 'epoch_2.pth')
    assert list_checkpoints(run) == before and list_checkpoints(copy) == list_checkpoints(whole)
    for name in expected:
        assert find_differing_keys(read_weights(copy / name), read_weights(whole / name)) == []

    train_with(CHECKPOINT_HOOK, '--work-dir', copy)
    assert list_checkpoints(copy / 'earlier-run-1') == list_checkpoints(whole)


@pytest.mark.parametrize('in_background', [False, True])
def test_full_disk_deletes_no_checkpoint(train_with, fixed_scores, tmp_path, in_background):
    def raise_once_for_second_best(descriptor):
        if list((tmp_path / 'run').glob('best_*_epoch_2.pth*partial')):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, 'fsync', raise_once_for_second_best)
        patch.setattr(BestAndLastHook, 'writes_in_background', lambda *_: in_background)
        body = CHECKPOINT_HOOK.replace('max_keep_ckpts=2', 'max_keep_ckpts=1')
        assert 'No space' in train_with(body, '--epochs', 3, status=1)
    names = 'epoch_1.pth', 'best_coco_bbox_mAP_epoch_1.pth', 'best.pth', 'last.pth'
    assert list_checkpoints(tmp_path / 'run') == dict.fromkeys(names, 1)


def test_kill_during_a_write_loses_no_checkpoint(train_with, dataset, tmp_path):
    body = CHECKPOINT_HOOK.replace('max_keep_ckpts=2', 'max_keep_ckpts=1')
    train_with(body, '--epochs', 2, '--work-dir', tmp_path / 'whole')
    run = tmp_path / 'run'
    program = f"""
import os, pathlib, runpy
os.fsync = lambda _: list(pathlib.Path({str(run)!r}).glob('*epoch_2.pth*partial')) and os._exit(9)
runpy.run_path({str(ROOT / 'tools/train.py')!r}, run_name='__main__')
"""
    flags = '--data', dataset, '--work-dir', run, '--epochs', 2, '--seed', 3, *TINY_RUN
    assert run_python('-c', program, tmp_path / 'child.py', *flags).returncode == 9
    names = 'epoch_1.pth', 'best_coco_bbox_mAP_epoch_1.pth', 'last.pth'
    assert list_checkpoints(run).items() >= dict.fromkeys(names, 1).items()
    train_with(body, '--epochs', 2, '--resume')
    assert list_checkpoints(run) == list_checkpoints(tmp_path / 'whole')


def test_checkpoint_hook_by_iteration_in_custom_hooks(train_with, tmp_path):
    body = f"""custom_hooks = [dict(type='CheckpointHook', interval=2, by_epoch=False,
        out_dir={str(tmp_path / 'out')!r}, save_optimizer=False, published_keys=['state_dict'])]"""
    train_with(body)
    first, published, last = sorted((tmp_path / 'out/run').glob('*.pth'))
    assert (first.name, last.name) == ('iter_2.pth', 'iter_3.pth')
    assert torch.load(first).keys() == {'meta', 'state_dict'}
    assert torch.load(first)['meta']['iter'] == 2
    assert torch.load(published).keys() == {'state_dict'}
    assert list_checkpoints(tmp_path / 'run') == {'best.pth': 1, 'last.pth': 1}


def test_ema_hook_and_param_scheduler_are_applied_and_resume_exactly(train_with, tmp_path):
    body = """
custom_hooks = [dict(type='EMAHook', momentum=0.1, update_buffers=True)]
param_scheduler = [dict(type='MultiStepLR', milestones=[1], gamma=0.25)]"""
    train_with(body, '--epochs', 2, '--work-dir', tmp_path / 'whole')
    checkpoint = torch.load(tmp_path / 'whole/last.pth')
    assert checkpoint['ema_state_dict']['steps'] == 6 and 'averaging' not in checkpoint
    group = checkpoint['optimizer']['param_groups'][0]
    assert group['lr'] == group['initial_lr'] * 0.25
    with pytest.MonkeyPatch.context() as patch:
        interrupt_at(patch, 4)
        train_with(body, '--epochs', 2, status=130)
    train_with(body, '--epochs', 2, '--resume')
    assert (
        find_differing_keys(read_weights(tmp_path / 'run/last.pth'), checkpoint['state_dict']) == []
    )


def test_stock_transforms_sampler_and_metric_are_applied(train_with, tmp_path):
    train_with("""
train_dataloader = dict(
    batch_sampler=dict(type='mmdet.AspectRatioBatchSampler'),
    dataset=dict(pipeline=[
        dict(type='MosaicAffine'),
        dict(type='mmdet.PhotoMetricDistortion'),
        dict(type='mmdet.RandomAffine'),
        dict(type='mmdet.RandomFlip', prob=0.5),
        dict(type='mmdet.FilterAnnotations', min_gt_bbox_wh=(8, 8)),
    ]),
)
val_evaluator = dict(type='mmdet.VOCMetric')
default_hooks = dict(averaging=None)""")
    checkpoint = torch.load(tmp_path / 'run/last.pth')
    assert 'pascal_voc/mAP' in checkpoint['meta']['best'] and 'averaging' not in checkpoint


@pytest.mark.parametrize(
    ('body', 'cause'),
    [
        ("train_dataloader = dict(sampler=dict(type='DefaultSampler'))", 'still_share to 0'),
        ("default_hooks = dict(checkpoint=dict(type='CheckpointHook', keep=1))", 'argument keep'),
        ("default_hooks = dict(checkpoint=dict(save_best='coco/segm_mAP'))", 'the metrics are'),
        ("val_evaluator = dict(metric='segm')", 'no masks'),
        ('val_evaluator = dict(proposal_nums=(1, 10, 300))', 'must include 100'),
        ("val_evaluator = dict(type='mmdet.CocoMetric', ann_file='other.json')", 'other.json'),
        (
            "default_hooks = dict(param_scheduler=dict(_delete_=True, type='ParamSchedulerHook'))\n"
            'optim_wrapper = dict(nominal_batch_size=64)',
            'needs YOLOScheduleHook',
        ),
    ],
    ids=['sampler', 'argument', 'save_best', 'segm', 'proposal_nums', 'ann_file', 'accumulation'],
)
def test_unsupported_component_is_rejected_with_a_reason(train_with, body, cause):
    assert cause in train_with(body, status=2)


def test_coco_metric_arguments_and_tta(cli, trained, tmp_path):
    def get_metrics(*flags):
        cli('test', 'psc_yolo_neu', trained / 'best.pth', '--work-dir', tmp_path, *flags)
        metrics = json.loads((tmp_path / 'metrics.json').read_text())
        return metrics, json.loads((tmp_path / 'predictions.json').read_text())

    options = '--cfg-options', 'model.test_cfg.score_thr=0'
    metrics, predictions = get_metrics(*options, 'test_evaluator.classwise=True')
    assert 'coco/scratch_precision' in metrics
    assert any('AP50-95' in path.read_text() for path in tmp_path.glob('*/*.log'))
    custom, _ = get_metrics(*options, 'test_evaluator.iou_thrs=[0.1]')
    assert custom['configured_coco/bbox_mAP'] > custom['coco/bbox_mAP'] == metrics['coco/bbox_mAP']
    _, augmented = get_metrics('--tta', *options)
    assert augmented and augmented != predictions


def test_amp_flag_with_faster_rcnn(train, tmp_path):
    smaller = 'model.backbone.depth=18', 'model.neck.in_channels=[64,128,256,512]'
    few = 'train_dataloader.dataset.indices=2', 'val_dataloader.dataset.indices=1'
    train('--amp', '--epochs', 1, '--cfg-options', *smaller, *few, config='faster_rcnn')
    assert torch.load(tmp_path / 'run/last.pth')['meta']['iter'] == 1


def test_training_without_a_compiler_logs_in_utf_8_and_returns_a_result(
    dataset, tmp_path, monkeypatch
):
    def fail_as_on_windows():
        raise RuntimeError('Microsoft Visual C++ 14.0 or greater is required')

    def record_encodings(self, runner):
        files = [x for x in runner.logger.handlers if isinstance(x, logging.FileHandler)]
        encodings.extend(handler.encoding for handler in files)

    encodings = []
    monkeypatch.setattr('mmengine.utils.dl_utils.collect_env', fail_as_on_windows)
    monkeypatch.setattr(ProgressHook, 'before_run', record_encodings)
    directory = tmp_path / '<run>'
    result = mmdefect.train('steel_quick', data=dataset, work_dir=directory, epochs=1, img_size=64)
    assert encodings == ['utf-8'] and 'Visual C++' in next(result.glob('*/*.log')).read_text()
    assert result == directory and (result / 'best.pth').is_file()
    assert type(result / 'best.pth') is type(directory)
    assert result.best['epoch'] == len(result.history) == 1
    assert '&lt;run&gt;' in result._repr_html_() and 'Validation mAP50' in result._repr_html_()
