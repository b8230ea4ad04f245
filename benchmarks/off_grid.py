"""How much mAP50 does a model lose when a split's images lie off the tile grid of large frames?

`packed` frames hold the images side by side in the split's order, so that most neighbours have the
same class. `shuffled` frames hold them in random order. In `spaced` frames each lies at a random
offset on a grey background.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from measure import create_parser, record

from mmdefect import Detections, Detector
from mmdefect.data.store import StoredSplit
from mmdefect.evaluation.coco import score_detections
from mmdefect.evaluation.split_run import SplitRun
from mmdefect.io.images import read_image, to_bgr
from mmdefect.ops.letterbox import PAD_VALUE
from mmdefect.utils import pretrained

FRAME_SIDE = 3024
LAYOUTS = ('packed', 'shuffled', 'spaced')


class Frame(NamedTuple):
    pixels: np.ndarray
    origins: dict[int, tuple[int, int]]  # index into the split's images -> left and top


def create_frames(data: Path, split: StoredSplit, layout: str = 'packed') -> list[Frame]:
    """Lay the images out in rows, at their original scale."""
    generator, frames, images = np.random.default_rng(0), [], split.images
    indices = sorted(range(len(images)), key=lambda index: images[index].size)
    left = top = bottom = FRAME_SIDE
    for index in indices if layout == 'packed' else generator.permutation(indices).tolist():
        patch = to_bgr(read_image(data / 'images' / images[index].file_name, split.white_level))
        gap = min(images[index].size) // 4 * (layout == 'spaced')
        width, height = np.add(images[index].size, 2 * gap).tolist()
        if left + width > FRAME_SIDE:
            left, top = 0, bottom
        if top + height > FRAME_SIDE:
            left = top = bottom = 0
            frames.append(Frame(np.full((FRAME_SIDE, FRAME_SIDE, 3), PAD_VALUE, np.uint8), {}))
        x, y = np.add(generator.integers(gap + 1, size=2), (left, top)).tolist()
        frames[-1].pixels[y : y + patch.shape[0], x : x + patch.shape[1]] = patch
        frames[-1].origins[index] = x, y
        left, bottom = left + width, max(bottom, top + height)
    return frames


def score_frames(split: StoredSplit, frames: list[Frame], results: list[Detections]) -> dict:
    """Score each detection, unclipped, with the image that is nearest to its centre.

    COCO's limit of 100 detections per image and class would otherwise apply to a whole frame.
    """
    by_image = {}
    for frame, result in zip(frames, results, strict=True):
        origins = np.array(list(frame.origins.values()))
        half_sizes = np.array([split.images[index].size for index in frame.origins]) / 2
        centres = (result.boxes[:, None, :2] + result.boxes[:, None, 2:]) / 2
        nearest = (abs(centres - origins - half_sizes) - half_sizes).max(2).argmin(1)
        for position, (index, origin) in enumerate(frame.origins.items()):
            part = result[nearest == position]
            by_image[index] = Detections(part.boxes - origin * 2, part.scores, part.labels)
    return score_detections(split, [by_image[index] for index in sorted(by_image)])


def measure_off_grid(model: str | Path, data: Path, split: str = 'val') -> dict[str, float]:
    """Return the mAP50 of the separate images, and the mAP50 and its loss in each layout."""
    run = SplitRun.open(Detector(model, score_thr=0), data, split)
    expected = score_detections(run.split, list(run.detect_images()))['bbox_mAP_50']
    result = dict(separate=expected)
    for layout in LAYOUTS:
        frames = create_frames(data, run.split, layout)
        detections = list(run.detector.stream(frame.pixels for frame in frames))
        actual = score_frames(run.split, frames, detections)['bbox_mAP_50']
        result |= {layout: actual, f'{layout}_loss': expected - actual}
    return {key: round(value, 3) for key, value in result.items()}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument('--model', default=pretrained.NAME)
    parser.add_argument('--split', choices=['val', 'test'], default='val')
    args = parser.parse_args()
    record(f'off_grid_{args.split}', measure_off_grid(args.model, args.data, args.split))


if __name__ == '__main__':
    main()
