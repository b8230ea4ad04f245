"""Sample images with defects, and those of rare classes, more often than the others."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from mmengine.dataset import DefaultSampler
from mmyolo.registry import DATA_SAMPLERS

from mmdefect.datasets.samplers import SeededSampler
from mmdefect.planning.sample_weights import MAX_DEFECT_FREE_FRACTION, compute_sample_weights


class WeightedOrder(DefaultSampler):
    """Yields shuffled passes, in each of which an image occurs in proportion to its weight."""

    weights: np.ndarray

    def __iter__(self) -> Iterator[Any]:
        generator = np.random.default_rng([self.seed, self.epoch, self.rank, 1])
        remaining_count, image_count = self.num_samples, len(self.weights)
        bounds = self.weights.cumsum()[:-1]
        while remaining_count > 0:
            # Systematic sampling: each count is within 1 of its expected value.
            positions = (np.arange(image_count) + generator.random()) / image_count
            indices = generator.permutation(bounds.searchsorted(positions, 'right'))
            yield from indices[:remaining_count].tolist()
            remaining_count -= image_count


@DATA_SAMPLERS.register_module()
class BalancedSampler(SeededSampler, WeightedOrder):
    """A `SeededSampler` that repeats rare classes and limits the defect-free images.

    Args:
        samples_per_epoch: Over all processes; by default the number of images.
        max_defect_free_fraction: Of the samples.
    """

    def __init__(
        self,
        dataset: Any,
        samples_per_epoch: int | None = None,
        max_defect_free_fraction: float = MAX_DEFECT_FREE_FRACTION,
        **kwargs: Any,
    ) -> None:
        super().__init__(dataset, **kwargs)
        labels = [dataset.get_cat_ids(index) for index in range(len(dataset))]
        self.weights = compute_sample_weights(labels, max_defect_free_fraction)
        if samples_per_epoch is not None:
            if samples_per_epoch < self.world_size:
                raise ValueError(
                    f'samples_per_epoch must be at least {self.world_size}, got {samples_per_epoch}'
                )
            self.num_samples = samples_per_epoch // self.world_size
