"""Run the tutorials' code blocks unmodified."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mmdefect.cli import main
from tests.helpers import ROOT

THREE_CLASS_PARAMETERS = 3 * 3 * 65  # fewer than in NEU-DET


def read_code_blocks(page, language):
    text = (ROOT / 'docs' / page).read_text('utf-8')
    return re.findall(rf'```{language}\n(.*?)```', text, re.DOTALL)


def read_commands(page):
    lines = ''.join(read_code_blocks(page, 'sh')).replace('\\\n', '').splitlines()
    return [shlex.split(line.removeprefix('mmdefect ')) for line in lines]


@pytest.fixture(autouse=True)
def copy_checkout(tmp_path, monkeypatch):
    for name in ('configs', 'docs'):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)


def test_coil_tutorial_ends_with_a_reject_report():
    *steps, last = map(main, read_commands('tutorial-coil.md'))
    assert (set(steps), last) == ({0}, 4)
    labelled = sum(path.read_text().count('<object>') for path in Path('coil').glob('*.xml'))
    detected = sum(json.loads(Path('report/verdict.json').read_text())['counts'].values())
    assert detected == pytest.approx(labelled, rel=0.35)
    assert 'data:image/jpeg' in Path('report/report.html').read_text('utf-8')


def test_module_tutorial_runs_an_ablation(dataset):
    names = re.findall(r'[Ii]n `(\w+)\.py`', (ROOT / 'docs/tutorial-module.md').read_text('utf-8'))
    for name, code in zip(names, read_code_blocks('tutorial-module.md', 'python'), strict=True):
        Path(f'{name}.py').write_text(code)
    argv, last_argv = read_commands('tutorial-module.md')
    argv[3:3] = last_argv[2:4]  # one study of all three variants
    quick_flags = f'--data {dataset} --seeds 1 --epochs 1 --img-size 64'.split()
    # The installed script, which unlike `python -m` does not import from the working directory.
    script = shutil.which('mmdefect', path=Path(sys.executable).parent)
    result = subprocess.run([script, *argv, *quick_flags], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    stem = 'work_dirs/studies/psc_yolo_neu_cpu_study'
    assert 'too few runs to tell' in Path(f'{stem}.md').read_text('utf-8')
    key, run = list(json.loads(Path(f'{stem}.json').read_text())['runs'].items())[1]
    assert run['val']['model/parameters'] == 2_501_970 - THREE_CLASS_PARAMETERS + 256 * 257
    checkpoint = f'work_dirs/studies/runs/psc_contrast_seed0_{key}/best.pth'
    assert main(['export', checkpoint, '--out', 'bundle']) == 2
    assert main(['export', checkpoint, '--config', 'psc_contrast.py', '--out', 'bundle']) == 0
