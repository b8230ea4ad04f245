"""One camera's inspection record. Frames, defects and progress are committed in one transaction."""

import io
import json
import sqlite3
import time
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, TypeAdapter
from pydantic.dataclasses import dataclass

from mmdefect.inspection.camera import CameraState
from mmdefect.inspection.strip import StripInspector, StripState
from mmdefect.structures.detections import Detections
from mmdefect.utils.errors import InputError, require_readable_format
from mmdefect.utils.validation import describe_validation_error

# 2 added the strip's `tile`, and a whole tile row in `pixels`. 3 added the last three tables.
# 4 added `entry_count` to the state, and `coil` to the settings.
FORMAT_VERSION = 4
SAVE_INTERVAL_SECONDS = 1.0
SCHEMA = """
create table if not exists frames (source, number, signature, top, height, error);
create index if not exists frames_by_top on frames (top);
create table if not exists defects (label, score, x1, y1, x2, y2, crop);
create table if not exists progress (id integer primary key, settings, state, pixels);
create table if not exists faults (source, number, signature, top, height, error);
create table if not exists edges (top integer primary key, height, x1, x2, width);
create table if not exists integrity (id integer primary key, camera, checksum);
"""
APPENDED_TABLES = ('frames', 'defects', 'faults', 'edges')
DAMAGE_ERRORS = (sqlite3.Error, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile)
ACCESS_ERRORS = (
    sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
)  # fmt: skip
MIN_STRIP_FRACTION = 0.2  # of a defect's width
EDGE_ROWS = 128  # rows of strip per row of `edges`


class FrameRecord(NamedTuple):
    """A row of `frames` or `faults`: one frame, a part of one, or a gap in the frame sequence."""

    source: str
    video_index: NonNegativeInt | None
    signature: str | None
    top: NonNegativeInt
    height: NonNegativeInt
    error: str | None


class DefectRecord(NamedTuple):
    """A row of `defects` without its thumbnail, and the name of the frame at its centre."""

    row_id: int
    label: str
    score: float
    box: Sequence[float]
    frame: str


def format_frame_name(source: str, video_index: int | None) -> str:
    """Name a frame or a gap without its directory, which means nothing on another machine."""
    prefix = 'before ' if source.startswith('before ') else ''
    name = prefix + Path(source.removeprefix(prefix)).name
    return name if video_index is None else f'{name}, frame {video_index}'


def merge_adjacent(records: Iterable[FrameRecord]) -> list[FrameRecord]:
    """Merge each record into the previous one if it continues it with the same error."""
    merged: list[FrameRecord] = []
    for x in records:
        last = merged[-1] if merged else None
        if last and (last.top + last.height, last.error) == (x.top, x.error):
            merged[-1] = last._replace(height=last.height + x.height)
        else:
            merged.append(x)
    return merged


def to_detections(records: Sequence[DefectRecord], classes: tuple[str, ...]) -> Detections:
    boxes = np.array([x.box for x in records], float).reshape(-1, 4)
    labels = np.array([classes.index(x.label) for x in records], np.intp)
    return Detections(boxes, np.array([x.score for x in records], np.float32), labels, classes)


@dataclass
class SequenceState:
    """The `coil` list of the stored state, in this order."""

    frame_height: PositiveInt = 1  # until a frame is read, each dropped frame counts as one row
    leading_drop_count: NonNegativeInt = 0  # frames dropped before the first readable one
    last_source: str = ''  # the last file that arrived in order
    has_counter: bool = False  # whether the names count frames
    busy_seconds: NonNegativeFloat = 0.0
    is_reported: bool = False  # whether the recorded frames were given a verdict
    entry_count: NonNegativeInt = 0  # on a line, the journal entries that were processed


class InspectionStore:
    """Opens and verifies `path`. `settings` must equal those that the record was created with."""

    def __init__(self, path: Path, settings: dict) -> None:
        self.path, self.settings, self.saved_at = path, settings, time.monotonic()
        self._reset_state()
        self.db = sqlite3.connect(path, timeout=0)
        try:
            self._load_progress(path)
        except Exception as error:
            self.db.close()
            is_damage = isinstance(error, DAMAGE_ERRORS) and not isinstance(error, InputError)
            # A full disk, a read-only file and a lock are no damage.
            if not is_damage or getattr(error, 'sqlite_errorcode', 0) & 0xFF in ACCESS_ERRORS:
                raise
            raise InputError(
                f'Cannot open {path}: it is damaged ({describe_validation_error(error)}). '
                'Delete the directory, and inspect the coil again.'
            ) from error

    def _reset_state(self) -> None:
        self.sequence, self.camera = SequenceState(), CameraState()
        self.strip: tuple[StripState, np.ndarray] | None = None  # as loaded
        self.checksums = dict.fromkeys(APPENDED_TABLES, (-1, 0))  # last rowid and CRC-32

    def _load_progress(self, path: Path) -> None:
        self.db.executescript('pragma locking_mode = exclusive; begin exclusive; commit;')
        (version,) = self.db.execute('pragma user_version').fetchone()
        require_readable_format(path, version, FORMAT_VERSION)
        if (result := self.db.execute('pragma integrity_check(1)').fetchone()[0]) != 'ok':
            raise ValueError(' '.join(result.split()))
        self.db.executescript(SCHEMA)
        adapter = TypeAdapter(FrameRecord)
        row_count = sum(adapter.validate_python(x).height for x in self.read_frames())
        row = self.db.execute('select settings, state, pixels from progress').fetchone()
        if not row:
            if row_count or version >= 3:
                raise ValueError('its progress is missing')
            return
        stored, state, current = map(json.loads, (row[0], row[1], json.dumps(self.settings)))
        self.sequence = SequenceState(*state['coil'])
        if state['strip']:
            self.strip = StripState.model_validate(state['strip']), np.load(io.BytesIO(row[2]))
        if version >= 3:
            camera, checksum = self.db.execute('select camera, checksum from integrity').fetchone()
            if checksum != self._update_checksum(*row, camera):
                raise ValueError('its checksum does not match')
            self.camera = CameraState(**np.load(io.BytesIO(camera)))
        elif self.strip:
            query = 'select count(*) != ifnull(max(rowid), 0) from defects'
            if row_count != self.strip[0].row_count or self.db.execute(query).fetchone()[0]:
                raise ValueError('rows are missing')
            width = self.strip[1].shape[1]
            self.db.execute('replace into edges values (0, ?, 0, ?, ?)', (row_count, width, width))
        if not self.strip:  # no frame was inspected, so no setting has had an effect
            self.clear()
        elif changed := [key for key in current if current[key] != stored.get(key, current[key])]:
            raise InputError(
                f'{path.parent} holds an inspection that differs in its {changed[0]}. '
                'Repeat its command to resume it, or choose another `output_directory`.'
            )
        else:
            self.settings = stored | current  # a coil's name need not be repeated

    def _update_checksum(self, *progress: str | bytes) -> int:
        """Extend each table's checksum by its new rows, and combine them with `progress`."""
        for table, (last_id, checksum) in self.checksums.items():
            query = f'select rowid, * from {table} where rowid > ? order by rowid'
            for row in self.db.execute(query, [last_id]):
                checksum = zlib.crc32(ascii(row).encode(), checksum)
                self.checksums[table] = row[0], checksum
        parts = ascii(self.checksums), *progress
        checksums = [zlib.crc32(x.encode() if isinstance(x, str) else x) for x in parts]
        return zlib.crc32(ascii(checksums).encode())

    def clear(self) -> None:
        for table in APPENDED_TABLES:
            self.db.execute(f'delete from {table}')
        self._reset_state()

    def add_frame(self, record: FrameRecord, table: str = 'frames') -> None:
        # As JSON, because a file name need not be valid Unicode.
        row = record._replace(source=json.dumps(record.source), error=json.dumps(record.error))
        self.db.execute(f'insert into {table} values (?, ?, ?, ?, ?, ?)', row)

    def scale_frames(self, factor: int) -> None:
        self.db.execute('update frames set top = top * :by, height = height * :by', dict(by=factor))
        self.checksums['frames'] = -1, 0

    def add_edges(self, top: int, margins: np.ndarray, width: int) -> None:
        """Record the strip's extent in the rows from `top`, given the background's `margins`."""
        step = EDGE_ROWS if margins.any() else margins.shape[1]
        for start in range(0, margins.shape[1], step):
            part = margins[:, start : start + step]
            left, right = part.min(1).tolist()
            row = top + start, part.shape[1], left, width - right, width
            self.db.execute('insert into edges values (?, ?, ?, ?, ?)', row)

    def clip_box(self, box: Sequence[float]) -> tuple[float, ...] | None:
        """Clip `box` to the strip, or return None if it lies beside the strip."""
        query = """select min(x1), max(x2) from edges where top < :end
            and top >= (select max(top) from edges where top <= :start)"""
        x1, y1, x2, y2 = box
        left, right = self.db.execute(query, dict(start=y1, end=y2)).fetchone()
        if left is not None:
            x1, x2 = max(x1, left), min(x2, right)
        return (x1, y1, x2, y2) if x2 - x1 >= MIN_STRIP_FRACTION * (box[2] - box[0]) else None

    def add_defects(self, defects: Detections) -> None:
        for defect in defects:
            if box := self.clip_box(defect.box):
                row = defect.label, defect.score, *box, defect.thumbnail
                self.db.execute('insert into defects values (?, ?, ?, ?, ?, ?, ?)', row)

    @property
    def is_save_due(self) -> bool:
        return time.monotonic() - self.saved_at > SAVE_INTERVAL_SECONDS

    def save_progress(self, inspector: StripInspector | None) -> None:
        pixels, camera = io.BytesIO(), io.BytesIO()
        np.save(pixels, inspector.get_buffered_rows() if inspector else np.zeros(0))
        np.savez(camera, **vars(self.camera))
        strip = inspector and inspector.get_state().model_dump(by_alias=True)
        state = json.dumps(dict(coil=astuple(self.sequence), strip=strip))
        values = json.dumps(self.settings), state, pixels.getvalue()
        self.db.execute('replace into progress values (1, ?, ?, ?)', values)
        checksum = self._update_checksum(*values, camera.getvalue())
        self.db.execute('replace into integrity values (1, ?, ?)', (camera.getvalue(), checksum))
        self.db.execute(f'pragma user_version = {FORMAT_VERSION}')
        self.db.commit()
        self.saved_at = time.monotonic()

    def read_frames(self, table: str = 'frames', start: int = 0) -> Iterator[FrameRecord]:
        """Yield the rows of `table` from index `start`."""
        rows = self.db.execute(f'select * from {table} where rowid > ? order by rowid', [start])
        for x in map(FrameRecord._make, rows):
            yield x._replace(source=json.loads(x.source), error=json.loads(x.error or ''))

    def read_width(self) -> int:
        """Return the frame width of most rows, or 0 if no frame was read."""
        query = 'select width from edges group by width order by sum(height) desc, width desc'
        return (self.db.execute(query).fetchone() or [0])[0]

    def read_edges(self) -> np.ndarray:
        """Return the (N, 5) top, height, x1, x2 and frame width of the strip's extents."""
        rows = self.db.execute('select * from edges order by top').fetchall()
        return np.array(rows, int).reshape(-1, 5)

    def read_uninspected(self) -> list[FrameRecord]:
        """Return the uninspected segments in strip order. Adjacent camera faults are merged."""
        segments = merge_adjacent(self.read_frames('faults'))
        width = self.read_width()
        widths = dict(self.db.execute('select top, width from edges where width != ?', [width]))
        for x in self.read_frames():
            if x.error:
                segments.append(x)
            elif x.top in widths:
                error = f'is {widths[x.top]} pixels wide, but the strip {width}'
                segments.append(x._replace(error=error))
        return sorted(segments, key=lambda segment: segment.top)

    def read_defects(self, start: int = 0) -> list[DefectRecord]:
        """Return the defects from index `start`, in the order of their recording."""
        query = 'select rowid, label, score, x1, y1, x2, y2 from defects where rowid > ?'
        return [
            DefectRecord(row_id, label, score, box, self.find_frame_name((box[1] + box[3]) / 2))
            for row_id, label, score, *box in self.db.execute(query, [start]).fetchall()
        ]

    def find_frame_name(self, row: float) -> str:
        query = 'select source, number from frames where top <= ? and height order by top desc'
        source, video_index = self.db.execute(f'{query} limit 1', [row]).fetchone()
        return format_frame_name(json.loads(source), video_index)

    def read_thumbnail(self, row_id: int) -> str:
        return self.db.execute('select crop from defects where rowid = ?', [row_id]).fetchone()[0]

    def close(self) -> None:
        """Roll back everything after the last `save_progress`."""
        self.db.close()
