"""Run the commands of docs/tutorial-loop.md, with fewer images and epochs."""

import json
from pathlib import Path

import mmdefect
from mmdefect.cli import main
from tests.helpers import read_stored_splits, run_python
from tests.test_tutorials import read_commands

QUICK_VALUES = {'--images': '20', '--count': '10', '--epochs': '1', '--img-size': '64'}


def test_loop_tutorial_ends_with_a_comparison(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    statuses = []
    for argv in read_commands('tutorial-loop.md'):
        argv = [QUICK_VALUES.get(flag, x) for flag, x in zip(['', *argv], argv, strict=False)]
        statuses.append(run_python(*argv[1:]).returncode if argv[0] == 'python' else main(argv))
    comparison = json.loads(Path('work_dirs/compare/comparison.json').read_text())
    assert set(statuses[:-1]) == {0} and statuses[-1] == (0 if comparison['passed'] else 4)
    first, second = (read_stored_splits(Path(f'data/{name}')) for name in ('v1', 'v2'))
    assert first.items() < second.items() and len(second) == 30
    provenance = mmdefect.info('bundle').provenance
    assert Path(provenance.initial_weights) == Path('work_dirs/v1/best.pth')
    assert provenance.image_count == list(second.values()).count('train')
    assert Path('data/v2-review/review.html').is_file()
