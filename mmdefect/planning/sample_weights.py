"""How often each image is sampled, and which images to keep when not all can be read."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

MAX_DEFECT_FREE_FRACTION = 0.3
DEFECT_CROP_PROB = 0.7  # the other crops fall anywhere, which is mostly on clean steel


def compute_sample_weights(
    labels: Sequence[Collection[int]], max_defect_free_fraction: float = MAX_DEFECT_FREE_FRACTION
) -> np.ndarray:
    """Return each image's probability, from the labels of its boxes.

    An image's weight is the inverse square root of its rarest class's image count, as in
    repeat-factor sampling (Gupta et al., LVIS, arXiv:1908.03195).
    """
    if not 0 < max_defect_free_fraction <= 1:
        raise ValueError(
            f'max_defect_free_fraction must be above 0 and at most 1, '
            f'got {max_defect_free_fraction}'
        )
    counts = Counter(label for image_labels in labels for label in set(image_labels))
    weights = np.array([max((counts[x] ** -0.5 for x in image), default=0) for image in labels])
    is_defect_free = weights == 0
    if is_defect_free.all():
        return np.full(len(labels), 1 / len(labels))
    fraction = min(is_defect_free.mean(), max_defect_free_fraction)
    weights *= (1 - fraction) / weights.sum()
    weights[is_defect_free] = fraction / max(is_defect_free.sum(), 1)
    return weights


def select_images(labels: Sequence[Collection[int]], count: int) -> list[int]:
    """Return the sorted indices of `count` images: one per class, then a weighted random sample."""
    keys = np.random.default_rng(0).exponential(size=len(labels)) / compute_sample_weights(labels)
    order = keys.argsort().tolist()
    first_by_label = {label: index for index in reversed(order) for label in labels[index]}
    return sorted(list(dict.fromkeys([*first_by_label.values(), *order]))[:count])
