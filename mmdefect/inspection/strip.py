"""Inspect a strip of unbounded length that arrives in chunks of rows."""

import itertools
import math
from collections import deque
from dataclasses import replace

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt

from mmdefect.inference.detector import Detector
from mmdefect.io.images import to_8_bit, to_bgr, validate_array
from mmdefect.ops.image_statistics import to_grey
from mmdefect.ops.merging import TILE_DETECTION, MergedDefect, TileMerger, to_detections
from mmdefect.ops.screening import ScreenState
from mmdefect.structures.detections import EMPTY, Detections
from mmdefect.utils.errors import InputError
from mmdefect.visualization.figures import encode_box_thumbnail

THUMBNAIL_TILE_ROWS = 4
MAX_JOINT_RATIO = 1.3  # of the row difference between two frames to that within them
# Field name -> key in the inspection record.
STORED_KEYS = dict(
    tile_detections='pieces', defects='groups', next_id='next_group', row_count='rows',
    segment_top='origin', next_top='top', union_box='union', best_box='best', uncut='whole',
    thumbnail='note',
)  # fmt: skip


class StripState(BaseModel):
    """With the buffered rows, everything that another process needs to resume a strip."""

    model_config = ConfigDict(
        alias_generator=lambda name: STORED_KEYS.get(name, name), validate_by_name=True
    )
    tile_detections: list[list[float]]
    defects: list[tuple[NonNegativeInt, MergedDefect]]
    next_id: NonNegativeInt
    row_count: NonNegativeInt
    segment_top: NonNegativeInt
    next_top: NonNegativeInt
    tile: PositiveInt | None = None  # absent in format 1
    screen: ScreenState | None = None


class StripInspector:
    """Returns each defect of a strip once, as soon as no later row can extend it.

    The defects equal those that the detector finds in the same rows as one frame, whatever the
    chunk heights. Box y coordinates count rows from the start of the strip. It is not thread-safe.

    Args:
        detector: Supplies the model, the thresholds and the tile size.
        width: The strip's width in pixels.
        thumbnails: Attach a base64 JPEG to each defect.

    Example:
        >>> import numpy as np
        >>> from mmdefect import Detector, StripInspector
        >>> strip = np.random.default_rng(0).normal(70, 2, (1000, 600)).astype(np.uint8)
        >>> strip[300:700, 68:73] = 190
        >>> inspector = StripInspector(Detector(), width=600)
        >>> defects = [defect for rows in np.split(strip, 10) for defect in inspector.feed(rows)]
        >>> [defect.label for defect in defects + inspector.finish()]
        ['scratches']
    """

    def __init__(self, detector: Detector, width: int, *, thumbnails: bool = False) -> None:
        if width < 1:
            raise InputError(f'`width` must be at least 1, got {width}.')
        self.detector, self.width, self.thumbnails = detector, width, thumbnails
        self.tiler = detector.framer.create_strip_tiler(width)
        self.row_count = 0  # fed or skipped
        self.failed_audit_count = 0  # detections in tiles that the screen would have skipped
        self._start_segment()

    def _start_segment(self) -> None:
        """A segment is a run of rows without a gap. `height` and `next_top` are relative to it."""
        self.segment_top, self.height, self.next_top = self.row_count, 0, 0
        self.chunks: list[np.ndarray] = []  # the latest rows, at least one tile row if available
        self.recent_rows: deque[tuple[float, np.ndarray]] = deque(maxlen=THUMBNAIL_TILE_ROWS)
        self.merger, self.screen = TileMerger(self.tiler), self.detector.create_screen(self.tiler)

    @property
    def _is_small_frame(self) -> bool:
        """Whether the detector would letterbox the segment if it ended here."""
        return not self.next_top and self.detector.framer.fits_one_input((self.width, self.height))

    def feed(self, rows: np.ndarray) -> Detections:
        """Add (N, width) grey or (N, width, 3) BGR rows; return the defects that they complete."""
        if isinstance(rows, np.ndarray) and rows.shape[:2] == (0, self.width):
            return self._to_strip(EMPTY)
        rows = validate_array(rows)
        if rows.shape[1] != self.width:
            raise InputError(f'The strip is {self.width} pixels wide, but `rows` {rows.shape[1]}.')
        self.chunks.append(to_8_bit(rows, self.detector.white_level, 'The strip').copy())
        self.row_count, self.height = self.row_count + len(rows), self.height + len(rows)
        *tops, last_top = self.tiler.get_row_tops(self.height, self.next_top)
        if self._is_small_frame:
            return self._to_strip(EMPTY)
        defects = self._infer_rows(tops) if tops else []
        return self._convert_defects(defects + self.merger.release_defects(last_top))

    def start_frame(self, pixels: np.ndarray) -> Detections:
        """Call before feeding a frame: end the segment if `pixels` do not continue it.

        This applies only to an anomaly model, which would detect the joint of separate frames.
        """
        if not (config := self.detector.manifest.anomaly) or not self.height:
            return self._to_strip(EMPTY)
        parts = to_grey(self.chunks[-1][-2:]), to_grey(pixels[:2])
        differences = np.abs(np.diff(np.concatenate(parts).astype(np.float32), axis=0)).mean(1)
        joint = len(parts[0]) - 1
        within = np.delete(differences, joint)
        is_jump = len(within) and differences[joint] > MAX_JOINT_RATIO * within.max()
        return self.finish() if config.has_outline or is_jump else self._to_strip(EMPTY)

    def finish(self) -> Detections:
        """End the strip, or its current segment; return the remaining defects."""
        if not self.height:
            result = self._to_strip(EMPTY)
        elif self._is_small_frame:
            pixels = self.get_buffered_rows()
            result = self.detector(pixels)
            crops = (encode_box_thumbnail(pixels, box) for box in result.boxes)
            thumbnails = np.array(list(crops), object) if self.thumbnails else None
            result = replace(result, thumbnails=thumbnails)
            result = self._to_strip(result[np.argsort(result.boxes[:, 3])])
        else:
            # A record of format 1 may buffer less than one tile row.
            top = self.height - min(len(self.get_buffered_rows()), self.tiler.row_height)
            defects = self._infer_rows([top], self.height)
            result = self._convert_defects(defects + self.merger.release_defects())
        self._start_segment()
        return result

    def skip(self, rows: int) -> Detections:
        """End the segment as `finish` does, and advance the position by `rows` dropped rows."""
        if rows < 0:
            raise InputError(f'`rows` must be at least 0, got {rows}.')
        result = self.finish()
        self.segment_top = self.row_count = self.row_count + rows
        return result

    def get_open_defects(self) -> Detections:
        """Return the defects that later rows may still extend, at their current extent."""
        return self._convert_defects(list(self.merger.defects.values()))

    def get_buffered_rows(self) -> np.ndarray:
        if len({chunk.ndim for chunk in self.chunks}) > 1:
            self.chunks = list(map(to_bgr, self.chunks))
        if len(self.chunks) > 1:
            self.chunks = [np.concatenate(self.chunks)]
        return self.chunks[0] if self.chunks else np.zeros((0, self.width), np.uint8)

    def get_state(self) -> StripState:
        return StripState(
            tile_detections=self.merger.detections.view((float, 11)).tolist(),
            defects=list(self.merger.defects.items()),
            next_id=self.merger.next_id,
            row_count=self.row_count,
            segment_top=self.segment_top,
            next_top=self.segment_top + self.next_top,
            tile=self.tiler.config.tile,
            screen=self.screen.get_state() if self.screen else None,
        )

    def load_state(self, state: StripState, buffered_rows: np.ndarray) -> None:
        config = self.detector.framing
        tile = state.tile or config.tile or config.get_covering_tile((self.width, 1))
        self.tiler = self.detector.framer.create_strip_tiler(self.width, tile)
        self.row_count, self.segment_top = state.row_count, state.segment_top
        self.height = state.row_count - state.segment_top
        self.next_top = state.next_top - state.segment_top
        self.chunks = [buffered_rows] if len(buffered_rows) else []
        self.merger, self.screen = TileMerger(self.tiler), self.detector.create_screen(self.tiler)
        if self.screen and state.screen:
            self.screen.load_state(state.screen)
        self.merger.detections = np.array(state.tile_detections).ravel().view(TILE_DETECTION)
        self.merger.defects, self.merger.next_id = dict(state.defects), state.next_id

    def _infer_rows(self, tops: list[int], height: float = math.inf) -> list[MergedDefect]:
        tiler, pixels, defects = self.tiler, self.get_buffered_rows(), []
        buffer_top = self.height - len(pixels)
        rows = self.detector.infer_rows(tiler, pixels, [x - buffer_top for x in tops], self.screen)
        for top, (row, outputs) in zip(tops, rows, strict=True):
            self.merger.add_row(top, outputs, height)
            if self.thumbnails:
                self._update_thumbnails(row, top * tiler.scale[1])
            defects += self.merger.release_defects(top)
        if self.screen:
            self.failed_audit_count += self.screen.pop_failed_audits()
        self.next_top = tops[-1] + tiler.row_step
        self.chunks = [pixels[-tiler.row_height :].copy()]
        return defects

    def _update_thumbnails(self, tile_row: np.ndarray, y: float) -> None:
        """Show the whole of each defect that reaches this tile row, or a long one's best box."""
        self.recent_rows.append((y, tile_row.copy()))
        top, canvas = self.recent_rows[0][0], None
        for defect in self.merger.defects.values():
            is_visible = defect.box[1] >= top - 1 and defect.union_box[3] > y
            is_needed = is_visible or defect.thumbnail is None
            if is_needed and defect.score >= self.detector.thresholds[defect.label]:
                if canvas is None:
                    pairs = itertools.pairwise(self.recent_rows)
                    parts = [row[: round(end - start)] for (start, row), (end, _) in pairs]
                    canvas = np.concatenate([to_bgr(x) for x in (*parts, tile_row) if len(x)])
                box = np.subtract(defect.box if is_visible else defect.best_box, (0, top) * 2)
                defect.thumbnail = encode_box_thumbnail(canvas, box)

    def _convert_defects(self, defects: list[MergedDefect]) -> Detections:
        if not defects:
            return self._to_strip(EMPTY)
        thumbnails = np.array([x.thumbnail for x in defects], object) if self.thumbnails else None
        result = replace(to_detections(defects, self.tiler, self.height), thumbnails=thumbnails)
        return self._to_strip(self.detector.apply_thresholds(result))

    def _to_strip(self, result: Detections) -> Detections:
        """Translate `result` from segment to strip coordinates."""
        boxes = (
            result.boxes + np.array((0.0, self.segment_top) * 2) if len(result) else result.boxes
        )
        classes, size = self.detector.classes, (self.width, self.row_count)
        return Detections(
            boxes, result.scores, result.labels, classes, size, None, result.thumbnails
        )
