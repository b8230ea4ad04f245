"""How often is a roll mark reported among random defects, and how often is a real one found?

The defects are generated boxes on a strip of 2,048 px, so this measures the search alone.
"""

import argparse
import itertools

import numpy as np
from tqdm import tqdm

from mmdefect.inspection.repeats import find_repeats

WIDTH = 2048
LAYOUTS = ('uniform', 'lanes', 'bursts')


def to_boxes(across: np.ndarray, along: np.ndarray) -> np.ndarray:
    return np.stack([across - 6, along - 6, across + 6, along + 6], 1)


def create_random_defects(
    generator: np.random.Generator, layout: str, count: int, length: float
) -> np.ndarray:
    """Return defects anywhere, in three lanes along the strip, or in local bursts."""
    across, along = generator.uniform(0, (WIDTH, length), (count, 2)).T
    if layout == 'lanes':
        across = generator.choice(across[:3], count) + generator.normal(0, 4, count)
    elif layout == 'bursts':
        parents = generator.integers(max(count // 20, 1), size=count)
        across = across[parents] + generator.normal(0, 20, count)
        along = along[parents] + generator.normal(0, 10 ** generator.uniform(2, 3.5), count)
    return to_boxes(across, along)


def count_false_coils(coil_count: int, seed: int, max_defect_count: int = 1000) -> int:
    false_count = 0
    for index in tqdm(range(coil_count), leave=False, disable=None):
        generator = np.random.default_rng([seed, index])
        count = round(np.exp(generator.uniform(np.log(10), np.log(max_defect_count))))
        length = 10 ** generator.uniform(3.7, 6.3)
        boxes = create_random_defects(generator, LAYOUTS[index % len(LAYOUTS)], count, length)
        false_count += bool(find_repeats(boxes, ['main'] * count, WIDTH))
    return false_count


def count_found_rolls(coil_count: int, seed: int, turn_count: int, stray_count: int) -> int:
    """Each mark is missing with a probability of 0.25, and is displaced by a sigma of 2 px.

    A roll counts as found if it is the only one reported, with its period within 1%.
    """
    found_count = 0
    for index in range(coil_count):
        generator = np.random.default_rng([seed, turn_count, stray_count, index])
        period, across = generator.uniform((500, 20), (6000, WIDTH - 20))
        turns = np.flatnonzero(generator.random(turn_count) > 0.25) + 0.5
        offsets = generator.normal(0, 2, (2, len(turns)))
        marks = to_boxes(across + offsets[0], turns * period + offsets[1])
        strays = create_random_defects(generator, 'uniform', stray_count, turn_count * period)
        boxes = np.concatenate([marks, strays])
        repeats = find_repeats(boxes, ['main'] * len(boxes), WIDTH)
        found_count += len(repeats) == 1 and abs(repeats[0].period / period - 1) < 0.01
    return int(found_count)


def main() -> None:
    from measure import record  # tests import this module from outside its directory

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--count', type=int, default=3000, help='of coils without a roll mark')
    parser.add_argument('--seed', type=int, default=2)
    args = parser.parse_args()
    found = [
        dict(turns=turns, strays=strays, of_100=count_found_rolls(100, args.seed, turns, strays))
        for turns, strays in itertools.product((8, 12, 30), (20, 300))
    ]
    false_count = count_false_coils(args.count, args.seed)
    record('roll_marks', dict(seed=args.seed, coils=args.count, false=false_count, found=found))


if __name__ == '__main__':
    main()
