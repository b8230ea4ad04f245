"""List directories and expand globs, with one walker that tolerates symlink loops."""

import fnmatch
import glob
import os
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mmdefect.utils.errors import InputError
from mmdefect.utils.files import ARCHIVE_SUFFIXES

SYSTEM_DIRECTORIES = frozenset({'__macosx', '@eadir', '$recycle.bin', 'system volume information'})

# Takes a subdirectory's name and the names of the files beside it.
type DirectoryFilter = Callable[[str, set[str]], bool]


def normalize_name(text: str) -> str:
    """Return a key that is equal across letter case and macOS's decomposed accents."""
    return unicodedata.normalize('NFC', text).casefold()


def get_natural_sort_key(text: str) -> list:
    """Return a key that sorts frame9 before frame10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r'(\d+)', text))]


def walk_files(*roots: str | Path, is_excluded: DirectoryFilter | None = None) -> Iterator[str]:
    """Yield the non-hidden files under `roots` as strings, since a `Path` costs five times more.

    Each directory is listed once. Symlinks are followed last, so its real path takes precedence.
    """
    visited, pending = set(), deque(map(str, reversed(roots)))
    while pending:
        directory = pending.pop()
        if (real_path := os.path.realpath(directory)) in visited:
            continue
        visited.add(real_path)
        try:
            entries = [entry for entry in os.scandir(directory) if _is_visible(entry.name)]
        except OSError as error:
            raise InputError(
                f'{directory}: cannot list this directory ({error.strerror}).'
            ) from error
        subdirectories = {entry.name: entry for entry in entries if _is_directory(entry)}
        yield from (entry.path for entry in entries if entry.name not in subdirectories)
        file_names = {entry.name for entry in entries} - subdirectories.keys()
        for name, entry in sorted(subdirectories.items()):
            if not (is_excluded and is_excluded(name, file_names)):
                (pending.appendleft if entry.is_symlink() else pending.append)(entry.path)


def expand_glob(pattern: str, is_excluded: DirectoryFilter | None = None) -> Iterator[str]:
    """Yield the files that `pattern` matches, and those under the directories that it matches."""
    parts = Path(pattern).parts
    # glob.glob follows symlink loops under `**`, so it expands only the components before that.
    depth = parts.index('**') if '**' in parts else len(parts)
    prefix = Path(*parts[:depth])
    matches = sorted(glob.glob(str(prefix)))  # noqa: PTH207 (Path.glob rejects absolute patterns)
    paths = walk_files(*filter(os.path.isdir, matches), is_excluded=is_excluded)
    if depth == len(parts):
        yield from (match for match in matches if not Path(match).is_dir())
        yield from paths
        return
    forms = Path(*parts), Path(*parts, '**')
    regex = '|'.join(glob.translate(str(form), recursive=True) for form in forms)
    matcher = re.compile(regex, re.IGNORECASE if os.name == 'nt' else 0)
    yield from filter(matcher.match, (path.removeprefix(f'.{os.sep}') for path in paths))


def list_files(root: Path, ignore: Sequence[str] = ()) -> list[Path]:
    """Return the sorted files under `root`, except those that match an `ignore` pattern."""
    if not root.is_dir():
        hint = ' Unpack it first.' if root.suffix.lower() in ARCHIVE_SUFFIXES else ''
        raise InputError(f'{root} is not a directory.{hint}')
    files = list(map(Path, walk_files(root)))
    ignored: set[Path] = set()
    for pattern in ignore:
        matches = {path for path in files if _matches_pattern(path, root, pattern)}
        if not matches:
            raise InputError(f'`ignore` {pattern} matches no file in {root}.')
        ignored |= matches
    return sorted(set(files) - ignored, key=lambda path: path.parts)


def _is_visible(name: str) -> bool:
    return not name.startswith(('.', '~$')) and name.lower() not in SYSTEM_DIRECTORIES


def _is_directory(entry: os.DirEntry) -> bool:
    """`DirEntry.is_dir` raises on a symlink to itself."""
    return Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()


def _matches_pattern(path: Path, root: Path, pattern: str) -> bool:
    """Match the full path, the path relative to `root`, its parents or any of its components."""
    pattern = normalize_name(pattern.replace('\\', '/').rstrip('/'))
    relative = path.relative_to(root)
    forms = [path, relative, *relative.parents[:-1], *map(Path, relative.parts)]
    texts = (normalize_name(form.as_posix()) for form in forms)
    return any(text == pattern or fnmatch.fnmatchcase(text, pattern) for text in texts)
