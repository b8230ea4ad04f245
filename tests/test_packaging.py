import ast
import os
import re
import shutil
import sys
from importlib.metadata import packages_distributions

from mmdefect.io.images import write_image
from tests.helpers import ROOT, TINY_RUN, make_scratch_image, run_python


def test_wheel_predicts_and_trains_outside_the_checkout(tmp_path):
    source, site = tmp_path / 'source', tmp_path / 'site'
    ignored = shutil.ignore_patterns('.*', '*.egg-info', '__pycache__')
    for name in ('mmdefect', 'configs', 'tools', 'requirements'):
        shutil.copytree(ROOT / name, source / name, ignore=ignored)
    for name in ('setup.py', 'pyproject.toml', 'README.md'):
        shutil.copy(ROOT / name, source)
    flags = ('--no-deps', '--no-build-isolation', '--no-index', '--target', site)
    result = run_python('-m', 'pip', 'install', *flags, source)
    assert result.returncode == 0, result.stderr
    for name in ('data/neu_det_split.json', 'requirements/inference.txt'):
        assert (site / 'mmdefect' / name).is_file()
    assert (site / 'mmcv/_ext.py').is_file()

    write_image(tmp_path / 'frame.png', make_scratch_image())
    program = f"""
from mmdefect.cli import main
from mmdefect.config import find_config
assert find_config('steel_quick').is_relative_to({str(site)!r})
assert main('predict frame.png --out predicted'.split()) == 0
assert main('data synthetic --out labelled --images 20'.split()) == 0
assert main('data import labelled --out data'.split()) == 0
argv = 'train steel_quick --load-from steel_neu --data data --epochs 1'.split()
assert main([*argv, *{TINY_RUN}]) == 0
"""
    result = run_python('-c', program, cwd=tmp_path, env=dict(os.environ, PYTHONPATH=str(site)))
    assert result.returncode == 0, result.stderr
    assert 'scratches' in (tmp_path / 'predicted/detections.jsonl').read_text()
    assert (tmp_path / 'work_dirs/steel_quick/best.pth').is_file()


def test_every_imported_package_is_a_declared_requirement():
    text = ''.join(x.read_text() for x in ROOT.glob('requirements/*.txt') if x.stem != 'dev')
    declared, providers = (
        set(re.findall(r'^\w[\w-]*', text, re.MULTILINE)),
        packages_distributions(),
    )
    modules = set()
    for path in (ROOT / 'mmdefect').rglob('*.py'):
        for node in ast.walk(ast.parse(path.read_text('utf-8'))):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module)
    names = {x.partition('.')[0] for x in modules} - {'mmdefect', *sys.stdlib_module_names}
    assert 'torch' in names
    for name in names:
        assert declared & {x.lower().replace('_', '-') for x in providers.get(name, [])}, name
