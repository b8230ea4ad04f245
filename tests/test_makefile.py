"""The Makefile's choice of interpreter, observed through `make --dry-run`."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.skipif(
    os.name == 'nt' or not shutil.which('make'), reason='requires make and a POSIX shell'
)


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\n{body}\n')
    path.chmod(0o755)
    return path


@pytest.fixture
def run_make(tmp_path):
    """Run make with a PATH whose Python commands are all failing shims."""
    for name in ('Makefile', '.python-version', 'setup.py'):
        shutil.copy(ROOT / name, tmp_path)
    for name in ('python', 'python3', 'python3.14'):
        write_script(tmp_path / 'shims' / name, 'echo "pyenv: command not found" >&2; exit 127')
    for name in ('cat', 'which'):
        (tmp_path / 'shims' / name).symlink_to(shutil.which(name))

    def run():
        return subprocess.run(
            [shutil.which('make'), '--dry-run', 'test'],
            cwd=tmp_path,
            env=dict(PATH=f'{tmp_path}/shims:{tmp_path}/bin', HOME=str(tmp_path)),
            capture_output=True,
            text=True,
        )

    return run


@pytest.mark.parametrize('location', ['bin/python3.14', '.pyenv/versions/3.14.8/bin/python'])
def test_make_skips_failing_shims_and_rebuilds_an_older_venv(run_make, tmp_path, location):
    interpreter = write_script(tmp_path / location, f'exec "{sys.executable}" "$@"')
    write_script(tmp_path / '.venv/bin/python', 'exit 1')
    (tmp_path / '.venv/installed').touch()
    first, second = run_make().stdout.splitlines()[:2]
    assert first == f'"{interpreter}" -m venv --clear .venv' and 'pip install' in second


def test_make_keeps_a_current_venv(run_make, tmp_path):
    write_script(tmp_path / '.venv/bin/python', f'exec "{sys.executable}" "$@"')
    (tmp_path / '.venv/installed').touch()
    assert run_make().stdout.startswith('.venv/bin/ruff check')


def test_make_prints_one_line_of_advice_without_an_interpreter(run_make):
    result = run_make()
    assert result.returncode and not result.stdout and result.stderr.count('\n') == 1
    assert 'uv python install 3.14' in result.stderr
