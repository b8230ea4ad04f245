"""The pretrained model in the package."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from mmdefect import Detector
from mmdefect.cli import main
from mmdefect.engine.checkpoint import read_checkpoint, to_plain_data
from mmdefect.io.images import write_image
from mmdefect.structures.boxes import pairwise_iou
from mmdefect.utils import pretrained
from tests.helpers import ROOT, TINY_RUN, load_config, make_scratch_image

SCRATCH = np.array([[60, 20, 80, 180]], np.float32)


def read_pretrained_files():
    return {path: path.read_bytes() for path in pretrained.DIRECTORY.rglob('*') if path.is_file()}


@pytest.fixture(autouse=True)
def require_unchanged_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = read_pretrained_files()
    yield
    assert read_pretrained_files().keys() == before.keys()
    assert [
        path for path, content in read_pretrained_files().items() if content != before[path]
    ] == []


@pytest.mark.parametrize(
    'options',
    [{}, dict(model='steel_neu', backend='onnxruntime'), dict(model=pretrained.CHECKPOINT)],
    ids=['default', 'onnxruntime', 'checkpoint'],
)
def test_scratch_is_detected_in_grey_and_tinted_images(options):
    detector, grey = Detector(device='cpu', **options), make_scratch_image()
    assert detector.manifest.source_size == (200, 200)
    tinted = (cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR) * (0.8, 1, 1.2)).clip(0, 255).astype(np.uint8)
    for detections in map(detector, (grey, tinted)):
        assert detections.names == ['scratches']
        assert pairwise_iou(detections.boxes, SCRATCH) > 0.5


def test_predict_announces_the_default_model(capsys):
    write_image(Path('frame.png'), make_scratch_image())
    for flags in ([], ['--model', 'steel_neu']):
        assert main(['predict', 'frame.png', '--out', 'out', *flags]) == 0
        assert (pretrained.NOTICE in capsys.readouterr().err) == (not flags)
        (record,) = json.loads(Path('out/detections.jsonl').read_text())['detections']
        assert record['label'] == 'scratches'


def test_inspect_requires_a_model(cli, capsys):
    write_image(Path('frame.png'), make_scratch_image())
    with pytest.raises(SystemExit):
        cli('inspect', 'frame.png', '--out', 'report')
    assert '--model' in capsys.readouterr().err
    cli('inspect', 'frame.png', '--out', 'report', '--model', 'steel_neu', status=3)


def test_local_model_takes_precedence_over_the_pretrained_name(bundle, learned):
    shutil.copytree(bundle, 'steel_neu')
    assert (len(Detector('steel_neu').classes), len(Detector().classes)) == (3, 6)
    shutil.rmtree('steel_neu')
    shutil.copy(learned / 'best.pth', 'steel_neu')
    assert read_checkpoint('steel_neu')['meta']['config_name'] == 'psc_yolo_neu_cpu.py'


@pytest.mark.parametrize('model', ['steel_neu', pretrained.BUNDLE])
def test_calibrate_rejects_the_pretrained_bundle(cli, dataset, model):
    assert 'Calibrate a copy' in cli('calibrate', model, '--data', dataset, status=2)


def test_fine_tuning_on_other_classes_reuses_the_weights(cli, dataset):
    flags = '--load-from', 'steel_neu', '--data', dataset, '--epochs', 1
    output = cli('train', 'steel_quick', *flags, *TINY_RUN)
    assert 'Reused 234 of 234 tensors' in output and 'New classes: patch, pits' in output
    tuned = read_checkpoint('work_dirs/steel_quick/best.pth')['state_dict']
    name = 'backbone.stages.2.0.conv.weight'
    kernels = tuned[name].flatten(), read_checkpoint('steel_neu')['state_dict'][name].flatten()
    assert np.corrcoef(*kernels)[0, 1] > 0.9


def test_files_are_small_and_match_the_packaged_config():
    meta, files = read_checkpoint('steel_neu')['meta'], read_pretrained_files()
    assert meta['model'] == to_plain_data(load_config('steel_neu').model)
    assert (meta['config_name'], meta['data_root']) == ('steel_neu.py', 'data/neu-det')
    assert sum(map(len, files.values())) < 30e6


def test_scores_match_the_model_card(cli, shared_data):
    cli('data', 'download', 'neu-det', '--from', shared_data / 'neu-det')
    results = json.loads((ROOT / 'benchmarks/results/pretrained_steel_neu.json').read_text())
    (run,) = (x for x in results['runs'] if x['seed'] == results['packaged_seed'])
    card = (ROOT / 'docs/model-card.md').read_text('utf-8')
    assert f'**{run["test_map50"]:.3f}** | **{run["test_map"]:.3f}**' in card
    for argv in (['steel_neu'], ['steel_neu', pretrained.CHECKPOINT]):
        cli('test', *argv)
        metrics = json.loads(Path('work_dirs/steel_neu-test/metrics.json').read_text())
        assert metrics['coco/bbox_mAP_50'] == pytest.approx(run['test_map50'], abs=0.01)
