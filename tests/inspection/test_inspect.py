import csv
import json
import sqlite3
import threading
import time
from contextlib import closing

import numpy as np
import pytest

import mmdefect
from mmdefect.inspection import store, watch_loop, watcher
from mmdefect.inspection.camera_inspector import CameraInspector
from mmdefect.io.images import write_image
from tests.blobs import (
    FAINT_PIT,
    PIT,
    SCRATCH,
    create_blob_model,
    draw_patches,
    write_frame,
    write_video,
)
from tests.helpers import read_stored_boxes, write_text_file

PASS, REVIEW, REJECT = 0, 3, 4
STRIP = draw_patches(256, 1000, (SCRATCH, 100, 150, 104, 750), (PIT, 20, 890, 40, 910))
FRAMES = np.split(STRIP, 10)
DEFECTS = [('scratch', 150, 750, 100, 104), ('pit', 890, 910, 20, 40)]
REJECT_SCRATCHES = "[[rule]]\nverdict = 'reject'\nclasses = ['scratch']\nmin_length_mm = 250"


def write_frames(directory, indices=range(10), frames=FRAMES):
    directory.mkdir(exist_ok=True)
    for index in indices:
        write_image(directory / f'frame{index + 5}.png', frames[index])


def read_rows(kind='defect'):
    with open('out/defects.csv', encoding='utf-8-sig', newline='') as file:  # noqa: PTH123
        return [(row[2], *map(float, row[4:8])) for row in csv.reader(file) if row[0] == kind]


@pytest.fixture
def inspect(cli, blobs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*flags, source='in', status=REVIEW):
        options = '--tile', 128, '--out', 'out', '--no-camera-checks'  # the frames are black
        return cli('inspect', source, *blobs, *options, *flags, status=status)

    return run


def test_frames_and_video_give_equal_defects(inspect, tmp_path):
    write_frames(tmp_path / 'in')
    inspect()
    assert read_rows() == DEFECTS
    (tmp_path / 'out').rename(tmp_path / 'first')
    inspect(source=write_video(tmp_path / 'coil.avi', FRAMES))
    assert read_rows() == DEFECTS


def test_rules_and_scale_give_the_verdict(inspect, tmp_path):
    write_frames(tmp_path / 'in')
    rules = '--rules', write_text_file(tmp_path / 'rules.toml', REJECT_SCRATCHES)
    inspect(*rules, '--mm-per-pixel', 0.5, status=REJECT)
    assert read_rows()[0] == ('scratch', 0.075, 0.375, 50, 52)
    assert 'm a minute' in inspect(*rules, '--mm-per-pixel', 0.4, status=PASS)
    summary = json.loads((tmp_path / 'out/verdict.json').read_text())
    assert (summary['verdict'], summary['length']) == ('pass', pytest.approx(0.4))


@pytest.mark.parametrize('dropped', [0, 4, 9])
@pytest.mark.parametrize('failure', ['truncated', 'narrow'])
def test_dropped_frame_prevents_a_pass(inspect, tmp_path, dropped, failure):
    write_frames(tmp_path / 'in', frames=[draw_patches(256, 100)] * 10)
    path = tmp_path / f'in/frame{dropped + 5}.png'
    if failure == 'truncated':
        path.write_bytes(path.read_bytes()[:60])
    else:
        write_frame(path, size=(200, 100))
    inspect()
    assert read_rows('uninspected') == [('', dropped * 100, dropped * 100 + 100, 0, 256)]


def test_counter_gap_is_uninspected(inspect, tmp_path):
    write_frames(tmp_path / 'in', [0, 1, 2, 5, 6, 7, 8, 9])
    inspect()
    assert read_rows('uninspected') == [('', 300, 500, 0, 256)]
    assert read_rows()[-1] == DEFECTS[-1]


@pytest.mark.parametrize('interrupt_index', [1, 4, 9])
def test_resume_neither_repeats_nor_skips_frames(inspect, tmp_path, monkeypatch, interrupt_index):
    write_frames(tmp_path / 'in')
    add_frame, processed = CameraInspector._add_frame, []

    def add_and_interrupt(self, frame, signature):
        add_frame(self, frame, signature)
        processed.append(frame.path.name)
        if len(processed) == interrupt_index + 1:
            raise KeyboardInterrupt  # with this frame inspected, but not yet saved

    monkeypatch.setattr(store, 'SAVE_INTERVAL_SECONDS', -1)
    monkeypatch.setattr(CameraInspector, '_add_frame', add_and_interrupt)
    inspect(status=130)
    assert not (tmp_path / 'out/verdict.json').exists()
    inspect()
    assert read_rows() == DEFECTS and len(processed) == 11 and not read_rows('uninspected')


def test_frames_added_after_a_report_extend_the_coil(inspect, tmp_path):
    write_frames(tmp_path / 'in', range(4))
    inspect()
    write_frames(tmp_path / 'in', range(4, 10))
    inspect()
    assert read_rows() == DEFECTS


def test_resume_rejects_changed_frames_or_thresholds(inspect, tmp_path):
    write_frames(tmp_path / 'in')
    inspect()
    assert 'thresholds' in inspect('--score-thr', 0.5, status=2)
    write_frames(tmp_path / 'in', frames=FRAMES[::-1])
    assert 'changed after it was inspected' in inspect(status=2)
    assert read_rows() == DEFECTS


def test_watch_retries_a_partially_written_frame(inspect, tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, 'DEBOUNCE_SECONDS', 0.05)
    monkeypatch.setattr(watch_loop, 'POLL_INTERVAL_SECONDS', 0.02)
    write_frames(tmp_path / 'in', range(6))
    partial_path = tmp_path / 'in/frame8.png'
    content = partial_path.read_bytes()
    partial_path.write_bytes(content[:60])

    def finish_writing():
        time.sleep(1)
        write_frames(tmp_path / 'in', range(6, 10))
        partial_path.write_bytes(content)
        (tmp_path / 'in/END').touch()

    thread = threading.Thread(target=finish_writing)
    thread.start()
    inspect('--watch')
    thread.join()
    assert read_rows() == DEFECTS and not read_rows('uninspected')


def test_low_confidence_frames_can_be_imported(inspect, cli, tmp_path):
    frames = np.random.default_rng(0).integers(0, 100, (10, 100, 256), np.uint8)
    frames[::2, 40:60, 10:30], frames[1, 40:60, 10:30] = FAINT_PIT, PIT
    write_frames(tmp_path / 'in', frames=frames)
    inspect('--doubtful')
    assert len(read_rows()) == 1
    cli(
        'data',
        'import',
        'out/doubtful',
        '--out',
        'data',
        '--split',
        '3:1:1',
        '--accept-predictions',
    )
    expected = {f'frame{index}.png': [('pit', 10, 40, 30, 60)] for index in range(5, 15, 2)}
    assert read_stored_boxes(tmp_path / 'data') == expected


def test_report_escapes_class_and_file_names(inspect, tmp_path, monkeypatch):
    names = '<script>alert(1)</script>', '=1+1'
    monkeypatch.setattr(
        'mmdefect.inference.detector.open_model', lambda *_: create_blob_model(names)
    )
    write_frames(tmp_path / 'a&b')
    inspect(source='a&b')
    page = (tmp_path / 'out/report.html').read_text('utf-8')
    assert '<script>alert' not in page and '&lt;script&gt;' in page and 'a&amp;b' in page
    assert read_rows()[1][0] == "'=1+1"


def test_low_confidence_frames_of_an_earlier_run_are_not_inputs(blobs, tmp_path):
    write_frames(tmp_path, range(4), [draw_patches(128, 100, (FAINT_PIT, 10, 40, 30, 60))] * 4)
    for name in ('first', 'second'):
        result = mmdefect.inspect(
            tmp_path, tmp_path / name, model='blobs', doubtful=True, camera_checks=False
        )
        assert (result.verdict, result.defects.size) == ('pass', (128, 400))
        assert len(list((tmp_path / name).glob('doubtful/*.png'))) == 4


def test_function_returns_a_result_that_displays_its_report(blobs, tmp_path, capsys):
    write_frames(tmp_path / 'in')
    result = mmdefect.inspect(
        str(tmp_path / 'in'), str(tmp_path / 'out'), model='blobs', tile=128, camera_checks=False
    )
    assert result.defects.boxes.tolist() == [[100, 150, 104, 750], [20, 890, 40, 910]]
    assert result.summary == json.loads((tmp_path / 'out/verdict.json').read_text())
    assert 'REVIEW' in repr(result) and '&lt;h1&gt;REVIEW' in result._repr_html_()
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ('statement', 'cause'),
    [
        ('pragma user_version = 5', 'newer'),
        ("update progress set state = json_set(state, '$.strip.rows', -1)", 'rows must be'),
        ("update progress set state = json_remove(state, '$.strip.groups')", 'groups is missing'),
        ("update progress set pixels = x'00'", 'Cannot open'),
        ('update frames set height = -1', 'got -1'),
        ('delete from defects', 'damaged'),
        ('delete from frames where rowid = 10', 'damaged'),
        ('delete from progress', 'damaged'),
        ('update defects set score = 0', 'damaged'),
    ],
)
def test_invalid_record_is_rejected(inspect, tmp_path, statement, cause):
    write_frames(tmp_path / 'in')
    inspect()
    with closing(sqlite3.connect('out/inspection.sqlite')) as db, db:
        db.execute(statement)
    assert cause in inspect(status=2)


def test_resume_accepts_a_file_name_that_is_not_unicode(inspect, tmp_path):
    write_frame(tmp_path / 'in/\udcff.png', (PIT, 10, 10, 30, 30))
    for _ in range(2):
        inspect()
        assert read_rows() == [('pit', 10, 30, 10, 30)]
