import numpy as np
import pytest
import tifffile
from PIL import Image

from mmdefect.io.images import decode_image, read_image
from mmdefect.io.sources import read_frames
from mmdefect.utils.errors import InputError

RGB = np.random.default_rng(0).integers(0, 256, (200, 160, 3), np.uint8)
GREY = RGB[..., 0].copy()


def write_pages(path, *pages):
    """Each page is an array, or an array and its options."""
    with tifffile.TiffWriter(path) as writer:
        for page in pages:
            pixels, options = page if isinstance(page, tuple) else (page, {})
            writer.write(pixels, metadata=None, **options)
    return path


def test_pages_are_frames(tmp_path):
    pages = [GREY, GREY[:180], GREY[:3]]
    path = write_pages(tmp_path / 'a.tif', *pages)
    for index, frame in enumerate(frames := list(read_frames(path))):
        assert frame.number == index
        np.testing.assert_array_equal(frame.read_pixels(None, None), pages[index])
    assert len(frames) == 3 and [frame.number for frame in read_frames(path, 2)] == [2]
    with pytest.raises(InputError, match='several images'):
        read_image(path)


@pytest.mark.parametrize(
    'page',
    [
        (GREY[:50, :50], dict(subfiletype=1)),
        GREY[::4, ::4],
        (GREY > 128, dict(subfiletype=4, photometric='mask')),
        GREY > 128,
    ],
)
def test_previews_and_masks_are_not_frames(tmp_path, page):
    (frame,) = read_frames(write_pages(tmp_path / 'a.tif', GREY, page))
    assert frame.number is None
    np.testing.assert_array_equal(frame.read_pixels(None, None), GREY)


def test_truncated_stack_is_reported(tmp_path):
    path = write_pages(tmp_path / 'a.tif', *[GREY] * 4)
    data = path.read_bytes()
    with tifffile.TiffFile(path) as tiff:
        offsets = [page.offset for page in tiff.pages]
    for length in (offsets[1], offsets[2], offsets[2] + 20, offsets[3] - 500, len(data) - 500):
        path.write_bytes(data[:length])
        first, *_, last = read_frames(path)
        assert isinstance(last.content, InputError), length
        np.testing.assert_array_equal(first.content, GREY)


@pytest.mark.parametrize('byteorder', '<>')
def test_planar_16_bit_colour(tmp_path, byteorder):
    planes = RGB.transpose(2, 0, 1).astype(np.uint16) * 257
    options = dict(photometric='rgb', planarconfig='separate', byteorder=byteorder)
    tifffile.imwrite(tmp_path / 'a.tif', planes, **options)
    np.testing.assert_array_equal(read_image(tmp_path / 'a.tif'), RGB[..., ::-1])


@pytest.mark.parametrize('pixels', [GREY, GREY.astype(np.uint16) * 257])
def test_white_is_zero(tmp_path, pixels):
    tifffile.imwrite(tmp_path / 'a.tif', ~pixels, photometric='miniswhite')
    np.testing.assert_array_equal(decode_image(tmp_path / 'a.tif').pixels, pixels)


def test_declared_bit_depth_needs_no_white_level(tmp_path):
    pixels = (GREY / 255 * 4095).round().astype(np.uint16)
    tifffile.imwrite(tmp_path / 'a.tif', pixels, bitspersample=12)
    np.testing.assert_array_equal(read_image(tmp_path / 'a.tif'), GREY)


@pytest.mark.parametrize(
    ('mode', 'compression'),
    [
        ('1', 'group4'), ('L', 'tiff_lzw'), ('LA', 'packbits'), ('L', 'jpeg'), ('RGB', 'jpeg'),
        ('YCbCr', 'jpeg'), ('YCbCr', 'tiff_lzw'), ('CMYK', 'tiff_adobe_deflate'),
    ],
)  # fmt: skip
def test_pixels_equal_those_of_libtiff(tmp_path, mode, compression):
    Image.fromarray(RGB).convert(mode).save(path := tmp_path / 'a.tif', compression=compression)
    expected = np.asarray(Image.open(path).convert('RGB'), int)[..., ::-1]
    assert abs(np.atleast_3d(read_image(path)) - expected).max() <= 2


@pytest.mark.parametrize('compression', ['jpeg', 'tiff_lzw', 'tiff_adobe_deflate'])
def test_zeroed_block_is_rejected(tmp_path, compression):
    Image.fromarray(GREY).save(path := tmp_path / 'a.tif', compression=compression)
    data = path.read_bytes()
    path.write_bytes(data[:6000] + bytes(4096) + data[6000 + 4096 :])
    with pytest.raises(InputError, match=r'a\.tif'):
        read_image(path)
