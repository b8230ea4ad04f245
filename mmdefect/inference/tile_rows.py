"""Run the tile rows of a frame or a strip through the network, except what a screen skips."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from mmdefect.ops.merging import BOUNDARY_MARGIN
from mmdefect.ops.screening import MAX_CLEAN_RATIO, RowPlan, TileScreen
from mmdefect.ops.tile_features import TileFeatures, measure_tiles
from mmdefect.ops.tiling import Tiler
from mmdefect.structures.detections import EMPTY, Detections
from mmdefect.utils.parallel import stream_in_threads

MIN_THREADED_PIXELS = 2**16  # per tile row; a smaller one costs less than a thread switch

# Waits for one tile's detections, and its highest score in each class.
type TileTask = Callable[[], tuple[Detections, np.ndarray]]


class PendingRow(NamedTuple):
    pixels: np.ndarray
    features: TileFeatures | None
    plan: RowPlan
    tasks: dict[int, TileTask]  # by column


class ScreenedRows:
    """Infers consecutive tile rows. `submit_tile` starts the network on one tile."""

    def __init__(
        self, tiler: Tiler, screen: TileScreen, submit_tile: Callable[[np.ndarray], TileTask]
    ) -> None:
        self.tiler, self.screen, self.submit_tile = tiler, screen, submit_tile
        self.lefts = np.array(tiler.lefts)

    def infer_rows(
        self, pixels: np.ndarray, tops: Sequence[int]
    ) -> Iterator[tuple[np.ndarray, list[Detections]]]:
        """Yield each tile row at the model's scale, and its tiles' detections."""
        tiler, screen = self.tiler, self.screen

        def prepare_row(top: int) -> tuple[np.ndarray, TileFeatures | None]:
            row = tiler.resize_row(pixels, top)
            return row, self._measure_row(row) if expects_features else None

        expects_features = screen.needs_features  # only a hint for the threads
        row_size = tiler.scaled_width * tiler.config.input_size[1]
        is_inline = len(tops) == 1 or row_size < MIN_THREADED_PIXELS
        pending: deque[PendingRow] = deque()
        with closing(stream_in_threads(prepare_row, tops, lambda _: is_inline)) as rows:
            for row, features in rows:
                if len(pending) > screen.lag:
                    yield self._finish_row(pending.popleft())
                if expects_features := screen.needs_features:
                    features = features or self._measure_row(row)
                plan = screen.plan_row(features if expects_features else None)
                tasks = self._submit_tiles(row, ~plan.is_quiet | plan.is_audited)
                pending.append(PendingRow(row, features, plan, tasks))
        while pending:
            yield self._finish_row(pending.popleft())

    def _measure_row(self, row: np.ndarray) -> TileFeatures:
        return measure_tiles(row, self.tiler.lefts, self.tiler.config.input_size[0])

    def _submit_tiles(self, row: np.ndarray, mask: np.ndarray) -> dict[int, TileTask]:
        tiles = enumerate(self.tiler.crop_tiles(row))
        return {column: self.submit_tile(tile) for column, tile in tiles if mask[column]}

    def _finish_row(self, row: PendingRow) -> tuple[np.ndarray, list[Detections]]:
        """Wait for the row's tiles, and also run each skipped tile that a detection enters."""
        screen, count, tasks = self.screen, len(self.lefts), row.tasks
        outputs, ratios = [EMPTY] * count, np.full(count, np.nan)
        is_entered, screen.is_entered = screen.is_entered, np.zeros(count, bool)
        while tasks := tasks or self._submit_tiles(row.pixels, is_entered & np.isnan(ratios)):
            for column, wait in tasks.items():
                outputs[column], scores = wait()
                ratios[column] = (scores / screen.thresholds).max()
                if ratios[column] >= MAX_CLEAN_RATIO:
                    self._mark_entered_tiles(column, outputs[column], is_entered)
            tasks = {}
        # The end of a defect that another tile found says nothing about the screen.
        is_kept = screen.select_entries(row.plan, ratios) & ~(is_entered & row.plan.is_quiet)
        is_kept &= len(row.pixels) == self.tiler.config.input_size[1]
        features = (row.features or self._measure_row(row.pixels)) if is_kept.any() else None
        screen.finish_row(row.plan, np.where(is_kept, ratios, np.nan), features)
        return row.pixels, outputs

    def _mark_entered_tiles(self, column: int, tile: Detections, is_entered: np.ndarray) -> None:
        """Mark the other tiles of this row, and those of the next, that the boxes overlap."""
        boxes = tile.boxes[tile.scores >= MAX_CLEAN_RATIO * self.screen.thresholds[tile.labels]]
        offsets = (self.lefts - self.lefts[column])[:, None]
        width = self.tiler.config.input_size[0]
        overlaps = (boxes[:, 2] > offsets) & (boxes[:, 0] < offsets + width)  # (tiles, boxes)
        next_top = self.tiler.row_step * self.tiler.scale[1] - BOUNDARY_MARGIN
        self.screen.is_entered |= (overlaps & (boxes[:, 3] > next_top)).any(1)
        overlaps[column] = False
        is_entered |= overlaps.any(1)
