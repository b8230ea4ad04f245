"""Measure what the tile screen would lose, against the full network on validation data.

Defects are compared as they are, and faded into clean surfaces until the screen barely sees them.
The surfaces are the dataset's own clean tiles, if it has any, and generated ones.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from mmdefect.data.synthetic import make_surface
from mmdefect.evaluation.split_run import SplitRun
from mmdefect.inference.detector import Detector
from mmdefect.io.images import to_bgr
from mmdefect.ops.screening import MAX_CLEAN_RATIO, REFERENCE_COUNT, ScreenRecord, compare_tiles
from mmdefect.ops.tile_features import MIN_SIZE, TileFeatures, measure_tiles
from mmdefect.ops.tiling import get_input_boxes
from mmdefect.structures.boxes import intersection_area
from mmdefect.utils.parallel import prefetch_results, show_progress

# The largest is limited by real steel (GC10-DET), whose clean areas vary more than generated ones.
MARGINS = (1.5, 1.6, 1.7, 1.8, 1.9, 2.0)
MAX_IMAGE_COUNT, TILES_PER_IMAGE, MIN_DEFECT_COUNT = 200, 2, 10
FADED_COUNT, MAX_FADED_PIXELS, MIN_FADED_COUNT = 300, 300 * 256**2, 100
GENERATED_SURFACE_COUNT, TILES_PER_SURFACE = 4, 16
CLEAN_SCORE = 0.125  # `MAX_CLEAN_RATIO` of the default threshold
FADE_STEP_COUNT = 5


class Sample(NamedTuple):
    pixels: np.ndarray
    features: TileFeatures
    scores: np.ndarray  # the highest of each class


def _measure_tile(pixels: np.ndarray) -> TileFeatures:
    return measure_tiles(pixels, [0], pixels.shape[1])


def _run_tiles(detector: Detector, tiles: Iterable[np.ndarray]) -> Iterator[Sample]:
    """Yield each tile's sample, while the network runs on the next ones."""

    def submit_tile(pixels: np.ndarray) -> Callable[[], Sample]:
        wait = detector.backend.submit(to_bgr(pixels), latency_mode=False)
        return lambda: Sample(pixels, _measure_tile(pixels), wait().scores.max(0))

    return prefetch_results(map(submit_tile, tiles), detector.backend.queue_depth)


def _read_tiles(
    run: SplitRun, generator: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Yield tiles, each with the box of a label in it, or with None if it overlaps no label."""
    detector, paths = run.detector.with_strip_tiling(), run.paths
    size = detector.framing.input_size
    for index in generator.permutation(len(paths))[:MAX_IMAGE_COUNT]:
        image, boxes = detector.decode_image(paths[index]), run.split.images[index].boxes
        windows = np.array(get_input_boxes(image.transform, image.size))
        areas = intersection_area(windows[:, None], boxes)  # (tiles, labels)
        clean = generator.permutation(np.flatnonzero(~areas.any(1)))[:TILES_PER_IMAGE]
        labels = {int(areas[:, x].argmax()): x for x in range(min(len(boxes), TILES_PER_IMAGE))}
        for position, tile in enumerate(image.generate_inputs()):
            if position in labels:
                origin, end = windows[position].reshape(2, 2)
                box = (boxes[labels[position]].reshape(2, 2) - origin) / (end - origin) * size
                yield tile.copy(), box.clip(0, size).round().astype(int).ravel()
            elif position in clean:
                yield tile.copy(), None


def _extract_defect(pixels: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the difference from the local background within `box`, with soft edges."""
    values, mask = pixels.astype(np.float32), np.zeros(pixels.shape, np.float32)
    mask[box[1] : box[3], box[0] : box[2]] = 2
    return (values - cv2.blur(values, (81, 81))) * cv2.blur(mask, (9, 9)).clip(max=1)


def _generate_surface(
    generator: np.random.Generator, size: tuple[int, int], index: int
) -> list[np.ndarray]:
    """Return tiles from sensor noise alone (`index` 0) to mostly rolling marks."""
    side, marks = max(size), 0.5 * index / (GENERATED_SURFACE_COUNT - 1)
    level, noise = generator.uniform(70, 170), generator.uniform(1, 2.5)
    surface = make_surface(generator, 2 * side, is_even=True)
    surface = (surface - surface.mean()) * marks + generator.normal(level, noise, surface.shape)
    pixels = surface.round().clip(0, 255).astype(np.uint8)
    origins = generator.integers(side, size=(TILES_PER_SURFACE, 2))
    return [pixels[y : y + size[1], x : x + size[0]] for x, y in origins]


class Surface:
    """Clean tiles that serve as each other's references."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self.samples = [x for x in samples if x.scores.max() < CLEAN_SCORE]
        self.is_usable = len(self.samples) >= REFERENCE_COUNT
        if self.is_usable:
            self.texture = np.concatenate([x.features.texture for x in self.samples])
            self.peaks = np.concatenate([x.features.peaks for x in self.samples])

    def compute_excess(self, features: TileFeatures) -> float:
        return float(compare_tiles(features, self.texture, self.peaks).excess[0])

    def fade_defect(self, pixels: np.ndarray, defect: np.ndarray, margin: float) -> np.ndarray:
        """Add the strongest fraction of `defect` that stays within `margin`, by bisection."""
        if pixels.ndim != defect.ndim:
            pixels, defect = to_bgr(pixels), to_bgr(defect)
        faded, low, high = pixels, -6.0, 0.5  # base-2 logarithms of the fraction
        for _ in range(FADE_STEP_COUNT):
            middle = (low + high) / 2
            candidate = cv2.addWeighted(pixels, 1, defect, 2**middle, 0, dtype=cv2.CV_8U)
            if self.compute_excess(_measure_tile(candidate)) <= margin:
                faded, low = candidate, middle
            else:
                high = middle
        return faded


def check_screen(run: SplitRun) -> ScreenRecord | None:
    """Return what each margin loses on `run`'s split, or None if that cannot be measured."""
    detector, generator = run.detector, np.random.default_rng(0)
    size = detector.framing.input_size
    if min(size) < MIN_SIZE:
        return None
    tiles = list(_read_tiles(run, generator))
    defects = [_extract_defect(pixels, box) for pixels, box in tiles if box is not None]
    if len(defects) < MIN_DEFECT_COUNT:
        return None
    own = Surface(_run_tiles(detector, (pixels for pixels, box in tiles if box is None)))
    surfaces = [
        Surface(_run_tiles(detector, _generate_surface(generator, size, index)))
        for index in range(GENERATED_SURFACE_COUNT)
    ]
    surfaces = [x for x in surfaces + [own] * GENERATED_SURFACE_COUNT if x.is_usable]
    if not surfaces:
        return None
    labelled = (pixels for pixels, box in tiles if box is not None and own.is_usable)
    trials = [(own.compute_excess(x.features), x.scores) for x in _run_tiles(detector, labelled)]
    count = min(max(MAX_FADED_PIXELS // (size[0] * size[1]), MIN_FADED_COUNT), FADED_COUNT)
    cases = [
        (surface, surface.samples[generator.integers(len(surface.samples))], defects[index])
        for surface, index in zip(
            itertools.cycle(surfaces), generator.permutation(count) % len(defects)
        )
    ]
    faded = (x.fade_defect(base.pixels, defect, MARGINS[-1]) for x, base, defect in cases)
    samples = show_progress(_run_tiles(detector, faded), 'Checking the screen', count)
    for (surface, base, _), sample in zip(cases, samples, strict=True):
        # At a threshold that the surface itself approaches, it is no reference.
        scores = sample.scores * (MAX_CLEAN_RATIO * sample.scores > base.scores)
        trials.append((surface.compute_excess(sample.features), scores))
    excess, scores = map(np.array, zip(*trials, strict=True))
    missed = [scores[excess <= margin].max(0, initial=0) for margin in MARGINS]
    rounded = np.ceil(np.array(missed, float) * 1000) / 1000
    return ScreenRecord(MARGINS, tuple(map(tuple, rounded.tolist())), len(trials))
