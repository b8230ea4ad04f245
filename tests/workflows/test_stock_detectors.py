"""MMDetection's and MMYOLO's own configs, detectors and checkpoints."""

import json

import numpy as np
import pytest
import torch
from mmengine import Config
from mmengine.logging import HistoryBuffer
from mmengine.registry import MODELS, DefaultScope

import mmdefect.register  # noqa: F401
from mmdefect.config import retarget
from mmdefect.engine.checkpoint import read_checkpoint
from mmdefect.engine.config_components import configure_data
from mmdefect.engine.config_loading import load_config
from mmdefect.engine.fine_tuning import read_weights, reuse_weights
from mmdefect.engine.runner_setup import build_random_batch
from mmdefect.utils import pretrained
from mmdefect.utils.errors import InputError
from tests.helpers import build_model, write_text_file

RESNET_18 = dict(backbone=dict(depth=18, init_cfg=None), neck=dict(in_channels=[64, 128, 256, 512]))
RESIZE_INDICES = dict(train=2, val=1, test=1)  # in ATSS's pipelines
DETECTORS = dict(
    atss=('atss/atss_r50_fpn_1x_coco.py', RESNET_18),
    fcos=('fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py', RESNET_18),
    rtmdet=('rtmdet/rtmdet_tiny_8xb32-300e_coco.py', dict(backbone=dict(init_cfg=None))),
)


def write_detector_config(path, name, changes):
    text = f"""
_base_ = 'mmdefect::yolo11n_neu.py'
from mmengine.hub import get_config
__stock = get_config('mmdet::{name}')
__stock.merge_from_dict(dict(model={changes!r}))
model = dict(__stock.model, _delete_=True, _scope_='mmdet')
"""
    return write_text_file(path, text)


@pytest.mark.parametrize('name', DETECTORS)
def test_mmdetection_detector_trains_and_tests(cli, train, tmp_path, name):
    config = write_detector_config(tmp_path / 'mine.py', *DETECTORS[name])
    options = '--cfg-options', 'model.test_cfg.score_thr=1.0'  # validation finds nothing
    assert 'val mAP50 0.000' in train('--epochs', 1, *options, config=config)
    cli('test', config, tmp_path / 'run/best.pth', '--cfg-options', 'model.test_cfg.score_thr=0')
    assert json.loads((tmp_path / 'run/predictions.json').read_text())
    assert 'needs a GPU' in train('--amp', config=config, status=2)


def test_random_batch_fits_any_detector(tmp_path):
    for name in ('steel_quick', write_detector_config(tmp_path / 'mine.py', *DETECTORS['rtmdet'])):
        retarget(cfg := load_config(name), img_scale=64)
        model = build_model(cfg)
        batch = model.data_preprocessor(build_random_batch(cfg, 2), True)
        assert model.parse_losses(model(**batch, mode='loss'))[0] > 0


def test_mmdetection_heads_get_no_padding_offset(tmp_path):
    from mmdefect.datasets import LetterboxResize

    cfg = load_config(write_detector_config(tmp_path / 'mine.py', *DETECTORS['atss']))
    configure_data(cfg)
    assert cfg.test_dataloader.dataset.pipeline[0] == dict(type='LetterboxResize', centre=False)
    sample = dict(img=np.zeros((16, 64), np.uint8), ori_shape=(16, 64), img_scale=(64, 64))
    result = LetterboxResize(centre=False)(sample)
    assert result['pad_param'].tolist() == [0, 48, 0, 0] and not result['img'][:16].any()


def test_missing_operators_are_named_in_one_error(train, tmp_path):
    dcn = dict(dcn=dict(type='DCNv2'), stage_with_dcn=(False, False, False, True), init_cfg=None)
    changes = dict(backbone=dcn, test_cfg=dict(nms=dict(type='soft_nms')))
    config = write_detector_config(tmp_path / 'mine.py', DETECTORS['atss'][0], changes)
    message = train(config=config, status=2)
    assert 'lacks: ModulatedDeformConv2dPack, soft_nms.' in message and message.count('\n') == 1


def test_focal_loss_operator_equals_mmdetections_python_version():
    from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss, sigmoid_focal_loss

    logits, labels = torch.randn(9, 3, requires_grad=True), torch.arange(9) % 4  # 3 is background
    expected = py_sigmoid_focal_loss(logits, torch.eye(4)[labels, :3])
    actual = sigmoid_focal_loss(logits, labels)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, logits) for x in (actual, expected)))


def test_mmdetection_config_takes_the_data_flag(cli, dataset, tmp_path):
    text = f"""
_base_ = 'mmdet::atss/atss_r50_fpn_1x_coco.py'
model = {dict(RESNET_18, test_cfg=dict(score_thr=1.0))!r}
train_cfg = dict(max_epochs=1)
train_dataloader, val_dataloader, test_dataloader = [
    dict(num_workers=0, persistent_workers=False, dataset=dict(indices=2)) for _ in range(3)
]
"""
    config = write_text_file(tmp_path / 'mine.py', text)
    sizes = [
        f'{x}_dataloader.dataset.pipeline.{i}.scale=(64,64)' for x, i in RESIZE_INDICES.items()
    ]
    flags = '--work-dir', tmp_path, '--cfg-options', *sizes
    cli('train', config, '--data', dataset, *flags)
    assert {path.name for path in tmp_path.glob('*.pth')} == {'best.pth', 'last.pth', 'epoch_1.pth'}
    assert 'resuming after epoch 1' in cli('train', config, '--resume', *flags)
    cli('test', config, tmp_path / 'best.pth', *flags)
    assert json.loads((tmp_path / 'metrics.json').read_text())['dataset'].endswith('test.json')


def test_mmyolo_config_with_our_blocks_and_data(cli, dataset, tmp_path):
    text = """
_base_ = 'mmyolo::yolov6/yolov6_n_syncbn_fast_8xb32-300e_coco.py'
model = dict(backbone=dict(plugins=[dict(cfg=dict(type='SE'), stages=(False, False, False, True))]))
"""
    config = write_text_file(tmp_path / 'mine.py', text)
    options = ['train_cfg.max_epochs=1', 'model.test_cfg.score_thr=0']
    for split in ('train', 'val', 'test'):  # only to be quick
        settings = 'dataset.indices=2', 'num_workers=0', 'persistent_workers=False'
        options += [f'{split}_dataloader.{setting}' for setting in settings]
    flags = '--work-dir', tmp_path, '--cfg-options', *options
    cli('train', config, '--data', dataset, *flags)
    assert 'ema_state_dict' in torch.load(tmp_path / 'epoch_1.pth')
    assert 'all classes' in cli('test', config, tmp_path / 'best.pth', *flags)


def test_components_resolve_in_the_mmdet_scope(train):
    options = '--cfg-options', 'default_scope=mmdet'
    assert 'val mAP50' in train('--epochs', 1, *options, config='steel_quick')


@pytest.fixture(scope='module')
def yolov5s_checkpoint(tmp_path_factory):
    """MMYOLO's YOLOv5s, with the objects that the stock `CheckpointHook` pickles."""
    cfg = load_config('mmyolo::yolov5/yolov5_s-v61_syncbn_fast_8xb16-300e_coco.py')
    with DefaultScope.overwrite_default_scope('mmyolo'):
        weights = MODELS.build(cfg.model).state_dict()
    weights = {name: x + 0.01 * torch.rand(x.shape) for name, x in weights.items()}
    meta = dict(
        cfg='raise SystemExit', dataset_meta=dict(classes=('scratch', *map(str, range(79))))
    )
    hub = dict(log_scalars={'train/loss': HistoryBuffer([1.0], [1])}, runtime_info=cfg.model)
    path = tmp_path_factory.mktemp('stock') / 'epoch_1.pth'
    torch.save(dict(meta=meta, state_dict=weights, message_hub=hub, lr=np.float64(1)), path)
    return path


def test_load_from_takes_a_stock_checkpoint(train, yolov5s_checkpoint):
    output = train('--epochs', 1, '--load-from', yolov5s_checkpoint, config='scb_yolo_neu')
    assert 'Classes carried over: scratch. New classes: patch, pits.' in output


def test_yolov5s_weights_reach_every_matching_layer(yolov5s_checkpoint, caplog):
    cfg, checkpoint = load_config('scb_yolo_neu'), read_weights(yolov5s_checkpoint)
    source, model = checkpoint['state_dict'], build_model(cfg)
    reuse_weights(model, checkpoint, 'stock', ('scratch', *'abcde'))
    counterparts = {
        'backbone.stage4.3.conv2': 'backbone.stage4.2.conv2',  # SPPF, after SE
        'backbone.stage4.1.merge': 'backbone.stage4.1.final_conv',
        'neck.reduce5': 'neck.reduce_layers.2',
        'neck.bottom_up5.final_conv': 'neck.bottom_up_layers.1.final_conv',
    }
    for target, name in counterparts.items():
        assert model.get_submodule(target).conv.weight.equal(source[f'{name}.conv.weight'])
    rows = model.bbox_head.head_module.convs_pred[0].weight
    assert rows[11:17].equal(source['bbox_head.head_module.convs_pred.0.weight'][85:91])

    initializer = dict(type='Pretrained', checkpoint=str(yolov5s_checkpoint), prefix='backbone')
    cfg.model.backbone.init_cfg = initializer
    with DefaultScope.overwrite_default_scope('mmyolo'), caplog.at_level('INFO', 'mmdefect'):
        (model := build_model(cfg)).init_weights()
        expected = source['backbone.stage4.2.conv1.conv.weight']
        assert model.backbone.stage4[3].conv1.conv.weight.equal(expected)
        assert 'Reinitialized: stage4.1.body' in caplog.text
        cfg.model.backbone.init_cfg.prefix = None
        with pytest.raises(InputError, match=r"Only 0% .* prefix='backbone'"):
            build_model(cfg).init_weights()


def test_foreign_weights_load_without_running_code(tmp_path):
    class FileCreator:
        def __reduce__(self):
            return open, (str(tmp_path / 'ran'), 'w')

    path, weights = tmp_path / 'weights.pth', {'module.conv.weight': torch.ones(1)}
    torch.save(weights, path, _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match=r'before 1\.6'):
        read_weights(path)
    torch.save(weights, path)
    assert list(read_weights(path)['state_dict']) == ['conv.weight']
    torch.save(dict(weights, extra=FileCreator()), path)
    with pytest.raises(InputError, match='could run code'):
        read_weights(path)
    assert not (tmp_path / 'ran').exists()


def test_model_zoo_url_is_loaded_with_weights_only(monkeypatch):
    def download(url, weights_only=False, **_):
        assert 'resnet50' in url and weights_only
        return {'conv1.weight': torch.ones(1)}

    monkeypatch.setattr(torch.hub, 'load_state_dict_from_url', download)
    assert list(read_weights('torchvision://resnet50')['state_dict']) == ['conv1.weight']


def test_float16_checkpoint_loads(tmp_path):
    from mmdefect.models.rebuild import rebuild

    checkpoint = read_checkpoint(pretrained.CHECKPOINT)
    state = checkpoint['state_dict']
    state.update({name: x.half() for name, x in state.items() if x.is_floating_point()})
    torch.save(checkpoint, path := tmp_path / 'half.pth')
    fine_tuned = build_model(Config(dict(model=checkpoint['meta']['model'])))
    reuse_weights(
        fine_tuned, read_weights(path), 'half', checkpoint['meta']['dataset_meta']['classes']
    )
    for model in (rebuild(read_checkpoint(path), path), fine_tuned):
        for name, value in model.named_parameters():
            assert value.dtype == torch.float32 and value.equal(state[name].float())


@pytest.mark.parametrize(
    ('changes', 'cause'),
    [(dict(img_scale=(0, 64)), 'meta.img_scale.0'), (dict(dataset_meta={}), 'classes is missing')],
)
def test_invalid_meta_names_the_key(tmp_path, changes, cause):
    checkpoint = torch.load(pretrained.CHECKPOINT)
    checkpoint['meta'].update(changes)
    torch.save(checkpoint, tmp_path / 'bad.pth')
    with pytest.raises(InputError, match=cause):
        read_checkpoint(tmp_path / 'bad.pth')
