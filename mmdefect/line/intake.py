"""Assign each arriving frame to a coil, and store it there for the worker.

The intake never waits for the model, so a coil change falls between the right frames however far
the inspection is behind.
"""

import itertools
import math
import threading
import time
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, AwareDatetime, ConfigDict

from mmdefect.inspection.settings import validate_coil_id
from mmdefect.line.config import Positive, Table
from mmdefect.line.journal import Coil, Journal
from mmdefect.line.sources import FrameSource, SourceFrame, SourceGap
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import atomic_write
from mmdefect.utils.validation import describe_validation_error

POLL_INTERVAL_SECONDS = 0.03
MAX_SCAN_FRACTION = 0.2  # of the time; a large directory is scanned less often
RESTART_DELAY_SECONDS = 2.0  # lets a downtime's coil changes arrive before its frames are taken
SEAL_DELAY_SECONDS = 1.0  # after a coil's end, unless every camera has a later frame
MAX_SKEW_SECONDS = 0.25  # between two cameras' frames of the same rows
MAX_CHANGE_DELAY_SECONDS, MAX_CLOCK_ERROR_SECONDS = 1.0, 5.0
MAX_MESSAGE_BYTES = 4096
LATE_CHANGE_ERROR = 'the coil change arrived late, so frames may belong to the adjacent coil'


class CoilChange(Table):
    """Ends the running coil, and starts `coil` unless that is None."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    coil: Annotated[str, AfterValidator(validate_coil_id)] | None
    time: AwareDatetime | None = None
    min_length: Positive | None = None
    min_width: Positive | None = None


def parse_coil_change(message: bytes) -> CoilChange:
    if len(message) > MAX_MESSAGE_BYTES:
        raise InputError(f'A coil change must be at most {MAX_MESSAGE_BYTES} bytes.')
    try:
        return CoilChange.model_validate_json(message.decode('utf-8-sig'))
    except ValueError as error:
        cause = describe_validation_error(error)
        raise InputError(f'Expected JSON such as {{"coil": "C17"}}: {cause}') from error


class Intake:
    def __init__(
        self, journal: Journal, sources: Mapping[str, FrameSource], read_timeout: float
    ) -> None:
        self.journal, self.database = journal, journal.database
        self.sources, self.read_timeout = sources, read_timeout
        self.lock, self.has_entries = threading.Lock(), threading.Event()
        self.seen_at = 0.0  # when a scan last found a frame
        # Camera -> key -> coil, for what was pending when that coil ended.
        stored = self.database.read_state('assigned', {})
        self.assigned: dict[str, dict[str, int]] = {name: stored.get(name, {}) for name in sources}

    def run_loop(self, stop: threading.Event) -> None:
        with self.lock:
            self._scan_sources()
        if self.seen_at:
            stop.wait(RESTART_DELAY_SECONDS)
        while not stop.is_set():
            with self.lock:
                start_time = time.thread_time()
                self._scan_sources()
                scan_seconds = time.thread_time() - start_time
                self._store_frames()
            stop.wait(max(POLL_INTERVAL_SECONDS, scan_seconds * (1 / MAX_SCAN_FRACTION - 1)))

    def _scan_sources(self) -> None:
        self.scanned_at = time.time()
        for source in self.sources.values():
            source.scan_frames()
            if source.pending:
                self.seen_at = time.time()

    def _store_frames(self) -> None:
        with self.database.transaction():
            change_count = self.database.db.total_changes
            for camera in self.sources:
                self._take_items(camera)
            coils = self.journal.read_unfinished_coils()
            for coil, next_coil in itertools.zip_longest(coils, coils[1:]):
                if coil.ended is None:
                    for camera, source in self.sources.items():
                        if not source.pending:
                            self._check_timeout(coil, camera, self.scanned_at)
                elif not coil.is_sealed:
                    self._seal_coil(coil, coil.ended, next_coil)
            has_changed = self.database.db.total_changes > change_count
        for source in self.sources.values():
            source.confirm_items()
        if has_changed:
            self.has_entries.set()

    def _take_items(self, camera: str) -> None:
        """Store the ready items of the earliest coil that has any pending."""
        source, assigned = self.sources[camera], self.assigned[camera]
        for ended_number in {assigned[key] for key in assigned.keys() - source.pending.keys()}:
            if ended_coil := self.journal.read_coil(ended_number):
                self.add_gaps(ended_coil, SourceGap('a frame vanished before it was read'), camera)
        if source.pending:
            number = min((assigned[x] for x in source.pending if x in assigned), default=None)
            keys = [key for key in source.pending if assigned.get(key) == number]
            coil = self.journal.read_coil(number) if number else self.journal.read_open_coil()
            is_coil_start = not (coil and self.journal.count_frames(coil, camera))
            for item in source.take_items(keys, is_coil_start):
                if isinstance(item, SourceFrame):
                    coil = coil or self._add_unannounced_coil(item.arrival)
                    self._add_frame(coil, camera, item)
                elif coil:
                    self.journal.add_entry(coil, camera, 'gap', item.error, item.frame_count)
        if assigned.keys() - source.pending.keys():
            self.assigned[camera] = {x: assigned[x] for x in assigned if x in source.pending}
            self.database.write_state('assigned', self.assigned)

    def _add_frame(self, coil: Coil, camera: str, frame: SourceFrame) -> None:
        self._check_timeout(coil, camera, frame.arrival)
        directory = self.journal.get_frame_directory(coil, camera)
        directory.mkdir(parents=True, exist_ok=True)
        path = directory / f'{self.journal.count_frames(coil, camera):08d}{frame.suffix}'
        with atomic_write(path) as file:
            file.write(frame.data)
        self.journal.add_entry(coil, camera, 'frame', path.name, 1, frame.arrival, len(frame.data))
        latest = path.relative_to(self.journal.directory).as_posix()
        self.database.write_state(f'latest frame {camera}', latest)

    def _add_unannounced_coil(self, started: float) -> Coil:
        coil = self.journal.add_coil(None, started)
        self.add_gaps(coil, SourceGap('frames arrived while no coil was announced'))
        return coil

    def add_gaps(self, coil: Coil, gap: SourceGap, *cameras: str) -> None:
        """Add `gap` for `cameras`, by default for all."""
        for camera in cameras or self.sources:
            self.journal.add_entry(coil, camera, 'gap', *gap)

    def _check_timeout(self, coil: Coil, camera: str, now: float) -> None:
        last = self.journal.read_last_entry(coil, camera)
        if last.kind != 'timeout' and now - last.arrival > self.read_timeout:
            error = f'no frame for over {self.read_timeout:g} s; the camera may have stopped'
            self.journal.add_entry(coil, camera, 'timeout', error)

    def _seal_coil(self, coil: Coil, ended: float, next_coil: Coil | None) -> None:
        """Seal `coil` once its frames are stored, and later frames could have revealed a gap."""
        for camera, source in self.sources.items():
            if coil.number in self.assigned[camera].values():
                if not source.error:
                    return
                self.add_gaps(coil, SourceGap('the directory cannot be listed'), camera)
                self.assigned[camera] = {
                    key: x for key, x in self.assigned[camera].items() if x != coil.number
                }
                self.database.write_state('assigned', self.assigned)
        condition = 'frame_count > 0 order by entry_index limit 1'
        next_kinds = {
            camera: entry.kind
            for camera in self.sources
            for entry in (
                self.journal.read_entries(next_coil, camera, condition) if next_coil else ()
            )
        }
        if unknown := [x for camera, x in self.sources.items() if camera not in next_kinds]:
            timeout = self.read_timeout if any(x.pending for x in unknown) else SEAL_DELAY_SECONDS
            if 0 <= time.time() - ended < timeout:
                return
        elif set(next_kinds.values()) == {'gap'}:  # otherwise the lengths would differ
            self.add_gaps(coil, SourceGap('frames were lost at the coil change'))
        for camera in self.sources:
            self._check_timeout(coil, camera, ended)
        self.journal.update_coil(coil, is_sealed=True)

    def change_coil(self, change: CoilChange, delayed_since: float = math.inf) -> Coil | None:
        """Apply `change` durably, and return the running coil. Repeating a change has no effect.

        Args:
            delayed_since: The earliest time at which a queued message may have been sent.
        """
        journal, limits = self.journal, change.model_dump(include={'min_length', 'min_width'})
        limits = {key: value for key, value in limits.items() if value}
        with self.lock:
            coil = journal.read_open_coil()
            if coil and change.coil and coil.name == change.coil:
                if limits:
                    journal.update_coil(coil, **limits)
                return journal.read_open_coil()
            if change.time and self._is_repeated(change.coil, change.time.timestamp()):
                return coil
            self._scan_sources()
            now = time.time()
            timestamp = min(change.time.timestamp(), now) if change.time else now
            keys = self._select_earlier_keys(coil, timestamp)
            if change.time:
                arrivals = (journal.read_last_entry(coil, x).arrival for x in self.sources if coil)
                is_late = max(arrivals, default=0) > timestamp + MAX_CHANGE_DELAY_SECONDS
            else:
                is_late = self.seen_at > delayed_since
            with self.database.transaction():
                if not coil and any(keys.values()):
                    coil = self._add_unannounced_coil(timestamp)
                if coil:
                    journal.update_coil(coil, ended=timestamp)
                    for camera, selected in keys.items():
                        self.assigned[camera].update(dict.fromkeys(selected, coil.number))
                    self.database.write_state('assigned', self.assigned)
                new_coil = journal.add_coil(change.coil, timestamp) if change.coil else None
                if new_coil and limits:
                    journal.update_coil(new_coil, **limits)
                for affected in filter(None, (coil, new_coil) if is_late and coil else ()):
                    self.add_gaps(affected, SourceGap(LATE_CHANGE_ERROR))
                if change.time:
                    self.database.write_state('change time', change.time.timestamp())
            self.has_entries.set()
            return journal.read_open_coil()

    def report_invalid_change(self) -> None:
        """Hold the running coil: its sender cannot be told that the coil did not change."""
        with self.lock, self.database.transaction():
            if coil := self.journal.read_open_coil():
                self.add_gaps(coil, SourceGap('a coil change was invalid'))
        self.has_entries.set()

    def _is_repeated(self, name: str | None, timestamp: float) -> bool:
        """Return whether a change at `timestamp` was already applied. Raise if it cannot be."""
        if timestamp > time.time() + MAX_CLOCK_ERROR_SECONDS:
            raise InputError(f'`time` is {timestamp - time.time():,.0f} s ahead of this clock.')
        previous = self.database.read_state('change time', -math.inf)
        if timestamp <= previous and (not name or self.journal.read_coils('name = ?', name)):
            return True
        if timestamp < previous:
            raise InputError(f'`time` is {previous - timestamp:,.1f} s before the last change.')
        return False

    def _select_earlier_keys(self, coil: Coil | None, timestamp: float) -> dict[str, list[str]]:
        """Return each camera's pending keys that belong before a coil change at `timestamp`.

        Cameras deliver the same rows at slightly different times. If the change falls between
        them, the later cameras' frames are added, so that both coils keep equal lengths.
        """

        def list_keys(camera: str) -> list[str]:
            return [x for x in self.sources[camera].pending if x not in self.assigned[camera]]

        keys, arrivals, counts = {}, {}, {}
        for camera, source in self.sources.items():
            keys[camera] = [x for x in list_keys(camera) if source.pending[x] <= timestamp]
            if coil:
                stored = self.journal.read_last_entry(coil, camera).arrival
                arrivals[camera] = max([stored, *(source.pending[x] for x in keys[camera])])
                counts[camera] = self.journal.count_frames(coil, camera) + len(keys[camera])
        if not coil or max(counts.values()) - min(counts.values()) != 1:
            return keys
        leader = max(counts, key=counts.__getitem__)
        while 0 <= time.time() - arrivals[leader] < 2 * MAX_SKEW_SECONDS:
            time.sleep(POLL_INTERVAL_SECONDS)
            self._scan_sources()
        upcoming = {}
        for camera, source in self.sources.items():
            earlier = set(keys[camera])
            key = next((x for x in list_keys(camera) if x not in earlier), '')
            upcoming[camera] = key, source.pending.get(key, math.inf)
        for camera, (key, arrival) in upcoming.items():
            max_skew = min(MAX_SKEW_SECONDS, upcoming[leader][1] - arrival)
            if key and counts[camera] < counts[leader] and arrival - arrivals[leader] < max_skew:
                keys[camera].append(key)
        return keys
