"""Take the frames of a video stream, and report each interruption."""

import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence

import av
import cv2
import numpy as np

from mmdefect.io.images import to_8_bit
from mmdefect.io.video import open_live_stream, read_live_frames
from mmdefect.line.sources import SourceFrame, SourceGap
from mmdefect.utils.messages import describe_error

RECONNECT_SECONDS = 1.0
MAX_BUFFERED_BYTES = 2**28
INTERRUPTED = SourceGap('the stream was interrupted')
OVERFLOW = SourceGap('dropped, because the disk fell behind', 1)

logger = logging.getLogger(__name__)


class StreamSource:
    """A `FrameSource`, which `read_stream` fills on its own thread.

    Args:
        was_running: Whether a coil was running when the line stopped, and so has lost frames.
    """

    def __init__(
        self, camera: str, url: str, timeout: float, white_level: int | None, was_running: bool
    ) -> None:
        self.camera, self.url, self.timeout, self.white_level = camera, url, timeout, white_level
        self.pending: dict[str, float] = {}
        self.error: str | None = 'connecting' if was_running else None
        self.decoded: deque[tuple[float, SourceFrame | SourceGap]] = deque()
        self.items: dict[str, SourceFrame | SourceGap] = {}
        self.keys = (f'{time.time()} {index}' for index in itertools.count())
        self.decoded_bytes = self.taken_bytes = 0  # each has one writing thread

    def read_stream(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                with open_live_stream(self.url, self.timeout) as container:
                    for content in read_live_frames(container):
                        if stop.is_set():
                            return
                        self._add_content(content)
                cause = 'it ended'
            except (av.FFmpegError, OSError, ValueError) as error:
                cause = describe_error(error).replace(self.url, 'URL')  # it may hold a password
            if not self.error:
                logger.warning(f'Cannot read the stream of camera {self.camera}: {cause}.')
                self.decoded.append((time.time(), INTERRUPTED))
            self.error = f'cannot read the stream: {cause}'
            stop.wait(RECONNECT_SECONDS)

    def _add_content(self, content: np.ndarray | str) -> None:
        now = time.time()
        if self.error:  # the coil may have changed meanwhile
            self.decoded.append((now, INTERRUPTED))
        if isinstance(content, str):
            self.decoded.append((now, SourceGap(f'a frame {content}', 1)))
        elif self.decoded_bytes - self.taken_bytes > MAX_BUFFERED_BYTES:
            self.decoded.append((now, OVERFLOW))
        else:
            data = cv2.imencode('.png', to_8_bit(content, self.white_level, 'a frame'))[1].tobytes()
            self.decoded_bytes += len(data)
            self.decoded.append((now, SourceFrame(now, data, '.png')))
        self.error = None

    def scan_frames(self) -> None:
        while self.decoded:
            key = next(self.keys)
            self.pending[key], self.items[key] = self.decoded.popleft()

    def take_items(
        self, keys: Sequence[str], is_coil_start: bool
    ) -> Iterator[SourceFrame | SourceGap]:
        for key in keys:
            del self.pending[key]
        for error, group in itertools.groupby(
            map(self.items.pop, keys), lambda x: x.error if isinstance(x, SourceGap) else None
        ):
            items = list(group)
            frames = [x for x in items if isinstance(x, SourceFrame)]
            self.taken_bytes += sum(len(x.data) for x in frames)
            lost_count = sum(x.frame_count for x in items if isinstance(x, SourceGap))
            yield from [SourceGap(error, lost_count)] if error else frames

    def confirm_items(self) -> None:
        pass
