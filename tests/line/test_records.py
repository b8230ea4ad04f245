"""The line file, the HTTP routes and the disk budget."""

import json
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest

from benchmarks.line_harness import wait_until
from mmdefect import InputError
from mmdefect.line import simulation
from mmdefect.line.config import read_line_config
from mmdefect.line.retention import enforce_budget
from mmdefect.line.runner import Line
from tests.blobs import SCRATCH, create_blob_model
from tests.helpers import write_text_file
from tests.test_tutorials import read_code_blocks

LINE = "model = 'blobs'\noutput_directory = 'out'\n"
CAMERA = "[cameras.top]\ndirectory = 'top'\n"


@pytest.mark.parametrize(
    ('text', 'cause'),
    [
        ('[cameras', 'Cannot read'),
        (LINE, 'cameras is missing'),
        (f'mmdefect_format = 2\n{LINE}{CAMERA}', 'newer'),
        (f'{LINE}mm_per_pixle = 1\n{CAMERA}', 'Did you mean "mm_per_pixel"?'),
        (f'{LINE}max_delay = 0\n{CAMERA}', 'max_delay must be greater than 0'),
        (f"{LINE}{CAMERA}rules = 'x'", "cameras.top: unknown key 'rules'"),
        (f"{LINE}{CAMERA}stream = 'x'", 'either directory or stream'),
        (f"{LINE}[cameras.a]\nstream = 'coil.mp4'", 'must be a URL'),
        (f"{LINE}[cameras.a]\ndirectory = 'absent'", 'absent is not a directory'),
        (f"{LINE}[cameras.a]\ndirectory = '.'", 'overlaps'),
        (f"{LINE}{CAMERA}[cameras.b]\ndirectory = 'top/'", 'share their frames'),
        (f"{LINE}[cameras.'a/b']\ndirectory = 'top'", 'camera name'),
        (f"{LINE}{CAMERA}[http]\nhost = 'line-pc.invalid'", 'MMDEFECT_TOKEN'),
        (f"{LINE}{CAMERA}[mqtt]\nhost = 'broker.invalid'\ntopic = 'a/#'", 'mqtt.topic'),
        (f"{LINE}{CAMERA}[webhook]\nurl = 'mes'", 'webhook.url'),
    ],
)
def test_invalid_line_file_is_rejected(cli, line, tmp_path, text, cause):
    (tmp_path / 'top').mkdir()
    assert cause in cli('line', write_text_file(tmp_path / 'line.toml', text), status=2)
    assert not (tmp_path / 'out').exists()


def test_documented_line_file_is_valid_as_windows_saves_it(tmp_path):
    text = read_code_blocks('line.md', 'toml')[0].replace('\n', '\r\n')
    (tmp_path / 'frames/top').mkdir(parents=True)
    config = read_line_config(write_text_file(tmp_path / 'line.toml', text, 'utf-8-sig'))
    assert config.cameras['top'].directory == tmp_path / 'frames/top' and config.mqtt


def test_routes_survive_a_restart(line):
    line.start_line('mm_per_pixel = 2').change_coil('../<b>A')
    assert line.client.get('/cameras/top/frame.jpg').status_code == 404
    line.write_frames([0], (SCRATCH, 60, 30, 64, 70))
    line.finish_coils()
    with pytest.raises(InputError, match='Another command'), Line(line.directory / 'line.toml'):
        pass
    line.start_line('mm_per_pixel = 2')
    (coil,) = line.get_json('/coils')
    assert coil['summary'] == line.get_json('/coils/1/verdict.json') and coil['has_report']
    assert '&lt;b&gt;A' in line.client.get('/coils/1/report.html').text
    assert [x.name for x in line.directory.glob('out/coils/*')] == ['000001-_b_A']
    assert [x['coil'] for x in line.get_json('/alarms')] == ['../<b>A']
    offset = line.get_json('/coils/1/events')['offset']
    assert line.get_json(f'/coils/1/events?offset={offset}') == dict(events=[], offset=offset)
    jpeg = np.frombuffer(line.client.get('/cameras/top/frame.jpg').content, np.uint8)
    assert cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)[50, 62] > 200
    for path in ('/coils/2/report.html', '/coils/1/inspection.top.sqlite', '/cameras/x/frame.jpg'):
        assert line.client.get(path).status_code == 404


def test_invalid_changes_leave_the_coil_running(line):
    line.start_line().change_coil('A')
    bodies = [b'B', b'{}', b'{"coil": ""}', b'{"coil": "B", "length": 5}', b'\xff', b'[' * 4000]
    bodies += b'{"coil": "B", "time": "2999-01-01T00:00Z"}', b'{"coil": "B", "time": "2020-01-01"}'
    assert {line.client.post('/coil', content=x).status_code for x in bodies} == {400}
    assert line.client.post('/coil', content=b' ' * 5000).status_code == 413
    for headers in (dict(Origin='http://page.invalid'), dict(Host='page.invalid')):
        assert line.client.post('/coil', json=dict(coil='B'), headers=headers).status_code == 403
    assert line.get_json('/state')['coil']['coil'] == 'A'
    assert line.change_coil(4711)['coil'] == '4711'


def test_token_protects_every_route_that_describes_the_line(line, monkeypatch):
    monkeypatch.setenv('MMDEFECT_TOKEN', token := 'a' * 16)
    routes = line.start_line().get_json('/openapi.json')['paths']
    assert routes.pop('/health') and len(routes) >= 7
    for route, methods in routes.items():
        path = route.format(number=1, name='top')
        assert {line.client.request(x, path).status_code for x in methods} == {401}
    assert line.client.get('/state', headers=dict(Authorization=f'Bearer {token}')).is_success


@pytest.mark.parametrize('cause', ['newer', 'damaged'])
def test_unreadable_database_is_rejected(line, cause):
    line.start_line().stop_line()
    with closing(sqlite3.connect(path := line.directory / 'out/line.sqlite')) as db:
        db.execute('pragma user_version = 2')
    if cause == 'damaged':
        path.write_bytes(bytes(100) + path.read_bytes()[100:])
    with pytest.raises(InputError, match=cause):
        line.start_line()


def test_budget_deletes_oldest_images_first_and_verdicts_last(line):
    line.start_line()
    for index, name in enumerate('ABC'):
        line.change_coil(name)
        line.write_frames([index])
    line.finish_coils()
    root, deleted = line.directory / 'out/coils', []
    kinds = dict(frames='frames', report='report.html', verdict='verdict.json')
    for _ in range(8):
        size = sum(x.stat().st_size for x in root.rglob('*') if x.is_file())
        enforce_budget(line.line.journal, size - 1, {})
        for index, name in enumerate('ABC', 1):
            absent = (x for x in kinds if not (root / f'{index:06d}-{name}' / kinds[x]).exists())
            deleted += [x for kind in absent if (x := f'{kind} {name}') not in deleted]
    assert deleted == [
        'frames A', 'frames B', 'frames C', 'report A', 'report B', 'verdict A', 'verdict B'
    ]  # fmt: skip
    assert [x['coil'] for x in line.get_json('/coils')] == ['C']


def test_running_coil_loses_only_inspected_frames(line):
    line.start_line('max_gigabytes = 1e-9').change_coil('A')
    line.write_frames(range(6))
    line.wait_for_length(600)
    wait_until(lambda: not list(line.directory.glob('out/coils/*/frames/*/*')))
    assert line.finish_coils() == dict(A=('pass', 600))


def test_tutorial_simulates_a_line(cli, line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = create_blob_model(source_size=(128, 128))
    monkeypatch.setattr('mmdefect.inference.detector.open_model', lambda *_: model)
    monkeypatch.setattr(simulation, 'FRAME_INTERVAL_SECONDS', 0)
    argv = shlex.split(read_code_blocks('tutorial-line.md', 'sh')[0])[1:]
    cli(*argv, '--coils', 4, '--port', 0)
    paths = sorted(Path(argv[-1]).glob('records/coils/*/verdict.json'))
    summaries = [json.loads(path.read_text()) for path in paths]
    assert [x['verdict'] for x in summaries] == ['pass', 'reject', 'review', 'review']
    assert [x['roll_diameter'] for x in summaries[2]['repeats']] == [pytest.approx(200, abs=1)]
    assert not list(Path(argv[-1]).glob('top/*'))
