import json
import shutil

import cv2
import numpy as np
import pytest
from scipy.stats import binom

from mmdefect import Detector, InputError, learn
from mmdefect.cli import main
from mmdefect.data.synthetic import make_surface
from mmdefect.io.images import read_image, write_image
from mmdefect.utils.pretrained import BUNDLE
from tests.blobs import read_lines, write_dataset, write_video
from tests.helpers import run_python

SIDE = 96
MARK = [34, 34, 62, 62]


def make_frame(seed, has_mark=False, side=SIDE):
    image = make_surface(np.random.default_rng(seed), side, is_even=True).astype(np.uint8)
    return cv2.circle(image, (48, 48), 12, 40, 3) if has_mark else image


def write_frames(directory, frames):
    directory.mkdir()
    for index, frame in enumerate(frames):
        write_image(directory / f'{index}.png', frame)
    return directory


@pytest.fixture(scope='module')
def result(tmp_path_factory):
    """40 good images, three with the same mark, a copy, a black one and an unreadable one."""
    root = tmp_path_factory.mktemp('learn')
    frames = [make_frame(seed, has_mark=seed % 20 == 1) for seed in range(43)]
    directory = write_frames(root / 'good', [*frames, frames[0], frames[0] * 0])
    (directory / 'broken.png').write_bytes(b'not an image')
    return learn(directory, root / 'bundle')


def test_defective_and_unusable_images_are_reported(result):
    assert sorted(name.rpartition('good')[2][1:] for name in result.suspects) == [
        '1.png', '21.png', '41.png',
    ]  # fmt: skip
    assert (result.good_count, result.flagged_count, len(result.errors)) == (40, 0, 2)
    assert binom.cdf(3, 43, result.false_alarm_bound) == pytest.approx(0.05)


@pytest.mark.parametrize('backend', ['openvino', 'onnxruntime'])
def test_mark_is_detected_although_some_good_images_had_it(result, backend):
    detector = Detector(result.directory, backend=backend)
    (detection,) = detector(make_frame(100, has_mark=True))
    assert detection.label == 'anomaly'
    assert detection.box == pytest.approx(MARK, abs=12)
    assert sum(map(len, detector.stream(map(make_frame, range(101, 131))))) <= 1


def test_draw_colours_only_the_anomaly(result, tmp_path):
    source = write_frames(tmp_path / 'in', [make_frame(100, has_mark=True)])
    argv = ['predict', source, '--model', result.directory, '--out', tmp_path / 'out', '--draw']
    assert main(list(map(str, argv))) == 0
    assert read_lines(tmp_path / 'out')[0]['detections'][0]['label'] == 'anomaly'
    colourfulness = np.ptp(read_image(tmp_path / 'out/drawn/0.jpg'), axis=2)
    assert colourfulness[256, 256] > 60 > 2 * colourfulness[0, 0]


def test_inspect_applies_rules_to_anomalies(result, tmp_path):
    rules = tmp_path / 'rules.toml'
    rules.write_text("[[rule]]\nverdict = 'reject'\nclasses = ['anomaly']\n")
    for has_mark, expected in [(False, 'pass'), (True, 'reject')]:
        frames = [make_frame(200 + index, has_mark and index == 2) for index in range(4)]
        source, output = write_frames(tmp_path / expected, frames), tmp_path / f'{expected}-coil'
        argv = ['inspect', source, '--model', result.directory, '--rules', rules, '--out', output]
        main(list(map(str, argv)))
        assert json.loads((output / 'verdict.json').read_text())['verdict'] == expected


def test_learn_test_and_calibrate_need_no_torch_and_no_network(tmp_path):
    write_video(tmp_path / 'good.mkv', list(map(make_frame, range(12))))
    write_dataset(tmp_path / 'data', ['dent'], make_frame(100, has_mark=True), [34, 34, 28, 28])
    program = """
import sys
sys.modules.update(dict.fromkeys(['torch', 'timm', 'mmcv', 'mmengine', 'mmdet', 'mmyolo', 'nncf']))
attempts = []
sys.addaudithook(lambda event, _: event == 'socket.connect' and attempts.append(event))
from mmdefect.cli import main
assert main('learn good.mkv --out bundle'.split()) == 0
assert main('test bundle --data data'.split()) == 0
assert main('calibrate bundle --data data'.split()) == 0
assert not attempts
"""
    process = run_python('-c', program, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    records = json.loads((tmp_path / 'bundle/manifest.json').read_text())['records']
    assert records['calibration']['classes']['anomaly']['escapes'] == 0


def test_detector_is_unchanged_in_a_combined_bundle(tmp_path):
    source = write_frames(tmp_path / 'good', [make_frame(seed, side=200) for seed in range(10)])
    combined = Detector(learn(source, tmp_path / 'bundle', model=BUNDLE).directory, score_thr=0.01)
    image = make_frame(100, side=200)
    image[20:180, 68:73] = 230
    actual, expected = combined(image), Detector(BUNDLE, score_thr=0.01)(image)
    assert combined.classes == (*expected.classes, 'anomaly')
    known = actual[actual.labels < len(expected.classes)]
    assert len(expected)
    assert known.boxes[0] == pytest.approx(expected.boxes[0], abs=1)
    unknown = combined.with_threshold(np.array([1] * len(expected.classes) + [0.5]))
    assert 'anomaly' in unknown(image).names


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(), 'at least 10 different images'),
        (dict(inputs='absent'), 'No image or video at absent'),
        (dict(minutes=0), '`minutes` must be above 0'),
        (dict(false_alarm_rate=0), '`false_alarm_rate` must be above 0'),
        (dict(model='learned'), 'already has the class anomaly'),
        (dict(output_directory='learned'), 'already contains a bundle'),
        (dict(output_directory='learned', model='learned', overwrite=True), 'overlaps'),
    ],
)
def test_invalid_arguments_write_nothing(result, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(result.directory, 'learned')
    write_frames(tmp_path / 'copies', [make_frame(0)] * 12)
    before = sorted(tmp_path.rglob('*'))
    with pytest.raises(InputError, match=message):
        learn(**dict(inputs='copies', output_directory='new') | options)
    assert sorted(tmp_path.rglob('*')) == before
