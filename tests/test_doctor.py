import os
import shlex
import subprocess
import sys
from pathlib import Path

from mmdefect import doctor
from tests.helpers import run_python


def test_doctor_reports_cause_and_fix(cli, tmp_path, monkeypatch):
    checks = {name: x for name, x in doctor.CHECKS.items() if x[0] == 'inference'}
    monkeypatch.setattr(doctor, 'CHECKS', checks)
    assert cli('doctor').count('\nok ') == 3
    (tmp_path / 'cv2.py').write_text('raise ImportError("libGL.so.1: cannot open shared object")')
    monkeypatch.setenv('PYTHONPATH', str(tmp_path))
    result = run_python('-m', 'mmdefect', 'doctor')
    assert result.returncode == 1 and 'libgl1' in result.stdout and 'BROKEN  serve' in result.stdout
    result = run_python('-m', 'mmdefect', 'predict', 'a.png', '--out', tmp_path)
    assert result.returncode == 1 and result.stderr.count('\n') == 1
    assert 'libGL' in result.stderr and 'mmdefect doctor' in result.stderr


def test_doctor_reports_the_requirements_file_for_a_missing_package(monkeypatch):
    monkeypatch.setattr(doctor, 'CHECKS', dict(serve=('inference', 'import no_such_package')))
    (result,) = doctor.check_installation()
    assert result.status == 'BROKEN' and 'no_such_package' in result.detail
    command = shlex.split(result.fix.removeprefix('Run: '))
    assert command[:-1] == [sys.executable, '-m', 'pip', 'install', '-r']
    assert 'fastapi' in Path(command[-1]).read_text('utf-8')


def test_help_loads_no_heavy_library():
    result = run_python('-X', 'importtime', '-m', 'mmdefect', '--help')
    assert 'inspect' in result.stdout and 'argparse' in result.stderr
    assert not any(name in result.stderr for name in ('numpy', 'torch', 'cv2'))


def test_a_closed_pipe_exits_without_a_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, '-m', 'mmdefect', 'doctor']
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b'')
