"""Check, lock and publish output directories, and write files atomically.

Work is staged inside the output directory, which is never renamed and so may be a mount point.
"""

import contextlib
import itertools
import json
import logging
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from mmdefect.utils.errors import InputError, RunError
from mmdefect.utils.messages import describe_error, format_list

logger = logging.getLogger(__name__)

ARCHIVE_SUFFIXES = frozenset({'.7z', '.gz', '.rar', '.tar', '.tgz', '.zip'})
RENAME_RETRY_DELAYS = (0.01, 0.05, 0.2, 0.5, 1, 2, 4)  # seconds
SYSTEM_FILES = frozenset(
    {'$RECYCLE.BIN', '.DS_Store', 'System Volume Information', 'Thumbs.db', 'desktop.ini',
     'lost+found'}
)  # fmt: skip
INTERNAL_NAMES = LOCK_FILE, STAGING, COMPLETE, REPLACED = tuple(
    f'.mmdefect-{name}' for name in ('lock', 'partial', 'complete', 'replaced')
)


def check_output_directory(
    directory: Path,
    kind: str = '',
    entries: Sequence[str] = (),
    *,
    overwrite: bool = False,
    source: Path | None = None,
    is_shared: bool = False,
) -> None:
    """Raise an `InputError` if writing to `directory` could destroy the user's files.

    Args:
        kind: What the command writes, such as 'dataset', for messages.
        entries: The names that it writes; the first identifies an earlier output. With no
            entries, the directory must be new or empty.
        overwrite: Whether an earlier output may be replaced.
        source: An input directory that must not overlap `directory`.
        is_shared: Whether other files may be present, because only `entries` are replaced.
    """
    if source and (
        directory.resolve().is_relative_to(source.resolve())
        or source.resolve().is_relative_to(directory.resolve())
    ):
        raise InputError(
            f'The output directory {directory} overlaps {source}, which is never written to. '
            'Choose another.'
        )
    if directory.is_file():
        raise InputError(f'{directory}: is a file, but must be a directory.')
    names = {path.name for path in directory.iterdir()} if directory.exists() else set()
    if COMPLETE in names:  # `staged_directory` first finishes publishing this
        names.update(path.name for path in (directory / COMPLETE).iterdir())
    if not (
        names := names & set(entries) if is_shared else names - {*SYSTEM_FILES, *INTERNAL_NAMES}
    ):
        return
    if not names.intersection(entries[:1]):
        mismatch = f' and is not a {kind}' if kind else ''
        raise InputError(
            f'{directory} contains {format_list(sorted(names))}{mismatch}. '
            'Choose a new or empty directory.'
        )
    if not overwrite:
        raise InputError(
            f'{directory} already contains a {kind}. Add `overwrite=True` to replace it.'
        )
    if foreign := sorted(names - set(entries)):
        raise InputError(
            f'{directory} contains {format_list(foreign)} besides the {kind}. Move that first.'
        )


@contextmanager
def _name_errors(path: Path, alias: Path | None = None) -> Iterator[None]:
    """Make an `OSError` name `path`, if it names no file or one at or under `alias`."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        elif alias and (actual := Path(str(error.filename))).is_relative_to(alias):
            error.filename = str(path / actual.relative_to(alias))
        raise


def rename_path(source: Path, target: Path) -> None:
    """Rename with retries: Windows refuses while a virus scanner has the file open."""
    for delay in RENAME_RETRY_DELAYS:
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(delay)
    source.replace(target)


def write_file(path: Path, data: bytes) -> None:
    """Write one of many small files, without syncing. A failure leaves no truncated file."""
    file = path.open('wb')
    try:
        with _name_errors(path), file:
            file.write(data)
    except BaseException:
        path.unlink()
        raise


@contextmanager
def atomic_write(path: Path, keep_partial: bool = False) -> Iterator[BinaryIO]:
    """Yield a file named `*.partial`, which replaces `path` once it is complete and on disk."""
    partial = path.with_name(f'{path.name}.partial')
    try:
        with _name_errors(path, partial), partial.open('wb') as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        with contextlib.suppress(OSError):
            if not (keep_partial and partial.stat().st_size):
                partial.unlink()
        raise
    try:
        rename_path(partial, path)
    except OSError as error:
        cause = f'{describe_error(error)}; its new content is in {partial.name}'
        raise OSError(error.errno, cause, str(path)) from error


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    # ASCII escapes survive tools, such as pycocotools, that read with the system's code page.
    with atomic_write(path) as file:
        file.write(json.dumps(value, indent=indent, allow_nan=False).encode('ascii') + b'\n')


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`. If it is new and stays empty, it is removed afterwards."""
    from filelock import FileLock, Timeout

    is_new, lock = not directory.exists(), FileLock(directory / LOCK_FILE, timeout=0)
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f'Another command is writing to {directory}. Wait for it.') from None
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(directory)) from error
    try:
        with _name_errors(directory):
            yield
    finally:
        with contextlib.suppress(OSError):  # Windows deletes it on release instead
            (directory / LOCK_FILE).unlink()
        lock.release()
        if is_new:
            with contextlib.suppress(OSError):
                directory.rmdir()


@contextmanager
def staged_directory(target: Path, entries: Sequence[str] = ()) -> Iterator[Path]:
    """Lock `target`, and yield a hidden directory whose entries are published when the block ends.

    They replace the entries of the same names. `entries` are removed in their order and added in
    reverse, so that the first is present only in a complete result.
    """
    staging = target / STAGING
    with lock_directory(target):
        if (target / COMPLETE).exists():
            _publish_entries(target, entries)
            logger.info('Published the finished result of an interrupted run in %s', target)
        shutil.rmtree(staging, ignore_errors=True)  # left by a killed run
        initial_names = {path.name for path in target.iterdir()}
        try:
            with _name_errors(target, staging):
                staging.mkdir()
                yield staging
        except BaseException:
            shutil.rmtree(staging, ignore_errors=True)
            raise
        try:
            # A file that appeared meanwhile is not this command's to replace.
            archive_previous_run(target, {x.name for x in staging.iterdir()} - initial_names)
            rename_path(staging, target / COMPLETE)
        except OSError as error:
            raise RunError(_format_publish_error(error, staging)) from error
        _publish_entries(target, entries)


@contextmanager
def create_output_directory(
    directory: Path, kind: str = '', entries: Sequence[str] = (), **options: Any
) -> Iterator[Path]:
    """`staged_directory`, after `check_output_directory` both before and under the lock."""
    check_output_directory(directory, kind, entries, **options)
    with staged_directory(directory, entries) as staging:
        check_output_directory(directory, kind, entries, **options)
        yield staging


def _publish_entries(target: Path, entries: Sequence[str]) -> None:
    """Move the contents of `COMPLETE` into `target`. This can be repeated after a failure."""
    complete, replaced = target / COMPLETE, target / REPLACED
    present = {path.name for path in complete.iterdir()}
    names = [name for name in entries if name in present] + sorted(present - set(entries))
    try:
        shutil.rmtree(replaced, ignore_errors=True)
        replaced.mkdir(exist_ok=True)
        for name in names:
            if (target / name).exists(follow_symlinks=False):
                rename_path(target / name, replaced / name)
        for name in reversed(names):
            rename_path(complete / name, target / name)
    except OSError as error:
        raise RunError(_format_publish_error(error, complete)) from error
    for directory in (complete, replaced):
        shutil.rmtree(directory, ignore_errors=True)


def _format_publish_error(error: OSError, directory: Path) -> str:
    return (
        f'Cannot rename {error.filename}: {describe_error(error)}. The finished result is kept: '
        f'move the contents of {directory} to {directory.parent}.'
    )


def archive_previous_run(directory: Path, names: Iterable[str]) -> None:
    """Move an earlier run's files to a new `earlier-run-N` subdirectory."""
    if earlier := [directory / name for name in names if (directory / name).exists()]:
        candidates = (directory / f'earlier-run-{index}' for index in itertools.count(1))
        archive = next(candidate for candidate in candidates if not candidate.exists())
        archive.mkdir()
        for path in earlier:
            rename_path(path, archive / path.name)
        logger.info('The earlier run was moved to %s', archive)
