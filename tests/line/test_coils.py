"""Frames reach the right coil, and a coil passes only on evidence."""

import os
import threading
import time
from datetime import UTC, datetime

import pytest

from benchmarks.line_harness import wait_until
from mmdefect.inspection import watcher
from mmdefect.inspection.camera_inspector import CameraInspector
from mmdefect.line import intake
from tests.blobs import SCRATCH

DEFECT = SCRATCH, 60, 60, 64, 90


def format_time(offset=0):
    return datetime.fromtimestamp(time.time() + offset, UTC).isoformat()


@pytest.fixture
def inspection_gate(monkeypatch):
    """The inspection waits while this event is clear."""
    gate, add_files = threading.Event(), CameraInspector.add_files
    monkeypatch.setattr(
        CameraInspector, 'add_files', lambda *args: gate.wait(60) and add_files(*args)
    )
    yield gate
    gate.set()


def test_coil_changes_do_not_wait_for_the_inspection(line, inspection_gate):
    line.start_line()
    for name, indices, patches in (('A', [0, 1], []), ('B', [2], [DEFECT]), ('C', [3, 4, 5], [])):
        for _ in range(2):
            line.change_coil(name)
        line.write_frames(indices, *patches)
    inspection_gate.set()
    assert line.finish_coils() == dict(A=('pass', 200), B=('review', 100), C=('pass', 300))
    assert len(list(line.directory.glob('top/*.png'))) == 6


@pytest.mark.parametrize('pattern', ['{:04d}.png', 'coilB_{}.png', 'B/{:04d}.png'])
def test_numbering_may_restart_with_a_coil(line, pattern):
    line.start_line().change_coil('A')
    line.write_frames(range(3))
    line.wait_for_length(300)
    line.change_coil('B')
    line.write_frames(range(4), pattern=pattern)
    assert line.finish_coils() == dict(A=('pass', 300), B=('pass', 400))


@pytest.mark.parametrize(
    ('indices', 'reason'),
    [
        ([], 'before those of another camera'),
        ([13], 'before those of another camera'),
        ([14, 15], 'missing from the numbering'),
        ([0, 1], 'restarted'),
        ([10, 11], 'restarted'),
    ],
)
def test_faulty_camera_prevents_a_pass(line, monkeypatch, indices, reason):
    monkeypatch.setattr(watcher, 'DEBOUNCE_SECONDS', 0.05)
    line.start_line().change_coil('A')
    line.write_frames(range(10, 13))
    line.wait_for_length(300)
    line.write_frames([13, 14], cameras=['top'])
    line.write_frames(indices, cameras=['bottom'])
    assert line.finish_coils()['A'][0] == 'review' and reason in line.read_reasons(1)


@pytest.mark.parametrize(
    ('min_length', 'verdict'), [(None, 'review'), (200, 'pass'), (201, 'review')]
)
def test_silent_camera_passes_only_at_the_known_length(line, min_length, verdict):
    line.start_line('read_timeout = 0.2', ['top']).change_coil('A')
    line.write_frames(range(2), cameras=['top'])
    wait_until(lambda: line.get_json('/state')['cameras'][0]['state'] == 'silent')
    assert 'no frame for' in wait_until(lambda: line.get_json('/alarms'))[0]['reason']
    line.change_coil('A', min_length=min_length)
    assert line.finish_coils() == dict(A=(verdict, 200))


def test_alarm_does_not_wait_for_the_next_frame(line):
    line.start_line().change_coil('A')
    line.write_frames([0], DEFECT)
    (alarm,) = wait_until(lambda: line.read_events(1))
    assert (alarm['event'], alarm['start'], alarm['frame']) == ('alarm', 60, '00000000.png')
    line.start_line().write_frames([1])
    assert line.finish_coils() == dict(A=('review', 200))
    assert line.read_events(1, 'alarm') == [alarm] and len(line.read_events(1, 'defect')) == 2


def test_unannounced_and_empty_coils_do_not_pass(line):
    (line.directory / 'top').mkdir()
    line.write_frames([0], cameras=['top'])  # from before the first start
    line.start_line().write_frames([1, 2])
    line.change_coil('A')
    assert line.finish_coils() == {'unannounced-1': ('review', 200), 'A': ('review', 0)}


def test_frames_lost_at_a_coil_change_hold_both_coils(line, monkeypatch):
    monkeypatch.setattr(watcher, 'DEBOUNCE_SECONDS', 0.05)
    monkeypatch.setattr(intake, 'SEAL_DELAY_SECONDS', 60)
    line.start_line().change_coil('A')
    line.write_frames(range(3))
    line.change_coil('B')
    line.write_frames(range(4, 7))
    wait_until(lambda: line.read_events(1, 'verdict'))
    monkeypatch.setattr(intake, 'SEAL_DELAY_SECONDS', 0)
    assert line.finish_coils() == dict(A=('review', 300), B=('review', 400))


def test_change_between_two_cameras_frames_keeps_equal_lengths(line, monkeypatch):
    monkeypatch.setattr(intake, 'MAX_SKEW_SECONDS', 0.6)
    line.start_line().change_coil('A')
    line.write_frames(range(2))
    line.write_frames([2], cameras=['top'])
    timer = threading.Timer(0.1, line.write_frames, [[2]], dict(cameras=['bottom']))
    timer.start()
    line.change_coil('B')
    timer.join()
    line.write_frames([3])
    assert line.finish_coils() == dict(A=('pass', 300), B=('pass', 100))


def test_partly_written_frame_stays_in_its_coil_across_a_restart(line):
    line.start_line().change_coil('A')
    line.write_frames([0])
    line.write_frames([1], pattern='{:04d}.png', cameras=['top', 'other'])
    content = (line.directory / 'other/0001.png').read_bytes()
    (path := line.directory / 'bottom/0001.png').write_bytes(content[:500])
    line.change_coil('B')
    line.start_line().write_frames([2])
    path.write_bytes(content)
    os.utime(line.directory / 'top/0000.png')
    assert line.finish_coils() == dict(A=('pass', 200), B=('pass', 100))


def test_last_frame_deleted_unread_holds_its_own_coil(line):
    line.start_line(cameras=['top']).change_coil('A')
    line.write_frames([0], cameras=['top'], pattern='part_{}.png')
    line.write_frames([0], cameras=['top'], pattern='part_1.tmp.png')
    (path := line.directory / 'top/part_1.png').touch()
    line.change_coil(None)
    path.unlink()
    assert line.finish_coils() == dict(A=('review', 100))


def test_timed_change_divides_the_frames_of_a_downtime(line, monkeypatch):
    line.start_line().change_coil('A', time=(first_time := format_time()))
    line.stop_line()
    line.write_frames(range(2))
    time.sleep(0.02)
    change_time = format_time()
    time.sleep(0.02)
    line.write_frames([2], DEFECT)
    resume, run_loop = threading.Event(), intake.Intake.run_loop
    monkeypatch.setattr(intake.Intake, 'run_loop', lambda *x: resume.wait(60) and run_loop(*x))
    line.start_line().change_coil('B', time=change_time)
    resume.set()
    assert line.change_coil('A', time=first_time)['coil'] == 'B'
    assert line.finish_coils() == dict(A=('pass', 200), B=('review', 100))


def test_late_change_holds_both_coils(line):
    line.start_line().change_coil('A')
    line.write_frames(range(2))
    line.wait_for_length(200)
    line.change_coil('B', time=format_time(-100))
    line.write_frames([2])
    assert line.finish_coils() == dict(A=('review', 200), B=('review', 100))
    assert 'arrived late' in line.read_reasons(1) and 'arrived late' in line.read_reasons(2)


def test_skipped_frames_are_uninspected_and_raise_an_alarm(line, inspection_gate):
    line.start_line('max_delay = 0.2', ['top']).change_coil('A')
    line.write_frames(range(12), cameras=['top'])
    wait_until(lambda: line.line.journal.count_frames(line.line.journal.read_coil(1), 'top') == 12)
    time.sleep(0.3)
    inspection_gate.set()
    assert line.finish_coils() == dict(A=('review', 1200))
    (segment,) = line.read_events(1, 'uninspected')
    assert segment['end'] == 1200 and 'fell behind' in line.get_json('/alarms')[0]['reason']


@pytest.mark.parametrize('text', ['', 'score_thr = 0.5'])
def test_restart_continues_the_coil(line, text):
    line.start_line().change_coil('A')
    line.write_frames([0], DEFECT)
    line.write_frames([1, 2])
    wait_until(lambda: len(line.read_events(1, 'defect')) == 2)
    line.stop_line()
    line.write_frames([3])
    assert line.start_line(text).finish_coils() == dict(A=('review', 400))
    kinds = sorted(x['event'] for x in line.read_events(1))
    assert kinds == ['alarm', 'defect', 'defect', 'verdict'] and len(line.get_json('/alarms')) == 1


def test_failure_on_a_thread_stops_the_line(line, monkeypatch):
    def raise_error(*_):
        raise OSError('disk failure')

    monkeypatch.setattr(CameraInspector, 'add_files', raise_error)
    line.start_line().write_frames([0])
    line.line.wait_until_stopped()
    with pytest.raises(OSError, match='disk failure'):
        line.stop_line()
