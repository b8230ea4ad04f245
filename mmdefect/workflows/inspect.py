"""Inspect a coil, from its frames to its report."""

import logging
import math
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mmdefect.inspection.coil import CoilInspector, list_store_paths
from mmdefect.inspection.events import EVENT_FILE, withdraw_verdict_event
from mmdefect.inspection.low_confidence import write_low_confidence_frames
from mmdefect.inspection.result import REPORT_FILES, VERDICT_FILE, InspectionResult
from mmdefect.inspection.rules import DEFAULT_CAMERA
from mmdefect.inspection.settings import InspectionSettings, validate_coil_id
from mmdefect.inspection.store import to_detections
from mmdefect.inspection.watch_loop import watch_directories
from mmdefect.inspection.watcher import END_MARKER
from mmdefect.io.sources import compile_output_pattern, count_frames, is_video, list_inputs
from mmdefect.utils.errors import InputError, RunError
from mmdefect.utils.files import lock_directory, rename_path
from mmdefect.utils.messages import format_count, format_list

LOW_CONFIDENCE_DIRECTORY = 'doubtful'
STALE_VERDICT_FILE = f'{VERDICT_FILE}.stale'

type Inputs = str | Path | Sequence[str | Path]

logger = logging.getLogger(__name__)


def inspect(
    inputs: Inputs | Mapping[str, Inputs],
    output_directory: str | Path,
    *,
    model: str | Path,
    coil: str | None = None,
    watch: float | None = None,
    rules: str | Path | None = None,
    mm_per_pixel: float | None = None,
    mm_per_row: float | None = None,
    min_length: float | None = None,
    min_width: float | None = None,
    camera_checks: bool = True,
    doubtful: bool = False,
    **detector_options: Any,
) -> InspectionResult:
    """Inspect consecutive frames as one strip, and write the report. A repeated call resumes.

    Args:
        inputs: Images, directories, globs or a video; or a dictionary of these by camera name.
        output_directory: For the report and the inspection record; one per coil.
        model: A bundle, a checkpoint, or `steel_neu`.
        coil: The coil's name; by default, that of the input's directory or video.
        watch: Follow each directory until it holds a file named `END`, or no frame has arrived for
            this many seconds. After such a timeout, the coil passes only with `min_length`.
        rules: A TOML file. By default, any defect gives the verdict review.
        mm_per_pixel: The scale across the strip, and by default along it.
        mm_per_row: The scale along the strip.
        min_length: A shorter coil is incomplete. In metres, or in rows without `mm_per_pixel`.
        min_width: Rows in which a camera sees less strip are uninspected. In mm, or in pixels.
        camera_checks: Check that a working camera took each frame, and follow the strip's edges.
        doubtful: Write the frames with low-confidence detections to `doubtful/`.
        detector_options: As for `Detector`.

    Example:
        >>> import cv2, numpy as np, mmdefect
        >>> strip = np.random.default_rng(0).normal(70, 2, (1000, 600)).astype(np.uint8)
        >>> strip[300:700, 68:73] = 190
        >>> for index, frame in enumerate(np.split(strip, 4)):
        ...     _ = cv2.imwrite(f'frame{index}.png', frame)
        >>> result = mmdefect.inspect('frame?.png', 'report', model='steel_neu', mm_per_pixel=0.5)
        >>> result.verdict, result.defects.names, result.summary['length']
        ('review', ['scratches'], 0.5)
    """
    directory, is_watched = Path(output_directory), watch is not None
    with _open_output_directory(directory, watch):
        if not all(x is None or 0 < x < math.inf for x in (min_length, min_width)):
            raise InputError('`min_length` and `min_width` must be over 0.')
        if coil is not None:
            validate_coil_id(coil)
        sources = _resolve_sources(inputs, is_watched)
        settings = InspectionSettings.create(
            model, list(sources), rules, mm_per_pixel, mm_per_row, camera_checks, **detector_options
        )
        paths = _list_frame_files(sources, directory, is_watched)
        roots = {camera: texts[0] for camera, texts in sources.items()}
        with closing(CoilInspector(directory, settings, roots, paths, coil)) as inspector:
            inspector.open_events(inspector.stored_name or _get_default_name(list(roots.values())))
            min_rows = settings.to_rows(min_length or 0)
            end_errors = _run_inspection(inspector, paths, watch, min_rows)
            result = inspector.finish_coil(
                min_rows, settings.to_columns(min_width or 0), end_errors
            )
            if doubtful:
                _write_low_confidence_frames(inspector)
            (directory / STALE_VERDICT_FILE).unlink(missing_ok=True)
            inspector.write_outputs(result)
    logger.info(result)
    return result


def _resolve_sources(
    inputs: Inputs | Mapping[str, Inputs], is_watched: bool
) -> dict[str, list[str]]:
    """Return each camera's inputs as absolute paths."""
    sources = {}
    for camera, value in (
        inputs if isinstance(inputs, Mapping) else {DEFAULT_CAMERA: inputs}
    ).items():
        texts = [value] if isinstance(value, str | Path) else value
        # A shell expands no tilde after `NAME=`.
        sources[camera] = [os.path.abspath(os.path.expanduser(x)) for x in texts]  # noqa: PTH100, PTH111
    if not (sources and all(sources.values())):
        raise InputError('`inputs` is empty.')
    if is_watched and not all(len(x) == 1 and Path(x[0]).is_dir() for x in sources.values()):
        raise InputError('`watch` takes one directory per camera, which must exist.')
    return sources


def _get_default_name(sources: list[str]) -> str:
    with suppress(ValueError):  # on different drives
        sources = [os.path.commonpath(sources)]
    path = Path(sources[0])
    if is_video(path):
        return path.stem
    return path.name if path.is_dir() or not path.suffix else path.parent.name


@contextmanager
def _open_output_directory(directory: Path, watch: float | None) -> Iterator[None]:
    """Lock `directory`, and withdraw its verdict, so that no failure can leave an old pass."""
    if directory.is_file():
        raise InputError(f'{directory}: is a file, but must be a directory.')
    try:
        with lock_directory(directory):
            with suppress(FileNotFoundError):
                verdict = directory / VERDICT_FILE
                if list_store_paths(directory) or b'mmdefect_format' in verdict.read_bytes():
                    rename_path(verdict, directory / STALE_VERDICT_FILE)
            withdraw_verdict_event(directory)
            yield
    except KeyboardInterrupt as interrupt:
        hint = ', or without `watch` to report' if watch else ''
        message = f'Interrupted, with no verdict. Repeat the command to resume{hint}.'
        raise KeyboardInterrupt(message) from interrupt
    except sqlite3.Error as error:
        paths = format_list(list_store_paths(directory))
        raise RunError(f'Cannot write {paths}: {error}. Its contents are kept.') from error


def _list_frame_files(
    sources: dict[str, list[str]], directory: Path, is_watched: bool
) -> dict[str, list[Path]]:
    is_output = compile_output_pattern(directory, [LOW_CONFIDENCE_DIRECTORY])
    is_resumed = bool(list_store_paths(directory))
    paths = {camera: list_inputs(texts, is_output) for camera, texts in sources.items()}
    if len(paths) > 1:
        _require_distinct_files(paths)
    for camera, listed in paths.items():
        if is_resumed or is_watched or len(paths) > 1:  # a directory may be empty
            listed = paths[camera] = [path for path in listed if not path.is_dir()]
        if not is_resumed and (missing := [path for path in listed if not path.is_file()]):
            raise InputError(f'{missing[0]} is no image or video, and holds none.')
    if not is_resumed and any((directory / name).exists() for name in (*REPORT_FILES, EVENT_FILE)):
        raise InputError(f'{directory} holds another report. Choose another `output_directory`.')
    return paths


def _require_distinct_files(paths: dict[str, list[Path]]) -> None:
    """One camera's frames are no evidence for another."""
    cameras: dict[Path, str] = {}
    for camera, listed in paths.items():
        for path in listed:
            if (other := cameras.setdefault(path.resolve(), camera)) != camera:
                raise InputError(f'{path} is an input of two cameras, {other} and {camera}.')


def _run_inspection(
    inspector: CoilInspector, paths: dict[str, list[Path]], watch: float | None, min_rows: int
) -> dict[str, str]:
    """Inspect the remaining frames. Return, by camera, why its frames may not be the whole coil."""
    cameras, directory = inspector.cameras, inspector.directory
    for name in REPORT_FILES:  # an earlier report does not cover new frames
        (directory / name).unlink(missing_ok=True)
    total = None if watch is not None else sum(map(count_frames, paths.values())) or None
    initial_counts = {name: sum(x.frame_counts.values()) for name, x in cameras.items()}
    done, timed_out = sum(initial_counts.values()), []
    with tqdm(None, 'Inspecting', total, False, unit='frame', initial=done, disable=None) as bar:
        if watch is None:
            for name, camera in cameras.items():
                camera.inspect_files(paths[name], bar)
        else:
            is_output = compile_output_pattern(directory, [LOW_CONFIDENCE_DIRECTORY])
            timed_out = watch_directories(inspector, is_output, watch, bar)
    if not any(camera.strip for camera in cameras.values()):
        first = next((x for camera in cameras.values() for x in camera.store.read_frames()), None)
        cause = f': {first.source}: {first.error}' if first else '.'
        raise InputError(f'No frame could be inspected{cause}')
    errors = {}
    for name, camera in cameras.items():
        is_unchanged = 0 < initial_counts[name] == sum(camera.frame_counts.values())
        if name in timed_out and not min_rows:
            errors[name] = (
                f'no frame for {watch:g} s and no {END_MARKER} file; the camera may have stopped'
            )
        elif is_unchanged and not any(path.exists() for path in paths[name]):
            errors[name] = 'holds no frames now; this report is of an earlier run'
    return errors


def _write_low_confidence_frames(inspector: CoilInspector) -> None:
    detector, root = inspector.settings.detector, inspector.directory / LOW_CONFIDENCE_DIRECTORY
    frame_count = 0
    for name, camera in inspector.cameras.items():
        recorded = to_detections(camera.store.read_defects(), detector.classes)
        frame_count += write_low_confidence_frames(
            root if name == DEFAULT_CAMERA else root / name,
            camera.store.read_frames(),
            replace(recorded, size=(camera.store.read_width(), camera.row_count)),
            detector.thresholds,
        )
    logger.info(f'{format_count(frame_count, "low-confidence frame")} in {root}')
