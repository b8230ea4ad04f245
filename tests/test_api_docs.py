"""The docstring examples run, and docs/api.md matches the docstrings."""

import doctest
import importlib
import shutil
import zipfile

import numpy as np
import pytest

from mmdefect.data import neu_det
from mmdefect.data.synthetic import make_sample
from mmdefect.io.images import write_image
from tests.data.exporters import format_voc
from tests.helpers import ROOT, write_text_file
from tools.generate_api_docs import generate_reference, get_public_objects

MODULES = sorted(
    '.'.join(path.relative_to(ROOT).with_suffix('').parts).removesuffix('.__init__')
    for path in (ROOT / 'mmdefect').rglob('*.py')
    if '>>> ' in path.read_text('utf-8')
)
NEU_DET_CLASSES = (
    'crazing',
    'inclusion',
    'patches',
    'pitted_surface',
    'rolled-in_scale',
    'scratches',
)


@pytest.fixture(scope='module')
def example_directory(tmp_path_factory):
    """`neu-det.zip` and `data/neu-det`, with 24 synthetic images instead of the real ones."""
    source, directory = tmp_path_factory.mktemp('source'), tmp_path_factory.mktemp('examples')
    for index in range(1, 25):
        image, boxes = make_sample(np.random.default_rng(index), 200)
        label = format_voc(
            [(NEU_DET_CLASSES[index % 6], *box) for _, box in boxes], size=(200, 200)
        )
        write_image(
            write_text_file(source / f'scratches_{index}.xml', label).with_suffix('.jpg'), image
        )
    files = {path.name: path.read_bytes() for path in source.iterdir()}
    with zipfile.ZipFile(directory / 'neu-det.zip', 'w') as archive:
        for name, content in files.items():
            archive.writestr(f'images/{name}', content)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neu_det, 'DIGEST', neu_det.compute_digest(files))
        neu_det.download_neu_det(directory / 'data/neu-det', directory / 'neu-det.zip')
        yield directory


@pytest.mark.parametrize('module_name', MODULES)
def test_examples_run(module_name, example_directory, tmp_path, monkeypatch):
    tests = doctest.DocTestFinder().find(importlib.import_module(module_name))
    tests = [test for test in tests if test.examples]
    assert tests
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    for index, test in enumerate(tests):
        monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / str(index)))
        output = []
        assert not runner.run(test, out=output.append).failed, ''.join(output)


def test_public_objects_have_examples():
    objects = get_public_objects()
    assert [name for name, value in objects.items() if '>>> ' not in (value.__doc__ or '')] == []


def test_api_reference_is_current():
    actual = (ROOT / 'docs/api.md').read_text('utf-8')
    assert actual == generate_reference(), 'Run `python tools/generate_api_docs.py`.'
