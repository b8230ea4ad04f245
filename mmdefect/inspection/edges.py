"""Track the strip's edges, and hide the background from the model."""

import cv2
import numpy as np

from mmdefect.ops.image_statistics import REGION_SIZE, measure_regions

PROFILE_ROWS = 16  # rows per edge position
MAX_BACKGROUND_LEVEL = 64  # from black, or from white
MAX_STEP = 10  # pixels per profile; a steeper inward step is a notch, which the model must see
MAX_JUMP = 48  # pixels between frames
EDGE_MARGIN = 8  # pixels of the strip that belong to the edge's transition
SHADED_WIDTH, MIN_LINE_CONTRAST = 96, 15
RIM_WIDTH, RIM_OUTLIER_RATIO, MAX_RIM_CONTRAST = 32, 8, 30
NO_EDGE = -1


def _find_steps(profiles: np.ndarray) -> np.ndarray:
    """Return where each profile rises sharply from a dark start to a plateau, or `NO_EDGE`."""
    steps, width = np.full(len(profiles), NO_EDGE), profiles.shape[1]
    starts_dark = profiles[:, :2].max(1) <= MAX_BACKGROUND_LEVEL
    if not starts_dark.any():
        return steps
    padded = np.pad(profiles[starts_dark].astype(np.float32), ((0, 0), (64, 64)), 'edge')
    sums = padded.cumsum(1)

    def average(start: int, end: int) -> np.ndarray:
        difference = sums[:, 63 + end :][:, :width] - sums[:, 63 + start :][:, :width]
        return difference / (end - start)

    outside, near, far = average(-12, -4), average(2, 18), average(32, 64)
    inside, rise = np.minimum(near, far), average(1, 5) - average(-5, -1)
    is_sharp = rise >= np.maximum(0.24 * (far - average(-36, -20)), 10)  # unlike a shadow
    is_edge = is_sharp & (outside <= 0.6 * inside)
    is_edge &= np.maximum.accumulate(outside, 1) <= np.minimum(0.8 * inside, MAX_BACKGROUND_LEVEL)
    steps[starts_dark] = np.where(is_edge.any(1), (rise * is_edge).argmax(1), NO_EDGE)
    return steps


def _is_background(grey: np.ndarray, edge: int) -> bool:
    """Distinguish a background from strip that is unlit or overexposed, which keeps its texture."""
    if edge < REGION_SIZE // 2 + EDGE_MARGIN or grey.shape[1] - edge < REGION_SIZE:
        return grey[:, 0].mean() <= 2 * MAX_BACKGROUND_LEVEL or grey[:, 0].std() < 3
    parts = (
        grey[:, max(edge - 256, 0) : edge - RIM_WIDTH * 3 // 4],
        grey[:, edge + RIM_WIDTH : edge + 256],
    )
    regions = [measure_regions(np.ascontiguousarray(part)) for part in parts]
    levels, contrasts, textures = np.transpose(
        [[np.median(x) for x in (r.brightness, r.contrast, r.get_texture(2))] for r in regions]
    )
    if levels[0] > levels[1]:
        return 0 < contrasts[0] < 0.6 * contrasts[1] and levels[1] > MAX_BACKGROUND_LEVEL
    if not contrasts[0]:  # a dead part of the sensor ends at exactly the same column in each row
        return np.ptp((grey[:, : edge + MAX_JUMP] != grey[:, :1]).argmax(1)) > 0
    limit = max(0.3, 0.65 * contrasts[0], 0.6 * textures[1] * levels[0] / levels[1])
    return textures[0] <= limit


def _track_left_edge(
    grey: np.ndarray, profiles: np.ndarray, previous: int
) -> tuple[np.ndarray, bool]:
    """Return the edge in each profile, and whether it continues from the `previous` frame's."""
    steps = _find_steps(profiles)
    if (steps == NO_EDGE).all():
        steps = _find_steps(255 - profiles)
        is_found = steps != NO_EDGE
        if previous <= MAX_STEP and not (is_found.all() and _is_background(grey[:64], steps[0])):
            steps[:] = NO_EDGE  # a bright part of the strip
    found = np.flatnonzero(steps != NO_EDGE)
    tolerance = max(MAX_JUMP, grey.shape[1] // 32)
    if len(found) and (found[0] < 2 or previous > MAX_STEP):
        edge = int(np.sort(steps[found[:3]])[(len(found[:3]) - 1) // 2])
    else:  # an unlit frame says nothing about the edge
        edge = max(previous, 0) if profiles[:, 0].mean() <= MAX_BACKGROUND_LEVEL else 0
    if previous == NO_EDGE or abs(edge - previous) > tolerance:
        if previous != NO_EDGE and (np.abs(steps.clip(0) - previous) <= MAX_STEP).any():
            edge = previous  # the frame starts within a notch or a dark defect
        elif len(found) < 0.8 * len(steps) or not _is_background(grey[:REGION_SIZE], edge):
            edge = 0
    is_continuous = previous == NO_EDGE or abs(edge - previous) <= tolerance
    edges: list[int] = []
    missed_count = 0
    for step in steps.tolist():
        if step == NO_EDGE:
            edge, missed_count = edge if edge > MAX_STEP else 0, missed_count + 1
        elif abs(step - edge) <= MAX_STEP + (min(2 * missed_count, MAX_JUMP) if edge else 0):
            edge, missed_count = step, 0
        elif edge and abs(step - edge) <= MAX_JUMP // 2:  # a weld may shift the edge
            index = len(edges)
            later = steps[index : index + 8]
            edge = step if np.abs(later - step).max() <= MAX_STEP else edge
        edges.append(edge)
    return np.array(edges), is_continuous


def track_edges(grey: np.ndarray, previous: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the background's width at the left and right of each row, and whether it jumped.

    `previous` holds both widths at the end of the preceding rows, or `NO_EDGE`. It is updated,
    unless the strip narrowed abruptly: that is how a failed lamp looks, for as long as it lasts.
    """
    height, width = grey.shape
    count = max(round(height / PROFILE_ROWS), 1)
    profiles = cv2.resize(grey[::4], (width, count), interpolation=cv2.INTER_AREA)
    centres = (np.arange(count) + 0.5) * height / count
    margins, has_jumped = np.zeros((2, height), int), False
    for side, flip in enumerate((1, -1)):
        edges, is_continuous = _track_left_edge(
            grey[:, ::flip], profiles[:, ::flip], previous[side]
        )
        if is_continuous or edges[0] < previous[side]:
            previous[side] = edges[-1]
        has_jumped |= not is_continuous
        margins[side] = np.interp(np.arange(height), centres, edges + EDGE_MARGIN * (edges > 0))
    if margins.max(1).sum() > width - REGION_SIZE // 4:
        return np.zeros_like(margins), True
    return margins, has_jumped


def _find_outliers(rim: np.ndarray) -> np.ndarray:
    """Return a soft mask of what stands out from the streaks of a trimmed edge."""
    magnitude = np.abs(cv2.blur(rim, (3, 5)))
    limit = min(RIM_OUTLIER_RATIO * np.median(magnitude[::4]), MAX_RIM_CONTRAST)
    mask = cv2.dilate((magnitude > limit).astype(np.float32), np.ones((9, 5), np.uint8))
    return cv2.blur(mask, (3, 3))


def fill_background(pixels: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Return `pixels` with the background in the strip's colour, and without the edge's shading.

    The shading is what most rows share at one distance from the edge. Strong narrow lines stay.
    """
    if not margins.any():
        return pixels
    pixels, rows = pixels.copy(), np.arange(len(pixels))[:, None]
    shaded_width = min(SHADED_WIDTH, (pixels.shape[1] - margins.max(1).sum()) // 2)
    for view, widths in zip((pixels, pixels[:, ::-1]), margins, strict=True):
        if not widths.any():
            continue
        columns = widths[:, None] + np.arange(shaded_width)
        border = view[rows, columns]
        profile = np.median(border[::4], axis=0).astype(np.uint8)[None]
        smooth = cv2.medianBlur(profile, 21)
        shading = np.where(cv2.absdiff(profile, smooth) > MIN_LINE_CONTRAST, smooth, profile)
        deviation = np.subtract(border, shading, dtype=np.float32)
        # The texture fades out, because the model would detect its boundary with a flat fill.
        rim, level = deviation[:, :RIM_WIDTH], smooth[0, -1]
        outliers = _find_outliers(rim)
        gain = np.linspace(0, 1, rim.shape[1]).reshape(-1, *[1] * level.ndim)
        rim[:] = rim * outliers + (rim - cv2.blur(rim, (1, 61))) * gain * (1 - outliers)
        view[rows, columns] = (deviation + level).round().clip(0, 255)
        start, end = widths.min(), widths.max()
        view[:, :start] = level
        view[:, start:end][np.arange(start, end) < widths[:, None]] = level
    return pixels
