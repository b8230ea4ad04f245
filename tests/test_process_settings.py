"""Process-wide settings belong to the CLI."""

import os

import pytest

from mmdefect.cli import OPENMP_DEFAULTS, main
from tests.helpers import run_python


def test_import_changes_only_telemetry_variables():
    program = """
import logging, os
import cv2  # which sets variables of its own
from PIL import Image
limit, environment = Image.MAX_IMAGE_PIXELS, dict(os.environ)
import mmdefect.cli, mmdefect.data.importer, mmdefect.workflows.score
from mmdefect import Detector, StripInspector
assert Image.MAX_IMAGE_PIXELS == limit
assert not logging.root.handlers and not logging.getLogger('mmdefect').handlers
print(*(name for name in os.environ if os.environ[name] != environment.get(name)))
"""
    result = run_python('-c', program)
    assert result.returncode == 0, result.stderr
    assert all('TELEMETRY' in name for name in result.stdout.split())


@pytest.mark.parametrize(
    ('initial', 'expected'),
    [
        ({}, OPENMP_DEFAULTS),
        (dict(OMP_NUM_THREADS='3'), dict(OPENMP_DEFAULTS, OMP_NUM_THREADS='3')),
        (dict(OMP_WAIT_POLICY='ACTIVE'), dict(OMP_WAIT_POLICY='ACTIVE')),
        (dict(GOMP_SPINCOUNT='5'), dict(GOMP_SPINCOUNT='5')),
    ],
)
def test_cli_sets_openmp_defaults_unless_user_did(monkeypatch, initial, expected):
    monkeypatch.setattr(os, 'environ', dict(initial))
    with pytest.raises(SystemExit):
        main(['--version'])
    assert os.environ == expected
