from pathlib import Path

import cv2
import numpy as np
import pytest

import mmdefect
from mmdefect.data.synthetic import make_surface
from mmdefect.inference.bundle import read_manifest
from mmdefect.inspection.camera import CameraMonitor
from mmdefect.io.images import write_image
from mmdefect.ops.image_statistics import summarize_images
from mmdefect.utils.pretrained import BUNDLE
from tests.blobs import SCRATCH, create_blob_model, read_lines

STEEL = make_surface(np.random.default_rng(0), 640, is_even=True)[:, :320]
NOISE = np.random.default_rng(1).standard_normal(STEEL.shape)
PRETRAINED = read_manifest(BUNDLE).image_statistics
BLIND_STRIPS = dict(
    black=(STEEL * 0, 'dark'),
    white=(STEEL * 0 + 255, 'saturated|lost'),
    dark_noise=(6 + 3 * NOISE, 'dark'),
    grey=(STEEL * 0 + 128, 'blank|lost'),
    blurred=(cv2.GaussianBlur(STEEL, (0, 0), 5), 'defocused'),
    blurred_with_noise=(cv2.GaussianBlur(STEEL, (0, 0), 5) + 1.5 * NOISE, 'defocused'),
    background=(24 + NOISE, 'no strip'),
    static=(128 + 70 * NOISE, 'noise'),
)


def to_pixels(values):
    return values.round().clip(0, 255).astype(np.uint8)


def inspect_strip(directory, strip, record=PRETRAINED, model=None):
    (directory / 'in').mkdir()
    for top in range(0, len(strip), 128):
        write_image(directory / f'in/{top // 128}.png', to_pixels(strip[top : top + 128]))
    options = (
        dict(model=model)
        if model
        else dict(model=create_blob_model(image_statistics=record), tile=128)
    )
    return mmdefect.inspect(directory / 'in', directory / 'out', **options)


def get_extent(result):
    return result.uninspected[0].top, sum(x.height for x in result.uninspected)


@pytest.mark.parametrize('record', [PRETRAINED, None])
@pytest.mark.parametrize('rows', [slice(0, 640), slice(256, 384)])
@pytest.mark.parametrize('name', BLIND_STRIPS)
def test_blind_rows_are_uninspected(tmp_path, name, rows, record):
    strip = STEEL.copy()
    strip[rows] = BLIND_STRIPS[name][0][rows]
    result = inspect_strip(tmp_path, strip, record)
    assert result.verdict == 'review' and get_extent(result) == (rows.start, rows.stop - rows.start)
    assert any(word in result.uninspected[0].error for word in BLIND_STRIPS[name][1].split('|'))


@pytest.mark.parametrize('noise', [0, 2])
def test_frozen_frame_is_uninspected(tmp_path, noise):
    strip = STEEL.copy()
    strip[384:512] = strip[256:384] + noise * NOISE[:128]
    result = inspect_strip(tmp_path, strip)
    assert get_extent(result) == (384, 128) and 'frozen' in result.uninspected[0].error


@pytest.mark.parametrize(('top', 'gain'), [(0, 0), (0, 0.3), (256, 0.05), (256, 0.45)])
def test_partly_lit_rows_are_uninspected(tmp_path, top, gain):
    strip = STEEL.copy()
    strip[top:, :160] *= gain
    assert get_extent(inspect_strip(tmp_path, strip)) == (top, 640 - top)


@pytest.mark.parametrize('value', [0, 128])
def test_lost_rows_are_located(tmp_path, value):
    strip = STEEL.copy()
    strip[300:310] = value
    assert get_extent(inspect_strip(tmp_path, strip)) == (300, 10)


@pytest.mark.parametrize('contrast', [-60, 120, 180])
def test_long_scratch_on_smooth_steel_is_no_camera_fault(contrast):
    strip = np.random.default_rng(0).normal(70, 4, (600, 600))
    strip[:400, 300:305] += contrast
    pixels = to_pixels(cv2.GaussianBlur(strip, (0, 0), 1))
    assert not any(rows.fault for rows in CameraMonitor(PRETRAINED).check_frame(pixels))


def test_training_record_tightens_the_limits(tmp_path):
    record = summarize_images([to_pixels(STEEL)])
    assert inspect_strip(tmp_path, STEEL * 0.38, record).verdict == 'review'
    assert not any(x.fault for x in CameraMonitor(None).check_frame(to_pixels(STEEL * 0.38)))


@pytest.mark.parametrize('height', [513, 521, 545, 640])
@pytest.mark.parametrize('surface', [STEEL, 120 + 2 * NOISE, 120 + 8 * NOISE])
def test_drift_and_a_short_last_frame_pass(tmp_path, surface, height):
    strip = surface * np.linspace(1, 0.7, len(surface))[:, None]
    assert inspect_strip(tmp_path, strip[:height]).uninspected == []


@pytest.mark.parametrize('channels', [(), (3,)])
@pytest.mark.parametrize('background', [0, 20, 200])
def test_wandering_edges_are_no_defects(tmp_path, background, channels):
    strip = np.clip(background + NOISE * bool(background), 0, 255)
    lefts = (60 + 20 * np.sin(np.arange(640) / 90)).astype(int)
    for y, left in enumerate(lefts):
        strip[y, left : left + 200] = STEEL[y, :200] * 0.8
    strip[130:150, 95:99] = SCRATCH  # 15 px from the edge
    result = inspect_strip(tmp_path, np.dstack([strip] * 3) if channels else strip)
    assert result.uninspected == [] and result.defects.names == ['scratch']
    assert result.defects.boxes.tolist() == [[95, 130, 99, 150]]


def test_pretrained_model_finds_a_scratch_beside_the_edge(tmp_path):
    strip = 80 + 2 * NOISE
    strip[:, :100] = 20 + NOISE[:, :100]
    strip[200:400, 118:123] = 190
    result = inspect_strip(tmp_path, strip, model='steel_neu')
    assert 'scratches' in result.defects.names and not result.uninspected
    for x1, y1, x2, y2 in result.defects.boxes:
        assert 100 < x1 < 120 < x2 < 140 and 160 < y1 < y2 < 440


def test_monitor_state_is_bounded():
    monitor, sizes = CameraMonitor(None), []
    for seed in range(40):
        frame = np.random.default_rng(seed).normal(120, 4, (64, 128))
        assert not any(x.fault for x in monitor.check_frame(to_pixels(frame)))
        sizes.append(sum(x.nbytes for x in vars(monitor.state).values()))
    assert sizes[20] == sizes[-1]


def test_predict_reports_unusable_images(cli, tmp_path):
    (tmp_path / 'in').mkdir()
    for name, (strip, _) in (BLIND_STRIPS | dict(steel=(STEEL, ''))).items():
        write_image(tmp_path / f'in/{name}.png', to_pixels(strip[:200, :200]))
    cli('predict', tmp_path / 'in', '--out', tmp_path / 'out', status=2)
    lines = read_lines(tmp_path / 'out')
    usable = [Path(x['source']).stem for x in lines if 'unusable' not in x.get('error', '')]
    assert usable == ['steel']
    cli('predict', tmp_path / 'in', '--out', tmp_path / 'out', '--no-camera-checks')


@pytest.mark.parametrize(
    ('name', 'edge'),
    dict(crease=607, crescent_gap=836, inclusion=915, silk_spot=452, water_spot=866).items(),
)
def test_real_edges_and_backgrounds_are_no_defects(shared_data, tmp_path, name, edge):
    path = shared_data / f'gc10-samples/{name}.jpg'
    boxes = mmdefect.inspect(path, tmp_path, model='steel_neu').defects.boxes
    is_along_edge = (boxes[:, 2] < edge + 45) & (boxes[:, 3] - boxes[:, 1] > 100)
    assert (boxes[:, 0] > edge).all() and not is_along_edge.any()
