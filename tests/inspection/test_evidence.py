"""A pass needs a complete sequence, a current record and a valid model."""

import json
import shutil
import sqlite3
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile

from mmdefect import Detector, InputError
from mmdefect.inspection import camera_inspector, store, watch_loop, watcher
from mmdefect.io.images import write_image
from mmdefect.utils.pretrained import BUNDLE

PASS, ERROR, REVIEW = 0, 2, 3


def create_frame(seed, height=64):
    return np.random.default_rng(seed).integers(90, 110, (height, 128), np.uint8)


def write_frames(indices, pattern='{}.png'):
    for index in indices:
        write_image(Path('in', pattern.format(index)), create_frame(index))


def read_summary():
    return json.loads(Path('out/verdict.json').read_text())


@pytest.fixture
def inspect(cli, blobs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path('in').mkdir()
    return lambda status, *flags: cli(
        'inspect', 'in', *blobs, '--out', 'out', *flags, status=status
    )


@pytest.fixture
def camera_steps(monkeypatch):
    """Each step runs in place of one polling interval, which advances a fake clock."""
    steps, now = [], [0.0]

    class Clock:
        monotonic = staticmethod(lambda: now[0])

        @staticmethod
        def sleep(seconds):
            now[0] += seconds
            if steps:
                steps.pop(0)()

    for module in (watch_loop, watcher):
        monkeypatch.setattr(module, 'time', Clock)
    return steps


@pytest.mark.parametrize('slot_count', [None, 8, 1])
def test_ring_buffer_prevents_a_pass(inspect, camera_steps, slot_count):
    def write_batch(start):
        for index in range(start, start + 5):
            name = index % slot_count if slot_count else index
            write_image(Path(f'in/{name}.png'), create_frame(index))
            if not slot_count:
                Path(f'in/{index - 16}.png').unlink(missing_ok=True)

    camera_steps += [lambda x=x: write_batch(x) for x in range(0, 60, 5)]
    camera_steps.append(Path('in/END').touch)
    inspect(REVIEW, '--watch')
    assert 'before it was read' in Path('out/defects.csv').read_text('utf-8')


@pytest.mark.parametrize(
    ('has_marker', 'min_rows', 'status'),
    [(False, 0, REVIEW), (True, 0, PASS), (False, 384, PASS), (True, 385, REVIEW)],
)
def test_watched_coil_needs_evidence_of_its_end(
    inspect, camera_steps, has_marker, min_rows, status
):
    camera_steps += [lambda x=x: write_frames([x]) for x in range(6)]
    camera_steps += [Path('in/END').touch] * has_marker
    inspect(status, '--watch', 3, *['--min-length', min_rows] * bool(min_rows))
    assert read_summary()['length'] == 384


@pytest.mark.parametrize('failure', ['changed', 'refilled', 'second camera', 'rules'])
def test_failed_run_leaves_no_verdict(inspect, failure):
    write_frames(range(3))
    inspect(PASS)
    if failure == 'changed':
        write_image(Path('in/1.png'), create_frame(9, 60))
    elif failure == 'refilled':
        for path in Path('in').iterdir():
            path.unlink()
        write_frames(range(3, 6))
    elif failure == 'second camera':
        write_frames(range(3), 'b{}.png')
    inspect(ERROR, *['--rules', 'absent.toml'] * (failure == 'rules'))
    assert not Path('out/verdict.json').exists()


def test_emptied_input_does_not_pass(inspect):
    write_frames([0])
    inspect(PASS)
    Path('in/0.png').unlink()
    inspect(REVIEW)


@pytest.mark.parametrize('is_truncated', [False, True])
def test_restored_frame_is_inspected(inspect, is_truncated):
    write_frames([0, 2, 3])
    if is_truncated:
        Path('in/1.png').touch()
    inspect(REVIEW)
    write_frames([1])
    inspect(PASS)
    assert read_summary()['length'] == 256


def test_white_level_can_follow_the_error_that_asks_for_it(inspect):
    write_image(Path('in/0.png'), create_frame(0).astype(np.uint16) * 16)
    assert '--white-level' in inspect(ERROR)
    inspect(PASS, '--white-level', 4095)


def test_frozen_frame_is_found_after_a_resume(inspect):
    write_frames([0])
    inspect(PASS)
    shutil.copy('in/0.png', 'in/1.png')
    inspect(REVIEW)


def test_tiff_pages_are_inspected_once(inspect):
    for seed, height in enumerate((200, 180)):
        tifffile.imwrite('in/0.tif', create_frame(seed, height), append=True)
    for _ in range(2):
        inspect(PASS)
        assert read_summary()['length'] == 380


def test_large_frames_are_not_prefetched(inspect, monkeypatch):
    monkeypatch.setattr(camera_inspector, 'MAX_PREFETCHED_FRAME_PIXELS', 2**20)
    for index in range(6):
        write_image(Path(f'in/{index}.bmp'), frame := create_frame(index, 2**15))
    tracemalloc.start()
    inspect(PASS, '--no-camera-checks')
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4.5 * frame.nbytes


@pytest.mark.parametrize('page_index', [-1, -2, 1])
def test_zeroed_page_is_damage(inspect, page_index):
    write_frames(range(3))
    inspect(PASS)
    pages = np.fromfile('out/inspection.sqlite', np.uint8).reshape(-1, 4096)
    pages[page_index] = 0
    pages.tofile('out/inspection.sqlite')
    assert 'damaged' in inspect(ERROR)


def test_full_disk_is_named(inspect, monkeypatch):
    def connect_with_quota(*args, connect=sqlite3.connect, **kwargs):
        db = connect(*args, **kwargs)
        db.execute('pragma max_page_count = 2')
        return db

    monkeypatch.setattr(store.sqlite3, 'connect', connect_with_quota)
    write_frames([0])
    assert 'inspection.sqlite: database or disk is full' in inspect(1)


@pytest.mark.parametrize(
    ('section', 'key', 'value'),
    [
        ('suppression', 'max_per_img', 0),
        ('suppression', 'nms_pre', 0),
        ('suppression', 'score_thr', 25),
        ('suppression', 'score_thr', 1),
        ('suppression', 'iou_thr', 50),
        ('suppression', 'iou_thr', '0.5'),
        ('framing', 'input_size', [224, 224]),
        ('input', 'channels', 'RGB'),
        ('thresholds', 'rust', 0.25),
    ],
)
@pytest.mark.parametrize('backend', ['openvino', 'onnxruntime'])
def test_invalid_manifest_is_rejected(tmp_path, backend, section, key, value):
    path = shutil.copytree(BUNDLE, tmp_path / 'bundle') / 'manifest.json'
    manifest = json.loads(path.read_text())
    manifest[section][key] = value
    manifest['classes'] = list(manifest['thresholds'])
    path.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=r'manifest\.json'):
        Detector(path.parent, backend=backend)
