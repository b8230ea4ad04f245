from pathlib import Path

import pytest

from mmdefect import InputError
from mmdefect.inspection.sequence import order_frames
from mmdefect.io.sources import get_path_sort_key


def order_names(names):
    paths = [Path('/in', x if '.' in x[-4:] else f'{x}.png') for x in names.split()]
    return paths, order_frames(sorted(paths, key=get_path_sort_key))


@pytest.mark.parametrize(
    ('names', 'expected'),
    [
        ('1 5 6 7', {1: 3}),
        ('1 3 5', {1: 1, 2: 1}),
        ('f0004_cam1 f0045_cam1', {1: 40}),
        ('120001_0001 120001_0002 120002_0004', {2: 1}),
        ('0001_12-00-01 0003_12-00-02 0004_12-00-03', {1: 1}),
        ('f1_1799236797013 f2_1799236797051 f5_1799236797170', {2: 2}),
        ('20270106_235959_007 20270107_000000_008 20270107_000001_011', {2: 2}),
        ('0/08 0/09 1/12 1/13', {2: 2}),
        ('0/0 0/1 0/2 0/3 1/0 1/1 2/1 2/2 2/3', {6: 3}),
        ('9997 9998 0002 0003', {2: 3}),
        ('9998 9999 0001', {2: 1}),
        ('cam_120057 cam_120058 cam_120059 cam_120100 cam_120101 cam_120103', {5: 1}),
        ('0 1000 2000 5000', {3: 2}),
        ('0001/image 0002/image 0004/image', {2: 1}),
        ('cam_120058 cam_120059 cam_120100 cam_120101', {}),
        ('cam_235958 cam_235959 cam_000000 cam_000001', {}),
        ('cam_125956 cam_125958 cam_130000 cam_130002', {}),
        ('cam_120059_100 cam_120059_600 cam_120100_100 cam_120100_600', {}),
        ('20270106120059950 20270106120100010 20270106120100075', {}),
        ('235959_0008 235959_0009 000000_0010', {}),
        ('9998 9999 0000 0001', {}),
        ('f65534 f65535 f1 f2', {}),
        ('0/0 0/1 0/2 1/0 1/1', {}),
        ('120001_0 120001_1 120001_2 120002_0 120002_1 120003_0', {}),
        ('1799236797013 1799236797051 1799236797170', {}),
        ('f1_ok f2_ng f3_ok', {}),
        ('coil_0001 coil_0002 coil_0003', {}),
        ('crease oil_spot rolled_pit', {}),
        ('part1.mp4 part2.mp4', {}),
    ],
)
def test_order_and_gaps(names, expected):
    paths, sequence = order_names(names)
    assert sequence.paths == paths
    assert sequence.missing_counts == {paths[index]: x for index, x in expected.items()}


@pytest.mark.parametrize(
    'names',
    [
        'camA/1 camA/2 camB/1 camB/2',
        'top/1 top/2 bottom/3 bottom/4',
        'north/1 north/2 south/1 south/2',
        'cam1/frame cam2/frame',
        'coilA_1 coilA_2 coilB_3 coilB_4',
        'coil_123456_1 coil_123456_2 coil_123457_3 coil_123457_4',
        '4711_1 4711_2 4711_3 4712_1 4712_2 4712_3',
        'f1_cam1 f1_cam2 f2_cam1 f2_cam2',
        'f1_a f1_b f2_a f2_b',
        'f1 f2 f3 preview',
        'cam1.mp4 cam2.mp4',
    ],
)
def test_several_sources_are_rejected(names):
    with pytest.raises(InputError, match='one camera and one coil'):
        order_names(names)
