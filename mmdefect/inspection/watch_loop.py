"""Inspect each camera's directory as it fills, until the coil ends."""

import re
import time
from pathlib import Path

from tqdm import tqdm

from mmdefect.inspection.camera_inspector import CameraInspector
from mmdefect.inspection.coil import CoilInspector
from mmdefect.inspection.store import FrameRecord
from mmdefect.inspection.watcher import END_MARKER, FileWatcher, has_end_marker
from mmdefect.io.sources import list_frame_files

POLL_INTERVAL_SECONDS = 0.25


class WatchedDirectory:
    def __init__(self, camera: CameraInspector, directory: Path, is_output: re.Pattern) -> None:
        self.camera, self.directory, self.is_output = camera, directory, is_output
        self.watcher, self.reported_errors = FileWatcher(), set[str]()
        self.has_ended, self.has_new_files = False, False

    def inspect_new_files(self, has_coil_started: bool, progress: tqdm) -> bool:
        """Return whether a file was inspected."""
        camera, counts, last = (
            self.camera,
            self.camera.frame_counts,
            self.camera.sequence.last_source,
        )
        # The marker is checked first, so that the listing has every frame that precedes it.
        if last:
            self.has_ended = has_end_marker(self.directory, Path(last))
        else:
            self.has_ended = has_coil_started and (self.directory / END_MARKER).exists()
        paths = list_frame_files(self.directory, self.is_output, counts)
        for path, error in self.watcher.observe_files(paths, counts).items():
            if error not in self.reported_errors:  # once between inspected frames
                record = FrameRecord(str(path), None, None, camera.row_count, 0, error)
                camera.store.add_frame(record, 'faults')
                camera.save_progress()
                self.reported_errors.add(error)
        self.has_new_files, file_count = bool(paths), len(counts)
        if any(map(self.watcher.is_stable, paths)):
            camera.inspect_files(paths, progress, self.watcher)
        if len(counts) > file_count:
            self.reported_errors.clear()
        return len(counts) > file_count

    def is_finished(self, idle_timeout: float) -> bool:
        is_idle = time.monotonic() - self.watcher.last_change > idle_timeout
        return not self.has_new_files and (self.has_ended or is_idle)


def watch_directories(
    inspector: CoilInspector, is_output: re.Pattern, idle_timeout: float, progress: tqdm
) -> list[str]:
    """Inspect frames as they arrive. Return the cameras that timed out without an end marker."""
    watched = {
        name: WatchedDirectory(camera, Path(inspector.sources[name]), is_output)
        for name, camera in inspector.cameras.items()
    }
    while True:
        has_started = inspector.row_count > 0
        has_inspected = [x.inspect_new_files(has_started, progress) for x in watched.values()]
        if all(x.is_finished(idle_timeout) for x in watched.values()):
            return [name for name, x in watched.items() if not x.has_ended]
        if not any(has_inspected):
            for name in (name for name, x in watched.items() if not x.has_new_files):
                inspector.events.publish_preview(name)
            time.sleep(POLL_INTERVAL_SECONDS)
