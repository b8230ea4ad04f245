"""Imports run one way, and the lower layers work without torch."""

import ast

import pytest

from tests.helpers import ROOT, run_python

# Each layer imports only those before it.
TORCH_FREE = (
    'utils', 'structures', 'ops', 'io', 'visualization', 'data', 'inference', 'evaluation',
    'inspection', 'anomaly', 'service', 'line', 'config', 'planning', 'doctor',
)  # fmt: skip
LAYERS = (
    *TORCH_FREE, 'compat', 'models', 'datasets', 'engine', 'register', 'export', 'studies',
    'workflows', 'cli',
)  # fmt: skip
# Importer and imported layer. These imports run on demand, or make a layer's configs loadable.
EXCEPTIONS = {('inference', 'engine'), ('engine', 'register')}


def test_every_package_is_a_layer():
    packages = {path.parent.name for path in (ROOT / 'mmdefect').glob('*/__init__.py')}
    assert packages <= set(LAYERS)


@pytest.mark.parametrize('layer', LAYERS)
def test_layer_imports_only_lower_layers(layer):
    package = ROOT / 'mmdefect'
    modules = set()
    for path in {*package.glob(f'{layer}/**/*.py'), *package.glob(f'{layer}.py')}:
        for node in ast.walk(ast.parse(path.read_text(encoding='utf-8'))):
            if isinstance(node, ast.ImportFrom):
                modules.add(node.module)
            elif isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
    assert modules
    imported = {name.split('.')[1] for name in modules if name.startswith('mmdefect.')}
    higher = imported - set(LAYERS[: LAYERS.index(layer) + 1])
    assert {(layer, name) for name in higher} <= EXCEPTIONS


def test_data_commands_run_without_torch(tmp_path):
    program = """
import sys
sys.modules.update(dict.fromkeys(['torch', 'mmcv', 'mmengine', 'mmdet', 'mmyolo']))
import mmdefect.evaluation.coco
from mmdefect.cli import main
main(['data', 'synthetic', '--out', 'labelled', '--images', '10'])
sys.exit(main(['data', 'import', 'labelled', '--out', 'dataset']))
"""
    result = run_python('-c', program, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / 'dataset/audit.html').is_file()
