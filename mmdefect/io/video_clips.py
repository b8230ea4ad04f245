"""Sample a long video by seeking, without decoding all of it."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from mmdefect.io.video import _convert_frame, _open_video
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import describe_error

MAX_CLIP_COUNT = 50


def _skip_until(frames: Iterator, seconds: float) -> Iterator:
    return itertools.dropwhile(lambda x: x.time is not None and x.time <= seconds, frames)


def read_video_clips(path: Path, count: int) -> Iterator[tuple[float, np.ndarray | InputError]]:
    """Yield up to `count` frames in evenly spaced clips, each with its position from 0 to 1."""
    clip_count, reformatter = min(count, MAX_CLIP_COUNT), VideoReformatter()
    try:
        with _open_video(path) as container:
            stream = container.streams.best('video')
            origin, duration = container.start_time or 0, container.duration or 0
            frames, last_time, can_seek = container.decode(stream), -math.inf, duration > 0
            for clip, indices in enumerate(np.array_split(np.arange(count), clip_count)):
                if clip and can_seek:
                    container.seek(origin + duration * clip // clip_count)
                    # Seeking stops at a key frame, which may precede frames already yielded.
                    frames = _skip_until(container.decode(stream), last_time)
                for index, frame in zip(indices, frames, strict=False):
                    last_time = frame.time or 0
                    elapsed = last_time * av.time_base - origin
                    position = elapsed / duration if can_seek and frame.time else index / count
                    yield position, _convert_frame(frame, reformatter)
    except (av.FFmpegError, OSError, ValueError) as error:
        yield 0.0, InputError(f'{path}: cannot be read to its end ({describe_error(error)}).')
