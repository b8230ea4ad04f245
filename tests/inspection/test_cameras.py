"""Several cameras on one coil, and the coil's events."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from mmdefect.inspection import store, watch_loop, watcher
from mmdefect.inspection.camera_inspector import CameraInspector
from mmdefect.io.images import write_image
from tests.blobs import PIT, SCRATCH
from tests.helpers import write_text_file

PASS, ERROR, REVIEW, REJECT = 0, 2, 3, 4
CAMERAS = '--camera', 'top=top', '--camera', 'bottom=bottom'
RULE = "[[rule]]\nverdict = 'reject'\n"


def create_strip(camera, *patches, frame_count=6, width=128):
    generator = np.random.default_rng(list(camera.encode()))
    strip = generator.integers(110, 130, (100 * frame_count, width), np.uint8)
    for level, left, top, right, bottom in patches:
        strip[top:bottom, left:right] = level
    return strip


def write_strip(camera, *patches, strip=None, **options):
    strip = create_strip(camera, *patches, **options) if strip is None else strip
    Path(camera).mkdir(exist_ok=True)
    for top in range(0, len(strip), 100):
        if not (path := Path(camera, f'{top // 100}.png')).exists():
            write_image(path, strip[top : top + 100])


def read_summary():
    return json.loads(Path('out/verdict.json').read_text())


def read_events(kind=None):
    events = map(json.loads, Path('out/events.jsonl').read_text().splitlines())
    return [x for x in events if kind in (None, x['event'])]


def read_segments():
    return [(x['camera'], x['start'], x['end']) for x in read_events('uninspected')]


@pytest.fixture
def inspect(cli, blobs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(status, *flags, inputs=CAMERAS):
        return cli('inspect', *inputs, *blobs, '--tile', 128, '--out', 'out', *flags, status=status)

    return run


def test_cameras_share_one_length_and_one_verdict(inspect):
    write_strip('top', (PIT, 20, 420, 40, 440))
    write_strip('bottom', (SCRATCH, 60, 120, 64, 180))
    inspect(REVIEW, '--coil', 'K 17/2')
    summary = read_summary()
    assert (summary['coil'], summary['length'], summary['uninspected']) == ('K 17/2', 600, 0)
    rows = csv.DictReader(Path('out/defects.csv').read_text('utf-8-sig').splitlines())
    assert [(x['camera'], x['label']) for x in rows] == [('bottom', 'scratch'), ('top', 'pit')]
    defects = {(x['camera'], x['frame'], x['start']) for x in read_events('defect')}
    assert defects == {('top', '4.png', 420), ('bottom', '1.png', 120)}
    assert len(read_events('alarm')) == 1 and read_events()[-1].items() >= summary.items()
    inspect(REVIEW)
    assert read_summary()['coil'] == 'K 17/2'
    assert 'differs in its coil' in inspect(ERROR, '--coil', 'K18')
    assert not read_events('verdict')


@pytest.mark.parametrize(
    ('keys', 'status'),
    [
        ("cameras = ['top']\nclasses = 'scratch'", PASS),
        ("camera = 'bottom'\nclasses = 'scratch'", REJECT),
        ('more_than = 1', REJECT),
        ("cameras = 'top'\nmore_than = 1", PASS),
        ("cameras = 'botom'", ERROR),
    ],
)
def test_rules_select_cameras(inspect, keys, status):
    write_strip('top', (PIT, 20, 420, 40, 440))
    write_strip('bottom', (SCRATCH, 60, 120, 64, 180))
    inspect(status, '--rules', write_text_file(Path('rules.toml'), RULE + keys))
    if status != ERROR:
        assert [x['verdict'] for x in read_events('alarm')] == ['reject'] * (status == REJECT)


@pytest.mark.parametrize('row_count', [0, 500, 599])
def test_shorter_camera_prevents_a_pass(inspect, row_count):
    write_strip('top')
    write_strip('bottom', strip=create_strip('bottom')[:row_count])
    inspect(REVIEW)
    assert read_segments() == [('bottom', row_count, 600)]


@pytest.mark.parametrize(
    ('inputs', 'cause'),
    [
        (['--camera', 'top'], 'NAME=INPUT'),
        (['--camera', 'a=top', '--camera', 'a=bottom'], 'two cameras are named'),
        (['--camera', 'a=top', '--camera', 'A=bottom'], 'more than case'),
        (['--camera', 'a=top', '--camera', 'b=./top/'], 'input of two cameras'),
        (['--camera', 'a=top', '--camera', 'b=absent'], 'absent is no image'),
        (['--camera', '../a=top'], 'camera name'),
        (['top', '--camera', 'b=bottom'], 'either INPUT'),
        (['top', '--coil', ' '], '--coil must be'),
        ([], 'either INPUT'),
    ],
)
def test_invalid_cameras_are_rejected(inspect, capsys, inputs, cause):
    write_strip('top', frame_count=1)
    write_strip('bottom', frame_count=1)
    try:
        message = inspect(ERROR, inputs=inputs)
    except SystemExit:
        message = capsys.readouterr().err
    assert cause in message


def test_resume_cannot_omit_a_camera(inspect):
    write_strip('top')
    write_strip('bottom', (SCRATCH, 60, 120, 64, 180))
    inspect(REVIEW)
    assert 'inspection.bottom.sqlite' in inspect(ERROR, inputs=CAMERAS[:2])


def test_record_of_format_3_resumes(inspect, monkeypatch):
    write_strip('top', (SCRATCH, 60, 120, 64, 480), frame_count=3)
    with monkeypatch.context() as patch:
        patch.setattr(store, 'FORMAT_VERSION', 3)
        patch.setattr(store, 'astuple', lambda state, convert=store.astuple: convert(state)[:6])
        patch.setattr(store, 'SCHEMA', re.sub('create index.*', '', store.SCHEMA))
        inspect(REVIEW, inputs=['top'])
    Path('out/events.jsonl').unlink()
    write_strip('top', (SCRATCH, 60, 120, 64, 480))
    inspect(REVIEW, inputs=['top'])
    assert [(x['start'], x['end']) for x in read_events('defect')] == [(120, 480)]


def test_watch_waits_for_every_camera(inspect, monkeypatch):
    def finish_bottom(seconds):
        write_strip('bottom')
        Path('bottom/END').touch()

    monkeypatch.setattr(watcher, 'DEBOUNCE_SECONDS', 0)
    monkeypatch.setattr(watch_loop, 'time', type('Clock', (), {'sleep': finish_bottom}))
    watch_loop.time.monotonic = watcher.time.monotonic
    write_strip('top')
    Path('top/END').touch()
    Path('bottom').mkdir()
    inspect(PASS, '--watch')


@pytest.mark.parametrize('interrupt_index', [2, 4, 9])
def test_resume_neither_repeats_nor_loses_events(inspect, monkeypatch, interrupt_index):
    strip = create_strip('top', (PIT, 20, 60, 40, 80), (PIT, 20, 570, 40, 590))
    strip[300:500] -= 105
    write_strip('top', strip=strip)
    write_strip('bottom', (SCRATCH, 60, 120, 64, 480))
    Path('bottom/4.png').unlink()
    monkeypatch.setattr(store, 'SAVE_INTERVAL_SECONDS', -1)
    inspect(REVIEW)
    expected = [x['id'] for x in read_events()]
    assert read_segments() == [('top', 300, 500), ('bottom', 400, 500)]
    shutil.rmtree('out')
    add_frame, frames = CameraInspector._add_frame, []

    def add_and_interrupt(self, frame, signature):
        add_frame(self, frame, signature)
        frames.append(frame)
        if len(frames) == interrupt_index + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(CameraInspector, '_add_frame', add_and_interrupt)
    inspect(130)
    first_events = read_events()
    with Path('out/events.jsonl').open('a') as file:
        file.write('{"event": "def')
    for _ in range(2):
        inspect(REVIEW)
        assert [x['id'] for x in read_events()] == expected
    assert first_events and read_events()[: len(first_events)] == first_events


def test_alarm_precedes_the_end_of_a_long_defect(inspect, monkeypatch):
    monkeypatch.setattr(store, 'SAVE_INTERVAL_SECONDS', -1)
    write_strip('top', (SCRATCH, 60, 20, 64, 600))
    rules = write_text_file(Path('rules.toml'), f'{RULE}min_length_px = 200')
    inspect(REJECT, '--rules', rules, inputs=['top'])
    alarm, defect, verdict = read_events()
    assert alarm['end'] < 400 and defect['end'] == 600 and verdict['coil'] == 'top'


@pytest.mark.parametrize('has_edges', [False, True])
def test_sharp_shadow_needs_evidence_of_the_width(inspect, has_edges):
    strips = {camera: create_strip(camera, width=512) for camera in ('top', 'bottom')}
    background = np.random.default_rng(0).normal(15, 1, (600, 512))
    for camera, strip in strips.items():
        is_dark = np.zeros(512, bool)
        is_dark[:50] = is_dark[-50:] = has_edges
        is_dark[:150] |= camera == 'bottom'
        write_strip(camera, strip=np.where(is_dark, background, strip).astype(np.uint8))
    inspect(REVIEW)
    assert read_segments() == [('bottom', 0, 600)]
    for camera, status in dict(top=PASS, bottom=REVIEW).items():
        shutil.rmtree('out')
        inspect(status, '--mm-per-pixel', 2, '--min-width', 810, inputs=[camera])


def test_roll_marks_are_reported_in_the_units_of_the_coil(inspect):
    marks = [(PIT, 60, y, 70, y + 10) for y in range(30, 1800, 157) if y not in (344, 1129)]
    write_strip('top', frame_count=18)
    write_strip('bottom', *marks, (PIT, 20, 400, 30, 410), frame_count=18)
    inspect(REVIEW, '--mm-per-pixel', 2, '--mm-per-row', 10)
    expected = dict(camera='bottom', label='pit', period=1.57, across=130, roll_diameter=499.7)
    assert read_summary()['repeats'] == [dict(expected, count=10, start=0.3, end=17.67)]
