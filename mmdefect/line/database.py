"""`line.sqlite`: everything that a line needs to continue after a crash."""

import json
import sqlite3
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmdefect.utils.errors import InputError, require_readable_format

FORMAT_VERSION = 1
DATABASE_FILE = 'line.sqlite'
SCHEMA = """
create table if not exists state (key primary key, value);
create table if not exists coils (
    number integer primary key autoincrement, name, started, ended, min_length, min_width,
    is_sealed default 0, frame_bytes default 0, report_bytes default 0, verdict_bytes default 0,
    summary
);
create index if not exists unfinished_coils on coils (number) where summary is null;
create table if not exists entries (
    coil, camera, entry_index, kind, position, frame_count, arrival, received, text, size,
    primary key (coil, camera, entry_index)
) without rowid;
create table if not exists files (
    source, path, signature, checksum, primary key (source, path)
) without rowid;
create table if not exists events (
    sequence integer primary key autoincrement, id unique, coil, payload
);
create table if not exists alarms (sequence integer primary key, coil, payload);
"""


class LineDatabase:
    """One connection for all threads. A statement outside a transaction commits at once."""

    def __init__(self, directory: Path) -> None:
        path, self.lock = directory / DATABASE_FILE, threading.RLock()
        self.db = sqlite3.connect(path, autocommit=True, check_same_thread=False)
        try:
            require_readable_format(path, self.query_value('pragma user_version'), FORMAT_VERSION)
            if (result := self.query_value('pragma quick_check(1)')) != 'ok':
                raise sqlite3.DatabaseError(' '.join(result.split()))
            self.db.executescript(f'pragma journal_mode = wal; pragma synchronous = full; {SCHEMA}')
            self.query(f'pragma user_version = {FORMAT_VERSION}')
        except BaseException as error:
            self.db.close()
            if type(error) is not sqlite3.DatabaseError:  # its subclasses are no damage
                raise
            raise InputError(
                f'Cannot open {path}: it is damaged ({error}). Choose another `output_directory`; '
                'the finished coils in this one stay valid.'
            ) from error
        if not self.read_state('line_id'):
            self.write_state('line_id', uuid.uuid4().hex)
        self.line_id: str = self.read_state('line_id')

    def query(self, statement: str, *parameters: object) -> list[tuple]:
        with self.lock:
            return self.db.execute(statement, parameters).fetchall()

    def query_value(self, statement: str, *parameters: object) -> Any:
        """Return the first value of the first row, or None."""
        rows = self.query(statement, *parameters)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.lock:
            self.db.execute('begin')
            try:
                yield
                self.db.execute('commit')
            finally:
                if self.db.in_transaction:
                    self.db.execute('rollback')

    def read_state(self, key: str, default: Any = None) -> Any:
        text = self.query_value('select value from state where key = ?', key)
        return default if text is None else json.loads(text)

    def write_state(self, key: str, value: Any) -> None:
        self.query('replace into state values (?, ?)', key, json.dumps(value))

    def close(self) -> None:
        with self.lock:
            self.db.close()
