"""Concatenate one camera's frames, inspect them as one strip, and record the results."""

import itertools
import logging
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mmdefect.inference.detector import Detector
from mmdefect.inference.image_quality import Fault
from mmdefect.inspection.camera import CHUNK_ROWS, CameraMonitor, CheckedRows
from mmdefect.inspection.sequence import FrameSequence, order_frames
from mmdefect.inspection.store import DefectRecord, FrameRecord, InspectionStore
from mmdefect.inspection.strip import StripInspector
from mmdefect.inspection.watcher import FileWatcher, get_signature
from mmdefect.io.sources import Frame, get_path_sort_key, read_frames
from mmdefect.ops.merging import MERGE_SCORE
from mmdefect.structures.detections import Detections
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import format_list
from mmdefect.utils.parallel import stream_in_threads

LOW_CONFIDENCE_RATIO = 0.5  # detections down to this fraction of their threshold are recorded
MAX_PREFETCHED_FRAME_PIXELS = 2**25
RECENT_FILE_COUNT = 64  # inspected files that help to find the counter while watching
LATE_ERROR = 'came after later frames'
AUDIT_ERROR = 'the tile screen failed an audit before this row; inspect again with --no-screen'

logger = logging.getLogger(__name__)


def describe_missing_frames(count: int) -> str:
    return f'{count:,} missing from the numbering'


class CameraInspector:
    """Starts or resumes an inspection from the state in `store`. `paths` are the input's files."""

    def __init__(
        self,
        detector: Detector,
        store: InspectionStore,
        paths: Sequence[Path],
        camera_checks: bool = True,
    ) -> None:
        thresholds = detector.thresholds
        lowered = np.maximum(thresholds * LOW_CONFIDENCE_RATIO, thresholds.clip(max=MERGE_SCORE))
        self.detector, self.store = detector.with_low_confidence(lowered), store
        self.strip: StripInspector | None = None
        self.on_save: Callable[[], object] = lambda: None  # called after each commit
        self.frame_counts = {
            x.source: (x.video_index or 0) + 1
            for x in store.read_frames()
            if not x.source.startswith('before ')
        }
        if self.frame_counts and self._needs_restart(paths):
            logger.info('Frames that were missing or unreadable are present. Starting again.')
            store.clear()
            self.frame_counts = {}
        self.sequence, record = store.sequence, detector.manifest.image_statistics
        fill = detector.manifest.known_class_count > 0  # an anomaly model learned the background
        self.monitor = CameraMonitor(record, store.camera, fill) if camera_checks else None
        if store.strip:
            strip = self.strip = self._create_strip(width=store.strip[1].shape[1])
            default_tile = strip.tiler.config.tile
            strip.load_state(*store.strip)
            if (tile := strip.tiler.config.tile) != default_tile:
                logger.warning(
                    f'This inspection resumes with its original tiles of {tile} px. For tiles of '
                    f'{default_tile} px, the training scale, choose another `output_directory`.'
                )

    def _needs_restart(self, paths: Sequence[Path]) -> bool:
        """Return whether `paths` fill a recorded gap. Raise if they are from another coil."""
        changed = self.find_changed_frames()
        if inspected := [x.source for x in changed if not x.error]:
            raise InputError(
                f'{format_list(inspected)} changed after it was inspected. '
                'To inspect these frames again, choose another `output_directory`.'
            )
        sequence, counts = self.store.sequence, self.frame_counts
        order = self._order_with_recent(paths)
        names, new = list(map(str, order.paths)), [x for x in order.paths if str(x) not in counts]
        kept_count = len(paths) - len(new)
        is_contiguous = order.has_counter and not order.missing_counts
        if new and not kept_count and (sequence.is_reported or not is_contiguous):
            raise InputError(
                f'{new[0]} is from another coil: none of the frames that were inspected into this '
                '`output_directory` is left. Choose another.'
            )
        last_index = names.index(sequence.last_source) if sequence.last_source in counts else 0
        has_late = any(name not in counts for name in names[:last_index])
        has_late |= any(x.error == LATE_ERROR for x in self.store.read_frames())
        return kept_count == len(counts) and bool(changed or has_late)

    def _order_with_recent(self, paths: Sequence[Path]) -> FrameSequence:
        """Order `paths` together with the latest recorded files, which may have been deleted."""
        recent = itertools.islice(reversed(self.frame_counts), RECENT_FILE_COUNT)
        last = filter(None, [self.store.sequence.last_source])
        absent = set(map(Path, [*recent, *last])).difference(paths)
        return order_frames(sorted([*paths, *absent], key=get_path_sort_key) if absent else paths)

    def find_changed_frames(self) -> list[FrameRecord]:
        files = itertools.groupby(self.store.read_frames(), lambda record: record.source)
        records = (next(group) for _, group in files)
        return [
            x
            for x in records
            if x.signature and get_signature(Path(x.source)) not in (None, x.signature)
        ]

    def _create_strip(self, width: int) -> StripInspector:
        return StripInspector(self.detector, width, thumbnails=True)

    def save_progress(self) -> None:
        self.store.save_progress(self.strip)
        self.on_save()

    def inspect_files(
        self, paths: Sequence[Path], progress: tqdm, watcher: FileWatcher | None = None
    ) -> None:
        """Inspect the frames of `paths` that are not yet recorded."""
        paths, missing_counts, self.sequence.has_counter = self._order_with_recent(paths)
        names, last, counts = list(map(str, paths)), self.sequence.last_source, self.frame_counts
        start = names.index(last) if last in names else 0
        for path in paths[:start]:
            if str(path) not in counts:
                self._record_frame(Frame(path, None, path), None, 0, LATE_ERROR)
        pending = [
            path
            for path in paths[start:]
            if str(path) not in counts or (str(path) == last and path.is_file())
        ]
        if watcher:
            pending = list(itertools.takewhile(watcher.is_stable, pending))
        frames = (x for path in pending for x in read_frames(path, counts.get(str(path), 0)))
        timestamp = time.perf_counter()
        with closing(self._read_frames(frames)) as decoded:
            for frame, signature in decoded:
                is_first = frame.number in (None, 0)
                is_unreadable = is_first and isinstance(frame.content, InputError)
                if watcher and is_unreadable and watcher.should_retry(frame.path):
                    break
                if is_first and frame.path in missing_counts:
                    count = missing_counts[frame.path]
                    self.add_gap(f'before {frame.path}', count, describe_missing_frames(count))
                self._add_frame(frame, signature)
                del frame  # before the next is decoded
                progress.update()
                self.sequence.busy_seconds += time.perf_counter() - timestamp
                timestamp = time.perf_counter()
                if self.store.is_save_due:
                    self.save_progress()
        self.save_progress()

    def add_files(self, paths: Iterable[Path]) -> None:
        """Inspect `paths`, which the caller has put in order, without saving the progress."""
        start_time = time.perf_counter()
        with closing(self._read_frames(x for path in paths for x in read_frames(path))) as decoded:
            for frame, signature in decoded:
                self._add_frame(frame, signature)
        self.sequence.busy_seconds += time.perf_counter() - start_time

    def _read_frames(self, frames: Iterator[Frame]) -> Generator[tuple[Frame, str | None]]:
        """Decode ahead on threads, once a frame has shown that several fit in memory."""
        for frame in frames:
            yield self._read_frame(frame)
            size = self.strip.width * self.sequence.frame_height if self.strip else 0
            if 0 < size <= MAX_PREFETCHED_FRAME_PIXELS:
                yield from stream_in_threads(self._read_frame, frames)

    def _read_frame(self, frame: Frame) -> tuple[Frame, str | None]:
        signature, detector = get_signature(frame.path), self.detector
        try:
            frame = frame._replace(content=frame.read_pixels(detector.white_level, detector.bayer))
        except InputError as error:
            frame = frame._replace(content=error)
        return frame, signature

    def add_gap(self, source: str, frame_count: int, error: str) -> None:
        """Record `frame_count` uninspected frames, or with 0 a gap of unknown length."""
        extent = self.row_count, frame_count * self.sequence.frame_height
        self.store.add_frame(FrameRecord(source, None, None, *extent, error))
        self._drop_frames(frame_count)

    def _add_frame(self, frame: Frame, signature: str | None) -> None:
        source, pixels, sequence = str(frame.path), frame.content, self.sequence
        sequence.last_source, sequence.is_reported = source, False
        if not isinstance(pixels, np.ndarray):
            error = str(pixels).removeprefix(f'{source}: ')
            self._record_frame(frame, signature, sequence.frame_height, error)
            self._drop_frames(1)
            return
        sequence.frame_height, width = pixels.shape[:2]
        if self.strip is None or self.strip.width != width:
            # Every width is inspected, as only the whole coil shows which one is the strip's.
            if self.strip is None:
                self.store.scale_frames(len(pixels))
                top, sequence.leading_drop_count = sequence.leading_drop_count * len(pixels), 0
            else:
                top = self.row_count
                self._drop_frames(0)
            self.strip = self._create_strip(width)
            self.strip.skip(top)
        self.store.add_defects(self.strip.start_frame(pixels))
        self._record_frame(frame, signature, len(pixels), None)
        for rows, margins, fault, has_content in self._check_frame(pixels):
            top = self.row_count
            self.store.add_edges(top, margins, width)
            if fault:
                record = FrameRecord(source, frame.number, None, top, len(rows), fault.description)
                self.store.add_frame(record, 'faults')
            defects = self.strip.feed(rows) if has_content else self.strip.skip(len(rows))
            self.store.add_defects(defects)
        self._record_failed_audits()

    def _record_failed_audits(self) -> None:
        """The screen may have skipped similar defects before, so the coil must not pass."""
        if self.strip and self.strip.failed_audit_count:
            self.strip.failed_audit_count, source = 0, self.sequence.last_source or ''
            record = FrameRecord(source, None, None, self.row_count, 0, AUDIT_ERROR)
            self.store.add_frame(record, 'faults')

    def _check_frame(self, pixels: np.ndarray) -> Iterator[CheckedRows]:
        if self.monitor:
            return self.monitor.check_frame(pixels)
        chunks = np.split(pixels, range(CHUNK_ROWS, len(pixels), CHUNK_ROWS))
        return (CheckedRows(x, np.zeros((2, len(x)), int), Fault.NONE, True) for x in chunks)

    @property
    def row_count(self) -> int:
        return self.strip.row_count if self.strip else self.sequence.leading_drop_count

    def _drop_frames(self, count: int) -> None:
        """A dropped frame is assumed to have the height of the adjacent frame."""
        if self.monitor:
            self.monitor.reset_edges()
        if self.strip:
            self.store.add_defects(self.strip.skip(count * self.sequence.frame_height))
        else:
            self.sequence.leading_drop_count += count

    def _record_frame(
        self, frame: Frame, signature: str | None, height: int, error: str | None
    ) -> None:
        source, top = str(frame.path), self.row_count
        self.store.add_frame(FrameRecord(source, frame.number, signature, top, height, error))
        self.frame_counts[source] = (frame.number or 0) + 1

    def find_open_defects(self) -> list[DefectRecord]:
        """Return the defects that later rows may still extend, at their current extent."""
        strip = self.strip
        return self._to_records(strip.get_open_defects()) if strip else []

    def preview_last_defects(self) -> list[DefectRecord]:
        """Return the defects that `finish_strip` would add now, without changing any state."""
        if not self.strip:
            return []
        strip = StripInspector(self.detector, self.strip.width)
        strip.load_state(
            self.strip.get_state().model_copy(deep=True), self.strip.get_buffered_rows()
        )
        return self._to_records(strip.finish())

    def _to_records(self, defects: Detections) -> list[DefectRecord]:
        store = self.store
        return [
            DefectRecord(0, x.label, x.score, box, store.find_frame_name((box[1] + box[3]) / 2))
            for x in defects
            if (box := store.clip_box(x.box))
        ]

    def finish_strip(self) -> list[FrameRecord]:
        """Return the uninspected segments. The last defects stay uncommitted: frames may follow."""
        self.sequence.is_reported = True
        self.save_progress()
        if self.strip:
            self.store.add_defects(self.strip.finish())
            self._record_failed_audits()
        changed = self.find_changed_frames()
        error = 'changed after it was inspected'
        return self.store.read_uninspected() + [x._replace(error=error) for x in changed]
