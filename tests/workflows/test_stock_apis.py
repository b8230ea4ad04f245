"""MMDetection's inference APIs and analysis scripts, called as its documentation shows."""

import runpy
import shutil
import sys
from importlib import resources

import numpy as np
import pytest

import mmdefect.register  # noqa: F401

# isort: split
from mmdet.apis import DetInferencer, inference_detector, init_detector

from mmdefect import Detector, InputError
from mmdefect.config import find_config
from mmdefect.io.images import write_image
from mmdefect.utils import pretrained
from tests.helpers import ROOT, make_scratch_image, run_python

CONFIG, CHECKPOINT = str(find_config('steel_neu')), str(pretrained.CHECKPOINT)


@pytest.fixture
def image_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where there is no dataset
    write_image(path := tmp_path / 'image.png', make_scratch_image()[:, :150].copy())
    return str(path)


@pytest.fixture
def expected_box(image_path):
    return Detector(CHECKPOINT, device='cpu')(image_path).boxes[0]


def test_inference_detector_matches_detector(image_path, expected_box):
    model = init_detector(CONFIG, CHECKPOINT, device='cpu')
    for source in (make_scratch_image()[:, :150], image_path):
        instances = inference_detector(model, source).pred_instances
        np.testing.assert_allclose(instances.bboxes[0], expected_box, atol=0.5)
        assert model.dataset_meta['classes'][instances.labels[0]] == 'scratches'


def test_det_inferencer_matches_detector_and_draws(image_path, expected_box, tmp_path):
    inferencer = DetInferencer(model=CONFIG, weights=CHECKPOINT, device='cpu')
    result = inferencer(image_path, out_dir='outputs', return_vis=True)
    np.testing.assert_allclose(result['predictions'][0]['bboxes'][0], expected_box, atol=0.5)
    assert np.ptp(result['visualization'][0], axis=2).any()  # colour on a grey image
    assert (tmp_path / 'outputs/vis/image.png').is_file()


def test_apis_take_classes_and_size_from_the_checkpoint(trained, image_path):
    checkpoint = str(trained / 'best.pth')
    model = init_detector(find_config('psc_yolo_neu'), checkpoint, device='cpu')
    assert model.bbox_head.num_classes == 3
    assert inference_detector(model, image_path).img_shape == (64, 64)
    for load in (init_detector, DetInferencer):
        with pytest.raises(InputError, match='do not fit'):
            load(CONFIG, checkpoint, device='cpu')


def test_mmdet_apis_can_be_imported_first(image_path, tmp_path):
    shutil.copy(ROOT / 'mmdefect/compat/_ext.py', tmp_path)
    program = f"""
import mmcv
mmcv.__path__.append({str(tmp_path)!r})  # where an installation puts `_ext.py`
from mmdet.apis import inference_detector, init_detector
model = init_detector({CONFIG!r}, {CHECKPOINT!r}, device='cpu')
print(inference_detector(model, 'image.png').pred_instances.labels[0].item())
"""
    result = run_python('-c', program)
    assert (result.returncode, result.stdout.split()[-1:]) == (0, ['5']), result.stderr


def test_stock_analysis_scripts(cli, trained, dataset, tmp_path, monkeypatch, capsys):
    def run_script(name, *argv):
        path = resources.files('mmdet') / f'.mim/tools/analysis_tools/{name}.py'
        monkeypatch.setattr(sys, 'argv', [str(path), str(config), *map(str, argv)])
        runpy.run_path(str(path), run_name='__main__')

    monkeypatch.setenv('MPLBACKEND', 'agg')
    (config := tmp_path / 'mine.py').write_text(f"""
_base_ = 'mmdefect::psc_yolo_neu.py'
from mmdefect.config import retarget
retarget(_base_, data_root={str(dataset)!r}, img_scale=64, classes=('patch', 'pits', 'scratch'))
train_dataloader, test_dataloader = [dict(dataset=dict(indices=2)) for _ in range(2)]
""")
    results = tmp_path / 'results.pkl'
    cli('test', config, trained / 'best.pth', '--work-dir', tmp_path, '--out', results)
    run_script('get_flops', '--num-images', 1)
    assert 'Input shape: (64, 64)' in capsys.readouterr().out
    run_script('browse_dataset', '--output-dir', tmp_path / 'samples', '--not-show')
    assert len(list((tmp_path / 'samples').iterdir())) == 2
    run_script('confusion_matrix', results, tmp_path)
    assert (tmp_path / 'confusion_matrix.png').is_file()
    run_script('analyze_results', results, tmp_path / 'ranked', '--topk', 1)
    assert len(list((tmp_path / 'ranked').glob('[gb]*/*.png'))) == 2
