"""Find what a camera cannot have seen, from the coil's length and the strip's width."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from mmdefect.inspection.edges import EDGE_MARGIN
from mmdefect.inspection.store import FrameRecord, merge_adjacent

WIDTH_TOLERANCE, MIN_WIDTH_DIFFERENCE = 0.03, 16  # between cameras: a fraction, and pixels


class StripView(NamedTuple):
    """What one camera sees in most rows."""

    frame_width: int
    strip_width: int
    edge_count: int


def find_missing_end(
    source: str, row_count: int, coil_row_count: int, min_rows: int
) -> FrameRecord | None:
    """Return the rows that a camera lacks of the longest camera's, or of `min_rows`."""
    if row_count < coil_row_count:
        error = f'the frames end {coil_row_count - row_count:,} rows before those of another camera'
    elif row_count < min_rows:
        error = f'the frames end {min_rows - row_count:,} rows before the minimum length'
    elif not row_count:
        error = 'no frame arrived'
    else:
        return None
    return FrameRecord(source, None, None, row_count, coil_row_count - row_count, error)


def _measure_strip(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the strip's width, and the number of its edges in view, for each row of `edges`."""
    _, _, left, right, frame_width = edges.T
    edge_counts = (left > 0).astype(int) + (right < frame_width)
    return right - left + EDGE_MARGIN * edge_counts, edge_counts


def find_narrow_rows(
    source: str, edges: np.ndarray, min_width: int, error: str
) -> list[FrameRecord]:
    """Return the segments of `edges`, as `read_edges` gives them, that are below `min_width`."""
    narrow = edges[_measure_strip(edges)[0] < min_width, :2].tolist()
    return merge_adjacent(FrameRecord(source, None, None, y, height, error) for y, height in narrow)


def compare_widths(edges: Mapping[str, np.ndarray]) -> Iterator[tuple[str, str, int]]:
    """Yield each camera that sees less strip than another, the other, and the width to require.

    In one camera's image, a sharp shadow without texture equals a narrower strip. Cameras that
    may each cover a part of the width, or whose frame widths differ, are not compared.
    """
    views = {}
    for name, rows in edges.items():
        if len(rows):
            columns = np.array([rows[:, 4], *_measure_strip(rows)])
            medians = np.quantile(columns, 0.5, axis=1, weights=rows[:, 1], method='inverted_cdf')
            views[name] = StripView(*medians.tolist())
    for name, view in views.items():
        for other_name, other in views.items():
            is_same_span = view.edge_count == 2 or (len(edges) == 2 and other.edge_count != 1)
            tolerance = max(round(WIDTH_TOLERANCE * other.strip_width), MIN_WIDTH_DIFFERENCE)
            is_narrower = view.strip_width < other.strip_width - tolerance
            if view.frame_width == other.frame_width and is_same_span and is_narrower:
                yield name, other_name, other.strip_width - tolerance
                break
