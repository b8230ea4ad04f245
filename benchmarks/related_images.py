"""What are the recall and the false matches of the near-duplicate search?

Each of some original_pairs images gets one edited copy, added to all the others. For false matches,
images of two different classes count as unrelated, by the class in their file names.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from measure import record

from mmdefect.data.duplicates import find_near_duplicates
from mmdefect.data.duplicates.features import extract_features
from mmdefect.data.duplicates.groups import find_connected_groups
from mmdefect.io.images import read_image
from mmdefect.utils.parallel import map_in_threads

COPIES_PER_EDIT = 50
generator = np.random.default_rng(0)


def flip(image: np.ndarray) -> np.ndarray:
    return cv2.flip(image, int(generator.integers(2)))


def rotate(image: np.ndarray) -> np.ndarray:
    size = image.shape[1::-1]
    matrix = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), generator.uniform(0, 360), 1)
    return cv2.warpAffine(image, matrix, size)


def rescale(image: np.ndarray) -> np.ndarray:
    factor = 2 ** generator.uniform(-1, 1)
    return cv2.resize(image, None, fx=factor, fy=factor)


def brighten(image: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(image, alpha=generator.uniform(0.6, 1.4))


def recompress(image: np.ndarray) -> np.ndarray:
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(generator.integers(50, 91))]
    return cv2.imdecode(cv2.imencode('.jpg', image, quality)[1], cv2.IMREAD_UNCHANGED)


def crop(image: np.ndarray) -> np.ndarray:
    height, width = (np.array(image.shape[:2]) * generator.uniform(0.6, 0.9)).astype(int)
    top, left = generator.integers(np.subtract(image.shape[:2], (height, width)))
    return image[top : top + height, left : left + width]


def apply_all_edits(image: np.ndarray) -> np.ndarray:
    return recompress(brighten(rescale(crop(rotate(flip(image))))))


EDITS: list[Callable] = [flip, rotate, rescale, brighten, recompress, crop, apply_all_edits]


def measure_recall(directory: Path) -> dict:
    paths = sorted(directory.glob('*.jpg'))
    features = list(
        map_in_threads(lambda p: extract_features(read_image(p)), paths, directory.name)
    )
    originals = generator.permutation(len(paths))[: len(EDITS) * COPIES_PER_EDIT]
    edits = np.repeat(EDITS, COPIES_PER_EDIT)
    features += [
        extract_features(edit(read_image(paths[index])))
        for edit, index in zip(edits, originals, strict=True)
    ]
    pairs = [
        pair[:2] for pair in find_near_duplicates(features, list(map(str, range(len(features)))))
    ]
    group_of = {n: group[0] for group in find_connected_groups(len(features), pairs) for n in group}
    is_matched = np.array(
        [group_of[n] == group_of[len(paths) + i] for i, n in enumerate(originals)]
    )
    original_pairs = [pair for pair in pairs if max(pair) < len(paths)]
    classes = [path.stem.rstrip('0123456789_') for path in paths]
    return dict(
        images=len(paths),
        copies_found={edit.__name__: float(is_matched[edits == edit].mean()) for edit in EDITS},
        pairs=len(original_pairs),
        pairs_across_classes=sum(
            classes[first] != classes[second] for first, second in original_pairs
        ),
        largest_group=max(map(len, find_connected_groups(len(paths), original_pairs))),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('directories', nargs='+', type=Path, help='of JPEGs named CLASS + NUMBER')
    directories = parser.parse_args().directories
    record(
        'related_images',
        {directory.parent.name: measure_recall(directory) for directory in directories},
    )


if __name__ == '__main__':
    main()
