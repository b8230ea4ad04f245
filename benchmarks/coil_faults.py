"""Does `inspect` hold every coil with a camera fault, and pass the sound ones?

Each coil is cut from real images or generated steel, written as PNG files under a camera's naming
scheme, and inspected. The network is replaced by one that detects nothing, so only the checks can
hold a coil. `--split tuning` uses other seeds and images than the reported `--split test`.
"""

import argparse
import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import cv2
import numpy as np
from measure import record, temporary_directory
from tqdm import trange

import mmdefect
from mmdefect.data.synthetic import make_surface
from mmdefect.inference.backends import Prediction
from mmdefect.inference.bundle import read_manifest
from mmdefect.ops.image_statistics import summarize_images
from mmdefect.utils.pretrained import BUNDLE

Generator = np.random.Generator
SPLITS = ('tuning', 'test')
FRAME_COUNT, FRAME_HEIGHT, MIN_WIDTH = 6, 100, 200
LENGTH = FRAME_COUNT * FRAME_HEIGHT
GC10_FIRST_COLUMN = 1100  # the strip edges and the background are left of it
FAULTS = (
    'dark', 'dimmed', 'saturated', 'blank', 'noise', 'no_strip', 'frozen', 'defocused',
    'partly_lit', 'lost_rows', 'stale_rows', 'dropped_frames', 'truncated_file', 'narrow_frame',
)  # fmt: skip
START_TIME = datetime(2027, 1, 6, 11, 59, 57)
NAME_SCHEMES: tuple[Callable[[int], str], ...] = (
    lambda i: f'frame{i + 7}',
    lambda i: f'f{i + 4:04d}_cam1',
    lambda i: f'{(i + 9997) % 10000:04d}',
    lambda i: f'{START_TIME + timedelta(seconds=0.4 * i):%Y%m%d_%H%M%S}_{i:05d}',
    lambda i: f'img_{i + 98:06d}_{1799236797000 + 37 * i + i * i % 5}',
    lambda i: f'{(i + 2) // 4}/{i + 2:03d}',
)


class EmptyBackend:
    description, queue_depth = 'no network', 1

    def submit(self, image: np.ndarray, latency_mode: bool) -> Callable[[], Prediction]:
        return lambda: Prediction(np.zeros((1, 4), np.float32), np.zeros((1, 6), np.float32))


@functools.cache
def read_images(args: tuple[Path, Path], source: str, split: str) -> list[np.ndarray]:
    """Alternate files belong to the two splits."""
    if source == 'generated':
        generators = (np.random.default_rng([SPLITS.index(split), i]) for i in range(24))
        return [make_surface(x, LENGTH + 40).clip(0, 255).astype(np.uint8) for x in generators]
    paths = sorted(args[source == 'kolektor'].glob('*.jpg'))[SPLITS.index(split) :: 2]
    images = [cv2.imread(path, cv2.IMREAD_GRAYSCALE) for path in paths]
    images = [x[:, GC10_FIRST_COLUMN:] if source == 'gc10' else x[:, 16:-16] for x in images]
    return [x for x in images if len(x) >= LENGTH and x.shape[1] >= MIN_WIDTH]


def create_strip(generator: Generator, image: np.ndarray) -> np.ndarray:
    """Return float pixels with drifting light; a third have a wandering edge on each side."""
    width = generator.integers(MIN_WIDTH, min(image.shape[1], 384) + 1)
    top, left = generator.integers(np.subtract(image.shape, (LENGTH, width)) + 1)
    strip = image[top : top + LENGTH, left : left + width].astype(np.float32)
    strip *= np.linspace(1, generator.uniform(0.8, 1.1), LENGTH)[:, None]
    if generator.random() < 1 / 3:
        phase = np.arange(LENGTH) / generator.uniform(120, 400) + generator.uniform(0, 7)
        offsets = (64 + generator.uniform(0, 25) * np.sin(phase)).astype(int)
        canvas = create_background(generator, (LENGTH, width + 128))
        canvas[np.arange(LENGTH)[:, None], offsets[:, None] + np.arange(width)] = strip
        return canvas
    return strip


def create_background(generator: Generator, shape: tuple[int, ...]) -> np.ndarray:
    level, noise = generator.uniform(8, 25), generator.uniform(0.6, 2)
    return generator.normal(level, noise, shape).astype(np.float32)


def inject_image_fault(generator: Generator, strip: np.ndarray, kind: str) -> None:
    """A third of the faults last from the first frame to the last, where that is defined."""
    is_permanent = generator.random() < 1 / 3 and kind not in ('dimmed', 'frozen', 'stale_rows')
    first = 0 if is_permanent else generator.integers(kind in ('frozen', 'stale_rows'), FRAME_COUNT)
    count = FRAME_COUNT if is_permanent else generator.integers(1, FRAME_COUNT - 1)
    rows = strip[first * FRAME_HEIGHT : (first + count) * FRAME_HEIGHT]
    noise = generator.normal(0, generator.choice([0, 0.5, 1]), rows.shape)
    start = generator.integers(FRAME_HEIGHT - 8)
    band = slice(start, min(start + generator.integers(8, 60), FRAME_HEIGHT))
    previous = strip[(first - 1) * FRAME_HEIGHT : first * FRAME_HEIGHT]
    match kind:
        case 'dark':
            rows[:] = rows * generator.uniform(0, 0.12) + 2 * noise
        case 'dimmed':
            rows *= generator.uniform(0.15, 0.4)
        case 'saturated':
            rows *= generator.uniform(300, 900) / np.median(rows)
        case 'blank':
            rows[:] = generator.uniform(0, 255)
        case 'noise':
            rows[:] = generator.uniform(0, 255, rows.shape)
        case 'no_strip':
            rows[:] = create_background(generator, rows.shape)
        case 'frozen':
            rows[:] = np.resize(previous, rows.shape) + noise
        case 'defocused':
            rows[:] = cv2.GaussianBlur(rows, (0, 0), generator.uniform(3, 10)) + noise
        case 'partly_lit':
            x = np.linspace(0, 1, rows.shape[1])[:: generator.choice([1, -1])]
            softness = generator.uniform(0.1, 0.3) if is_permanent else generator.uniform(0, 0.3)
            ramp = ((x - generator.uniform(0.4, 0.6)) / softness).clip(0, 1)
            rows *= np.interp(ramp, (0, 1), (generator.uniform(0, 0.2), 1))
        case 'lost_rows':
            above = rows[max(start - 1, 0)].copy()
            rows[band] = (0, 128, 255, above)[generator.integers(4)]
        case 'stale_rows':
            rows[band] = previous[band]


def write_coil(generator: Generator, directory: Path, strip: np.ndarray, kind: str | None) -> None:
    frames = dict(enumerate(np.split(strip.round().clip(0, 255).astype(np.uint8), FRAME_COUNT)))
    index = int(generator.integers(FRAME_COUNT))
    if kind is None and generator.random() < 0.5:  # a short last frame
        frames[FRAME_COUNT - 1] = frames[FRAME_COUNT - 1][: generator.integers(1, FRAME_HEIGHT)]
    elif kind == 'dropped_frames':
        start = generator.integers(1, FRAME_COUNT - 1)
        for dropped in range(start, generator.integers(start + 1, FRAME_COUNT)):
            del frames[dropped]
    elif kind == 'narrow_frame':
        frames[index] = frames[index][:, : generator.integers(64, strip.shape[1])]
    get_name = NAME_SCHEMES[generator.integers(len(NAME_SCHEMES))]
    for frame_index, frame in frames.items():
        data = cv2.imencode('.png', frame, [cv2.IMWRITE_PNG_COMPRESSION, 0])[1].tobytes()
        if kind == 'truncated_file' and frame_index == index:
            data = data[: int(len(data) * generator.uniform(0, 0.95))]
        path = directory / f'{get_name(frame_index)}.png'
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--gc10', type=Path, required=True, help='frames of GC10-DET')
    parser.add_argument('--kolektor', type=Path, required=True, help='good KolektorSDD images')
    parser.add_argument('--count', type=int, default=1000, help='of faulty and of sound coils')
    parser.add_argument('--split', choices=SPLITS, default='test')
    parser.add_argument('--seed', type=int, default=1)
    args = parser.parse_args()
    directories, sources = (args.gc10, args.kolektor), ('gc10', 'kolektor', 'generated')
    pretrained = read_manifest(BUNDLE)
    # As if the model had been trained on other images of the same line.
    records = {x: summarize_images(read_images(directories, x, 'tuning')) for x in sources}
    totals, errors = Counter(), []
    for index in trange(2 * args.count, disable=None):
        generator = np.random.default_rng([SPLITS.index(args.split), args.seed, index])
        kind = FAULTS[generator.integers(len(FAULTS))] if index % 2 else None
        source = sources[generator.integers(len(sources))]
        images = read_images(directories, source, args.split)
        strip = create_strip(generator, images[generator.integers(len(images))])
        inject_image_fault(generator, strip, kind or '')
        choices = dict(own=records[source], pretrained=pretrained.image_statistics, none=None)
        name = list(choices)[generator.integers(len(choices))]
        model = replace(pretrained, image_statistics=choices[name]), EmptyBackend()
        with temporary_directory() as root:
            write_coil(generator, root / 'in', strip, kind)
            result = mmdefect.inspect(root / 'in', root / 'out', model=model)
        totals[kind or 'sound'] += 1
        if (result.verdict == 'pass') == bool(kind):
            causes = sorted({x.error for x in result.uninspected})
            errors.append(dict(index=index, kind=kind, source=source, record=name, causes=causes))
    summary = dict(
        split=args.split,
        seed=args.seed,
        faulty_passed=sum(bool(x['kind']) for x in errors),
        sound_held=sum(not x['kind'] for x in errors),
        coils=dict(totals),
        errors=errors,
    )
    if args.split == 'test':
        record('coil_faults', summary)
    else:
        print(*summary.pop('errors'), summary, sep='\n')


if __name__ == '__main__':
    main()
