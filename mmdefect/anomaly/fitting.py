"""Fit the memory bank in one pass over the good images, and the threshold in a second."""

import math
from collections.abc import Iterator
from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from mmdefect.anomaly.framing import has_outline, measure_row_profile
from mmdefect.anomaly.good_images import GoodImages
from mmdefect.anomaly.memory_bank import POOL_CAPACITY, MemoryBank, PatchPool
from mmdefect.anomaly.threshold import find_outliers, fit_threshold_distance
from mmdefect.ops.anomaly_map import smooth_distances
from mmdefect.ops.image_statistics import RANGE_PERCENTILES, ImageStatistics, summarize_images
from mmdefect.utils.errors import InputError

# Sets the sample sizes, so that the result does not depend on the load. Two cores are faster.
PATCHES_PER_SECOND = 20_000
LEARNING_FRACTION, TESTING_FRACTION = 0.3, 0.6  # of the time limit
MAX_LEARNED_PATCHES = 4 * POOL_CAPACITY
MIN_SAMPLE_COUNT = 20


class Measurement(NamedTuple):
    peak: float  # of the smoothed distances to the vectors of the other folds
    statistics: ImageStatistics
    row_profile: np.ndarray


class AnomalyFit(NamedTuple):
    bank: MemoryBank
    peaks: np.ndarray  # of the good images
    threshold_distance: float
    has_outline: bool
    image_statistics: ImageStatistics
    suspects: list[str]
    image_hashes: set[str]


def fit_anomaly_model(
    images: GoodImages, patch_count: int, false_alarm_rate: float, start: float, seconds: float
) -> AnomalyFit:
    """`patch_count` is that of a typical image, and `start` is from `time.monotonic`."""

    def plan_sample(fraction: float, max_patches: float = math.inf) -> int:
        budget = min(fraction * seconds * PATCHES_PER_SECOND, max_patches)
        return max(int(budget / patch_count), MIN_SAMPLE_COUNT)

    count = plan_sample(LEARNING_FRACTION, MAX_LEARNED_PATCHES)
    bank, folds, hashes = _fit_bank(images, count, start + seconds * LEARNING_FRACTION)
    held_out_banks = {fold: bank.select_images(folds != fold) for fold in set(folds.tolist())}
    if not all(len(other.vectors) for other in held_out_banks.values()):
        raise InputError('Nearly all of `inputs` are copies or unusable. Add different images.')

    def measure_held_out(fold: int, pixels: np.ndarray, inputs: Iterator) -> Measurement:
        maps = map(held_out_banks.get(fold, bank).compute_distances, inputs)
        peak = max(float(smooth_distances(distances).max()) for distances in maps)
        return Measurement(peak, summarize_images([pixels]), measure_row_profile(pixels))

    deadline = start + seconds * (LEARNING_FRACTION + TESTING_FRACTION)
    count = plan_sample(TESTING_FRACTION)
    sample = images.process_sample(measure_held_out, count, deadline, 'Setting the threshold')
    tested = sorted(sample, key=lambda image: -image.result.peak)
    peaks = np.array([image.result.peak for image in tested])
    suspect_count = int(find_outliers(peaks).sum())
    suspects, good = tested[:suspect_count], [image.result for image in tested[suspect_count:]]
    return AnomalyFit(
        bank.select_images(~np.isin(hashes, [image.content_hash for image in suspects])),
        peaks[suspect_count:],
        fit_threshold_distance(peaks[suspect_count:], false_alarm_rate),
        has_outline([measurement.row_profile for measurement in good]),
        _combine_statistics([measurement.statistics for measurement in good]),
        [image.name for image in suspects],
        {*hashes, *(image.content_hash for image in tested)},
    )


def _combine_statistics(per_image: list[ImageStatistics]) -> ImageStatistics:
    values = np.array(list(map(astuple, per_image)))[..., 0]  # one image's range is one value
    return ImageStatistics(*map(tuple, np.percentile(values, RANGE_PERCENTILES, 0).T.tolist()))


def _fit_bank(
    images: GoodImages, count: int, deadline: float
) -> tuple[MemoryBank, np.ndarray, list[str]]:
    """Return the bank, and the fold and the content hash of each image that it indexes."""
    pool, folds, hashes = PatchPool(images.extractor.channel_count), [], []

    def collect_features(fold: int, pixels: np.ndarray, inputs: Iterator) -> list[np.ndarray]:
        return [features.reshape(-1, features.shape[2]).astype(np.float16) for features in inputs]

    sample = images.process_sample(collect_features, count, deadline, 'Learning')
    for index, image in enumerate(sample):
        for features in image.result:
            pool.add_patches(features, index)
        folds.append(image.fold)
        hashes.append(image.content_hash)
    return MemoryBank.fit(pool, len(folds)), np.array(folds), hashes
