"""Decide which tiles the network may skip, from its results on earlier tiles of the same strip.

A tile is skipped only if the network recently scored `REFERENCE_COUNT` tiles of the same texture
far below every threshold, and none of the tile's peaks exceeds theirs by the margin.
"""

import base64
import logging
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, NonNegativeInt

from mmdefect.ops.nms import Fraction
from mmdefect.ops.tile_features import TileFeatures

SCREEN_VERSION = 1  # of the features and the rule that a record was measured with
REFERENCE_COUNT, MIN_HISTORY_LENGTH = 12, 256
# Of a tile's score to its threshold: for any reference, and for three quarters of them.
MAX_CLEAN_RATIO, MAX_TYPICAL_RATIO = 0.5, 0.25
AUDIT_INTERVAL = 37  # one tile in this many always runs
MIN_TILES_IN_FLIGHT = 12
# Measuring a tile costs up to a tenth of running it, so each skipped tile permits ten measurements.
SKIP_CREDIT, MAX_CREDIT, RETRY_INTERVAL = 10, 256, 8

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScreenRecord:
    """The result of the export check. The field names are stored keys.

    Args:
        margins: In ascending order.
        missed_scores: Per margin and class, the highest score of a tile that would be skipped.
        tile_count: The number of tiles that were checked.
    """

    margins: tuple[float, ...]
    missed_scores: tuple[tuple[Fraction, ...], ...]
    tile_count: int
    version: int = SCREEN_VERSION

    def select_margin(self, thresholds: np.ndarray) -> float | None:
        """Return the largest margin that lost no detection at `thresholds`, if there is one."""
        pairs = zip(self.margins, self.missed_scores, strict=True)
        safe = [margin for margin, scores in pairs if (thresholds > scores).all()]
        return max(safe, default=None) if self.version == SCREEN_VERSION else None


class Comparison(NamedTuple):
    excess: np.ndarray  # the highest peak over the references' median; inf without references
    medians: np.ndarray  # (tiles, peaks)
    indices: np.ndarray  # (tiles, REFERENCE_COUNT), of the references


def _get_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return abs(first.T[:, :, None] - second.T[:, None]).max(0)


def compare_tiles(tiles: TileFeatures, texture: np.ndarray, peaks: np.ndarray) -> Comparison:
    """Compare `tiles` with the nearest in texture of at least `REFERENCE_COUNT` clean tiles."""
    distances = _get_distances(tiles.texture, texture)
    indices = distances.argsort(1, kind='stable')[:, :REFERENCE_COUNT]
    medians = np.sort(peaks[indices], 1)[:, REFERENCE_COUNT // 2 - 1 :][:, :2].mean(1)
    is_similar = np.take_along_axis(distances, indices[:, -1:], 1)[:, 0] <= 1
    excess = np.where(is_similar & ~tiles.has_structure, (tiles.peaks - medians).max(1), np.inf)
    return Comparison(excess, medians, indices)


class RowPlan(NamedTuple):
    """Masks over the tiles of one tile row."""

    row_index: int
    is_quiet: np.ndarray  # resembles its references, so it may be skipped
    is_marked: np.ndarray  # has references, and a peak above theirs
    is_audited: np.ndarray
    is_measured: bool


class ScreenState(BaseModel):
    """What `TileScreen` needs to resume."""

    version: int
    history: str  # base64 of little-endian float32
    entry_count: NonNegativeInt
    row_index: NonNegativeInt
    credit: int
    is_entered: list[bool]


class TileScreen:
    """Screens the tile rows of one frame or strip segment: `plan_row`, then `finish_row`, in order.

    A plan ignores the latest `lag` rows, which may be in flight, so it never depends on timing.
    """

    def __init__(self, margin: float, thresholds: np.ndarray, column_count: int) -> None:
        self.margin, self.thresholds, self.column_count = margin, thresholds, column_count
        self.lag = math.ceil(MIN_TILES_IN_FLIGHT / column_count)
        self.history_length = max(MIN_HISTORY_LENGTH, 4 * column_count)
        # Per tile that ran: its age in rows, score ratio, texture and peaks.
        self.history = np.zeros((0, 2), np.float32)
        self.row_index, self.credit = 0, MAX_CREDIT
        self.is_entered = np.zeros(column_count, bool)  # by a detection of the row above
        self._failed_audit_count, self._has_warned = 0, False

    def _get_history(self) -> np.ndarray:
        return self.history[self.history[:, 0] > self.lag][-self.history_length :]

    @property
    def needs_features(self) -> bool:
        """Whether the next plan needs features. Dense defects and uneven surfaces cost none."""
        is_due = self.credit > 0 or self.row_index % RETRY_INTERVAL == 0
        clean_count = int((self._get_history()[:, 1] < MAX_CLEAN_RATIO).sum())
        return is_due and clean_count >= REFERENCE_COUNT

    def plan_row(self, features: TileFeatures | None) -> RowPlan:
        """Start the next row. Pass its `features` if and only if `needs_features`."""
        index, count = self.row_index, self.column_count
        # Successive rows are offset by a large odd step, so that audits visit every column.
        is_audited = (np.arange(count) + 11 * index) % AUDIT_INTERVAL == 0
        is_quiet = is_marked = np.zeros(count, bool)
        is_due = self.credit > 0 or index % RETRY_INTERVAL == 0
        if features:
            is_quiet, is_marked = self._classify_tiles(features)
            credit = self.credit + SKIP_CREDIT * int(is_quiet.sum()) - count
            self.credit = min(max(credit, 0), MAX_CREDIT)
        self.row_index += 1
        self.history[:, 0] += 1
        return RowPlan(index, is_quiet, is_marked, is_audited, is_due)

    def _classify_tiles(self, features: TileFeatures) -> tuple[np.ndarray, np.ndarray]:
        columns = np.split(self._get_history(), [1, 2, 2 + features.texture.shape[1]], 1)
        ratios, texture, peaks = columns[1][:, 0], columns[2], columns[3]
        is_clean = ratios < MAX_CLEAN_RATIO
        excess, medians, indices = compare_tiles(features, texture[is_clean], peaks[is_clean])
        typical = np.sort(ratios[is_clean][indices], 1)[:, REFERENCE_COUNT * 3 // 4 - 1]
        is_quiet = (excess <= self.margin) & (typical < MAX_TYPICAL_RATIO)
        # A tile that scored high although it would pass as well disproves the references.
        tiles, others = np.nonzero(_get_distances(features.texture, texture[~is_clean]) <= 1)
        would_pass = (peaks[~is_clean][others] - medians[tiles]).max(1) <= self.margin
        is_quiet[tiles[would_pass]] = False
        is_marked = (np.isfinite(excess) & (excess > self.margin)) | features.has_structure
        return is_quiet, is_marked

    def select_entries(self, plan: RowPlan, ratios: np.ndarray) -> np.ndarray:
        """Return which tiles `finish_row` should remember. `ratios` is NaN for skipped tiles."""
        is_clean = ratios < MAX_CLEAN_RATIO
        if not plan.is_measured or 3 * (is_clean | np.isnan(ratios)).sum() < len(ratios):
            return plan.is_quiet & plan.is_audited
        # A mark that the network ignores must not raise the references' peaks.
        return ~np.isnan(ratios) & (plan.is_audited | ~plan.is_marked | ~is_clean)

    def finish_row(self, plan: RowPlan, ratios: np.ndarray, features: TileFeatures | None) -> None:
        """Remember the tiles whose `ratios`, of score to threshold, are not NaN."""
        self._failed_audit_count += int((ratios[plan.is_quiet] >= 1).sum())
        if self._failed_audit_count and not self._has_warned:
            self._has_warned = True
            logger.warning(
                'An audit found a detection in a tile that the screen would have skipped, so '
                'similar ones before it may be missing. Tiles of that texture now run through '
                'the network. To run every tile, set `screen=False`.'
            )
        if features:
            ages = np.full(len(ratios), self.row_index - plan.row_index)
            entries = np.column_stack([ages, ratios, features.texture, features.peaks])
            history = self.history.reshape(-1, entries.shape[1])
            length = self.history_length + (self.lag + 1) * self.column_count
            parts = history, entries[~np.isnan(ratios)]
            self.history = np.concatenate(parts, dtype=np.float32)[-length:]

    def pop_failed_audits(self) -> int:
        """Return the number of quiet tiles that had a detection, since the last call."""
        count, self._failed_audit_count = self._failed_audit_count, 0
        return count

    def get_state(self) -> ScreenState:
        return ScreenState(
            version=SCREEN_VERSION,
            history=base64.b64encode(self.history.astype('<f4').tobytes()).decode(),
            entry_count=len(self.history),
            row_index=self.row_index,
            credit=self.credit,
            is_entered=self.is_entered.tolist(),
        )

    def load_state(self, state: ScreenState) -> None:
        """A state of another version is dropped, so the network runs until it has references."""
        if state.version == SCREEN_VERSION and len(state.is_entered) == self.column_count:
            if state.entry_count:
                values = np.frombuffer(base64.b64decode(state.history), '<f4')
                self.history = values.reshape(state.entry_count, -1).astype(np.float32)
            self.row_index, self.credit = state.row_index, state.credit
            self.is_entered = np.array(state.is_entered)
