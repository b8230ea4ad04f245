"""`test` and `score`: their output files, and datasets that differ from the training data."""

import json
import shutil

import numpy as np
import pytest

from mmdefect.data.importer import import_dataset
from mmdefect.evaluation.corruptions import CORRUPTIONS
from mmdefect.evaluation.curves import CURVE_FILES
from mmdefect.io.images import read_image, write_image
from mmdefect.utils import pretrained
from mmdefect.utils.errors import InputError
from mmdefect.workflows import test as workflow
from mmdefect.workflows.score import score_predictions
from tests.data.exporters import format_voc
from tests.helpers import make_scratch_image, write_text_file

# Arguments for the bundle, and for MMEngine's test loop.
MODELS = pytest.mark.parametrize(
    'model', [('steel_neu',), ('steel_neu', pretrained.CHECKPOINT)], ids=['bundle', 'config']
)
SCRATCH = ('scratches', 62, 18, 79, 182)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr('mmdefect.evaluation.split_run.measure_latency', lambda *_: {})


def create_dataset(directory, boxes=(SCRATCH,), white_level=None):
    """One scratched image in train and test, and two in val."""
    for index, split in enumerate(('train', 'val', 'val', 'test')):
        image = np.roll(make_scratch_image(), index, 0)[:192, :192]  # the model's input size
        if white_level:
            image = (image / 255 * white_level).round().astype(np.uint16)
        label = write_text_file(
            directory / split / f'{index}.xml', format_voc(boxes, size=(192, 192))
        )
        write_image(label.with_suffix('.png'), image)
    return import_dataset(directory, f'{directory}-dataset').directory


def read_json(path):
    return json.loads(path.read_text())


@MODELS
def test_second_split_keeps_results_of_first(cli, tmp_path, model):
    data, directory = create_dataset(tmp_path / 'source'), tmp_path / 'results'
    command = ('test', *model, '--data', data, '--work-dir', directory)
    cli(*command)
    first = {path.name: path.read_bytes() for path in directory.glob('*.*')}
    assert first.keys() == {'metrics.json', 'predictions.json', 'report.html', *CURVE_FILES}
    assert 'metrics-test.json' in cli(*command, '--split', 'val')
    for name, content in first.items():
        assert (directory / name.replace('.', '-test.')).read_bytes() == content
    metrics = read_json(directory / 'metrics.json')
    assert (metrics['split'], metrics['dataset']) == ('val', str(data))
    assert metrics['model'] == str(pretrained.CHECKPOINT if model[1:] else pretrained.BUNDLE)
    cli(*command)
    splits = {path.name: read_json(path)['split'] for path in directory.glob('metrics*')}
    assert splits == {'metrics.json': 'test', 'metrics-val.json': 'val'}


def test_results_of_unknown_split_are_archived(tmp_path):
    write_text_file(tmp_path / 'results/metrics.json', {'coco/bbox_mAP': 0.5})
    workflow.test('steel_neu', data=create_dataset(tmp_path / 'source'), work_dir='results')
    assert read_json(tmp_path / 'results/earlier-run-1/metrics.json') == {'coco/bbox_mAP': 0.5}


def test_coil_report_is_not_overwritten(cli, tmp_path):
    report = write_text_file(tmp_path / 'coil/report.html', 'PASS')
    assert 'report.html' in cli('test', 'steel_neu', '--work-dir', 'coil', status=2)
    assert report.read_text() == 'PASS'


def test_score_keeps_results_of_other_split(tmp_path):
    data = create_dataset(tmp_path / 'source')
    predictions = write_text_file(tmp_path / 'predictions.json', [])
    for split in ('test', 'val'):
        score_predictions('predictions.json', data, split, out='.')
    assert read_json(tmp_path / 'metrics-test.json')['model'] == str(predictions)
    assert read_json(tmp_path / 'metrics.json')['split'] == 'val' and predictions.is_file()


@MODELS
def test_8_bit_model_uses_white_level_of_dataset(tmp_path, model):
    expected = workflow.test(*model, data=create_dataset(tmp_path / '8'), work_dir='a')
    data = create_dataset(tmp_path / '12', white_level=4095)
    assert workflow.test(*model, data=data, work_dir='b') == expected
    assert expected['coco/bbox_mAP_50'] > 0.9
    assert read_json(tmp_path / 'a/predictions.json') == read_json(tmp_path / 'b/predictions.json')


def test_calibrate_uses_white_level_of_dataset(cli, tmp_path):
    manifests = []
    for white_level in (None, 4095):
        data = create_dataset(tmp_path / f'source-{white_level}', white_level=white_level)
        bundle = shutil.copytree(pretrained.BUNDLE, tmp_path / f'bundle-{white_level}')
        cli('calibrate', bundle, '--data', data)
        manifests.append(read_json(bundle / 'manifest.json'))
    assert manifests[0]['thresholds'] == manifests[1]['thresholds']
    assert manifests[1]['white_level'] is None


@MODELS
def test_added_class_is_excluded_from_scores(tmp_path, model, caplog):
    expected = workflow.test(*model, data=create_dataset(tmp_path / 'known'), work_dir='a')
    data = create_dataset(tmp_path / 'added', [('dent', 120, 20, 160, 60), SCRATCH])
    actual = workflow.test(*model, data=data, work_dir='b', show_dir='images')
    assert actual == expected and actual['coco/scratches_AP_50'] > 0.9
    assert 'lacks: dent' in caplog.text and 'excluding the boxes of dent' in actual.title


def test_dataset_without_shared_class_is_rejected(tmp_path):
    data = create_dataset(tmp_path / 'source', [('dent', 120, 20, 160, 60)])
    with pytest.raises(InputError, match='lacks: dent'):
        workflow.test('steel_neu', data=data)


def test_checkpoint_needs_no_config(tmp_path, capsys):
    checkpoint = shutil.copy(pretrained.CHECKPOINT, tmp_path / 'best.pth')
    result = workflow.test(checkpoint, data=create_dataset(tmp_path / 'a<b>'), device='cpu')
    assert (result.directory, result.model) == (tmp_path, checkpoint)
    assert result['coco/bbox_mAP_50'] > 0.9 and not capsys.readouterr().out
    assert result.items() <= read_json(tmp_path / 'metrics.json').items()
    assert 'all classes' in repr(result) and '<td>all classes</td>' in result._repr_html_()
    assert 'a&lt;b&gt;' in result._repr_html_()


def test_robustness_uses_preprocessor_of_config(tmp_path, monkeypatch):
    import mmdefect.register  # noqa: F401
    from mmdefect.models.detectors.yolo import DefectDetector

    def record_inputs(self, batch_inputs, *args):
        inputs.append(batch_inputs.numpy().copy())
        return decode(self, batch_inputs, *args)

    inputs, decode = [], DefectDetector.decode
    monkeypatch.setattr(DefectDetector, 'decode', record_inputs)
    for kind in CORRUPTIONS:
        monkeypatch.setitem(CORRUPTIONS, kind, (lambda image, *_: image, (0, 0, 0)))
    preprocessor = dict(type='mmdet.DetDataPreprocessor', mean=[90, 100, 110], std=[50, 60, 70])
    data = create_dataset(tmp_path / 'source')
    options = dict(cfg_options={'model.data_preprocessor': preprocessor}, robustness=True)
    workflow.test('steel_neu', pretrained.CHECKPOINT, data=data, device='cpu', **options)
    test_loop_input, corrupted_inputs = inputs[0], inputs[-15:]
    expected_mean = (read_image(data / 'images/3.png').mean() - 90) / 50
    assert test_loop_input[0, 0].mean() == pytest.approx(expected_mean, abs=0.02)
    assert len(inputs) > 15 and all(np.array_equal(x, test_loop_input) for x in corrupted_inputs)
