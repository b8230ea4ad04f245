"""Merge duplicate boxes and the detections of overlapping tiles into one box per defect.

Detections of two tiles are one defect if they agree within the region that both tiles cover. Their
IoU cannot decide this: the halves of a long scratch barely overlap, and a small defect can lie
entirely inside a large one.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mmdefect.ops.letterbox import Letterbox
from mmdefect.ops.tiling import Tiler
from mmdefect.structures.boxes import clip_boxes, intersection_area, iou
from mmdefect.structures.detections import Detections

# Detections below this score merge only with each other, so they cannot extend a real defect, and
# no threshold from this score up changes any box.
MERGE_SCORE = 0.05
MAX_LOW_SCORES_PER_ROW = 100
MIN_SCORE_RATIO = 0.5  # a detection below this fraction of another's score does not override it
MIN_AGREEMENT = 0.2  # IoU within the region that two tiles cover
MIN_COVERAGE = 0.8  # of a fragment, by the defect that it belongs to
DUPLICATE_COVERAGE, DUPLICATE_AXIS_IOU = 0.7, 0.5
# In model input pixels:
BOUNDARY_MARGIN = 4  # a box this close to a tile boundary may continue beyond it
TOLERANCE = np.array([-3, -3, 3, 3])  # lets two slightly offset boxes of a thin scratch intersect

Box = list[float]
# The field order is part of the inspection record's format.
TILE_DETECTION = np.dtype(
    [('box', float, 4), ('window', float, 4), ('score', float), ('label', float), ('id', float)]
)


def _get_union(first: Box, second: Box) -> Box:
    return [
        *map(min, first[:2], second, strict=False),
        *map(max, first[2:], second[2:], strict=False),
    ]


def _is_duplicate(a: Box, b: Box) -> bool:
    """Return whether one box lies mostly inside the other, and they have one extent in common."""
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    if width <= 0 or height <= 0:
        return False
    smaller_area = min((a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1]))
    left, top, right, bottom = _get_union(a, b)
    axis_iou = max(width / (right - left), height / (bottom - top))
    return width * height >= DUPLICATE_COVERAGE * smaller_area and axis_iou >= DUPLICATE_AXIS_IOU


def merge_duplicates(detections: Detections) -> Detections:
    """Merge same-class boxes on one defect that NMS keeps, such as a scratch and a part of it.

    `detections` are those of one model input, by descending score.
    """
    labels = detections.labels.tolist()
    if len(set(labels)) == len(labels):
        return detections
    boxes, scores = detections.boxes.tolist(), detections.scores.tolist()
    kept: list[int] = []
    for index, (box, score, label) in enumerate(zip(boxes, scores, labels, strict=True)):
        candidates = kept if score >= MERGE_SCORE else ()
        matches = [x for x in candidates if labels[x] == label and _is_duplicate(boxes[x], box)]
        if not matches:
            kept.append(index)
        elif score >= MIN_SCORE_RATIO * scores[matches[0]]:
            for duplicate in (index, *matches[1:]):
                boxes[matches[0]] = _get_union(boxes[matches[0]], boxes[duplicate])
            kept = [x for x in kept if x not in matches[1:]]
    if len(kept) == len(labels):
        return detections
    return replace(detections, boxes=np.array(boxes, np.float32))[np.array(kept)]


@dataclass
class MergedDefect:
    """A constant-size summary of one defect's tile detections, at the model's scale."""

    label: int
    union_box: Box
    best_box: Box  # of the highest-scoring detection
    top_scores: list[float]  # the two highest
    uncut: list[float] | None  # box and score of the best detection that no tile boundary cuts
    thumbnail: str | None = None  # set by the caller; a higher-scoring detection resets it

    @property
    def score(self) -> float:
        return self.top_scores[0]

    @property
    def box(self) -> Box:
        """An uncut box is tighter than the union, and is used unless other tiles contradict it."""
        if self.uncut:
            box, score = self.uncut[:4], self.uncut[4]
            is_dominant = sum(other >= MIN_SCORE_RATIO * score for other in self.top_scores) == 1
            if is_dominant or iou(np.array(box), np.array(self.union_box)) >= 0.7:
                return box
        return self.union_box

    def merge(self, other: MergedDefect) -> None:
        self.union_box = _get_union(self.union_box, other.union_box)
        if other.score > self.score:
            self.best_box, self.thumbnail = other.best_box, other.thumbnail
        self.top_scores = sorted(self.top_scores + other.top_scores, reverse=True)[:2]
        self.uncut = max(filter(None, (self.uncut, other.uncut)), key=lambda x: x[4], default=None)


class TileMerger:
    """Takes the tile rows of one segment from top to bottom, and releases completed defects."""

    def __init__(self, tiler: Tiler) -> None:
        self.tiler, self.next_id = tiler, 0
        self.detections = np.zeros(0, TILE_DETECTION)  # those that the next tile row may overlap
        self.defects: dict[int, MergedDefect] = {}

    def add_row(self, top: int, tiles: Sequence[Detections], height: float = math.inf) -> None:
        """Add the detections of the tile row at source row `top`, each in its tile's pixels.

        Pass the segment's `height` with its last tile row.
        """
        tiler, y = self.tiler, top * self.tiler.scale[1]
        self.detections = self.detections[self.detections['box'][:, 3] > y]
        is_last, (tile_width, tile_height) = height < math.inf, tiler.config.input_size
        bottom = height * tiler.scale[1] if is_last else y + tile_height
        scores = np.concatenate([tile.scores for tile in tiles])
        excess_scores = np.sort(scores[scores < MERGE_SCORE])[:-MAX_LOW_SCORES_PER_ROW]
        links: list[tuple[float, int, int]] = []
        containments: list[tuple[int, int]] = []
        for left, tile in zip(tiler.lefts, tiles, strict=True):
            if len(tile := tile[tile.scores > excess_scores[-1]] if len(excess_scores) else tile):
                right = min(left + tile_width, tiler.scaled_width)
                is_boundary = [left > 0, top > 0, right < tiler.scaled_width, not is_last]
                new = self._create_defects(tile, np.array([left, y, right, bottom]), is_boundary)
                self._find_links(new, links, containments)
                self.detections = np.concatenate([self.detections, new], dtype=TILE_DETECTION)
        if links or containments:
            self._apply_links(links, containments)

    def release_defects(self, min_top: float = math.inf) -> list[MergedDefect]:
        """Remove and return the defects that end above source row `min_top`, in that order."""
        limit = min_top * self.tiler.scale[1]
        ends = ((defect.union_box[3], key) for key, defect in self.defects.items())
        return [self.defects.pop(key) for _, key in sorted(x for x in ends if x[0] <= limit)]

    def _create_defects(
        self, tile: Detections, window: np.ndarray, is_boundary: list
    ) -> np.ndarray:
        # float64, because float32 has no fractional digits a million rows down a strip.
        origin = np.tile(window[:2], 2)
        boxes = clip_boxes(tile.boxes.astype(float), *(window[2:] - window[:2])) + origin
        is_cut = ((abs(boxes - window) <= BOUNDARY_MARGIN) & is_boundary).any(1)
        rows = []
        for box, score, label, cut in zip(
            boxes.tolist(), tile.scores.tolist(), tile.labels.tolist(), is_cut, strict=True
        ):
            if box[2] > box[0] and box[3] > box[1]:  # otherwise it lies in the padding
                uncut = None if cut else [*box, score]
                self.defects[self.next_id] = MergedDefect(label, box, box, [score], uncut)
                rows.append((box, window, score, label, self.next_id))
                self.next_id += 1
        return np.array(rows, TILE_DETECTION)

    def _find_links(self, new: np.ndarray, links: list, containments: list) -> None:
        """Append the index pairs of old and `new` detections that agree, or contain each other."""
        if not len(new):
            return
        nearby = np.flatnonzero(intersection_area(self.detections['box'], new['window'][0]) > 0)
        if not len(old := self.detections[nearby]):
            return
        rows, columns = np.nonzero(
            (intersection_area(old['box'][:, None] + TOLERANCE, new['box'] + TOLERANCE) > 0)
            & (old['label'][:, None] == new['label'])
            & ((old['score'][:, None] >= MERGE_SCORE) == (new['score'] >= MERGE_SCORE))
        )
        if not len(rows):
            return
        a, b = old[rows], new[columns]
        indices = np.stack([nearby[rows], len(self.detections) + columns], 1)  # (P, 2)
        region = _intersect_boxes(a['window'], b['window'])  # (P, 4)
        parts = (_clip_shapes(x['box'], region) + TOLERANCE for x in (a, b))  # 2 x (3, P, 4)
        agreement = np.nan_to_num(iou(*parts)).max(0)
        # Without the scores, a low-scoring duplicate could take a high-scoring box's match.
        weights = agreement**2 * np.sqrt(a['score'] * b['score'])
        agrees = agreement >= MIN_AGREEMENT
        links += zip(weights[agrees].tolist(), *indices[agrees].T.tolist(), strict=True)
        containments += indices[_get_coverage(a['box'], b['box']) >= MIN_COVERAGE].tolist()
        containments += indices[_get_coverage(b['box'], a['box']) >= MIN_COVERAGE, ::-1].tolist()

    def _apply_links(self, links: list, containments: list) -> None:
        ids, windows = self.detections['id'], list(map(tuple, self.detections['window'].tolist()))
        windows_by_id: dict[float, set[tuple]] = {}
        for key, window in zip(ids.tolist(), windows, strict=True):
            windows_by_id.setdefault(key, set()).add(window)

        def merge_defects(target: int, source: int) -> None:
            self.defects[target].merge(self.defects.pop(source))
            windows_by_id[target] |= windows_by_id.pop(source)
            ids[ids == source] = target

        for _, first, second in sorted(links, reverse=True):
            # Two defects that one tile separated stay separate.
            if windows_by_id[ids[first]].isdisjoint(windows_by_id[ids[second]]):
                merge_defects(ids[first], ids[second])
        for inner, outer in containments:
            is_other_tile = windows[outer] not in windows_by_id[ids[inner]]
            if is_other_tile and _is_fragment(self.defects[ids[inner]], self.detections[outer]):
                merge_defects(ids[outer], ids[inner])


def _is_fragment(defect: MergedDefect, outer: np.ndarray) -> bool:
    """Return whether a cut `defect` is a corner of `outer`, whose tile covers all of it."""
    return bool(
        defect.uncut is None
        and outer['score'] >= MIN_SCORE_RATIO * defect.score
        and _get_coverage(np.array(defect.union_box), outer['box']) >= MIN_COVERAGE
        and _get_coverage(np.array(defect.union_box), outer['window'] - TOLERANCE * 2) == 1
    )


def _intersect_boxes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.hstack([np.maximum(first, second)[:, :2], np.minimum(first, second)[:, 2:]])


def _get_coverage(inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    return intersection_area(inner, outer) / intersection_area(inner, inner)


def _clip_shapes(boxes: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Return the (3, P, 4) bounds within `region` of each filled box and of its two diagonals.

    The bounds are NaN where the shape does not intersect `region`.
    """
    filled = _intersect_boxes(boxes, region)
    shapes = [np.where((filled[:, 2:] > filled[:, :2]).all(1, keepdims=True), filled, np.nan)]
    for start, end in ((boxes[:, :2], boxes[:, 2:]), (boxes[:, [0, 3]], boxes[:, [2, 1]])):
        crossings = (region.reshape(-1, 2, 2) - start[:, None]) / (end - start)[:, None]
        t_min = crossings.min(1).max(1).clip(min=0)[:, None]  # line parameters from 0 to 1
        t_max = crossings.max(1).min(1).clip(max=1)[:, None]
        ends = np.stack([start + t * (end - start) for t in (t_min, t_max)])  # (2, P, 2)
        shapes.append(np.where(t_min < t_max, np.hstack([ends.min(0), ends.max(0)]), np.nan))
    return np.stack(shapes)


def to_detections(defects: Sequence[MergedDefect], tiler: Tiler, height: int) -> Detections:
    """Convert `defects` to float64 source pixels of a segment of `height` rows."""
    boxes = np.reshape([defect.box for defect in defects], (-1, 4)) / tiler.scale
    return Detections(
        clip_boxes(boxes, tiler.width, height),
        np.array([defect.score for defect in defects], np.float32),
        np.array([defect.label for defect in defects], np.intp),
    )


def merge_frame(tiler: Tiler, height: int, outputs: Sequence[Detections]) -> Detections:
    """Merge the detections of a frame's tiles, in row-major order, and of its whole-frame input."""
    merger, tops = TileMerger(tiler), tiler.get_row_tops(height)
    tile_count = len(outputs) - tiler.config.whole_frame
    rows = itertools.batched(outputs[:tile_count], len(tiler.lefts), strict=True)
    for top, tiles in zip(tops, rows, strict=True):
        merger.add_row(top, tiles, height if top == tops[-1] else math.inf)
    defects = merger.release_defects()
    if tiler.config.whole_frame:
        whole = outputs[-1][outputs[-1].scores >= MERGE_SCORE]
        boxes = Letterbox((tiler.width, height), tiler.config.input_size).to_source(whole.boxes)
        _add_large_defects(defects, replace(whole, boxes=boxes * tiler.scale), tiler)
    merged = to_detections(defects, tiler, height)
    return replace(merged, boxes=merged.boxes.astype(np.float32)).sort_by_score()


def _add_large_defects(defects: list[MergedDefect], whole: Detections, tiler: Tiler) -> None:
    """Add the whole-frame detections that are larger than a tile."""
    for box, score, label in zip(whole.boxes, whole.scores.tolist(), whole.labels, strict=True):
        wh = box[2:] - box[:2]
        if (wh <= tiler.config.input_size).all() or not wh.all():
            continue
        expanded, axis = box + np.repeat([-1, 1], 2) * 0.05 * wh.max(), wh.argmax()
        same_class = (x for x in defects if x.label == label and x.score >= MERGE_SCORE)
        inside = [x for x in same_class if _get_coverage(np.array(x.box), expanded) >= MIN_COVERAGE]
        if spanning := [x for x in inside if x.box[axis + 2] - x.box[axis] >= 0.8 * wh[axis]]:
            match = max(spanning, key=lambda x: float(iou(np.array(x.box), box)))
            match.union_box, match.uncut = match.box, None  # the tiles' box is more precise
            match.top_scores = [max(match.score, score)]
            continue
        large = MergedDefect(int(label), box.tolist(), box.tolist(), [score], None)
        for defect in inside:
            if defect.uncut is None and score >= MIN_SCORE_RATIO * defect.score:
                large.merge(defect)
                defects.remove(defect)
        defects.append(large)
