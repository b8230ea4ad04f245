import pytest

from mmdefect.cli import main
from tests.helpers import TINY_RUN


@pytest.fixture(scope='session')
def trained(dataset, tmp_path_factory):
    """The work directory of five epochs of PSC-YOLO, the last without mosaic. Read-only."""
    directory = tmp_path_factory.mktemp('trained')
    flags = ['--data', str(dataset), '--work-dir', str(directory), '--epochs', '5', '--seed', '3']
    assert main(['train', 'psc_yolo_neu', *flags, *TINY_RUN]) == 0
    return directory


@pytest.fixture
def train(cli, dataset, tmp_path):
    """Run the command of `trained` in `tmp_path/run`; later flags override earlier ones."""

    def run(*flags, config='psc_yolo_neu', status=0):
        defaults = ('--data', dataset, '--work-dir', tmp_path / 'run', '--epochs', 5, '--seed', 3)
        return cli('train', config, *defaults, *TINY_RUN, *flags, status=status)

    return run
