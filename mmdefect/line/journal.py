"""The coils of a line, and for each unfinished one what its cameras delivered, in order."""

import json
import re
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from mmdefect.line.database import LineDatabase

COIL_DIRECTORY, FRAME_DIRECTORY = 'coils', 'frames'


class Coil(NamedTuple):
    number: int
    name: str | None  # None if frames arrived without an announced coil
    started: float
    ended: float | None
    min_length: float | None
    min_width: float | None
    is_sealed: bool  # no further entry can follow
    frame_bytes: int
    report_bytes: int  # the files that hold thumbnails
    verdict_bytes: int
    summary: str | None  # `verdict.json`, once it is finished

    @property
    def display_name(self) -> str:
        return self.name or f'unannounced-{self.number}'


class Entry(NamedTuple):
    """A frame's file, a gap of `frame_count` frames (0 if unknown), or a read timeout."""

    entry_index: int
    kind: Literal['frame', 'gap', 'timeout']
    position: int  # the number of earlier frames in the coil, including lost ones
    frame_count: int
    arrival: float  # when the camera delivered its latest frame
    received: float  # when the entry was recorded
    text: str  # a frame's file name, or an error
    size: int  # of the frame's file, or 0 once it is deleted


def format_time(timestamp: float | None) -> str | None:
    if timestamp is None:
        return None
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec='milliseconds')


class Journal:
    def __init__(self, database: LineDatabase, directory: Path) -> None:
        self.database, self.directory = database, directory

    def get_coil_directory(self, coil: Coil) -> Path:
        name = re.sub(r'[^\w-]+', '_', coil.name or 'unannounced')[:40]
        return self.directory / COIL_DIRECTORY / f'{coil.number:06d}-{name}'

    def get_frame_directory(self, coil: Coil, camera: str) -> Path:
        return self.get_coil_directory(coil) / FRAME_DIRECTORY / camera

    def read_coils(self, condition: str, *parameters: object) -> list[Coil]:
        rows = self.database.query(f'select * from coils where {condition}', *parameters)
        return list(map(Coil._make, rows))

    def read_coil(self, number: int) -> Coil | None:
        return next(iter(self.read_coils('number = ?', number)), None)

    def read_unfinished_coils(self) -> list[Coil]:
        return self.read_coils('summary is null order by number')

    def read_open_coil(self) -> Coil | None:
        """Return the coil that is running now."""
        return next(iter(self.read_coils('summary is null and ended is null')), None)

    def add_coil(self, name: str | None, started: float) -> Coil:
        statement = 'insert into coils (name, started) values (?, ?) returning *'
        return Coil._make(self.database.query(statement, name, started)[0])

    def update_coil(self, coil: Coil, **values: object) -> None:
        columns = ', '.join(f'{name} = ?' for name in values)
        statement = f'update coils set {columns} where number = ?'
        self.database.query(statement, *values.values(), coil.number)

    def finish_coil(self, coil: Coil, summary: dict, sizes: dict[str, int]) -> None:
        with self.database.transaction():
            self.update_coil(coil, summary=json.dumps(summary), **sizes)
            self.database.query('delete from entries where coil = ?', coil.number)

    def read_cameras(self, coil: Coil) -> list[str]:
        statement = 'select distinct camera from entries where coil = ?'
        return [name for (name,) in self.database.query(statement, coil.number)]

    def read_entries(
        self, coil: Coil, camera: str, condition: str, *parameters: object
    ) -> list[Entry]:
        rows = self.database.query(
            f'select {", ".join(Entry._fields)} from entries '
            f'where coil = ? and camera = ? and {condition}',
            *(coil.number, camera, *parameters),
        )
        return list(map(Entry._make, rows))

    def read_last_entry(self, coil: Coil, camera: str) -> Entry:
        """Return an empty gap at the coil's start if there is none."""
        entries = self.read_entries(coil, camera, 'true order by entry_index desc limit 1')
        return entries[0] if entries else Entry(-1, 'gap', 0, 0, coil.started, 0, '', 0)

    def count_frames(self, coil: Coil, camera: str) -> int:
        last = self.read_last_entry(coil, camera)
        return last.position + last.frame_count

    def add_entry(
        self,
        coil: Coil,
        camera: str,
        kind: str,
        text: str,
        frame_count: int = 0,
        arrival: float = 0,
        size: int = 0,
    ) -> None:
        last = self.read_last_entry(coil, camera)
        self.database.query(
            'insert into entries values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)',
            *(coil.number, camera, last.entry_index + 1, kind, last.position + last.frame_count),
            *(frame_count, max(arrival, last.arrival), time.time(), text, size),
        )
