"""Take the files that a camera writes to a directory, each once and in sequence."""

import contextlib
import logging
import os
import re
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from mmdefect.inspection import watcher
from mmdefect.inspection.camera_inspector import RECENT_FILE_COUNT, describe_missing_frames
from mmdefect.inspection.sequence import FrameSequence, order_frames
from mmdefect.io.directories import walk_files
from mmdefect.io.sources import FRAME_SUFFIXES, get_path_sort_key
from mmdefect.line.database import LineDatabase
from mmdefect.line.sources import SourceFrame, SourceGap
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import describe_error, format_count

BATCH_SIZE = 16  # files taken at once, of twice as many that are put in order
TRAILERS = {'.png': b'IEND\xaeB`\x82', '.jpg': b'\xff\xd9', '.jpeg': b'\xff\xd9'}
TAIL_BYTES = 4096
# A complete file with such a name is about to be renamed.
TEMPORARY_NAME = re.compile(r'^te?mp(?![a-z])|[-_.](te?mp|part|partial)\.\w+$', re.IGNORECASE)
RESTART_ERROR = 'the numbering restarted or changed, or a frame came after later ones'

logger = logging.getLogger(__name__)


def get_debounce_seconds(path: Path) -> float:
    """Return how long a file must be unchanged. PNG and JPEG show whether they are complete."""
    trailer = TRAILERS.get(path.suffix.lower(), b'')
    try:
        with path.open('rb') as file:
            file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
            tail = file.read()
    except OSError:  # Windows refuses while the camera has it open
        tail = b''
    if not tail or trailer not in tail:
        return watcher.READ_TIMEOUT_SECONDS
    return 0 if trailer and tail.rstrip(b'\0').endswith(trailer) else watcher.DEBOUNCE_SECONDS


class DirectorySource:
    """A `FrameSource`. The files that are there on the line's first start are ignored."""

    def __init__(
        self, database: LineDatabase, camera: str, directory: Path, delete_frames: bool
    ) -> None:
        self.database, self.directory, self.delete_frames = database, directory, delete_frames
        self.key = f'source {camera} {str(directory)!a}'
        self.pending: dict[str, float] = {}
        self.error: str | None = None
        self.watcher, self.scanned_at = watcher.FileWatcher(), 0.0
        self.lost: dict[str, str] = {}  # a pending key -> why its file was not read
        self.taken: list[Path] = []  # since `confirm_items`
        self.signatures = self._list_files()
        rows = database.query('select path, signature from files where source = ?', self.key)
        self.known = {os.fsdecode(path): signature for path, signature in rows}
        if (recent := database.read_state(self.key)) is None:
            with database.transaction():
                for name, signature in self.signatures.items():
                    self._remember_file(name, signature, None)
                database.write_state(self.key, recent := [])
            if self.known:
                count = format_count(len(self.known), 'frame')
                logger.warning(f'Ignoring {count} in {directory} from before the first start.')
        self.recent: list[Path] = list(map(Path, recent))

    def _list_files(self) -> dict[str, str]:
        names = (
            name
            for name in walk_files(self.directory)
            if name[name.rfind('.') :].lower() in FRAME_SUFFIXES
        )
        return {name: signature for name in names if (signature := watcher.get_signature(name))}

    def _remember_file(self, name: str, signature: str, checksum: int | None) -> None:
        self.known[name] = signature
        row = self.key, os.fsencode(name), signature, checksum
        self.database.query('replace into files values (?, ?, ?, ?)', *row)

    def scan_frames(self) -> None:
        start_time = time.time()
        try:
            self.signatures, self.error = self._list_files(), None
        except InputError as error:  # a network share may return
            self.error = str(error)
            return
        paths = [Path(x) for x, value in self.signatures.items() if self.known.get(x) != value]
        paths = [path for path in paths if not TEMPORARY_NAME.search(path.name)]
        for path, reason in self.watcher.observe_files(paths, ()).items():
            key = f'{path}\0{start_time}'
            self.lost[key], self.pending[key] = reason, self.pending.get(str(path), start_time)
        arrivals = {key: self.pending[key] for key in self.lost}
        new_paths, now = [], time.time()
        for path in paths:
            if (name := str(path)) in self.pending:
                arrivals[name] = self.pending[name]
            else:
                new_paths.append(path)
        # A camera's clock may set the file time, so it counts only between two scans.
        times = {x: int(self.signatures[str(x)].partition(':')[2]) / 1e9 for x in new_paths}
        for path in sorted(new_paths, key=lambda x: (times[x], get_path_sort_key(x))):
            arrivals[str(path)] = min(max(times[path], self.scanned_at), now)
        self.pending = dict(sorted(arrivals.items(), key=lambda item: item[1]))
        self.scanned_at = start_time

    def take_items(
        self, keys: Sequence[str], is_coil_start: bool
    ) -> Iterator[SourceFrame | SourceGap]:
        if lost_keys := [key for key in keys if key in self.lost]:
            for key in lost_keys:
                del self.pending[key]
            yield from map(SourceGap, sorted({self.lost.pop(key) for key in lost_keys}))
        paths = [Path(key) for key in keys if key in self.pending][: 2 * BATCH_SIZE]
        if not paths or self._skip_touched_file(paths[0]):
            return
        if not (sequence := self._continue_sequence(paths)):
            self.recent = []
            self.database.write_state(self.key, [])
            if not is_coil_start:  # many cameras number each coil anew
                yield SourceGap(RESTART_ERROR)
            return
        for path in sequence.paths[:BATCH_SIZE]:
            missing_count = sequence.missing_counts.get(path, 0)
            if is_coil_start and not sequence.has_counter:  # a clock runs on between coils
                missing_count = 0
            # A camera with several writer threads may yet fill a gap.
            debounce = max(
                get_debounce_seconds(path), watcher.DEBOUNCE_SECONDS * (missing_count > 0)
            )
            if not (item := self._read_file(path, debounce)):
                break
            if missing_count:
                yield SourceGap(describe_missing_frames(missing_count), missing_count)
            yield item
            is_coil_start = False
        if self.taken:
            self.database.write_state(self.key, list(map(str, self.recent)))
            # Only now, as an unmounted share looks empty, and its files must not count as new.
            for name in self.known.keys() - self.signatures.keys():
                del self.known[name]
                statement = 'delete from files where source = ? and path = ?'
                self.database.query(statement, self.key, os.fsencode(name))

    def _skip_touched_file(self, path: Path) -> bool:
        """Accept a new signature for unchanged content: a copy tool sets the file time last."""
        name, signature = str(path), watcher.get_signature(path)
        statement = 'select checksum from files where source = ? and path = ?'
        checksum = self.database.query_value(statement, self.key, os.fsencode(name))
        with contextlib.suppress(OSError):
            if signature and checksum is not None and checksum == zlib.crc32(path.read_bytes()):
                self._remember_file(name, signature, checksum)
                del self.pending[name], self.watcher.changes[path]
                return True
        return False

    def _continue_sequence(self, paths: list[Path]) -> FrameSequence | None:
        """Order as many of the first `paths` as continue the recent files, if any do."""
        while paths:
            with contextlib.suppress(InputError):  # they are named as another source's frames
                order = order_frames(sorted({*self.recent, *paths}, key=get_path_sort_key))
                start = order.paths.index(self.recent[-1]) + 1 if self.recent else 0
                if set(later := order.paths[start:]) == set(paths):
                    return order._replace(paths=later)
            paths = paths[: len(paths) // 2]
        return None

    def _read_file(self, path: Path, debounce_seconds: float) -> SourceFrame | SourceGap | None:
        """Return None if `path` is not ready."""
        name, (signature, changed_at, _) = str(path), self.watcher.changes[path]
        if not signature or time.monotonic() - changed_at < debounce_seconds:
            return None
        item: SourceFrame | SourceGap
        try:
            data = path.read_bytes()
            item, checksum = SourceFrame(self.pending[name], data, path.suffix), zlib.crc32(data)
        except OSError as error:
            item, checksum = SourceGap(f'cannot be read ({describe_error(error)})', 1), None
        if watcher.get_signature(path) != signature:
            return None
        self._remember_file(name, signature, checksum)
        del self.pending[name], self.watcher.changes[path]
        self.recent = [*self.recent[1 - RECENT_FILE_COUNT :], path]
        self.taken += [path] * (checksum is not None)
        return item

    def confirm_items(self) -> None:
        for path in self.taken if self.delete_frames else ():
            try:
                if watcher.get_signature(path) == self.known.get(str(path)):
                    path.unlink()
            except OSError as error:
                logger.warning(f'Cannot delete {path}: {describe_error(error)}.')
        self.taken = []
