"""The CLI prints log records and errors, with parameter names rewritten as flags."""

import logging

import pytest

from mmdefect.cli import main
from mmdefect.utils.errors import InputError

logger = logging.getLogger('mmdefect.example')


@pytest.mark.parametrize(
    ('message', 'expected'),
    [
        ('Set `white_level`.', 'Set --white-level.'),
        ("`unlabelled='clean'` or `overwrite=True`", '--unlabelled clean or --overwrite'),
        ('`output_directory` exists', '--out exists'),
        ('`score_thr` in `mmdefect predict`', '`score_thr` in `mmdefect predict`'),
    ],
)
def test_records_and_errors_name_flags_of_running_command(monkeypatch, capsys, message, expected):
    def run_import(**_):
        logger.debug('hidden')
        logger.info('%s', message)
        logger.warning('%s', message)
        raise InputError(message)

    monkeypatch.setattr('mmdefect.cli.data.run_import', run_import)
    assert main(['data', 'import', 'source', '--out', 'dataset']) == 2
    assert capsys.readouterr() == (f'{expected}\n', f'warning: {expected}\nerror: {expected}\n')
    assert not logging.getLogger('mmdefect').handlers
