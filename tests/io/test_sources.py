"""Input discovery lists each file once, and never an earlier run's output."""

from pathlib import Path

import pytest

from mmdefect.io.sources import list_inputs
from tests.helpers import write_text_file

NAMES = ['in/a.png', 'in/cam/b.png', 'in/cam/c.jpg', 'in/cam/top/d.png']


@pytest.fixture(autouse=True)
def input_tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        write_text_file(Path(name), '')


@pytest.mark.parametrize(
    ('pattern', 'expected'),
    [
        ('in', NAMES),
        ('in/**', NAMES),
        ('**', NAMES),
        ('in/**/*', NAMES),
        ('i?/**/*.png', [NAMES[0], NAMES[1], NAMES[3]]),
        ('./**/cam/*.png', NAMES[1:2]),
        ('in/**/top', NAMES[3:]),
        ('in/*.png', NAMES[:1]),
    ],
)
@pytest.mark.parametrize('is_absolute', [False, True])
def test_symlink_loops_yield_each_file_once(tmp_path, pattern, expected, is_absolute):
    Path('in/cam/loop').symlink_to(tmp_path / 'in')
    Path('in/alias').symlink_to('cam')
    Path('in/self').symlink_to('self')
    root = tmp_path if is_absolute else Path()
    assert list_inputs([f'{root}/{pattern}']) == [root / name for name in expected]


def test_symlinked_directory_is_followed(tmp_path):
    write_text_file(Path('other/e.png'), '')
    Path('in/link').symlink_to(tmp_path / 'other')
    assert list_inputs(['in']) == [*map(Path, NAMES), Path('in/link/e.png')]


@pytest.mark.parametrize('pattern', ['in', 'in/**/*.*g'])
def test_outputs_of_earlier_runs_are_excluded(pattern):
    outputs = 'drawn/a.jpg', 'labelimg/a.png', 'earlier-run-1/drawn/a.jpg', 'doubtful/a.png'
    for name in ('detections.jsonl', 'inspection.sqlite', *outputs):
        write_text_file(Path('in/results', name), '')
    user_file = write_text_file(Path('in/drawn/wire.png'), '')
    assert list_inputs([pattern]) == [*map(Path, NAMES), user_file]
    assert list_inputs(['in/results/doubtful']) == [Path('in/results/doubtful/a.png')]


def test_unknown_format_is_not_skipped_silently(caplog):
    write_text_file(Path('in/a.xml'), '')
    write_text_file(Path('in/recording.xyz'), '')
    assert list_inputs(['in']) == [*map(Path, NAMES)]
    assert 'recording.xyz' in caplog.text and 'a.xml' not in caplog.text
