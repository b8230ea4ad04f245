import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch.utils.flop_counter import FlopCounterMode

from mmdefect.config import retarget, use_reported_wiring
from tests.helpers import CONFIGS, ROOT, build_model, load_config


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def classes(number):
    return [str(index) for index in range(number)]


FOUR_MORE_V5_CLASSES = 3 * 4 * (128 + 256 + 512 + 3)
PARAMETERS = dict(
    psc_yolo_neu=2_629_010,
    psc_yolo_neu_cpu=2_629_010,
    psc_yolo_neu_reduced=2_629_010,
    psc_yolo_neu_reported=3_073_298,
    steel_neu=2_094_738,
    steel_quick=2_094_738,
    yolo11n_neu=2_590_994,
    yolo11n_neu_cpu=2_590_994,
    scb_yolo_galvanized=7_436_040,
    scb_yolo_neu=7_436_040 + FOUR_MORE_V5_CLASSES,
    scb_yolo_neu_cpu=7_436_040 + FOUR_MORE_V5_CLASSES,
    scb_yolo_neu_reduced=7_436_040 + FOUR_MORE_V5_CLASSES,
    yolov5s_neu=7_025_023 + FOUR_MORE_V5_CLASSES,
)


@pytest.mark.parametrize('name', CONFIGS)
def test_parameter_counts(name):
    assert count(build_model(load_config(name))) == PARAMETERS[name]


@pytest.mark.parametrize(
    ('scale', 'expected'),
    dict(n=2_624_064, s=9_458_736, m=20_114_672, l=25_372_144, x=56_966_160).items(),
)
def test_yolo11_scales(scale, expected):
    cfg = load_config('yolo11n_neu')
    retarget(cfg, classes=classes(80), scale=scale)
    model = build_model(cfg).eval()
    assert count(model) == expected
    assert model.decode(torch.zeros(1, 3, 64, 96))[1].shape == (1, 96 + 24 + 6, 80)


ABLATIONS = dict(
    yolo11n_pst=2_573_458,
    yolo11n_pconv=2_519_506,
    yolo11n_pst_pconv=2_501_970,
    psc_cpca_p3=2_515_298,
    psc_cpca_p345=2_681_282,
    psc_pconv_backbone=2_646_618,
    psc_pconv_all=2_575_130,
    psc_ema=2_512_338,
    psc_caa=2_640_210,
    psc_cbam=2_567_860,
    psc_ela=2_961_490,
    psc_se=2_510_162,
    psc_lska=2_571_858,
    psc_cpca_literal=2_501_970 + 33_088 + 21_504 + 196_864,  # MLP, strips and merge
    psc_p2=2_701_928,
    psc_randaugment=2_629_010,
    scb_bifpn_literal=7_446_828 - 3 * 65_792 - 16_512,  # without the fusions' 1x1 layers
    yolov5s_c3tr=7_025_279 + FOUR_MORE_V5_CLASSES,
    yolov5s_se=7_287_167 + FOUR_MORE_V5_CLASSES,
    yolov5s_bifpn=7_173_640 + FOUR_MORE_V5_CLASSES,
)
WIDER_HEAD = PARAMETERS['psc_yolo_neu_reported'] - PARAMETERS['psc_yolo_neu']


@pytest.mark.parametrize('name', sorted(x.stem for x in ROOT.glob('configs/ablations/*.py')))
def test_ablation_parameter_counts(name):
    cfg = load_config(f'ablations/{name}')
    assert count(build_model(cfg)) == ABLATIONS[name]
    if cfg.model.backbone.get('plugins') and name != 'psc_p2':
        use_reported_wiring(cfg)
        assert count(build_model(cfg)) == ABLATIONS[name] + WIDER_HEAD


@pytest.mark.parametrize(
    ('name', 'gflops'),
    dict(yolo11n_neu=6.31, psc_yolo_neu=6.18, psc_yolo_neu_reported=5.69).items(),
)
def test_convolution_cost_at_640(name, gflops):
    model = build_model(load_config(name)).eval()
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model(torch.zeros(1, 3, 640, 640))
    flops = counter.get_flop_counts()['Global'][torch.ops.aten.convolution]
    assert flops / 1e9 == pytest.approx(gflops, abs=0.006)


@pytest.mark.parametrize('name', ['psc_yolo_neu_reported', 'scb_yolo_neu'])
@pytest.mark.parametrize('precision', ['float32', 'bfloat16'])
@pytest.mark.parametrize('rows', [[], [[1, 2, 8, 8, 40, 50]]], ids=['clean', 'defect'])
def test_the_loss_is_float32_and_reaches_every_parameter(name, precision, rows):
    cfg = load_config(name)
    cfg.model.precision = precision
    model, seen = build_model(cfg), []
    model.neck.register_forward_hook(lambda *args: seen.append(args[2][0].dtype))
    targets = dict(bboxes_labels=torch.tensor(rows).float().view(-1, 6))
    loss = sum(model.loss(torch.rand(2, 3, 64, 64), targets).values())
    loss.backward()
    assert seen == [getattr(torch, precision)]
    assert loss.dtype == torch.float32 and 0 < loss < torch.inf
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


@pytest.mark.parametrize('name', ['yolo11n_neu', 'yolov5s_neu'])
def test_mmdetection_samples_give_the_same_loss(name):
    model, images = build_model(load_config(name)), torch.rand(1, 3, 64, 64)
    ground_truth = InstanceData(bboxes=torch.tensor([[8.0, 8, 40, 50]]), labels=torch.tensor([2]))
    stacked = dict(bboxes_labels=torch.tensor([[0.0, 2, 8, 8, 40, 50]]))
    assert model.loss(images, [DetDataSample(gt_instances=ground_truth)]) == model.loss(
        images, stacked
    )


@pytest.mark.parametrize('name', ['psc_yolo_neu', 'scb_yolo_neu'])
def test_decoding_matches_mmyolo(name):
    from mmengine import ConfigDict

    model, images = build_model(load_config(name)).eval(), torch.rand(1, 3, 64, 96)
    with torch.no_grad():
        boxes, scores = (x[0] for x in model.decode(images))
        (expected,) = model.bbox_head.predict_by_feat(
            *model(images),
            batch_img_metas=[dict(ori_shape=(64, 96), scale_factor=(1, 1))],
            cfg=ConfigDict(multi_label=False, score_thr=0),
            with_nms=False,
        )
    best, order = scores.max(1).values.sort(descending=True)
    torch.testing.assert_close(best, expected.scores)
    clipped = boxes[order].clamp(min=0).minimum(torch.tensor([96, 64] * 2))
    torch.testing.assert_close(clipped.sort(0).values, expected.bboxes.sort(0).values)


def test_anchors_are_saved_in_the_state_dict():
    trained, loaded = (build_model(load_config('yolov5s_neu')).eval() for _ in range(2))
    trained.bbox_head.set_anchors(torch.arange(5.0, 23).view(3, 3, 2))
    loaded.load_state_dict(trained.state_dict())
    for layer in loaded.bbox_head.head_module.convs_pred:
        layer.weight.data.zero_()
        layer.bias.data.zero_()  # a zero output decodes to the anchor itself
    boxes = loaded.decode(torch.zeros(1, 3, 64, 64))[0][0, [0, 1, -1]]
    assert (boxes[:, 2:] - boxes[:, :2]).tolist() == [[5, 6], [7, 8], [21, 22]]


def test_the_preprocessor_gives_rgb_between_0_and_1():
    preprocessor = build_model(load_config('yolo11n_neu')).data_preprocessor
    blue = torch.tensor([255, 51, 0], dtype=torch.uint8).view(3, 1, 1).expand(3, 2, 2)
    inputs = preprocessor(dict(inputs=[blue], data_samples=[]))['inputs']
    assert inputs[0, :, 0, 0].tolist() == pytest.approx([0, 0.2, 1])
    with pytest.raises(ValueError, match='8-bit'):
        preprocessor(dict(inputs=[blue / 255], data_samples=[]))
