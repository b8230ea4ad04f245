"""Detect which files a camera has finished writing, and which it discarded unread."""

import contextlib
import os
import re
import time
from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple

from mmdefect.io.sources import is_video

DEBOUNCE_SECONDS = 1.0  # without a change, before a file is read
READ_TIMEOUT_SECONDS = 10.0  # without a change, before an unreadable file counts as dropped
END_MARKER = 'END'
SAMPLE_START, SAMPLE_BYTES = 64, 8192  # writers patch the header when they close a file
TEMPORARY_NAME = re.compile(r'(?<![a-z])(te?mp|part|partial)(?![a-z])', re.IGNORECASE)


def get_signature(path: str | Path) -> str | None:
    """Return a value that changes when the file does, or None if the file is missing."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a `Path` per file would slow a large directory's scan)
    except OSError:
        return None
    return f'{status.st_size}:{status.st_mtime_ns}'


def has_end_marker(directory: Path, last_frame: Path) -> bool:
    """A marker that is older than the last frame is left from an earlier coil."""
    marker = directory / END_MARKER
    with contextlib.suppress(OSError):
        return marker.stat().st_mtime_ns >= last_frame.stat().st_mtime_ns
    return marker.exists()


class Observation(NamedTuple):
    signature: str | None
    time: float
    sample: bytes


def _read_sample(path: Path) -> bytes:
    with contextlib.suppress(OSError), path.open('rb') as file:
        file.seek(SAMPLE_START)
        return b'' if is_video(path) else file.read(SAMPLE_BYTES)
    return b''


class FileWatcher:
    """Times the changes that it observes, because a camera's clock may set the file times."""

    def __init__(self) -> None:
        self.changes: dict[Path, Observation] = {}
        self.last_change = time.monotonic()

    def observe_files(self, paths: Sequence[Path], inspected: Container[str]) -> dict[Path, str]:
        """Update the uninspected `paths`; return those lost since the last call, with the cause."""
        now, previous, self.changes = time.monotonic(), self.changes, {}
        lost = {}
        for path in paths:
            signature, old = get_signature(path), previous.pop(path, None)
            if old and old.signature == signature:
                self.changes[path] = old
                continue
            sample = _read_sample(path)
            self.changes[path], self.last_change = Observation(signature, now, sample), now
            # A file in progress only grows, or fills space that was reserved with zeros.
            if old and any(a and a != b for a, b in zip(old.sample, sample, strict=False)):
                lost[path] = 'overwritten before it was read'
            elif old and not sample:
                self.changes[path] = Observation(signature, now, old.sample)
        signatures = {x.signature for x in self.changes.values()}
        for path, old in previous.items():
            is_renamed = old.signature in signatures or TEMPORARY_NAME.search(path.name)
            if not (is_renamed or str(path) in inspected):
                lost[path] = 'deleted before it was read'
        return lost

    def is_stable(self, path: Path) -> bool:
        return path not in self.changes or (
            time.monotonic() - self.changes[path].time >= DEBOUNCE_SECONDS
            and get_signature(path) == self.changes[path].signature
        )

    def should_retry(self, path: Path) -> bool:
        signature, since, _ = self.changes[path]
        return get_signature(path) != signature or time.monotonic() - since < READ_TIMEOUT_SECONDS
