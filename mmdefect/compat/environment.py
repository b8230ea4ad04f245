"""Keep MMEngine's `collect_env` from ending a run where it finds no compiler, as on Windows."""

import sys

import torch
from mmengine.runner import runner
from mmengine.utils import dl_utils


def collect_env() -> dict:
    try:
        return dl_utils.collect_env()
    except Exception as error:  # the type depends on the version of setuptools
        versions = {'sys.platform': sys.platform, 'Python': sys.version}
        return dict(versions, PyTorch=torch.__version__, Compiler=f'n/a ({error})')


def install_collect_env() -> None:
    runner.collect_env = collect_env
