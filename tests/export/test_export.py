import json
import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import pytest
import torch

from mmdefect import Detector
from mmdefect.data.store import get_annotation_path, read_split
from mmdefect.data.synthetic import make_sample
from mmdefect.engine.checkpoint import read_checkpoint
from mmdefect.export import checks, quantize
from mmdefect.export.exporter import export
from mmdefect.export.graph import to_onnx
from mmdefect.inference.backends.onnxruntime import OnnxRuntimeBackend
from mmdefect.inference.bundle import Manifest
from mmdefect.io.images import to_bgr
from mmdefect.models.rebuild import rebuild
from mmdefect.ops.nms import Suppression
from mmdefect.ops.tiling import TilingConfig
from mmdefect.utils import pretrained
from mmdefect.utils.errors import InputError, RunError
from tests.helpers import TINY_RUN, build_model, load_config

# One config for each kind of block and head.
CONFIGS = [
    'psc_yolo_neu_reported',
    'scb_yolo_neu',
    'steel_neu',
    *(f'ablations/psc_{x}' for x in ('caa', 'cbam', 'ela', 'ema', 'lska', 'pconv_all')),
    *(f'baselines/yolo{x}' for x in ('v3', 'v7_tiny', 'v8n')),
]


def build_manifest(input_size):
    thresholds = dict.fromkeys('abcdef', 0.25)
    return Manifest(tuple(thresholds), TilingConfig(input_size), None, Suppression(), thresholds)


def score_model(cli, model, directory):
    cli('test', 'psc_yolo_neu_cpu', model, '--work-dir', directory)
    return json.loads((directory / 'metrics.json').read_text())


@pytest.mark.parametrize('name', CONFIGS)
def test_every_block_and_head_exports_to_standard_onnx(name):
    torch.manual_seed(0)
    cfg = load_config(name)
    if name == 'psc_yolo_neu_reported':
        cfg.model.neck.fusion_cfg.topk = 4
    model = build_model(cfg)
    for key, value in model.named_parameters():
        if not value.any() and 'gate' in key:  # PST's fine branch is initially disabled
            value.data.normal_(0, 0.1)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0  # otherwise activations vanish before the head
    images = np.random.default_rng(0).integers(0, 256, (8, 64, 96, 3), np.uint8)
    with torch.no_grad():
        model.train()(torch.tensor(images).permute(0, 3, 1, 2) / 255)
    for key, value in model.named_buffers():
        if key.endswith('running_var'):
            value.clamp_(min=0.02)  # a nearly constant channel would magnify rounding
    network = to_onnx(model.eval(), (96, 64))
    assert {node.domain for node in onnx.load_from_string(network).graph.node} == {''}
    assert b'mmdefect' not in network  # no source paths or stack traces
    backend = OnnxRuntimeBackend(network, build_manifest((96, 64)))
    checks.require_parity(model, backend, images[:2])
    assert quantize._load_batched(network, images[:2])[1] == 2  # as for INT8 calibration
    flipped = SimpleNamespace(submit=lambda x, latency_mode: backend.submit(x[::-1], latency_mode))
    with pytest.raises(RunError, match=r'differs from PyTorch.* An operator differs'):
        checks.require_parity(model, flipped, images[:1])


@pytest.mark.parametrize('backend', ['openvino', 'onnxruntime'])
def test_a_bundle_matches_its_checkpoint_on_square_wide_and_tall_images(bundle, learned, backend):
    exported = Detector(bundle, backend=backend, score_thr=0.1)
    reference, count = Detector(learned / 'best.pth', device='cpu', score_thr=0.1), 0
    for path in sorted((learned / 'data/images').iterdir())[:8]:
        image = cv2.imread(str(path))
        for shaped in (image, cv2.resize(image[:60], None, fx=3, fy=3), image[:, :55]):
            actual, expected = exported(shaped), reference(shaped)
            assert actual.names == expected.names
            np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.5)
            np.testing.assert_allclose(actual.scores, expected.scores, atol=0.001)
            count += len(actual)
    assert count > 10


def test_a_bundle_is_scored_like_its_checkpoint(cli, bundle, learned, tmp_path):
    expected = score_model(cli, learned / 'best.pth', tmp_path / 'checkpoint')
    actual = score_model(cli, bundle, tmp_path / 'bundle')
    assert actual.keys() == expected.keys() and expected['coco/bbox_mAP_50'] > 0.3
    for key in ('coco/bbox_mAP_50', 'coco/bbox_mAP', 'voc/mAP_50', 'model/gflops'):
        assert actual[key] == pytest.approx(expected[key], abs=0.001)


def test_int8_is_smaller_and_still_detects(cli, bundle, learned, tmp_path):
    flags = '--int8', '--data', learned / 'data', '--tolerance', 0.1
    assert 'FPS' in cli('export', learned / 'best.pth', '--out', tmp_path / 'int8', *flags)
    sizes = [(directory / 'model.onnx').stat().st_size for directory in (tmp_path / 'int8', bundle)]
    assert sizes[0] < 0.4 * sizes[1]
    scores = [
        score_model(cli, x, tmp_path / 'scores')['coco/bbox_mAP_50']
        for x in (tmp_path / 'int8', bundle)
    ]
    assert scores[0] > 0.8 * scores[1]


def test_a_loss_in_one_class_fails_the_int8_check(dataset):
    split = read_split(get_annotation_path(dataset, 'train'))
    split.images.extend(split.images * 9)  # so that one box is less than the tolerance
    before = {'bbox_mAP_50': 0.8} | {f'{name}_AP_50': 0.8 for name in split.classes}
    checks.require_accuracy(split, before, before | {'pits_AP_50': 0.76}, 0.01)
    for key, named in (('pits_AP_50', 'pits'), ('bbox_mAP_50', 'all classes')):
        with pytest.raises(RunError, match=f'{named} from 0.800 to 0.740'):
            checks.require_accuracy(split, before, before | {key: 0.74}, 0.01)


def test_export_requires_overwrite_and_keeps_foreign_files(cli, tmp_path):
    copy, argv = shutil.copytree(pretrained.BUNDLE, tmp_path / 'copy'), ('export', 'steel_neu')
    assert '--overwrite' in cli(*argv, '--out', copy, status=2)
    (copy / 'notes.txt').write_text('notes')
    assert 'notes.txt' in cli(*argv, '--out', copy, '--overwrite', status=2)
    assert '--data' in cli(*argv, '--out', tmp_path / 'new', '--int8', status=2)
    assert not (tmp_path / 'new').exists()


@pytest.mark.parametrize(
    'kind', ['planted.Block', 'mmdet.KnowledgeDistillationSingleStageDetector']
)
def test_checkpoint_cannot_import_modules(learned, tmp_path, monkeypatch, kind):
    (tmp_path / 'planted.py').write_text('raise SystemExit("imported")')
    monkeypatch.syspath_prepend(tmp_path)
    checkpoint = torch.load(learned / 'best.pth', weights_only=True)
    checkpoint['meta']['model']['backbone']['plugins'][0]['cfg']['type'] = kind
    torch.save(checkpoint, tmp_path / 'edited.pth')
    with pytest.raises(InputError, match='not built from a checkpoint'):
        Detector(tmp_path / 'edited.pth')


def test_bundle_keeps_the_tiling_of_its_training(cli, dataset, tmp_path):
    flags = '--data', dataset, '--work-dir', tmp_path, '--epochs', 1, '--img-size', 64
    cli('train', 'yolo11n_neu_cpu', *flags, '--tile', 48, '--overlap', 0.3)
    assert 'in tiles of 48 px' in cli('test', 'yolo11n_neu_cpu', tmp_path / 'best.pth')
    boxes = np.array([x['bbox'] for x in json.loads((tmp_path / 'predictions.json').read_text())])
    assert 64 < (boxes[:, :2] + boxes[:, 2:]).max() <= 96.01  # on whole frames
    cli('export', tmp_path / 'best.pth', '--out', tmp_path / 'bundle')
    assert Detector(tmp_path / 'bundle').framing == TilingConfig((64, 64), 48, 0.3)


def test_overwriting_a_calibrated_bundle_reports_its_thresholds(tmp_path, caplog, capsys):
    directory = shutil.copytree(pretrained.BUNDLE, tmp_path / 'bundle')
    previous = Detector(directory).manifest.thresholds
    result = export('steel_neu', directory, overwrite=True, img_size=64)
    assert set(result.manifest.thresholds.values()) == {0.25} and result.latency['speed/fps'] > 0
    assert ', '.join(f'{name} {value}' for name, value in previous.items()) in caplog.text
    assert 'mmdefect calibrate' in caplog.text and capsys.readouterr().out == ''


def test_export_locks_its_directory_and_keeps_files_added_meanwhile(tmp_path, monkeypatch):
    def add_file_and_convert(*arguments):
        with pytest.raises(InputError, match='Another command'):
            export('steel_neu', tmp_path)
        (tmp_path / 'notes.txt').write_text('notes')
        return to_onnx(*arguments)

    monkeypatch.setattr('mmdefect.export.exporter.to_onnx', add_file_and_convert)
    assert export('steel_neu', tmp_path, img_size=64).directory == tmp_path
    assert {x.name for x in tmp_path.iterdir()} == {
        'manifest.json',
        'model.onnx',
        'provenance.json',
        'notes.txt',
    }


def test_manifest_records_the_flags_of_the_training_run(cli, dataset, tmp_path):
    cli('train', 'steel_quick', '--data', dataset, '--epochs', 2, '--work-dir', tmp_path, *TINY_RUN)
    cli('export', tmp_path / 'best.pth', '--out', tmp_path / 'bundle')
    trained = json.loads((tmp_path / 'bundle/manifest.json').read_text())['records']['trained']
    expected = dict(max_epochs=2, data_root=str(dataset), batch_size=8, img_scale=[64, 64])
    assert {key: trained[key] for key in expected} == expected
    assert 'max_epochs' not in trained['configured']


def test_parity_failure_of_unstable_weights_names_the_cause(tmp_path):
    checkpoint = torch.load(pretrained.CHECKPOINT, weights_only=True)
    for key, value in checkpoint['state_dict'].items():
        if key.startswith('backbone') and key.endswith('running_var'):
            value /= 14  # underestimated, as after a few small batches
    torch.save(checkpoint, tmp_path / 'unstable.pth')
    with pytest.raises(RunError, match=r'numerically unstable.* Train for more epochs'):
        export(tmp_path / 'unstable.pth', tmp_path / 'bundle', precision='float32')
    assert not (tmp_path / 'bundle').exists()


def test_batched_calibration_gives_the_same_network_as_single_images(monkeypatch):
    network = to_onnx(rebuild(read_checkpoint('steel_neu'), 'steel_neu'), (64, 64))
    images = [to_bgr(make_sample(np.random.default_rng(seed), 64)[0]) for seed in range(6)]
    outputs = []
    for batch_size in (1, 3):
        monkeypatch.setattr(quantize, 'MAX_BATCH_SIZE', batch_size)
        manifest = build_manifest((64, 64))
        outputs.append(
            OnnxRuntimeBackend(quantize.quantize(network, images), manifest).submit(
                images[0], True
            )()
        )
    np.testing.assert_allclose(outputs[0].scores, outputs[1].scores, atol=0.02)
    assert outputs[1].scores.shape == (84, 6) and outputs[1].scores.max() > 0.05


def test_outlier_image_does_not_widen_the_activation_ranges():
    network = to_onnx(rebuild(read_checkpoint('steel_neu'), 'steel_neu'), (64, 64))
    images = [to_bgr(make_sample(np.random.default_rng(seed), 64)[0]) for seed in range(10)] * 3
    outlier = np.random.default_rng(0).choice([0, 255], (64, 64, 3)).astype(np.uint8)

    def read_scales(inputs):
        graph = onnx.load_from_string(quantize.quantize(network, inputs)).graph
        constants = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
        return [constants[x.input[1]].max() for x in graph.node if x.op_type == 'QuantizeLinear']

    np.testing.assert_allclose(read_scales([*images[:-1], outlier]), read_scales(images), rtol=1e-3)


def test_calibration_uses_single_images_if_batching_changes_the_output():
    text = """<ir_version: 10, opset_import: ["": 18]>
    softmax_over_batch (float[1, 3] image) => (float[1, 3] scores) {
        scores = Softmax<axis = 0>(image)
    }"""
    network = onnx.parser.parse_model(text).SerializeToString()
    assert quantize._load_batched(network, np.ones((2, 3), np.float32))[1] == 1
