"""Find the marks that a damaged roll leaves once per revolution, among random defects.

Defects at one position across the strip form a lane. Each pair of nearby defects in a lane proposes
a period, which predicts the marks before and after it. The score of such a chain is a sequential
log-likelihood ratio (Wald, 1945) against random defects of the local density. Under that null
hypothesis it ever reaches log(c) with a probability of about 1 / c, so the threshold follows from
the chain count.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

FALSE_RATE = 0.001  # per camera and coil
DETECTION_RATE = 0.7  # the assumed fraction of revolutions whose mark is detected
MIN_MARK_COUNT, MIN_PERIOD = 5, 32  # the period is in rows
MIN_LANE_STEP, MAX_LANE_STEP_COUNT = 16, 64  # a lane is two steps wide
# A mark's deviation from its predicted position: rows, plus a fraction of the period for slip.
TOLERANCES = np.array([(2, 0.002), (6, 0.008), (14, 0.025)])
NEIGHBOUR_COUNT = 12  # a seed is paired with this many following defects
MAX_SEED_COUNT, MAX_SCORED_TURNS = 200, 48  # per lane and per chain, which bounds the time
MIN_SCORE, MAX_SCORE_DROP = -4, 10  # a chain ends below either
MAX_HARMONIC = 4


class Repeat(NamedTuple):
    camera: str
    period: float  # in rows
    across: float  # the median centre, in pixels
    indices: np.ndarray  # of its defects, in strip order


class Chain(NamedTuple):
    score: float
    turns: list[int]
    members: list[int]  # indices into the lane


def _follow_chains(
    positions: np.ndarray,
    starts: np.ndarray,
    periods: np.ndarray,
    tolerances: np.ndarray,
    turns: range,
) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
    """Follow chains from the indices `starts`, whose marks before `turns` are taken as present.

    For each turn, yield the chains that found a mark, the marks' indices, and the chains' scores.
    """
    chains, origins = np.arange(len(starts)), positions[starts]
    last_turns = np.full(len(starts), turns.start - 1)
    latest, periods = origins + last_turns * periods, periods.copy()
    scores, peaks = np.zeros((2, len(starts)))
    for turn in turns:
        last_turn, period = last_turns[chains], periods[chains]
        expected = latest[chains] + (turn - last_turn) * period
        # The error of the period accumulates over the turns without a mark.
        window = tolerances[chains] * (1 + (turn - last_turn) / last_turn.clip(min=1))
        after = positions.searchsorted(expected).clip(1, len(positions) - 1)
        nearest = after - (expected - positions[after - 1] < positions[after] - expected)
        is_hit = (abs(positions[nearest] - expected) <= window) & (window < period / 2)
        low, high = (positions.searchsorted(expected + x * period) for x in (-1.5, 1.5))
        chance = (np.maximum(high - low, 2) * 2 * window / (3 * period)).clip(max=DETECTION_RATE)
        ratio = np.where(is_hit, DETECTION_RATE / chance, (1 - DETECTION_RATE) / (1 - chance))
        scores[chains] += np.log(ratio)
        hits, marks = chains[is_hit], nearest[is_hit]
        latest[hits], last_turns[hits] = positions[marks], turn
        periods[hits] = (latest[hits] - origins[hits]) / turn
        peaks[hits] = np.maximum(peaks[hits], scores[hits])
        yield turn, hits, marks, scores[hits]
        is_alive = scores[chains] > np.maximum(peaks[chains] - MAX_SCORE_DROP, MIN_SCORE)
        is_alive &= (chance < DETECTION_RATE) & (expected < positions[-1])
        if not len(chains := chains[is_alive]):
            return


def _trace_chain(positions: np.ndarray, start: int, period: float, tolerance: float) -> Chain:
    """Follow one chain without a limit on its turns, and cut it at its highest score."""
    turns, members, scores = [0], [start], [0.0]
    arguments = np.array([start]), np.array([period]), np.array([tolerance])
    for turn, hits, marks, score in _follow_chains(positions, *arguments, range(1, 2**31)):
        if len(hits):
            turns.append(turn)
            members.append(int(marks[0]))
            scores.append(float(score[0]))
    count = int(np.argmax(scores)) + 1
    return Chain(max(scores), turns[:count], members[:count])


def _find_best_seed(positions: np.ndarray) -> tuple[float, int, float, float]:
    """Return the score, start index, period and tolerance of a lane's best chain."""
    seeds = np.arange(0, len(positions), math.ceil(len(positions) / MAX_SEED_COUNT))
    grid = np.meshgrid(seeds, np.arange(1, NEIGHBOUR_COUNT + 1), np.arange(len(TOLERANCES)))
    starts, offsets, levels = (x[grid[0] + grid[1] < len(positions)] for x in grid)
    periods = positions[starts + offsets] - positions[starts]
    columns = starts, starts + offsets, levels, periods
    starts, ends, levels, periods = (x[periods >= MIN_PERIOD] for x in columns)
    if not len(starts):
        return 0, 0, 0, 0
    tolerances = TOLERANCES[levels, 0] + TOLERANCES[levels, 1] * periods
    totals, turns = np.zeros(len(starts)), range(2, MAX_SCORED_TURNS)
    for lane, origins in ((positions, starts), (-positions[::-1], len(positions) - 1 - ends)):
        peaks = np.zeros(len(starts))
        for _, hits, _, scores in _follow_chains(lane, origins, periods, tolerances, turns):
            peaks[hits] = np.maximum(peaks[hits], scores)
        totals += peaks
    best = totals.argmax()
    return totals[best], starts[best], periods[best], tolerances[best]


def _complete_chain(
    positions: np.ndarray, start: int, period: float, tolerance: float
) -> tuple[np.ndarray, float]:
    """Return the members and the fundamental period of a seed, followed in both directions."""
    candidates = []
    for divisor in range(1, min(MAX_HARMONIC, int(period // MIN_PERIOD)) + 1):
        last = len(positions) - 1
        forward = _trace_chain(positions, start, period / divisor, tolerance)
        backward = _trace_chain(-positions[::-1], last - start, period / divisor, tolerance)
        turns = [-x for x in backward.turns[:0:-1]] + forward.turns
        members = [last - x for x in backward.members[:0:-1]] + forward.members
        candidates.append(Chain(forward.score + backward.score, turns, members))
    _, turns, members = max(candidates, key=lambda x: x.score + len(x.members))
    fitted = np.polyfit(turns, positions[members], 1)[0] if len(turns) > 1 else period
    return np.array(members), float(fitted)


def _find_series(boxes: np.ndarray, width: int) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the indices and the period of each series among one camera's `boxes`."""
    across, along = ((boxes[:, :2] + boxes[:, 2:]) / 2).T
    steps = (across // max(MIN_LANE_STEP, width / MAX_LANE_STEP_COUNT)).astype(int)
    order, is_free = np.argsort(along), np.ones(len(boxes), bool)

    def select_lane(step: int) -> np.ndarray:
        return order[(is_free & ((steps == step) | (steps == step + 1)))[order]]

    lanes = {step: select_lane(step) for step in np.unique(steps).tolist()}
    lanes = {step: lane for step, lane in lanes.items() if len(lane) >= MIN_MARK_COUNT}
    chain_count = len(TOLERANCES) * sum(
        min(len(x), MAX_SEED_COUNT) * min(len(x) / 2, NEIGHBOUR_COUNT) for x in lanes.values()
    )
    seeds = {step: _find_best_seed(along[lane]) for step, lane in lanes.items()}
    while seeds:
        step = max(seeds, key=seeds.__getitem__)
        score, *seed = seeds.pop(step)
        if score < math.log(chain_count / FALSE_RATE):
            return
        members, period = _complete_chain(along[lanes[step]], *seed)  # type: ignore[arg-type]
        indices = lanes[step][members]
        is_free[indices] = False
        # The parts of a long defect that tiling has split are periodic too.
        is_compact = np.median(boxes[indices, 3] - boxes[indices, 1]) < period / 2
        if is_compact and len(indices) >= MIN_MARK_COUNT:
            yield indices, period
        for other in {step - 1, step, step + 1} & lanes.keys():
            lanes[other] = select_lane(other)
            seeds.pop(other, None)
            if len(lanes[other]) >= MIN_MARK_COUNT:
                seeds[other] = _find_best_seed(along[lanes[other]])


def find_repeats(boxes: np.ndarray, cameras: Sequence[str], width: int) -> list[Repeat]:
    """Find periodic series among (N, 4) `boxes` in strip pixels; `cameras` has N names.

    Series of one period at one position are merged: they are one roll's, or parts of one series.
    """
    repeats: list[Repeat] = []
    centres, names = (boxes[:, 0] + boxes[:, 2]) / 2, np.array(cameras, str)
    max_distance = 2 * max(MIN_LANE_STEP, width / MAX_LANE_STEP_COUNT)
    for camera in dict.fromkeys(cameras):
        selected = np.flatnonzero(names == camera)
        for members, period in _find_series(boxes[selected], width):
            indices = selected[members]
            across = float(np.median(centres[indices]))
            for index, x in enumerate(repeats):
                turn_count = max(round(period / x.period), 1)
                is_same_roll = abs(period / x.period / turn_count - 1) < 0.01
                if x.camera == camera and is_same_roll and abs(x.across - across) < max_distance:
                    merged = np.append(x.indices, indices)
                    repeats[index] = x._replace(indices=merged[np.argsort(boxes[merged, 1])])
                    break
            else:
                repeats.append(Repeat(camera, period, across, indices))
    return repeats
