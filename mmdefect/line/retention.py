"""Keep the coils within a disk budget: delete the oldest images first, and verdicts last."""

import contextlib
import logging
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from mmdefect.inspection.coil import list_store_paths
from mmdefect.inspection.result import PAGE_FILE
from mmdefect.line.journal import FRAME_DIRECTORY, Coil, Journal

MIN_FREE_BYTES = 2**29  # below this, frames are deleted even within the budget
BATCH_SIZE = 100

logger = logging.getLogger(__name__)


def _list_report_files(directory: Path) -> list[Path]:
    """These hold the defects' thumbnails."""
    return [directory / PAGE_FILE, *list_store_paths(directory)]


def _sum_sizes(paths: Iterable[Path]) -> int:
    total = 0
    for path in paths:
        with contextlib.suppress(OSError):
            total += path.stat().st_size if path.is_file() else 0
    return total


def measure_coil(directory: Path) -> dict[str, int]:
    """Return the size columns of a finished coil."""
    report_bytes = _sum_sizes(_list_report_files(directory))
    return dict(
        frame_bytes=_sum_sizes((directory / FRAME_DIRECTORY).rglob('*')),
        report_bytes=report_bytes,
        verdict_bytes=_sum_sizes(directory.glob('*')) - report_bytes,
    )


def _delete_files(paths: Iterable[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):  # Windows refuses while it is open; it is tried again
            path.unlink()


def enforce_budget(
    journal: Journal, max_bytes: float, inspected: Mapping[str, tuple[int, int]]
) -> None:
    """Delete what exceeds `max_bytes`, but no uninspected frame and not the latest coil's report.

    Args:
        inspected: For each camera, the number of the coil under inspection and its entry count.
    """
    database = journal.database
    statement = 'select total(frame_bytes), total(report_bytes + verdict_bytes) from coils'
    frame_bytes, result_bytes = database.query(statement)[0]
    frame_bytes += database.query_value('select total(size) from entries')
    shortage = MIN_FREE_BYTES - shutil.disk_usage(journal.directory).free
    excess = max(frame_bytes + result_bytes - max_bytes, shortage)
    for coil in journal.read_coils(
        'frame_bytes order by number limit ?', BATCH_SIZE * (excess > 0)
    ):
        if excess > 0:
            shutil.rmtree(journal.get_coil_directory(coil) / FRAME_DIRECTORY, ignore_errors=True)
            excess -= _update_sizes(journal, coil)
    if excess > 0:
        _delete_inspected_frames(journal, excess, inspected)

    excess = result_bytes - max_bytes
    older = 'number < (select max(number) from coils where summary not null) order by number'
    for coil in journal.read_coils(f'report_bytes and {older}') if excess > 0 else ():
        if excess > 0:
            _delete_files(_list_report_files(journal.get_coil_directory(coil)))
            excess -= _update_sizes(journal, coil)
    for coil in journal.read_coils(f'{older} limit ?', BATCH_SIZE) if excess > 0 else ():
        if excess > 0:
            shutil.rmtree(directory := journal.get_coil_directory(coil), ignore_errors=True)
            excess -= _update_sizes(journal, coil)
            if not directory.exists():
                database.query('delete from coils where number = ?', coil.number)
                logger.info(f'Deleted the verdict of coil {coil.display_name}: `max_gigabytes`.')


def _update_sizes(journal: Journal, coil: Coil) -> int:
    """Return the number of bytes freed."""
    sizes = measure_coil(journal.get_coil_directory(coil))
    journal.update_coil(coil, **sizes)
    return coil.frame_bytes + coil.report_bytes + coil.verdict_bytes - sum(sizes.values())


def _delete_inspected_frames(
    journal: Journal, excess: float, inspected: Mapping[str, tuple[int, int]]
) -> None:
    """One coil alone may exceed the budget."""
    frames = [
        (entry, coil, camera)
        for camera, (number, entry_count) in inspected.items()
        if (coil := journal.read_coil(number))
        for entry in journal.read_entries(coil, camera, 'size and entry_index < ?', entry_count)
    ]
    with journal.database.transaction():
        for entry, coil, camera in sorted(frames, key=lambda frame: frame[0].arrival):
            if excess <= 0:
                break
            _delete_files([journal.get_frame_directory(coil, camera) / entry.text])
            statement = 'update entries set size = 0 where (coil, camera, entry_index) = (?, ?, ?)'
            journal.database.query(statement, coil.number, camera, entry.entry_index)
            excess -= entry.size
