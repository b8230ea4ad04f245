"""A pytest plugin: skip `cuda` tests without a GPU, and distribute tests over xdist workers."""

import os

import pytest

# Slow session fixtures. All tests that use one run on the same worker, so it is set up once.
SLOW_FIXTURES = ('learned', 'trained', 'chromium')


def pytest_configure():
    if worker_count := int(os.getenv('PYTEST_XDIST_WORKER_COUNT', '0')):
        thread_count = max((os.process_cpu_count() or 1) // worker_count, 1)
        os.environ.setdefault('OMP_NUM_THREADS', str(thread_count))


@pytest.hookimpl(tryfirst=True)  # before xdist reads the markers
def pytest_collection_modifyitems(items):
    for item in items:
        if names := [name for name in SLOW_FIXTURES if name in item.fixturenames]:
            item.add_marker(pytest.mark.xdist_group(names[0]))


def pytest_runtest_setup(item):
    if item.get_closest_marker('cuda'):
        import torch

        if not torch.cuda.is_available():
            pytest.skip('requires a CUDA GPU')
