import itertools
import threading

import pytest

from mmdefect.utils import parallel
from tests.helpers import write_text_file

V1 = '4:memory:/job\n3:cpu,cpuacct:/docker/ab12\n0::/'
V1_PERIOD = {'cpu,cpuacct/cpu.cfs_period_us': '100000\n'}


@pytest.mark.parametrize(
    ('cgroups', 'files', 'expected'),
    [
        ('0::/', {'cpu.max': '150000 100000\n'}, 2),
        ('0::/', {'cpu.max': '10000 100000\n'}, 1),
        ('0::/', {'cpu.max': 'max 100000\n'}, 64),
        ('0::/', {'cpu.max': '9900000 100000\n'}, 64),
        ('0::/a/b', {'a/b/cpu.max': '800000 100000', 'a/cpu.max': '300000 100000'}, 3),
        (V1, {'cpu,cpuacct/cpu.cfs_quota_us': '400000\n', **V1_PERIOD}, 4),
        (V1, {'cpu,cpuacct/cpu.cfs_quota_us': '-1\n', **V1_PERIOD}, 64),
        (None, {}, 64),
    ],
)
def test_cpu_count_respects_cgroup_quota(tmp_path, monkeypatch, cgroups, files, expected):
    if cgroups:
        write_text_file(tmp_path / 'proc/self/cgroup', cgroups)
    for name, text in files.items():
        write_text_file(tmp_path / 'sys/fs/cgroup' / name, text)
    quota = parallel.read_cpu_quota(tmp_path)
    monkeypatch.setattr(parallel, 'read_cpu_quota', lambda: quota)
    monkeypatch.setattr('os.process_cpu_count', lambda: 64)
    assert parallel.get_cpu_count() == expected


@pytest.mark.parametrize('is_inline', [None, lambda item: item % 2])
def test_stream_is_ordered_and_bounded(is_inline):
    items, caller = itertools.count(), threading.get_ident()
    stream = parallel.stream_in_threads(lambda x: (x, threading.get_ident()), items, is_inline)
    for index, (item, thread) in enumerate(itertools.islice(stream, 50)):
        assert (item, thread == caller) == (index, bool(is_inline and index % 2))
    stream.close()
    assert next(items) <= 51 + 2 * parallel.MAX_THREADS
