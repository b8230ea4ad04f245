"""Read video, with lost and damaged frames in their positions. This is imported on demand."""

import contextlib
import itertools
import logging
import os
from array import array
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from mmdefect.io.images import MAX_PIXELS
from mmdefect.io.jpeg import decode_intact_jpeg
from mmdefect.io.sensor import declare_white_level
from mmdefect.utils.messages import describe_error

logger = logging.getLogger(__name__)

# Playlists and scripts, which FFmpeg recognizes by content, would open other files and URLs.
DEMUXERS = 'asf,avi,dv,flv,h264,hevc,ivf,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,nut,ogg,'
DEMUXERS += 'cine,jpeg_pipe,rm,ser,yuv4mpegpipe'
ASF_FILE_PROPERTIES = bytes.fromhex('a1dcab8c47a9cf118ee400c00c205365')
LIVE_DEMUXERS = f'{DEMUXERS},live_flv,mpjpeg,rtp,rtsp'
LIVE_PROTOCOLS = 'http,https,rtmp,rtp,rtsp,rtsps,srt,tcp,tls,udp'
TS_PACKET_SIZES = (188, 192, 204)
# These encoders never emit a long run of zeros, but their decoders accept one.
DENSE_CODECS, ZERO_BLOCK = ('h264', 'hevc', 'ffv1'), bytes(128)
RATE_WINDOW = 5  # the intervals on each side that define the local frame period
MAX_GAP_FRAMES = 10_000  # a longer gap counts as this many frames


class Timeline(NamedTuple):
    timestamps: np.ndarray  # of the stored frames, in presentation order
    indices: np.ndarray  # of the same frames, counting the lost frames between them
    is_truncated: bool


def _open_video(path: Path) -> Any:
    # Absolute, or FFmpeg would take a name like `rtsp:a.mp4` for a URL.
    return av.open(str(path.absolute()), container_options={'format_whitelist': DEMUXERS})


def estimate_frame_count(path: Path) -> int:
    with contextlib.suppress(av.FFmpegError, ValueError), _open_video(path) as container:
        if stream := container.streams.best('video'):
            seconds = (container.duration or 0) / av.time_base
            return stream.frames or round(seconds * (stream.guessed_rate or 0)) or 1
    return 1


def count_lost_frames(timestamps: np.ndarray) -> np.ndarray | None:
    """Return the number of frames lost in each interval, or None if the frame rate is variable."""
    intervals = np.diff(timestamps)
    if len(intervals) < 2:
        return np.zeros(len(intervals), int)
    padded = np.pad(intervals, RATE_WINDOW, 'reflect')
    medians = np.median(np.lib.stride_tricks.sliding_window_view(padded, RATE_WINDOW), 1).clip(1)
    periods = np.stack([medians[: len(intervals)], medians[RATE_WINDOW + 1 :]])  # before, after
    lost_counts = (np.round(intervals / periods.max(0)) - 1).clip(0, MAX_GAP_FRAMES).astype(int)
    is_regular = (abs(intervals / periods - 1) <= 0.25).any(0)
    is_constant = is_regular.mean() >= 0.6 and (is_regular | (lost_counts > 0)).mean() >= 0.9
    return lost_counts if is_constant else None


def _demux_packets(container: Any, *streams: Any) -> Iterator[Any]:
    with contextlib.suppress(av.FFmpegError):  # the frames after it are reported as missing
        yield from (packet for packet in container.demux(*streams) if packet.size)


def _has_presentation_times(container: Any, stream: Any) -> bool:
    return not (container.format.name in ('avi', 'asf') and stream.codec_context.has_b_frames)


def _read_timeline(path: Path) -> Timeline:
    """Read every packet's timestamp without decoding, which takes a small part of the time."""
    with _open_video(path) as container:
        stream = container.streams.best('video')
        if stream is None or stream.codec_context is None:
            raise ValueError('it has no video stream in a known format')
        times, packet_count, end_seconds = array('q'), 0, 0.0
        has_pts, is_timed = _has_presentation_times(container, stream), True
        for packet in _demux_packets(container):
            time = packet.pts if has_pts and packet.pts is not None else packet.dts
            is_video = packet.stream_index == stream.index
            # The declared duration includes an audio encoder's delay of up to two packets.
            end = (time or 0) + (packet.duration or 0) * (1 if is_video else 3)
            end_seconds = max(end_seconds, end * float(packet.time_base))
            if is_video:
                packet_count += 1
                if not packet.is_discard:  # outside the edit list
                    times.append(time or 0)
                    is_timed &= time is not None
        timestamps = np.sort(times) if is_timed else np.arange(len(times))
        lost_counts = count_lost_frames(timestamps)
        if lost_counts is None:
            logger.warning(f'{path} has a variable frame rate, so lost frames cannot be detected.')
            lost_counts = np.zeros(len(timestamps) - 1, int)
        indices = np.cumsum(np.append(0, lost_counts + 1))[: len(timestamps)]
        period = int(np.diff(timestamps[-RATE_WINDOW:]).max(initial=1))
        name = container.format.name.split(',')[0]
        if not len(timestamps):
            is_truncated = True
        elif name == 'mov':
            is_truncated = packet_count < len(stream.index_entries)
        elif name == 'avi':
            is_truncated = timestamps[-1] + period < stream.frames
        elif name in ('matroska', 'asf'):  # their duration is that of the longest stream
            tick = float(stream.time_base)
            end_seconds = max(end_seconds, (timestamps[-1] + period) * tick)
            is_truncated = (
                container.duration or 0
            ) / av.time_base > end_seconds + period * tick / 2
            is_truncated |= name == 'asf' and _is_asf_truncated(path)
        else:  # no length is declared, but a partial last frame fails to decode
            size = path.stat().st_size
            is_truncated = name == 'mpegts' and all(size % length for length in TS_PACKET_SIZES)
    return Timeline(timestamps if has_pts and is_timed else timestamps[:0], indices, is_truncated)


def _is_asf_truncated(path: Path) -> bool:
    """FFmpeg discards the duration of a file that is shorter than its header declares."""
    with path.open('rb') as file:
        properties = file.read(2**16).partition(ASF_FILE_PROPERTIES)[2]
        return int.from_bytes(properties[24:32], 'little') > file.seek(0, os.SEEK_END)


def _is_packet_damaged(packet: Any, codec_name: str, is_annex_b: bool) -> bool:
    if codec_name == 'mjpeg' and ZERO_BLOCK in bytes(packet):  # libjpeg tells padding from damage
        try:
            decode_intact_jpeg(bytes(packet), (1, 1))
        except ValueError:
            return True
    elif codec_name in DENSE_CODECS:  # Annex B allows trailing zeros
        data = bytes(packet).rstrip(b'\0') if is_annex_b else bytes(packet)
        return packet.is_corrupt or ZERO_BLOCK in data
    return packet.is_corrupt


def _decode_frames(
    container: Any, should_flush: bool, report_errors: bool = False
) -> Iterator[tuple[int | None, Any]]:
    """Yield timestamps with frames, which are None if damaged.

    An undecodable frame is omitted, or with `report_errors` yielded without a timestamp.
    """
    stream = container.streams.best('video')
    codec = stream.codec_context
    codec.options = {'err_detect': 'crccheck+buffer+explode', 'max_pixels': str(MAX_PIXELS)}
    codec.copy_opaque = True  # a packet's `status` reaches its frame, which may be output later
    is_annex_b = container.format.name in ('mpegts', 'mpeg', 'h264', 'hevc')
    for packet in itertools.chain(_demux_packets(container, stream), [None] * should_flush):
        status = SimpleNamespace(is_damaged=False)
        if packet is not None:
            status.is_damaged = _is_packet_damaged(packet, codec.name, is_annex_b)
            packet.opaque = status
        try:
            frames = codec.decode(packet)
        except av.FFmpegError:
            status.is_damaged, frames = True, []
            if report_errors:
                yield None, None
        for frame in frames:
            is_damaged = getattr(frame.opaque, 'is_damaged', False) or frame.decode_error_flags
            yield frame.pts, None if is_damaged or frame.is_corrupt else frame


def _has_neutral_chroma(frame: Any) -> bool:
    if not frame.format.name.startswith('yuv') or len(frame.planes) != 3:
        return False
    planes = (
        np.frombuffer(x, np.uint8).reshape(x.height, -1)[:, : x.width] for x in frame.planes[1:]
    )
    return all(plane[0, 0] == 128 and cv2.minMaxLoc(plane)[:2] == (128, 128) for plane in planes)


def _convert_frame(frame: Any, reformatter: VideoReformatter) -> np.ndarray:
    """Return grey or BGR pixels at the full bit depth, rotated as a player shows them."""
    source = frame.format
    bits = 8 if source.is_bayer and '8' in source.name else source.components[0].bits
    if source.name.startswith('gray') and bits <= 16 and frame.color_range != ColorRange.MPEG:
        target = f'gray{bits}le' if bits > 8 else 'gray'  # raw values, not rescaled
        pixels: np.ndarray = reformatter.reformat(frame, format=target).to_ndarray()
        pixels = declare_white_level(pixels, 2**bits - 1) if bits > 8 else pixels
    elif bits == 16 or (source.is_bayer and bits != 8):  # the white level is unknown
        pixels = reformatter.reformat(frame, format='rgb48le').to_ndarray()
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    elif bits == 8 and _has_neutral_chroma(frame):
        pixels = reformatter.reformat(frame, format='gray', dst_color_range='JPEG').to_ndarray()
    elif frame.width % 16:  # `reformat_to` requires aligned rows
        pixels = reformatter.reformat(frame, format='bgr24', threads=1).to_ndarray()
    else:
        # NumPy allocates huge pages, which spares most of the page faults of a large frame.
        pixels = np.empty((frame.height, frame.width, 3), np.uint8)
        reformatter.reformat_to(frame, av.VideoFrame.from_numpy_buffer(pixels, 'bgr24'), threads=1)
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))


def read_video_frames(path: Path, skip: int = 0) -> Iterator[np.ndarray | str | None]:
    """Yield each frame's pixels, or the reason that it has none; None for the first `skip`."""
    try:
        timeline = _read_timeline(path)
        with _open_video(path) as container:
            yield from _read_stream(container, timeline, skip)
    except (av.FFmpegError, OSError, ValueError) as error:
        yield f'this video cannot be read ({describe_error(error)})'


def _read_stream(
    container: Any, timeline: Timeline, skip: int
) -> Iterator[np.ndarray | str | None]:
    timestamps, indices, is_truncated = timeline
    position = index = 0  # of the next stored frame, and of the next result
    first_size, is_reference_damaged, reformatter = None, False, VideoReformatter()
    # Without timestamps, the frames that await reordering at a truncation have no known position.
    for timestamp, frame in _decode_frames(container, not is_truncated or len(timestamps) > 0):
        actual = int(timestamps.searchsorted(timestamp or 0))
        if position < actual < len(timestamps) and timestamps[actual] == timestamp:
            position, is_reference_damaged = actual, True
        if position >= len(indices):  # the file has grown since the timeline was read
            break
        while index < indices[position]:
            is_stored = indices[indices.searchsorted(index)] == index
            yield 'is damaged' if is_stored else 'is missing, as the timestamps show'
            index += 1
        is_reference_damaged = frame is None or (is_reference_damaged and not frame.key_frame)
        if is_reference_damaged:
            yield 'is damaged' if frame is None else 'is predicted from a damaged frame'
        elif (size := (frame.width, frame.height)) != (first_size := first_size or size):
            yield 'changes the resolution from {}x{} to {}x{}'.format(*first_size, *size)
        else:
            yield _convert_frame(frame, reformatter) if index >= skip else None
        position, index = position + 1, index + 1
    if is_truncated or position < len(indices):
        yield f'this video breaks off after {index} frames'


def open_live_stream(url: str, timeout: float) -> Any:
    options = dict(
        format_whitelist=LIVE_DEMUXERS,
        protocol_whitelist=LIVE_PROTOCOLS,
        analyzeduration='500000',  # microseconds, which delay the first frame
    )
    if url.startswith('rtsp'):
        options['rtsp_transport'] = 'tcp'  # UDP loses packets
    container = av.open(url, container_options=options, timeout=timeout)
    if container.streams.best('video') is None:
        container.close()
        raise ValueError('it has no video in a known format')
    return container


def read_live_frames(container: Any) -> Iterator[np.ndarray | str]:
    """Yield each frame's pixels, or the reason that it has none, until the stream ends."""
    timestamps: deque[int] = deque(maxlen=2 * RATE_WINDOW + 1)
    reported_counts: deque[int] = deque(maxlen=2 * RATE_WINDOW)  # of the intervals between them
    is_reference_damaged, reformatter = False, VideoReformatter()
    for timestamp, frame in _decode_frames(container, should_flush=True, report_errors=True):
        if timestamp is not None:
            if timestamps and timestamp <= timestamps[-1]:
                yield 'has a timestamp that does not advance; the camera may have restarted'
                timestamps.clear()
                reported_counts.clear()
            reported_counts.extend([0] * bool(timestamps))
            timestamps.append(timestamp)
            lost_counts = count_lost_frames(np.array(timestamps))
            # Among the first frames, a gap shows only once later ones have revealed the rate.
            for index, count in enumerate([] if lost_counts is None else lost_counts.tolist()):
                is_new = index == len(timestamps) - 2 or len(timestamps) != timestamps.maxlen
                if is_new and count and not reported_counts[index]:
                    reported_counts[index], is_reference_damaged = count, True
                    yield from ['is missing, as the timestamps show'] * count
        is_reference_damaged = frame is None or (is_reference_damaged and not frame.key_frame)
        if is_reference_damaged:
            yield 'is damaged' if frame is None else 'is predicted from a damaged frame'
        else:
            yield _convert_frame(frame, reformatter)
