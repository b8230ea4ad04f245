"""Inspect the journal's coils in order, and give each its verdict."""

import itertools
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

from mmdefect.inspection.camera_inspector import CameraInspector
from mmdefect.inspection.coil import CoilInspector, list_store_paths
from mmdefect.inspection.settings import InspectionSettings
from mmdefect.line.config import LineConfig
from mmdefect.line.journal import FRAME_DIRECTORY, Coil, Entry, Journal
from mmdefect.line.outbox import Outbox
from mmdefect.line.retention import measure_coil
from mmdefect.utils.errors import InputError

BATCH_SIZE = 4  # entries of one camera per commit
IDLE_SECONDS = 0.1
PREVIEW_DELAY_SECONDS = 0.4  # without a frame, before a camera's last rows are checked for alarms
SKIP_ERROR = 'skipped, because the inspection fell behind'

logger = logging.getLogger(__name__)


class CameraProgress(NamedTuple):
    """One camera's committed state, which other threads may read."""

    coil_number: int = 0
    entry_count: int = 0
    row_count: int = 0
    width: int = 0
    fault: str | None = None  # in its latest rows


class Worker:
    def __init__(
        self, config: LineConfig, settings: InspectionSettings, journal: Journal, outbox: Outbox
    ) -> None:
        self.config, self.settings, self.journal, self.outbox = config, settings, journal, outbox
        self.progress = dict.fromkeys(config.cameras, CameraProgress())
        self.started_at = time.time()

    def get_delay(self, entry: Entry) -> float:
        """A downtime does not count, so that its frames are inspected if time allows."""
        return time.time() - max(entry.received, self.started_at)

    def run_loop(self, stop: threading.Event, has_entries: threading.Event) -> None:
        while not stop.is_set():
            has_entries.clear()
            if coils := self.journal.read_unfinished_coils():
                self._inspect_coil(coils[0], stop, has_entries)
            else:
                has_entries.wait(IDLE_SECONDS)

    def _open_coil(self, coil: Coil) -> CoilInspector:
        directory = self.journal.get_coil_directory(coil)
        directory.mkdir(parents=True, exist_ok=True)
        # A camera that was removed from the line file still belongs to the coil that it saw.
        names = [*self.config.cameras, *self.journal.read_cameras(coil)]
        sources = {name: f'{FRAME_DIRECTORY}/{name}' for name in names}
        create = partial(CoilInspector, directory, self.settings, sources, {}, coil.display_name)
        try:
            return create()
        except InputError:
            logger.warning(
                f'Inspecting coil {coil.display_name} from its start: its record is damaged, or '
                'the model or its options have changed.'
            )
            for path in list_store_paths(directory):
                path.unlink()
            return create()

    def _inspect_coil(
        self, coil: Coil, stop: threading.Event, has_entries: threading.Event
    ) -> None:
        with closing(self._open_coil(coil)) as inspector:
            key = f'{self.journal.database.line_id} {coil.number}'
            listener = partial(self.outbox.add_events, coil.number)
            inspector.open_events(coil.display_name, key, listener)
            active_times = dict.fromkeys(inspector.cameras, time.monotonic())
            while not stop.is_set():
                has_entries.clear()
                coil = self.journal.read_coil(coil.number) or coil  # before its entries are read
                active = [x for x in active_times if self._process_entries(coil, inspector, x)]
                active_times.update(dict.fromkeys(active, time.monotonic()))
                for name, active_time in active_times.items():
                    if time.monotonic() - active_time > PREVIEW_DELAY_SECONDS:
                        inspector.events.publish_preview(name)
                if active:
                    continue
                if coil.is_sealed:
                    return self._finish_coil(coil, inspector)
                has_entries.wait(IDLE_SECONDS)

    def _process_entries(self, coil: Coil, inspector: CoilInspector, name: str) -> bool:
        """Process and commit one batch. Return whether there was one."""
        camera, fault = inspector.cameras[name], None
        start = camera.sequence.entry_count
        condition = 'entry_index >= ? order by entry_index limit ?'
        entries = self.journal.read_entries(coil, name, condition, start, BATCH_SIZE)
        # The first frame is never skipped, because it gives the height of the others.
        is_behind = bool(entries and camera.strip) and (
            self.get_delay(entries[0]) > self.config.max_delay
        )
        if is_behind:  # skip to half the limit, so that the inspected segments are long
            entries = self.journal.read_entries(coil, name, condition, start, -1)
            limit = self.config.max_delay / 2
            entries = list(itertools.takewhile(lambda x: self.get_delay(x) > limit, entries))
        for kind, group in itertools.groupby(entries, lambda entry: entry.kind):
            if kind == 'frame':
                fault = self._process_frames(coil, camera, name, list(group), is_behind)
                continue
            for entry in group:
                if kind == 'timeout':
                    inspector.events.publish_warning(name, entry.text, entry.entry_index)
                else:
                    path = self.journal.get_frame_directory(coil, name) / f'{entry.position:08d}'
                    camera.add_gap(f'before {path}', entry.frame_count, fault := entry.text)
        if entries:
            camera.sequence.entry_count += len(entries)
            camera.save_progress()
        if entries or self.progress.get(name, CameraProgress()).coil_number != coil.number:
            open_fault = inspector.events.cursors[name].open_fault
            self.progress[name] = CameraProgress(
                coil.number,
                camera.sequence.entry_count,
                camera.row_count,
                camera.strip.width if camera.strip else 0,
                open_fault.error if open_fault else fault,
            )
        return bool(entries)

    def _process_frames(
        self, coil: Coil, camera: CameraInspector, name: str, entries: Sequence[Entry], skip: bool
    ) -> str | None:
        """Return the error of skipped frames."""
        paths = [self.journal.get_frame_directory(coil, name) / x.text for x in entries]
        if skip:
            camera.add_gap(str(paths[0]), len(paths), SKIP_ERROR)
            return SKIP_ERROR
        camera.add_files(paths)
        return None

    def _finish_coil(self, coil: Coil, inspector: CoilInspector) -> None:
        settings, timeouts = self.settings, {}
        # A stopped camera looks like a stopped line, unless the coil reaches its known length.
        for name in () if coil.min_length else inspector.cameras:
            for entry in self.journal.read_entries(coil, name, "kind = 'timeout' limit 1"):
                timeouts[name] = f'after {entry.position:,} frames, {entry.text}'
        min_width = settings.to_columns(coil.min_width or self.config.min_width or 0)
        result = inspector.finish_coil(settings.to_rows(coil.min_length or 0), min_width, timeouts)
        inspector.write_outputs(result)
        inspector.close()
        self.journal.finish_coil(coil, result.summary, measure_coil(inspector.directory))
