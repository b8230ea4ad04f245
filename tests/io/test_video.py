import os
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from mmdefect.io.sources import count_frames, list_inputs, read_frames
from mmdefect.io.video import count_lost_frames
from mmdefect.utils.errors import InputError

FRAME_COUNT = 30
NOISE = np.random.default_rng(0).integers(0, 60, (FRAME_COUNT, 96, 128), np.uint8)
FRAMES = [cv2.blur(noise, (2, 2)) + 6 * index for index, noise in enumerate(NOISE)]
CODECS = [
    ('avi', 'mjpeg'), ('avi', 'ffv1'), ('avi', 'libx264'), ('avi', 'mpeg4'), ('mkv', 'ffv1'),
    ('mkv', 'libx264'), ('mov', 'mjpeg'), ('mp4', 'libx264'), ('mp4', 'mpeg4'),
    ('mpg', 'mpeg2video'), ('mpg', 'mpeg1video'), ('ts', 'libx264'), ('ts', 'mpeg2video'),
    ('webm', 'libvpx'), ('wmv', 'wmv2'),
]  # fmt: skip


def write_video(path, codec, frames=FRAMES, times=None, pixel_format=None, audio_seconds=0):
    """`times` are in frame periods."""
    options = {'movflags': 'faststart'} if path.suffix in ('.mp4', '.mov') else {}
    with av.open(str(path), 'w', options=options) as container:
        stream = container.add_stream(codec, 25, bit_rate=2_000_000)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape
        encoder.pix_fmt = pixel_format or dict(mjpeg='yuvj420p', ffv1='gray').get(codec, 'yuv420p')
        encoder.gop_size = 10
        if times is not None and any(time % 1 for time in times):
            encoder.time_base = Fraction(1, 1000)
        audio = container.add_stream('aac', 8000, layout='mono') if audio_seconds else None
        for pixels, time in zip(frames, times or range(len(frames)), strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, pixel_format or 'gray')
            frame.pts, frame.time_base = round(time * 40), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            samples = np.zeros((1, 8000 * audio_seconds), np.float32)
            sound = av.AudioFrame.from_ndarray(samples, 'fltp', 'mono')
            sound.sample_rate, sound.pts = 8000, 0
            container.mux(audio.encode(sound) + audio.encode())
    return path


def read_errors(path, expected=FRAMES, skip=0):
    """Return {index: message}, and require every other frame to show the expected image."""
    frames = list(read_frames(path, skip))
    assert [frame.number for frame in frames] == list(range(skip, skip + len(frames)))
    errors = {x.number: str(x.content) for x in frames if isinstance(x.content, InputError)}
    for frame in frames:
        if frame.number not in errors:
            grey = np.atleast_3d(frame.read_pixels(None, None))[..., 0]
            assert cv2.absdiff(grey, expected[frame.number]).mean() < 5, frame.number
    assert errors or skip + len(frames) == len(expected)
    return errors


@pytest.mark.parametrize(('suffix', 'codec'), [*CODECS, ('h264', 'libx264'), ('mjpeg', 'mjpeg')])
def test_intact_video_is_listed_and_read(tmp_path, suffix, codec):
    path = write_video(tmp_path / f'a.{suffix}', codec)
    assert list_inputs([tmp_path]) == [path] and count_frames([path]) <= FRAME_COUNT + 1
    assert not read_errors(path) and not read_errors(path, skip=17)


@pytest.mark.parametrize(('suffix', 'codec'), CODECS)
def test_truncated_video_is_reported(tmp_path, suffix, codec):
    path = write_video(tmp_path / f'a.{suffix}', codec)
    data = path.read_bytes()
    for fraction in (0, 0.31, 0.5, 0.77):
        path.write_bytes(data[: int(len(data) * fraction)])
        assert read_errors(path), fraction


# AVI stores no presentation times for reordered frames, so their positions are approximate.
@pytest.mark.parametrize(('suffix', 'codec'), [x for x in CODECS if x != ('avi', 'libx264')])
def test_timestamps_reveal_lost_frames(tmp_path, suffix, codec):
    times = [index for index in range(FRAME_COUNT) if index not in (7, 20, 21, 22)]
    path = write_video(tmp_path / f'a.{suffix}', codec, [FRAMES[x] for x in times], times)
    errors = read_errors(path)
    assert list(errors) == [7, 20, 21, 22] and 'frame 7: is missing' in errors[7]


# Any bytes are valid VP8 data.
@pytest.mark.parametrize(('suffix', 'codec'), [x for x in CODECS if x[1] != 'libvpx'])
def test_zeroed_frame_is_reported_at_its_position(tmp_path, suffix, codec):
    path = write_video(tmp_path / f'a.{suffix}', codec)
    with av.open(path) as container:
        packet = bytes(list(container.demux())[12])
    data = bytearray(path.read_bytes())
    start = data.index(packet[len(packet) // 5 :][:8])
    data[start : start + len(packet) * 4 // 5 - 2] = bytes(len(packet) * 4 // 5 - 2)
    path.write_bytes(data)
    errors = read_errors(path)
    assert list(errors) == [12] if codec == 'mjpeg' else 9 <= min(errors) <= 15


@pytest.mark.parametrize('replacement', [b'', bytes(range(200))], ids=['deleted', 'overwritten'])
def test_garbled_mjpeg_frame_is_reported(tmp_path, replacement):
    images = [cv2.imencode('.jpg', frame)[1].tobytes() for frame in FRAMES]
    images[3] = images[3][:-2] + bytes(300) + images[3][-2:]  # harmless padding
    images[12] = images[12][:2000] + replacement + images[12][3000:]
    (tmp_path / 'a.mjpeg').write_bytes(b''.join(images))
    assert list(read_errors(tmp_path / 'a.mjpeg')) == [12]


def test_edit_list_is_applied(tmp_path):
    path = write_video(tmp_path / 'a.mp4', 'libx264', times=range(-4, FRAME_COUNT - 4))
    assert not read_errors(path, FRAMES[4:])


@pytest.mark.parametrize('suffix', ['mkv', 'mp4', 'ts'])
def test_longer_audio_is_accepted(tmp_path, suffix):
    assert not read_errors(write_video(tmp_path / f'a.{suffix}', 'libx264', audio_seconds=3))


@pytest.mark.parametrize('suffix', ['mkv', 'mp4'])
@pytest.mark.parametrize(
    'intervals',
    [[1] * 15 + [2] * 15, [3] * 15 + [1] * 15, np.random.default_rng(0).uniform(0.5, 3, 30)],
)
def test_variable_frame_rate_is_accepted(tmp_path, suffix, intervals):
    times = (np.cumsum(intervals) - intervals[0]).tolist()
    assert not read_errors(write_video(tmp_path / f'a.{suffix}', 'libx264', times=times))


@pytest.mark.parametrize('seed', range(20))
def test_lost_frames_are_counted_despite_jitter(seed):
    rng = np.random.default_rng(seed)
    indices = np.delete(np.arange(300), rng.choice(298, 10, replace=False) + 1)
    timestamps = (indices * 40 + rng.uniform(-2, 2, len(indices))).round()
    np.testing.assert_array_equal(count_lost_frames(timestamps), np.diff(indices) - 1)


@pytest.mark.parametrize('width', [64, 70])
@pytest.mark.parametrize('codec', ['FFV1', 'MJPG', 'mp4v'])
def test_colour_equals_that_of_opencv(tmp_path, width, codec):
    path = tmp_path / 'a.avi'
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 25, (width, 48))
    writer.write(cv2.resize(np.uint8([[[200, 90, 30], [20, 120, 220]]]), (width, 48)))
    writer.release()
    (frame,) = read_frames(path)
    assert cv2.absdiff(frame.content, cv2.VideoCapture(str(path)).read()[1]).mean() < 2


def test_high_bit_depth_is_kept(tmp_path):
    frames = [(frame / 255 * 4095).round().astype(np.uint16) for frame in FRAMES[:3]]
    path = write_video(tmp_path / '16.mkv', 'ffv1', frames, pixel_format='gray16le')
    frame = next(read_frames(path))
    np.testing.assert_array_equal(frame.content, frames[0])
    np.testing.assert_array_equal(frame.read_pixels(4095, None), FRAMES[0])
    with pytest.raises(InputError, match='white_level'):
        frame.read_pixels(None, None)
    path = write_video(tmp_path / '12.mkv', 'ffv1', frames, pixel_format='gray12le')
    for white_level in (None, 4095, 65535):
        actual = next(read_frames(path)).read_pixels(white_level, None)
        np.testing.assert_array_equal(actual, FRAMES[0])


@pytest.mark.parametrize('name', [os.fsdecode(b'\xb8\xd6.avi'), 'rtsp:a%d.avi'])
def test_unusual_file_name_is_read(tmp_path, name):
    path = write_video(tmp_path / 'a.avi', 'mjpeg').rename(tmp_path / name)
    assert not read_errors(path) and count_frames([path]) == FRAME_COUNT


def test_resolution_change_is_reported(tmp_path):
    parts = [FRAMES[:10], [frame[:48, :64].copy() for frame in FRAMES[10:]]]
    data = [write_video(tmp_path / 'a.h264', 'libx264', x).read_bytes() for x in parts]
    (tmp_path / 'a.h264').write_bytes(b''.join(data))
    errors = read_errors(tmp_path / 'a.h264')
    assert min(errors) == 10 and '128x96 to 64x48' in errors[10]


def test_playlist_is_not_followed(tmp_path):
    write_video(tmp_path / 'a.avi', 'mjpeg')
    (tmp_path / 'b.avi').write_text('ffconcat version 1.0\nfile a.avi\n')
    assert 'cannot be read' in read_errors(tmp_path / 'b.avi')[0]
