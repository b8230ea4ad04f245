"""Measure `learn` on generated strip: false alarms, and marks that distillation never drew."""

import argparse
from collections.abc import Iterator

import cv2
import numpy as np
from measure import record, temporary_directory

from mmdefect import Detector, learn
from mmdefect.data.synthetic import make_surface
from mmdefect.io.images import write_image

SIDE = 352
MARK_CONTRAST = 40  # grey levels; the texture's standard deviation is 6.4


def draw_mark(kind: str, image: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    x, y = generator.integers(50, SIDE - 50, 2).tolist()
    mask, sign = np.zeros(image.shape, np.uint8), generator.choice([-1, 1])
    rows, columns = np.mgrid[:SIDE, :SIDE]
    is_inside = np.hypot(columns - x, rows - y) < 30
    match kind:
        case 'ring':
            cv2.circle(mask, (x, y), 15, 255, 2, cv2.LINE_AA)
        case 'stamp':
            cv2.putText(mask, 'A7', (x - 15, y + 10), cv2.FONT_HERSHEY_SIMPLEX, 0.8, 255, 1)
        case 'dots':
            for offset in range(-24, 25, 12):
                cv2.circle(mask, (x + offset, y), 2, 255, -1, cv2.LINE_AA)
        case 'ripple':
            return image + is_inside * np.sin(rows) * MARK_CONTRAST / 2
        case 'polished':
            return np.where(is_inside, cv2.GaussianBlur(image, (0, 0), 3), image)
    return image + sign * MARK_CONTRAST * (mask / 255)


def generate_frames(seed: int, count: int, kind: str | None = None) -> Iterator[np.ndarray]:
    generator = np.random.default_rng(seed)
    for _ in range(count):
        image = make_surface(generator, SIDE)
        yield (draw_mark(kind, image, generator) if kind else image).clip(0, 255).astype(np.uint8)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with temporary_directory() as directory:
        for index, frame in enumerate(generate_frames(0, 300)):
            write_image(directory / f'{index}.png', frame)
        detector = Detector(learn(directory / '*.png', directory / 'bundle').directory)
    counts = dict(clean=1000) | dict.fromkeys(['ring', 'stamp', 'dots', 'ripple', 'polished'], 20)
    results = {}
    for seed, (kind, count) in enumerate(counts.items(), 1):
        frames = generate_frames(seed, count, None if kind == 'clean' else kind)
        results[kind] = dict(
            frames=count, flagged=sum(bool(len(x)) for x in detector.stream(frames))
        )
    record('anomaly_strip', results)


if __name__ == '__main__':
    main()
