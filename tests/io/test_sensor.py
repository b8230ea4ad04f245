import numpy as np
import pytest

from mmdefect.io.images import read_image, to_8_bit, write_image
from mmdefect.io.sensor import BAYER_CONVERSIONS, detect_bayer_patterns
from mmdefect.utils.errors import InputError
from tests.helpers import make_scratch_image

STEEL = make_scratch_image()
GAINS = dict(b=0.7, g=1.0, r=0.85)


def create_mosaic(grey, pattern):
    gains = np.reshape([GAINS[colour] for colour in pattern], (2, 2))
    return (grey * np.tile(gains, grey.shape)[: len(grey), : grey.shape[1]]).astype(grey.dtype)


@pytest.mark.parametrize('pattern', BAYER_CONVERSIONS)
def test_mosaic_is_demosaiced_on_request_and_otherwise_rejected(tmp_path, pattern):
    write_image(path := tmp_path / 'a.png', mosaic := create_mosaic(STEEL, pattern))
    expected = STEEL[..., None] * list(GAINS.values())
    assert abs(read_image(path, bayer=pattern) - expected).mean() < 1
    np.testing.assert_array_equal(read_image(path, bayer='none'), mosaic)
    with pytest.raises(InputError, match=f'Bayer mosaic.*{pattern}'):
        read_image(path, bayer=None)


def test_noise_and_sensor_banding_are_no_mosaic():
    rng = np.random.default_rng(0)
    for _ in range(300):
        shape = rng.integers(1, 120, 2)
        assert not detect_bayer_patterns(rng.integers(0, 256, shape, np.uint8))
    banded = STEEL.copy()
    banded[:, ::2] += 10
    assert not detect_bayer_patterns(banded) and not detect_bayer_patterns(banded.T)


def test_real_images_are_no_mosaic(shared_data):
    for path in sorted(shared_data.rglob('*.jpg'))[::80]:
        grey = np.atleast_3d(read_image(path))[..., 0]
        assert not detect_bayer_patterns(grey), path


def test_only_full_range_values_need_no_white_level():
    np.testing.assert_array_equal(to_8_bit(STEEL * np.uint16(257), None, 'a'), STEEL)
    twelve_bit = STEEL * np.uint16(16)
    twelve_bit[0, 0] = 65535  # a hot pixel
    with pytest.raises(InputError, match='white_level'):
        to_8_bit(twelve_bit, None, 'a')


def test_white_level_that_clips_the_image_is_rejected():
    with pytest.raises(InputError, match='100% of its pixels exceed the white level of 4095'):
        to_8_bit(STEEL * np.uint16(256), 4095, 'a')
    assert to_8_bit(np.full((8, 8), 4095, np.uint16), 4095, 'a').min() == 255
