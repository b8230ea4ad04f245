import numpy as np
import pytest

from mmdefect import Detections, InputError
from mmdefect.inspection.rules import PixelScale, Rule, read_rules
from tests.blobs import CLASSES
from tests.helpers import write_text_file

RULE = "[[rule]]\nverdict = 'reject'\n"


def create_pits(boxes):
    return Detections(
        np.reshape(boxes, (-1, 4)), np.ones(len(boxes)), np.ones(len(boxes), int), CLASSES
    )


@pytest.mark.parametrize('seed', range(30))
def test_violations_match_brute_force(seed):
    generator = np.random.default_rng(seed)
    positions = generator.integers(0, 1000, generator.integers(30))
    more_than, window_length = generator.integers((0, 1), (5, 300)).tolist()
    expected = set()
    for start in positions:
        inside = np.flatnonzero((start <= positions) & (positions <= start + window_length))
        expected |= set(inside) if len(inside) > more_than else set()
    defects = create_pits([(0, y - 1, 2, y + 1) for y in positions])
    assert (
        set(
            Rule(
                verdict='reject', more_than=more_than, window_length=window_length
            ).find_violations(defects)
        )
        == expected
    )


def test_size_limits_use_the_scale_of_each_axis():
    defects = create_pits([(0, 0, 10, 1), (0, 0, 1, 10), (0, 0, 4, 4)])
    scale = PixelScale(across=0.5, along=2)
    assert Rule(verdict='review', min_length=9, scale=scale).find_violations(defects).tolist() == [
        1
    ]
    assert Rule(verdict='review', min_area=11, scale=scale).find_violations(defects).tolist() == [2]
    assert not len(Rule(verdict='review', classes=('scratch',)).find_violations(defects))


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig'])
def test_crlf_and_byte_order_mark_are_accepted(tmp_path, encoding):
    text = f"{RULE}classes = 'pit'\nmore_than = 3\nper_rows = 500".replace('\n', '\r\n')
    rules = read_rules(write_text_file(tmp_path / 'rules.toml', text, encoding), CLASSES, None)
    assert rules == [Rule(verdict='reject', classes=('pit',), more_than=3, window_length=500)]


@pytest.mark.parametrize(
    ('text', 'cause'),
    [
        ('', 'one or more'),
        ('[rule]', 'one or more'),
        ('[[rule', 'Cannot read'),
        ('[[rule]]', 'verdict is missing'),
        ("[[rule]]\nverdict = 'pass'", "verdict must be 'review' or 'reject'"),
        (f'mmdefect_format = 2\n{RULE}', 'newer'),
        (f'{RULE}more_than = 1.5', 'valid integer'),
        (f'{RULE}min_area_px = true', 'valid number'),
        (f'{RULE}min_area_px = -1', 'min_area_px must be greater than or equal to 0'),
        (f'{RULE}min_area_px = 1\nper_metres = 1', 'either all in pixels'),
        (f'{RULE}[[rules]]', 'nothing else'),
        (f"{RULE}classes = ['scrach']", 'Did you mean "scratch"'),
        (f'{RULE}min_lenght_px = 3', 'Did you mean "min_length_px"'),
        (f'{RULE}min_length_mm = 3', 'mm_per_pixel'),
        (f'{RULE}min_length_px = nan', 'finite number'),
        (f"{RULE}more_than = '3'", 'valid integer'),
        (f'{RULE}per_rows = 0', 'per_rows must be greater than 0, got 0'),
    ],
)
def test_invalid_rules_are_rejected(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_rules(write_text_file(tmp_path / 'rules.toml', text), CLASSES, None)
