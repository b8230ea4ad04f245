"""The blocks, backbones and losses in other configurations than the papers'."""

import importlib.util
from pathlib import Path

import pytest
import torch
from mmengine import Config
from mmengine.registry import DefaultScope

import mmdefect.register  # noqa: F401
from mmdefect.models import TimmBackbone
from mmdefect.utils.errors import InputError
from tests.helpers import build_model, load_config

MMDET_CONFIGS = Path(importlib.util.find_spec('mmdet').origin).parent / '.mim/configs'
TARGETS = torch.tensor([[0, 1, 5, 9, 40, 50], [1, 2, 30, 20, 36, 27.0]])
P2_OPTIONS = {
    'backbone.out_indices': (1, 2, 3, 4),
    'neck.out_levels': ('P2', 'P3', 'P4', 'P5'),
    'bbox_head.head_module.in_channels': (128, 256, 512, 1024),
    'bbox_head.head_module.featmap_strides': (4, 8, 16, 32),
}
BOX_LOSSES = (
    'IoULoss', 'BoundedIoULoss', 'GIoULoss', 'DIoULoss', 'CIoULoss', 'EIoULoss', 'SIoULoss',
    'L1Loss', 'SmoothL1Loss', 'BalancedL1Loss', 'MSELoss', 'GHMR',
)  # fmt: skip


def build_in_mmdet_scope(cfg):
    from mmdet.registry import MODELS

    with DefaultScope.overwrite_default_scope('mmdet'):
        return MODELS.build(cfg)


def build_variant(name, options):
    cfg = load_config(name)
    cfg.merge_from_dict({f'model.{key}': value for key, value in options.items()})
    torch.manual_seed(0)
    return build_model(cfg)


def compute_losses(model, targets=TARGETS):
    images = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    return model.loss(images, dict(bboxes_labels=targets))


def assert_all_parameters_train(model):
    sum(compute_losses(model).values()).backward()
    for name, parameter in model.named_parameters():
        assert not parameter.requires_grad or parameter.grad.isfinite().all(), name


@pytest.mark.parametrize('block', ['CPCA', 'LiteralCPCA', 'SE', 'C3TR', 'PConv'])
def test_block_is_a_plugin_of_mmdet_resnet(block):
    cfg = dict(type=block, stride=1) if block == 'PConv' else dict(type=block)
    plugins = [dict(cfg=cfg, stages=(False, True), position='after_conv3')]
    stages = dict(num_stages=2, strides=(1, 2), dilations=(1, 1), out_indices=(1,))
    resnet = build_in_mmdet_scope(
        dict(type='ResNet', depth=50, base_channels=8, plugins=plugins, **stages)
    )
    assert [type(x).__name__ for x in resnet.modules()].count(block) == 4
    assert resnet(torch.rand(2, 3, 64, 64))[0].shape == (2, 64, 8, 8)


@pytest.mark.parametrize(
    'neck',
    [
        dict(type='YOLO11Neck', fusion_cfg=dict(type='PST'), downsample_cfg=dict(type='PConv')),
        dict(type='BiFPN'),
    ],
)
def test_neck_fits_rtmdet(neck):
    cfg = Config.fromfile(MMDET_CONFIGS / 'rtmdet/rtmdet_tiny_8xb32-300e_coco.py').model
    cfg.neck = dict(neck, in_channels=cfg.neck.in_channels, out_channels=cfg.neck.out_channels)
    scores, _ = build_in_mmdet_scope(cfg).eval()(torch.rand(1, 3, 64, 96))
    assert [x.shape[1:] for x in scores] == [(80, 8, 12), (80, 4, 6), (80, 2, 3)]


def test_p2_level_trains_and_decodes():
    model = build_variant('psc_yolo_neu', P2_OPTIONS)
    assert_all_parameters_train(model)
    boxes, _ = model.eval().decode(torch.rand(1, 3, 64, 64))
    assert boxes.shape == (1, 16**2 + 8**2 + 4**2 + 2**2, 4)


@pytest.mark.parametrize('missing_option', P2_OPTIONS)
def test_incomplete_p2_config_names_the_argument(missing_option):
    options = {key: value for key, value in P2_OPTIONS.items() if key != missing_option}
    with pytest.raises(ValueError, match=missing_option.rpartition('.')[2]):
        compute_losses(build_variant('yolo11n_neu', options))


@pytest.mark.parametrize('name', ['yolo11n_neu', 'baselines/yolov5n'])
def test_every_mmdet_box_loss_has_a_gradient(name):
    cfg = load_config(name)
    model = build_model(cfg)
    outputs = model.run_network(torch.rand(2, 3, 64, 64))
    inherited = cfg.model.bbox_head.get('loss_bbox', {})
    for loss in BOX_LOSSES:
        cfg.model.bbox_head.loss_bbox = dict(inherited, type=f'mmdet.{loss}')
        cfg.model.bbox_head.train_cfg = cfg.model.get('train_cfg')
        with DefaultScope.overwrite_default_scope('mmyolo'):
            model.bbox_head = build_model(Config(dict(model=cfg.model.bbox_head)))
        assert not model.bbox_head.has_padded_loss
        for targets in (TARGETS, TARGETS[:0]):
            value = model.compute_losses(outputs, targets, (2, 3, 64, 64))['loss_bbox']
            gradient = torch.autograd.grad(value, outputs[1][0], retain_graph=True)[0]
            assert gradient.isfinite().all(), loss
            assert bool(gradient.any()) == bool(len(targets)), loss


@pytest.mark.parametrize('name', ['yolo11n_neu', 'baselines/yolov5n', 'baselines/yolov7_tiny'])
def test_mmdet_giou_loss_equals_mmyolo_giou_loss(name):
    expected, actual = (
        build_variant(name, {'bbox_head.loss_bbox': cfg, 'precision': 'float32'})
        for cfg in (dict(iou_mode='giou'), dict(type='mmdet.GIoULoss'))
    )
    assert expected.bbox_head.has_padded_loss == ('yolov7' not in name)
    expected, actual = compute_losses(expected), compute_losses(actual)
    for key in ('loss_bbox', 'loss_cls'):
        torch.testing.assert_close(actual[key], expected[key])


@pytest.mark.parametrize(
    ('cfg', 'message'),
    [
        (dict(iou_mode='wiou'), "one of ciou, giou, siou, got 'wiou'"),
        (dict(type='EIoULoss'), r'mmdet\.EIoULoss'),
        (dict(bbox_format='xywh'), "bbox_format='xyxy'"),
    ],
)
def test_invalid_box_loss_is_rejected(cfg, message):
    with pytest.raises(InputError, match=message):
        build_variant('steel_neu', {'bbox_head.loss_bbox': cfg})


def test_timm_backbone_trains_without_a_download():
    pytest.importorskip('timm')
    backbone = dict(_delete_=True, type='TimmBackbone', model_name='resnet10t', pretrained=False)
    with pytest.raises(InputError, match=r'received \[128, 256, 512\]'):
        compute_losses(build_variant('psc_yolo_neu', dict(backbone=backbone)))
    options = {'backbone': backbone, 'neck.in_channels': (128, 256, 512)}
    model = build_variant('psc_yolo_neu', options)
    model.init_weights()
    assert_all_parameters_train(model)


@pytest.mark.parametrize('model_name', ['resnet1', 'local-dir:weights'])
def test_timm_backbone_accepts_only_architecture_names(model_name):
    pytest.importorskip('timm')
    with pytest.raises(InputError, match='is not a timm model'):
        TimmBackbone(model_name)


def test_timm_backbone_reproduces_pretrained_features():
    timm = pytest.importorskip('timm')
    backbone = TimmBackbone('resnet18.a1_in1k', strides=(32,)).eval()
    try:
        backbone.init_weights()
    except InputError as error:
        pytest.skip(str(error))
    reference = timm.create_model('resnet18.a1_in1k', pretrained=True).eval()
    image = torch.rand(1, 3, 64, 64)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    torch.testing.assert_close(backbone(image)[0], reference.forward_features((image - mean) / std))
