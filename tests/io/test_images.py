import contextlib
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from mmdefect.io.images import read_8_bit, read_image, validate_array, write_image
from mmdefect.utils.errors import InputError
from mmdefect.utils.parallel import stream_in_threads
from tests.helpers import run_python

RGB = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)
GREY = RGB[..., 0].copy()


@pytest.mark.parametrize('suffix', ['.png', '.bmp', '.TIF', '.webp'])
@pytest.mark.parametrize('mode', ['L', 'RGB', 'RGBA', 'P'])
def test_all_formats_and_modes_decode(tmp_path, suffix, mode):
    image = Image.fromarray(GREY if mode == 'L' else RGB).convert(mode)
    path = tmp_path / f'钢板 é{suffix}'
    image.save(path, lossless=True)
    expected = GREY if mode == 'L' else np.asarray(image.convert('RGB'))[..., ::-1]
    np.testing.assert_array_equal(read_image(path), expected)


def test_format_is_detected_from_content_and_grey_has_one_channel(tmp_path):
    Image.fromarray(GREY).convert('RGB').save(tmp_path / 'a.bmp', 'PNG')
    np.testing.assert_array_equal(read_image(tmp_path / 'a.bmp'), GREY)


@pytest.mark.parametrize('suffix', ['.jpg', '.png', '.tif', '.webp'])
@pytest.mark.parametrize('orientation', range(1, 9))
@pytest.mark.parametrize('pixels', [GREY, RGB], ids=['grey', 'colour'])
def test_exif_orientation_is_applied_once(tmp_path, suffix, orientation, pixels):
    image = Image.fromarray(pixels)
    image.save(tmp_path / f'plain{suffix}', lossless=True)
    plain = Image.fromarray(read_image(tmp_path / f'plain{suffix}'))
    plain.getexif()[0x0112] = orientation
    image.save(tmp_path / f'rotated{suffix}', exif=plain.getexif(), lossless=True)
    expected = np.asarray(ImageOps.exif_transpose(plain))
    np.testing.assert_array_equal(read_image(tmp_path / f'rotated{suffix}'), expected)


@pytest.mark.parametrize('suffix', ['.png', '.tif'])
@pytest.mark.parametrize('bits', [10, 12, 16])
@pytest.mark.parametrize('pixels', [GREY, RGB], ids=['grey', 'colour'])
def test_high_bit_depth_maps_to_8_bit(tmp_path, suffix, bits, pixels):
    white = 2**bits - 1
    write_image(tmp_path / f'a{suffix}', (pixels / 255 * white).round().astype(np.uint16))
    np.testing.assert_array_equal(read_image(tmp_path / f'a{suffix}', white), pixels)
    if bits < 16:
        with pytest.raises(InputError, match='white level'):
            read_image(tmp_path / f'a{suffix}')


@pytest.mark.parametrize('white_level', [255, 1023, 4095, 65535])
@pytest.mark.parametrize('pixels', [GREY, RGB], ids=['grey', 'colour'])
def test_pnm_is_read_at_its_declared_depth(tmp_path, white_level, pixels):
    header = f'P{3 + pixels.ndim} 40 24 {white_level}\n'.encode()
    values = (pixels / 255 * white_level).round().astype('>u2' if white_level > 255 else 'u1')
    (tmp_path / 'a.pnm').write_bytes(header + values.tobytes())
    expected = pixels[..., ::-1] if pixels.ndim == 3 else pixels
    np.testing.assert_array_equal(read_image(tmp_path / 'a.pnm'), expected)


@pytest.mark.parametrize('suffix', ['.jpg', '.png', '.bmp', '.tif', '.webp'])
@pytest.mark.parametrize('fraction', [0, 0.05, 0.5, 0.9])
def test_truncated_image_error_names_file(tmp_path, suffix, fraction):
    data = cv2.imencode(suffix, RGB)[1].tobytes()
    path = tmp_path / f'cut{suffix}'
    path.write_bytes(data[: int(len(data) * fraction)])
    with pytest.raises(InputError, match=path.name):
        read_image(path)


NOISE = np.random.default_rng(0).integers(0, 256, (200, 200), np.uint8)
CORRUPTIONS = dict(
    zeroed_tail=lambda data, offset: data[:offset] + bytes(len(data) - offset),
    truncated=lambda data, offset: data[:offset] + data[-2:],
    missing_bytes=lambda data, offset: (
        data[:offset] + data[offset + 1500 :]
    ),  # JPEG does not always detect this
    zeroed_block=lambda data, offset: data[:offset] + bytes(4096) + data[offset + 4096 :],
)


@pytest.mark.parametrize('suffix', ['.jpg', '.png'])
@pytest.mark.parametrize('corruption', CORRUPTIONS)
def test_corrupt_pixel_data_is_rejected(tmp_path, suffix, corruption):
    data = cv2.imencode(suffix, NOISE)[1].tobytes()
    (path := tmp_path / f'a{suffix}').write_bytes(CORRUPTIONS[corruption](data, len(data) // 2))
    with pytest.raises(InputError, match=path.name):
        read_image(path)


@pytest.mark.parametrize('corruption', CORRUPTIONS)
@pytest.mark.parametrize('mode', ['L', 'RGB', 'CMYK'])
def test_harmless_jpeg_warning_does_not_hide_damage(tmp_path, mode, corruption):
    Image.fromarray(NOISE).convert(mode).save(path := tmp_path / 'a.jpg', quality=95)
    expected = read_image(path)
    data = path.read_bytes().replace(b'\xff\xda', b'abc\xff\xda', 1)
    path.write_bytes(data)
    np.testing.assert_array_equal(read_image(path), expected)
    path.write_bytes(CORRUPTIONS[corruption](data, len(data) // 5))
    with pytest.raises(InputError, match='damaged'):
        read_image(path)


@pytest.mark.parametrize('row_count', [100, 199])
def test_png_with_short_zlib_stream_is_rejected(tmp_path, row_count):
    data = bytearray(cv2.imencode('.png', NOISE[:row_count])[1])
    data[20:24] = struct.pack('>I', len(NOISE))
    data[29:33] = struct.pack('>I', zlib.crc32(data[12:29]))
    (tmp_path / 'a.png').write_bytes(data)
    with pytest.raises(InputError, match=r'a\.png'):
        read_image(tmp_path / 'a.png')


def test_png_bit_errors_never_change_pixels_silently(tmp_path):
    data = cv2.imencode('.png', NOISE)[1]
    for offset in np.random.default_rng(0).integers(0, len(data), 100):
        damaged = data.copy()
        damaged[offset] ^= 4
        (tmp_path / 'a.png').write_bytes(damaged)
        with contextlib.suppress(InputError):
            np.testing.assert_array_equal(read_image(tmp_path / 'a.png'), NOISE)


def test_video_and_tiff_libraries_are_imported_on_demand(tmp_path):
    write_image(tmp_path / 'a.png', GREY)
    program = (
        'import sys; from mmdefect.io.sources import *; paths = list_inputs(["."]);'
        'count_frames(paths); next(read_frames(paths[0])).read_pixels(None, None);'
        'print({"av", "tifffile", "imagecodecs"} & sys.modules.keys())'
    )
    assert run_python('-c', program, cwd=tmp_path).stdout == 'set()\n'


@pytest.mark.parametrize('length', [16, 120, 5000])
@pytest.mark.parametrize('offset', [20, -2, None], ids=['header', 'before the end', 'after it'])
def test_jpeg_padding_is_ignored(tmp_path, offset, length):
    data = cv2.imencode('.jpg', NOISE)[1].tobytes()
    (tmp_path / 'original.jpg').write_bytes(data)
    (tmp_path / 'padded.jpg').write_bytes(
        data[:offset] + bytes(length) + data[offset or len(data) :]
    )
    assert np.array_equal(
        read_image(tmp_path / 'padded.jpg'), read_image(tmp_path / 'original.jpg')
    )


@pytest.mark.parametrize('orientation', [1, 6])
def test_large_jpeg_is_downscaled_while_decoding(tmp_path, orientation):
    image = Image.fromarray(cv2.resize(RGB, (2003, 1201)))
    image.getexif()[0x0112] = orientation
    image.save(tmp_path / 'a.jpg', exif=image.getexif(), quality=95)
    full_size = read_image(tmp_path / 'a.jpg')
    small, size, _ = read_8_bit(tmp_path / 'a.jpg', None, (320, 320))
    assert size == full_size.shape[1::-1] and sorted(small.shape[:2]) == [192, 320]
    expected = cv2.resize(full_size, small.shape[1::-1], interpolation=cv2.INTER_AREA)
    assert cv2.absdiff(small, expected).mean() < 3


def test_float_images_are_rejected(tmp_path):
    write_image(tmp_path / 'a.tif', GREY.astype(np.float32))
    with pytest.raises(InputError, match='floating-point'):
        read_image(tmp_path / 'a.tif')


@pytest.mark.parametrize('side', [23_000, 100_000])
def test_pixel_limit_applies_before_decoding(tmp_path, side):
    data = bytearray(cv2.imencode('.png', GREY)[1])
    data[16:24] = struct.pack('>II', side, side)
    data[29:33] = struct.pack('>I', zlib.crc32(data[12:29]))
    (tmp_path / 'huge.png').write_bytes(data)
    with pytest.raises(InputError, match='limit of 500,000,000 pixels'):
        read_image(tmp_path / 'huge.png')


@pytest.mark.parametrize('dtype', [np.uint8, np.uint16])
def test_bgra_array_is_read_without_alpha(dtype):
    bgra = np.random.default_rng(0).integers(0, 256, (5, 7, 4)).astype(dtype)[:, ::-1]
    np.testing.assert_array_equal(validate_array(bgra), bgra[..., :3])


@pytest.mark.parametrize('suffix', ['.png', '.tif'])
def test_pillow_limit_is_exceeded_and_restored(tmp_path, monkeypatch, suffix):
    write_image(path := tmp_path / f'a{suffix}', GREY)
    monkeypatch.setattr(Image, 'MAX_IMAGE_PIXELS', 10)
    images = stream_in_threads(read_image, [path] * 50)
    assert all(np.array_equal(image, GREY) for image in images)
    assert Image.MAX_IMAGE_PIXELS == 10
