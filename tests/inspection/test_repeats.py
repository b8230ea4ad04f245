import numpy as np
import pytest

from benchmarks.roll_marks import (
    WIDTH,
    count_false_coils,
    count_found_rolls,
    create_random_defects,
    to_boxes,
)
from mmdefect.inspection.repeats import find_repeats


def find_periods(*parts):
    boxes = np.concatenate(parts)
    return sorted(x.period for x in find_repeats(boxes, ['top'] * len(boxes), WIDTH))


def create_marks(across, period, turns):
    return to_boxes(np.full(len(turns), float(across)), 100 + period * np.array(turns, float))


def test_random_defects_give_no_repeat():
    assert count_false_coils(90, seed=0, max_defect_count=200) == 0


def test_marks_are_found_among_strays_with_turns_missing():
    assert count_found_rolls(15, seed=0, turn_count=20, stray_count=50) == 15


def test_two_rolls_in_one_lane_are_separated():
    first, second = create_marks(700, 1000, range(30)), create_marks(704, 1571, range(1, 20))
    assert find_periods(first, second) == pytest.approx([1000, 1571], rel=1e-3)


@pytest.mark.parametrize('turns', [range(6), range(700), [*range(20), *range(90, 120)]])
def test_one_roll_gives_one_repeat_with_all_its_marks(turns):
    boxes = create_marks(640, 812.5, turns)
    (repeat,) = find_repeats(boxes, ['top'] * len(boxes), WIDTH)
    assert repeat.period == pytest.approx(812.5) and repeat.across == 640
    assert repeat.indices.tolist() == list(range(len(boxes)))


def test_marks_are_found_within_a_lane_of_strays():
    strays = create_random_defects(np.random.default_rng(0), 'uniform', 80, 80_000)
    strays[:, ::2] = 494, 506
    assert find_periods(create_marks(500, 2000, range(40)), strays) == pytest.approx([2000], abs=2)


def test_cameras_are_searched_separately():
    boxes = create_marks(640, 500, range(20))
    repeats = find_repeats(boxes, ['top', 'bottom'] * 10, WIDTH)
    assert [(x.camera, round(x.period)) for x in repeats] == [('top', 1000), ('bottom', 1000)]


def test_parts_of_a_long_defect_are_no_repeat():
    assert find_periods(create_marks(640, 160, range(40)) + np.array([0, -70, 0, 70])) == []
