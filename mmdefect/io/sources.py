"""Enumerate the frames in files, directories, globs and videos."""

import itertools
import logging
import os
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmdefect.io.directories import expand_glob, get_natural_sort_key, normalize_name, walk_files
from mmdefect.io.images import (
    IMAGE_SUFFIXES,
    TIFF_SUFFIXES,
    count_tiff_frames,
    read_image,
    read_tiff_frames,
    to_8_bit,
)
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import format_list

logger = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset(
    {'.264', '.265', '.3gp', '.asf', '.avi', '.cine', '.dv', '.flv', '.h264', '.h265', '.hevc',
     '.m2t', '.m2ts', '.m2v', '.m4v', '.mjpeg', '.mjpg', '.mkv', '.mov', '.mp4', '.mpeg', '.mpg',
     '.mts', '.mxf', '.nut', '.ogv', '.ser', '.ts', '.vob', '.webm', '.wmv', '.y4m'}
)  # fmt: skip
# Formats that cannot be read. They are reported as errors, since skipping them would hide defects.
UNSUPPORTED_SUFFIXES = frozenset(
    {'.avif', '.dav', '.dcm', '.dng', '.exr', '.gif', '.heic', '.heif', '.jp2', '.jxl', '.raw',
     '.seq', '.tga'}
)  # fmt: skip
# Files that hold no frames. Skipping any other file logs a warning.
SIDECAR_SUFFIXES = frozenset(
    {'', '.cfg', '.csv', '.db', '.html', '.ini', '.json', '.jsonl', '.log', '.md', '.names', '.pdf',
     '.partial', '.sqlite', '.toml', '.txt', '.xlsx', '.xml', '.yaml', '.yml'}
)  # fmt: skip
FRAME_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | UNSUPPORTED_SUFFIXES
# A file that marks a command's output directory -> the subdirectories that the command writes.
RUN_OUTPUT_DIRECTORIES = {
    'detections.jsonl': r'drawn|labelimg|earlier-run-\d+',
    'detections.jsonl.partial': r'drawn|labelimg|earlier-run-\d+',
    'inspection.sqlite': 'doubtful',
    'events.jsonl': 'doubtful',
}


class Frame(NamedTuple):
    path: Path
    number: int | None  # within a video or a multi-page TIFF, from 0; lost frames count
    content: Path | np.ndarray | InputError  # an image file is read later, on a worker thread

    @property
    def name(self) -> str:
        return str(self.path) if self.number is None else f'{self.path}, frame {self.number}'

    def image(self) -> Path | np.ndarray:
        if isinstance(self.content, InputError):
            raise self.content
        return self.content

    def read_pixels(self, white_level: int | None, bayer: str | None) -> np.ndarray:
        """Return 8-bit grey or BGR pixels, or raise an `InputError`."""
        if isinstance(image := self.image(), Path):
            return read_image(image, white_level, bayer)
        return to_8_bit(image, white_level, self.name, bayer)


def get_path_sort_key(path: Path) -> list:
    return get_natural_sort_key(normalize_name(path.as_posix()))


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _is_run_output(directory_name: str, sibling_files: set[str]) -> bool:
    """Return whether `predict` or `inspect` wrote this directory, in any earlier run."""
    return any(
        marker in sibling_files and re.fullmatch(pattern, directory_name)
        for marker, pattern in RUN_OUTPUT_DIRECTORIES.items()
    )


def list_frame_files(
    source: str | Path, is_output: re.Pattern | None = None, known: Container[str] | None = None
) -> list[Path]:
    """List the frame files under a directory, or those that a glob matches, in natural order.

    For polling a large directory, paths in `known` are skipped cheaply and nothing is logged.
    """
    if Path(source).is_dir():
        names = walk_files(Path(source), is_excluded=_is_run_output)
    else:  # Windows shells do not expand globs
        names = expand_glob(str(source), _is_run_output)
    paths = {Path(name) for name in names if name not in (known or ())}
    if is_output:
        paths = {x for x in paths if not is_output.match(os.path.abspath(x))}  # noqa: PTH100
    frame_paths = {path for path in paths if path.suffix.lower() in FRAME_SUFFIXES}
    skipped = sorted(x for x in paths - frame_paths if x.suffix.lower() not in SIDECAR_SUFFIXES)
    if skipped and known is None:
        logger.warning(f'Skipped, as no known image or video format: {format_list(skipped)}.')
    return sorted(frame_paths, key=get_path_sort_key)


def compile_output_pattern(directory: Path, names: Iterable[str]) -> re.Pattern:
    """Match the subdirectories that runs write, which must be excluded from the inputs."""
    root, separator = re.escape(os.path.abspath(directory)), re.escape(os.sep)  # noqa: PTH100
    return re.compile(rf'{root}{separator}({"|".join(names)}|earlier-run-\d+){separator}')


def list_inputs(inputs: Sequence[str | Path], is_output: re.Pattern | None = None) -> list[Path]:
    """List each file once. An input with no files stays in the list, to be reported in order."""
    paths = (
        path
        for source in inputs
        for path in ([] if Path(source).is_file() else list_frame_files(source, is_output))
        or [Path(source)]
    )
    return list(dict.fromkeys(paths))


def read_frames(path: Path, skip: int = 0) -> Iterator[Frame]:
    """Yield the frames of a file from index `skip`. A lost or damaged frame holds its error."""
    if is_video(path) and path.is_file():
        from mmdefect.io.video import read_video_frames

        contents = read_video_frames(path, skip)
    elif path.suffix.lower() in TIFF_SUFFIXES and count_tiff_frames(path) > 1:
        contents = read_tiff_frames(path, skip)
    else:
        error = InputError(f'{path}: holds no image or video.') if path.is_dir() else None
        yield from [Frame(path, None, error or path)][skip:]
        return
    for index, content in itertools.islice(enumerate(contents), skip, None):
        if isinstance(content, np.ndarray):
            yield Frame(path, index, content)
        else:
            yield Frame(path, index, InputError(f'{path}: frame {index}: {content}.'))


def count_frames(paths: Sequence[Path]) -> int:
    """Estimate the frame count, for progress bars. A TIFF counts as one frame."""
    if not (videos := [path for path in paths if is_video(path) and path.is_file()]):
        return len(paths)
    from mmdefect.io.video import estimate_frame_count

    return len(paths) - len(videos) + sum(map(estimate_frame_count, videos))
