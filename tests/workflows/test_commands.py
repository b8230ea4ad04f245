import json
import shutil

import numpy as np
import pytest
import torch
from mmengine import Config
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdefect.config import find_config
from mmdefect.data.store import get_annotation_path
from mmdefect.io.images import read_image, write_image
from tests.helpers import (
    ROOT,
    TINY_RUN,
    build_model,
    edit_split,
    find_differing_keys,
    read_weights,
    run_python,
    write_text_file,
)


def test_short_run_converges_and_matches_pycocotools(cli, learned, tmp_path):
    assert read_image(learned / 'curves.png').std() > 0
    table = cli('test', 'psc_yolo_neu_cpu', learned / 'best.pth', '--show-dir', tmp_path)
    assert 'at 96x96\n' in table and 'scratch' in table
    metrics = json.loads((learned / 'metrics.json').read_text())
    assert metrics['coco/bbox_mAP_50'] > 0.5
    ground_truth = COCO(get_annotation_path(learned / 'data', 'test'))
    assert len(list(tmp_path.iterdir())) == len(ground_truth.imgs)
    reference = COCOeval(
        ground_truth, ground_truth.loadRes(str(learned / 'predictions.json')), 'bbox'
    )
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    assert metrics['coco/bbox_mAP'] == pytest.approx(reference.stats[0], abs=1e-9)


def test_tools_scripts_accept_mmdetection_flags(dataset, tmp_path):
    flags = (
        '--amp',
        '--auto-scale-lr',
        '--resume',
        'auto',
        '--launcher',
        'none',
        '--local_rank',
        0,
    )
    options = ('--cfg-options', 'train_cfg.max_epochs=1', 'optim_wrapper.optimizer.lr=0.004')
    config = 'configs/yolo11n_neu.py'
    result = run_python(
        ROOT / 'tools/train.py',
        config,
        '--data',
        dataset,
        *TINY_RUN,
        *flags,
        *options,
        cwd=tmp_path,
    )
    assert (result.returncode, result.stderr) == (0, '')
    last = tmp_path / 'work_dirs/yolo11n_neu/last.pth'
    assert torch.load(last)['optimizer']['param_groups'][0]['initial_lr'] == 0.002
    result = run_python(ROOT / 'tools/test.py', config, last, '--out', 'all.pkl', cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, '')
    assert (tmp_path / 'all.pkl').is_file() and last.with_name('metrics.json').is_file()


def test_checkpoints_are_plain_data(trained):
    for name in ('best.pth', 'last.pth'):
        meta = json.loads(json.dumps(torch.load(trained / name, weights_only=True)['meta']))
        assert meta['mmdefect_format'] == 1
        assert meta['dataset_meta']['classes'] == ['patch', 'pits', 'scratch']
        assert meta['model']['neck']['fusion_cfg'] == dict(type='PST', topk=0)
        assert (meta['img_scale'], meta['seed']) == ([64, 64], 3)


def test_seed_changes_weights(train, trained, tmp_path):
    train('--seed', 4)
    assert find_differing_keys(
        read_weights(tmp_path / 'run/last.pth'), read_weights(trained / 'last.pth')
    )


def test_changed_config_overrides_training_flags(cli, trained, dataset, tmp_path):
    shutil.copytree(dataset, tmp_path / 'other')
    body = f'retarget(_base_, img_scale=96, data_root={str(tmp_path / "other")!r})'
    header = (
        f'_base_ = {str(find_config("psc_yolo_neu"))!r}\nfrom mmdefect.config import retarget\n'
    )
    config = write_text_file(tmp_path / 'child.py', header + body)
    output = cli('test', config, trained / 'best.pth', '--work-dir', tmp_path, '--split', 'val')
    assert f'{get_annotation_path(tmp_path / "other", "val")} at 96x96, trained at 64x64' in output


@pytest.mark.parametrize(
    ('config', 'option', 'cause'),
    [
        ('yolo11n_neu', 'model.precision=auto', 'tensors are missing'),
        ('scb_yolo_neu', 'model.precision=auto', 'model.backbone.type'),
        ('psc_yolo_neu_reported', 'model.precision=auto', 'out_levels'),
        ('psc_yolo_neu', 'model.bbox_head.head_module.featmap_strides=[16,32,64]', 'strides'),
    ],
)
def test_mismatched_weights_are_rejected(cli, trained, tmp_path, config, option, cause):
    flags = ('--work-dir', tmp_path, '--cfg-options', option)
    message = cli('test', config, trained / 'best.pth', *flags, status=2)
    assert 'do not fit' in message and cause in message
    assert not (tmp_path / 'metrics.json').exists()


def test_pst_topk_can_change_after_training(cli, trained, tmp_path):
    def get_predictions(topk):
        options = (f'model.neck.fusion_cfg.topk={topk}', 'model.test_cfg.score_thr=0')
        flags = ('--work-dir', tmp_path, '--cfg-options', *options)
        cli('test', 'psc_yolo_neu', trained / 'best.pth', *flags)
        return (tmp_path / 'predictions.json').read_text()

    assert get_predictions(0) != get_predictions(4)


def test_architecture_cfg_options_must_be_repeated(cli, train, tmp_path):
    option = ('--cfg-options', 'model.neck.fusion_cfg.topk=2')
    train('--epochs', 1, *option, 'optim_wrapper.optimizer.lr=0.01')
    command = ('test', 'psc_yolo_neu', tmp_path / 'run/best.pth')
    assert f'{" ".join(option)}. Repeat' in cli(*command, status=2)
    assert 'all classes' in cli(*command, *option)


@pytest.mark.parametrize(('tile', 'warns'), [(0, True), (64, False)])
def test_undersized_defects_warn_before_training(cli, tmp_path, tile, warns):
    source, data = tmp_path / 'frames', tmp_path / 'data'
    cli('data', 'synthetic', '--out', source, '--images', 12, '--side', 64, '--frame', 320)
    cli('data', 'import', source, '--out', data)
    flags = '--data', data, '--work-dir', tmp_path, '--epochs', 1, '--tile', tile, *TINY_RUN
    assert ('100% of patch' in cli('train', 'steel_quick', *flags)) == warns


def test_ineffective_stored_option_is_not_required(cli, trained, tmp_path):
    checkpoint = torch.load(trained / 'last.pth')
    checkpoint['meta']['cfg_options']['lr'] = 0.1
    torch.save(checkpoint, tmp_path / 'last.pth')
    assert 'Finished' in cli('train', 'psc_yolo_neu', '--resume', tmp_path / 'last.pth')


def test_checkpoint_cannot_execute_code(cli, trained, tmp_path):
    class FileCreator:
        def __reduce__(self):
            return open, (str(tmp_path / 'ran'), 'w')

    checkpoint = torch.load(trained / 'best.pth')
    torch.save(dict(checkpoint, extra=FileCreator()), tmp_path / 'bad.pth')
    assert 'could run code' in cli('test', 'psc_yolo_neu', tmp_path / 'bad.pth', status=2)

    # MMEngine's resume would execute this entry.
    checkpoint = torch.load(trained / 'last.pth')
    checkpoint['meta']['config'] = f'open({str(tmp_path / "ran")!r}, "w").close()'
    torch.save(checkpoint, tmp_path / 'last.pth')
    cli('train', 'psc_yolo_neu', '--resume', tmp_path / 'last.pth')
    assert not (tmp_path / 'ran').exists()


def test_invalid_checkpoint_error_names_file(cli, trained, tmp_path):
    (tmp_path / 'truncated.pth').write_bytes((trained / 'best.pth').read_bytes()[:5000])
    torch.save(dict(weights=torch.ones(1)), tmp_path / 'foreign.pth')
    torch.save(dict(meta=dict(mmdefect_format=2)), tmp_path / 'newer.pth')
    causes = dict(
        truncated='damaged', foreign='not an mmdefect', newer='Upgrade', absent='No bundle or'
    )
    for name, cause in causes.items():
        message = cli('test', 'psc_yolo_neu', tmp_path / f'{name}.pth', status=2)
        assert cause in message and f'{name}.pth' in message


def test_missing_data_error_suggests_command(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert 'mmdefect data download neu-det' in cli('train', 'psc_yolo_neu', status=2)
    assert 'mmdefect data import SOURCE' in cli('train', 'scb_yolo_galvanized', status=2)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize('failure', ['no boxes', 'other class', 'truncated image', 'bad option'])
def test_invalid_run_is_rejected_before_writing(train, trained, dataset, tmp_path, failure):
    data, flags = shutil.copytree(dataset, tmp_path / 'data'), ()
    if failure == 'no boxes':
        edit_split(data, 'train', lambda coco: coco['annotations'].clear())
        cause = 'train.json has no boxes'
    elif failure == 'other class':
        edit_split(data, 'val', lambda coco: coco['categories'][0].update(name='rust'))
        cause = 'lacks: rust'
    elif failure == 'truncated image':
        cause = json.loads(get_annotation_path(data, 'val').read_text())['images'][2]['file_name']
        (data / 'images' / cause).write_bytes((data / 'images' / cause).read_bytes()[:900])
    else:
        flags, cause = ('--cfg-options', 'model.test_cfg.nms.type=soft_nms'), "'nms'"
    shutil.copytree(trained, tmp_path / 'run')
    assert cause in train('--data', data, *flags, status=2)
    assert (tmp_path / 'run/last.pth').read_bytes() == (trained / 'last.pth').read_bytes()


def test_12_bit_training_matches_8_bit(cli, train, trained, dataset, tmp_path):
    high_bit_depth = shutil.copytree(dataset, tmp_path / 'high_bit_depth')
    for path in (high_bit_depth / 'images').iterdir():
        write_image(path, (read_image(path) / 255 * 4095).round().astype(np.uint16))
    cli('data', 'import', high_bit_depth, '--out', tmp_path / 'data')
    train('--data', tmp_path / 'data')
    last = tmp_path / 'run/last.pth'
    assert torch.load(last)['meta']['white_level'] == 4095
    assert find_differing_keys(read_weights(last), read_weights(trained / 'last.pth')) == []
    # `high_bit_depth` states no white level, so its images open only with the checkpoint's.
    assert 'all classes' in cli('test', 'psc_yolo_neu', last, '--data', high_bit_depth)


@pytest.mark.parametrize('config', ['psc_yolo_neu', 'scb_yolo_neu'])
def test_fine_tuning_maps_classes_by_name(cli, train, dataset, tmp_path, config):
    train('--epochs', 1, '--work-dir', tmp_path / 'first', config=config)
    changes = ('--drop', 'patch', 'pits', '--classes', 'rust', 'scratch')
    cli('data', 'import', dataset, '--out', tmp_path / 'data', *changes)
    frozen = ('optim_wrapper.optimizer.lr=0.0', 'default_hooks.param_scheduler.warmup_bias_lr=0')
    flags = ('--data', tmp_path / 'data', '--epochs', 1, '--cfg-options', *frozen)
    output = train(*flags, '--load-from', tmp_path / 'first/best.pth', config=config)
    assert 'Classes carried over: scratch. New classes: rust.' in output
    old, new = (read_weights(tmp_path / name / 'best.pth') for name in ('first', 'run'))
    assert new['backbone.stem.conv.weight'].equal(old['backbone.stem.conv.weight'])
    layer = 'cls_preds.0.4' if config == 'psc_yolo_neu' else 'convs_pred.0'
    old, new = (weights[f'bbox_head.head_module.{layer}.weight'] for weights in (old, new))
    assert new[-1].equal(old[-1]) and not new[-2].equal(old[-2])


def test_fine_tuning_rejects_other_architecture(train, trained):
    message = train('--load-from', trained / 'best.pth', config='scb_yolo_neu', status=2)
    assert 'trained with psc_yolo_neu.py' in message


def test_blocks_train_in_stock_mmyolo_config(cli, dataset, tmp_path):
    import mmyolo

    stock = f'{mmyolo.__path__[0]}/.mim/configs/yolov5/yolov5_n-v61_syncbn_fast_8xb16-300e_coco.py'
    config = f"""
_base_ = {stock!r}
custom_imports = dict(imports=['mmdefect.register'])
blocks = [dict(type='PConv', stride=1), dict(type='CPCA'), dict(type='C3TR'), dict(type='SE')]
model = dict(
    backbone=dict(plugins=[dict(cfg=x, stages=(False, False, False, True)) for x in blocks]),
    neck=dict(type='BiFPN'),
    bbox_head=dict(head_module=dict(num_classes=3)),
)
def loader(split, *steps):
    load = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations')]
    return dict(batch_size=8, num_workers=0, persistent_workers=False, dataset=dict(
        data_root={str(dataset)!r}, ann_file=f'annotations/{{split}}.json', batch_shapes_cfg=None,
        data_prefix=dict(img='images'), metainfo=dict(classes=('patch', 'pits', 'scratch')),
        pipeline=[*load, dict(type='LetterResize', scale=96), dict(type='mmdet.PackDetInputs')]))
train_dataloader, val_dataloader, test_dataloader = map(loader, ('train', 'val', 'test'))
val_evaluator = dict(ann_file={str(get_annotation_path(dataset, 'val'))!r})
test_evaluator = dict(ann_file={str(get_annotation_path(dataset, 'test'))!r})
"""
    path = write_text_file(tmp_path / 'mine.py', config)
    cli('train', path, '--work-dir', tmp_path, '--cfg-options', 'train_cfg.max_epochs=1')
    assert path.read_text() == config
    checkpoint = torch.load(tmp_path / 'last.pth', weights_only=True)
    model = build_model(Config.fromfile(path))
    assert len(checkpoint['optimizer']['state']) == len(list(model.parameters()))
    assert 'all classes' in cli('test', path, tmp_path / 'best.pth')
    for flag in ('--img-size', '--epochs', '--batch-size'):
        assert 'does not use DefectDataset' in cli('train', path, flag, 64, status=2)


def test_tensorboard_backend_from_config(train, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train('--epochs', 2, '--cfg-options', 'visualizer.vis_backends.0.type=TensorboardVisBackend')
    (events,) = (tmp_path / 'run').rglob('events.out.*')
    logged = EventAccumulator(str(events)).Reload()
    assert [scalar.step for scalar in logged.Scalars('coco/bbox_mAP_50')] == [1, 2]
