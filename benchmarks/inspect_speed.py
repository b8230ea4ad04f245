"""How fast is `inspect` against an earlier release, and does it find the same defects?

Both run as whole commands, from JPEG files to the verdict with the camera checks on, on one bundle
and on 2,048 px strips. A strip is a surface, with marks of every contrast down to invisible:

- `smooth`: sensor noise alone.
- `rolled`: the texture and rolling marks of `mmdefect data synthetic`.
- `dense`: `rolled`, with marks in most tiles.
- `gc10`: GC10-DET's frames, if given, as they are.

A defect counts as missing if `--no-screen` reports it and the default has no box of that class with
an IoU of 0.5.
"""

import argparse
import csv
import itertools
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from measure import MMDEFECT, record, run, temporary_directory

from mmdefect.data.synthetic import DEFECTS, make_surface
from mmdefect.structures.boxes import iou

WIDTH, FRAME_HEIGHT, MM_PER_PIXEL = 2048, 1024, 0.5
MARKS_PER_FRAME = dict(smooth=2, rolled=2, dense=80)
VERDICT_STATUSES = (0, 3, 4)


def generate_frames(surface: str, frame_count: int, seed: int) -> Iterator[np.ndarray]:
    generator = np.random.default_rng(seed)
    for _ in range(frame_count):
        if surface == 'smooth':
            frame = generator.normal(110, 3, (FRAME_HEIGHT, WIDTH))
        else:
            halves = [make_surface(generator, FRAME_HEIGHT, is_even=True) for _ in range(2)]
            frame = np.hstack(halves)
        for _ in range(MARKS_PER_FRAME[surface]):
            side = int(generator.integers(96, 200))
            mask, contrast = DEFECTS[generator.choice(list(DEFECTS))](generator, side)
            top, left = generator.integers(np.subtract(frame.shape, side))
            fraction = 2 ** generator.uniform(-3.5, 0)
            frame[top : top + side, left : left + side] += mask * contrast * fraction
        yield frame.round().clip(0, 255).astype(np.uint8)


def read_defects(directory: Path) -> tuple[np.ndarray, np.ndarray]:
    with (directory / 'defects.csv').open(encoding='utf-8-sig') as file:
        rows = [row for row in csv.DictReader(file) if row['kind'] == 'defect']
    boxes = [
        [float(row[key]) for key in ('left_mm', 'start_m', 'right_mm', 'end_m')] for row in rows
    ]
    return np.reshape(boxes, (-1, 4)), np.array([row['label'] for row in rows], str)


def count_missing(expected: Path, actual: Path) -> int:
    (boxes, labels), (other_boxes, other_labels) = read_defects(expected), read_defects(actual)
    matches = (iou(boxes[:, None], other_boxes) >= 0.5) & (labels[:, None] == other_labels)
    return int((~matches.any(1)).sum())


def measure_strip(args: argparse.Namespace, directory: Path, row_count: int) -> dict:
    subjects = dict(
        baseline=((), dict(PYTHONPATH=str(args.baseline), PYTHONSAFEPATH='1')),
        no_screen=(('--no-screen',), {}),
        default=((), {}),
    )
    inspect = *MMDEFECT, 'inspect', directory / 'frames', '--model', args.bundle
    inspect += ('--tile', args.tile)
    result: dict = {}
    for name, (flags, environment) in subjects.items():
        flags += ('--mm-per-pixel', MM_PER_PIXEL, '--out', directory / name)
        seconds = run(*inspect, *flags, statuses=VERDICT_STATUSES, **environment).seconds
        result[name] = dict(
            seconds=round(seconds, 1),
            metres_per_minute=round(row_count * MM_PER_PIXEL / 1000 / seconds * 60),
            defects=len(read_defects(directory / name)[0]),
        )
    ratio = result['baseline']['seconds'] / result['default']['seconds']
    missing = count_missing(directory / 'no_screen', directory / 'default')
    return dict(result, ratio=round(ratio, 2), missing=missing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add('bundle')
    add('--tile', type=int, required=True, help='stated, as the defaults of releases differ')
    add('--baseline', type=Path, required=True, help='a checkout of the earlier release')
    add('--gc10', type=Path, help="a directory of GC10-DET's frames")
    add('--surfaces', nargs='+', choices=MARKS_PER_FRAME, default=list(MARKS_PER_FRAME))
    add('--frames', type=int, default=80, help='of a mostly clean strip; the others get a fifth')
    add('--seed', type=int, default=0)
    add('--name', default='pretrained')
    args = parser.parse_args()
    strips = {
        name: generate_frames(name, args.frames // (5 if name == 'dense' else 1), args.seed)
        for name in args.surfaces
    }
    if args.gc10:
        paths = itertools.islice(itertools.cycle(sorted(args.gc10.glob('*.jpg'))), args.frames // 5)
        strips['gc10'] = (cv2.imread(path, cv2.IMREAD_GRAYSCALE) for path in paths)
    results = {}
    for name, frames in strips.items():
        with temporary_directory() as directory:
            (directory / 'frames').mkdir()
            row_count = 0
            for index, frame in enumerate(frames):
                cv2.imwrite(directory / f'frames/{index:05d}.jpg', frame)
                row_count += len(frame)
            results[name] = measure_strip(args, directory, row_count)
    record(f'inspect_speed_{args.name}', dict(seed=args.seed, tile=args.tile, **results))


if __name__ == '__main__':
    main()
