from pathlib import Path

import pytest

from mmdefect.cli import main
from mmdefect.data.importer import ImportOptions, import_dataset
from mmdefect.data.synthetic import write_synthetic
from tests.blobs import create_blob_model
from tests.browser import DESKTOP_WIDTH, Browser, start_chromium

SHARED_DATA = Path(__file__).parents[2] / 'shared' / 'data'


@pytest.fixture(scope='session')
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip('needs the public datasets in ../shared/data')
    return SHARED_DATA


@pytest.fixture(scope='session')
def dataset(tmp_path_factory):
    """40 images of three classes, 23 of them for training. Read-only."""
    directory = tmp_path_factory.mktemp('synthetic')
    write_synthetic(directory / 'labelled', count=40, side=96)
    import_dataset(directory / 'labelled', directory / 'dataset', ImportOptions(split='3:1:1'))
    return directory / 'dataset'


@pytest.fixture(scope='session')
def learned(tmp_path_factory):
    """The work directory of a converged CPU recipe; its dataset is in `data`."""
    directory = tmp_path_factory.mktemp('learned')
    data, run = directory / 'data', ('--img-size', 96, '--batch-size', 8, '--epochs', 15)
    for argv in (
        ('data', 'synthetic', '--out', directory / 'labelled', '--images', 200, '--side', 96),
        ('data', 'import', directory / 'labelled', '--out', data),
        ('train', 'psc_yolo_neu_cpu', '--data', data, '--work-dir', directory, *run),
    ):
        assert main(list(map(str, argv))) == 0
    return directory


@pytest.fixture(scope='session')
def bundle(learned):
    """`learned`, exported in float32. Read-only."""
    directory = learned / 'bundle'
    assert main(['export', str(learned / 'best.pth'), '--out', str(directory), '--float32']) == 0
    return directory


@pytest.fixture(scope='session', autouse=True)
def temporary_cache(tmp_path_factory):
    """Keep compiled test networks directory of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('XDG_CACHE_HOME', str(tmp_path_factory.mktemp('cache')))
        yield


@pytest.fixture
def blobs(monkeypatch):
    """Make every model the `BlobFinder`, and return the flags that name it."""
    monkeypatch.setattr('mmdefect.inference.detector.open_model', lambda *_: create_blob_model())
    return '--model', 'blobs'


@pytest.fixture
def cli(capsys):
    """Run a command, require its exit status, and return its error, or its output and warnings."""

    def run(*argv, status=0):
        capsys.readouterr()
        actual = main([str(argument) for argument in argv])
        captured = capsys.readouterr()
        assert actual == status, captured.err
        warnings = ''.join(captured.err.partition('warning: ')[1:])
        return captured.err if status else captured.out + warnings

    return run


@pytest.fixture(scope='session')
def chromium(tmp_path_factory):
    with start_chromium(tmp_path_factory.mktemp('profile')) as driver:
        yield driver


@pytest.fixture
def browser(chromium, tmp_path):
    """The shared browser, which downloads into `tmp_path`. A script error fails the test."""
    behavior = dict(behavior='allow', downloadPath=str(tmp_path))
    chromium.execute_cdp_cmd('Browser.setDownloadBehavior', behavior)
    browser = Browser(chromium)
    browser.set_width(DESKTOP_WIDTH)
    yield browser
    browser.open('about:blank')
    assert browser.get_script_errors() == []
