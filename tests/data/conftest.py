import json

import pytest

from tests.helpers import read_stored_boxes


class Importer:
    """Imports `source` to `out` through the command line."""

    def __init__(self, cli, directory):
        self.cli, self.source, self.out = cli, directory / 'source', directory / 'dataset'

    def __call__(self, *flags):
        self.summary = self.cli(
            'data', 'import', self.source, '--out', self.out, '--overwrite', *flags
        )
        self.audit = json.loads((self.out / 'audit.json').read_text())
        self.findings = {kind: x['count'] for kind, x in self.audit['findings'].items()}
        return read_stored_boxes(self.out)

    def get_error(self, *flags):
        message = self.cli('data', 'import', self.source, '--out', self.out, *flags, status=2)
        assert not self.out.exists()
        return message


@pytest.fixture
def importer(cli, tmp_path):
    return Importer(cli, tmp_path)
