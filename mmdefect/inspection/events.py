"""Write a coil's events to `events.jsonl` as they happen.

Events are derived from the committed inspection records, and an id is a hash of its event's cause.
A resumed inspection therefore derives the same events again, and appends only the missing ones.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mmdefect.inspection.camera_inspector import CameraInspector
from mmdefect.inspection.result import InspectionResult, UninspectedSegment, to_location
from mmdefect.inspection.rules import Rule
from mmdefect.inspection.settings import InspectionSettings
from mmdefect.inspection.store import DefectRecord, FrameRecord, merge_adjacent, to_detections

FORMAT_VERSION = 1
EVENT_FILE = 'events.jsonl'
LOCATION_KEYS = 'start', 'end', 'left', 'right'

type CameraDefect = tuple[str, DefectRecord]
type EventListener = Callable[[Sequence[dict]], object]


def read_events(directory: Path, offset: int = 0) -> Iterator[tuple[dict, int]]:
    """Yield each event with its size in bytes, up to a line that a crash left incomplete."""
    try:
        with (directory / EVENT_FILE).open('rb') as file:
            file.seek(offset)
            for line in file:
                event = json.loads(line)
                if not (line.endswith(b'\n') and event['id']):
                    return
                yield event, len(line)
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return


def withdraw_verdict_event(directory: Path) -> None:
    offset = 0
    for event, size in read_events(directory):
        if event.get('event') == 'verdict' and 'mmdefect_format' in event:
            os.truncate(directory / EVENT_FILE, offset)
            return
        offset += size


@dataclass
class RecordCursor:
    """How many rows of one camera's record have become events."""

    defect_count: int = 0
    frame_count: int = 0
    fault_count: int = 0
    open_fault: FrameRecord | None = None  # the next rows may extend it
    previewed_row_count: int = 0


class EventLog:
    """Opens the events of `coil` in `directory`, and brings them up to date with `cameras`.

    Args:
        key: Distinguishes this coil's event ids from those of every other.
        listener: Receives each batch of events once it is written, first those already there.
    """

    def __init__(
        self,
        directory: Path,
        coil: str,
        key: str,
        settings: InspectionSettings,
        cameras: Mapping[str, CameraInspector],
        listener: EventListener | None = None,
    ) -> None:
        self.coil, self.key, self.settings, self.cameras = coil, key, settings, cameras
        self.listener = listener or (lambda events: None)
        self.cursors = {name: RecordCursor() for name in cameras}
        self.defects: list[CameraDefect] = []
        self.unbroken_rules = list(settings.rules)
        derived = [event for name in cameras for event in self._derive_events(name)]
        alarms = (self._create_event('alarm', str(rule), {}) for rule in settings.rules)
        valid_ids, kept, offset = {event['id'] for event in (*derived, *alarms)}, [], 0
        for event, size in read_events(directory):
            is_warning = event.get('event') == 'alarm' and not event.get('verdict')
            if not (is_warning or event['id'] in valid_ids):
                break  # it came from an earlier end of the coil, or from other rules
            kept.append(event)
            offset += size
        self.file = (directory / EVENT_FILE).open('ab')
        self.file.truncate(offset)
        self.written_ids = {event['id'] for event in kept}
        self.listener(kept)
        self._write_events(derived)

    def publish_events(self, camera: str) -> None:
        """Write the events of what `camera` has committed since the last call."""
        self._write_events(self._derive_events(camera))

    def publish_preview(self, name: str) -> None:
        """Raise the alarms of an idle camera's last rows, whose tile row is incomplete."""
        camera, cursor = self.cameras[name], self.cursors[name]
        if self.unbroken_rules and cursor.previewed_row_count != camera.row_count:
            cursor.previewed_row_count = camera.row_count
            defects = self._select_defects(name, camera.preview_last_defects())
            self._write_events(self._check_rules(self.unbroken_rules, defects) if defects else ())

    def publish_warning(self, camera: str, reason: str, cause: object) -> None:
        """Write an alarm that does not affect the verdict."""
        values = dict(camera=camera, verdict=None, reason=reason)
        self._write_events([self._create_event('alarm', (camera, reason, cause), values)])

    def publish_verdict(self, result: InspectionResult) -> None:
        """Write the defects and segments that only the coil's end reveals, and then the verdict."""
        events = [event for name in self.cameras for event in self._derive_events(name)]
        for segment in result.uninspected:
            events += self._describe_segment(segment), self._create_segment_alarm(segment)
        summary = result.summary
        cause = summary['reasons'], summary['counts'], summary['length']
        self._write_events([*events, self._create_event('verdict', cause, summary)])
        os.fsync(self.file.fileno())

    def close(self) -> None:
        self.file.close()

    def _write_events(self, events: Iterable[dict]) -> None:
        timestamp = datetime.now(UTC).isoformat(timespec='milliseconds')
        new = {x['id']: dict(x, time=timestamp) for x in events if x['id'] not in self.written_ids}
        if new:
            self.file.write(''.join(f'{json.dumps(x)}\n' for x in new.values()).encode('ascii'))
            self.file.flush()
            self.written_ids.update(new)
            self.listener(list(new.values()))

    def _create_event(self, kind: str, cause: object, values: dict) -> dict:
        text = json.dumps([self.key, self.coil, self.settings.scale, kind, cause])
        event_id = hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
        return (
            dict(event=kind, id=event_id, coil=self.coil, mmdefect_format=FORMAT_VERSION) | values
        )

    def _derive_events(self, name: str) -> Iterator[dict]:
        camera, cursor = self.cameras[name], self.cursors[name]
        records = camera.store.read_defects(cursor.defect_count)
        cursor.defect_count += len(records)
        defects = self._select_defects(name, records)
        self.defects += defects
        for _, x in defects:
            cause = name, x.row_id, x.label, x.box
            yield self._create_event('defect', cause, self._describe_defect(name, x))
        if defects:
            yield from self._check_rules(self.unbroken_rules, [])
        # A long defect must not delay its alarm until it ends. Open defects do not count towards
        # `more_than`, because two of them may still merge.
        rules = [rule for rule in self.unbroken_rules if not rule.more_than]
        if rules and (open_defects := self._select_defects(name, camera.find_open_defects())):
            yield from self._check_rules(rules, open_defects)

        frames = list(camera.store.read_frames('frames', cursor.frame_count))
        faults = list(camera.store.read_frames('faults', cursor.fault_count))
        cursor.frame_count += len(frames)
        cursor.fault_count += len(faults)
        faults = merge_adjacent(filter(None, [cursor.open_fault, *faults]))
        is_open = faults and faults[-1].top + faults[-1].height >= camera.row_count
        cursor.open_fault = faults[-1] if is_open else None
        for record in sorted([*faults, *(x for x in frames if x.error)], key=lambda x: x.top):
            segment = UninspectedSegment(*record, name)
            if record is not cursor.open_fault and camera.strip:
                yield self._describe_segment(segment)
            yield self._create_segment_alarm(segment)
        if not camera.strip:  # the height of a dropped frame is unknown until one is read
            cursor.frame_count = 0

    def _select_defects(self, camera: str, records: Iterable[DefectRecord]) -> list[CameraDefect]:
        return [(camera, x) for x in records if self.settings.is_defect(x)]

    def _check_rules(self, rules: Sequence[Rule], unrecorded: list[CameraDefect]) -> Iterator[dict]:
        """Yield an alarm for each of `rules` that the defects violate, and mark it as broken."""
        if not rules:
            return
        defects = self.defects + unrecorded
        detections = to_detections([x for _, x in defects], self.settings.detector.classes)
        cameras = [camera for camera, _ in defects]
        for rule in list(rules):
            if len(indices := rule.find_violations(detections, cameras)):
                self.unbroken_rules.remove(rule)
                values = self._describe_defect(*defects[indices[rule.more_than]])
                values = dict(verdict=rule.verdict, reason=str(rule), **values)
                yield self._create_event('alarm', str(rule), values)

    def _locate_box(self, box: Sequence[float]) -> dict[str, float]:
        return dict(zip(LOCATION_KEYS, to_location(box, self.settings.scale), strict=True))

    def _describe_defect(self, camera: str, defect: DefectRecord) -> dict[str, Any]:
        values = dict(camera=camera, label=defect.label, score=round(defect.score, 4))
        return dict(values, **self._locate_box(defect.box), frame=defect.frame)

    def _locate_segment(self, x: UninspectedSegment) -> dict[str, Any]:
        start, end, _, _ = to_location((0, x.top, 0, x.top + x.height), self.settings.scale)
        return dict(camera=x.camera, reason=x.error, start=start, end=end, frame=x.frame)

    def _describe_segment(self, segment: UninspectedSegment) -> dict:
        return self._create_event('uninspected', segment, self._locate_segment(segment))

    def _create_segment_alarm(self, segment: UninspectedSegment) -> dict:
        """Its id is the same for every segment of one camera with the same kind of error."""
        cause = segment.camera, re.sub(r'[\d,.]+', '', segment.error or '')
        values = dict(self._locate_segment(segment), reason=f'uninspected: {segment.error}')
        return self._create_event('alarm', cause, dict(verdict='review', **values))
