"""Select the patch features that represent good surface, and measure distances to them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mmdefect.anomaly.threshold import find_outliers

POOL_CAPACITY = 2**18
BANK_SIZE = 8192
CHANNEL_COUNT = 64
WHITENING_EXPONENT = 0.4  # 0.5 would give every component the same variance
MIN_VARIANCE_RATIO = 1e-4  # to the first component
CHUNK_ROWS = 1024  # limits the size of a distance matrix
CANDIDATE_COUNT, ROUND_SIZE = 2048, 256
SCREENING_BANK_SIZE, SCREENING_RANK = 2048, 5
SCREENING_EXPONENT = 4  # of the distances, so that an image's few highest dominate its mean


class Projection(NamedTuple):
    """Maps a unit feature vector to its partly whitened principal components."""

    mean: np.ndarray  # (C,)
    basis: np.ndarray  # (C, CHANNEL_COUNT)

    @classmethod
    def fit(cls, features: np.ndarray) -> Projection:
        sample = features[:: len(features) // 2**15 + 1].astype(np.float32)
        variances, vectors = np.linalg.eigh(np.cov(sample, rowvar=False))  # ascending
        scales = variances.clip(MIN_VARIANCE_RATIO * variances[-1]) ** -WHITENING_EXPONENT
        return cls(sample.mean(0), (vectors * scales)[:, -CHANNEL_COUNT:].astype(np.float32))

    def project(self, features: np.ndarray) -> np.ndarray:
        return (features - self.mean) @ self.basis


def _split_rows(count: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK_ROWS) for start in range(0, count, CHUNK_ROWS))


def compute_squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (N, M) squared Euclidean distances, as one matrix product."""
    left = np.column_stack([first, np.square(first).sum(1), np.ones(len(first), np.float32)])
    right = np.column_stack(
        [-2 * second, np.ones(len(second), np.float32), np.square(second).sum(1)]
    )
    return left @ right.T


def compute_nearest_distances(vectors: np.ndarray, bank: np.ndarray) -> np.ndarray:
    """Return each vector's squared distance to its nearest neighbour in `bank`."""
    chunks = (compute_squared_distances(vectors[rows], bank) for rows in _split_rows(len(vectors)))
    return np.concatenate([chunk.min(1) for chunk in chunks]).clip(0)


def select_coreset(vectors: np.ndarray, size: int) -> np.ndarray:
    """Return the indices of a greedy k-centre selection: each is far from those before it.

    Each round selects among the farthest candidates only, and then updates all distances at once.
    """
    selected = [0]
    distances = compute_nearest_distances(vectors, vectors[:1])
    while len(selected) < min(size, len(vectors)):
        candidates = np.argpartition(-distances, min(CANDIDATE_COUNT, len(vectors)) - 1)
        candidates = candidates[:CANDIDATE_COUNT]
        remaining = distances[candidates]
        pairwise = compute_squared_distances(vectors[candidates], vectors[candidates])
        # Early rounds are short, because the farthest candidates then lie in a few clusters.
        count = min(ROUND_SIZE, len(selected), min(size, len(vectors)) - len(selected))
        for _ in range(count):
            selected.append(candidates[index := remaining.argmax()])
            np.minimum(remaining, pairwise[index], out=remaining)
        distances = np.minimum(
            distances, compute_nearest_distances(vectors, vectors[selected[-count:]])
        )
    return np.unique(selected)


class PatchPool:
    """A uniform random sample of at most `POOL_CAPACITY` patches (reservoir sampling)."""

    def __init__(self, channel_count: int) -> None:
        self._features = np.empty((POOL_CAPACITY, channel_count), np.float16)
        self._image_indices = np.empty(POOL_CAPACITY, np.int32)
        self._generator = np.random.default_rng(0)
        self.seen_count = 0

    def add_patches(self, features: np.ndarray, image_index: int) -> None:
        positions = self.seen_count + np.arange(len(features))
        slots = np.where(
            positions < POOL_CAPACITY, positions, self._generator.integers(positions + 1)
        )
        is_kept = slots < POOL_CAPACITY
        self._features[slots[is_kept]] = features[is_kept]
        self._image_indices[slots[is_kept]] = image_index
        self.seen_count += len(features)

    @property
    def features(self) -> np.ndarray:
        return self._features[: self.seen_count]

    @property
    def image_indices(self) -> np.ndarray:
        return self._image_indices[: self.seen_count]


class MemoryBank(NamedTuple):
    projection: Projection
    vectors: np.ndarray  # (M, CHANNEL_COUNT)
    image_indices: np.ndarray  # (M,) the source of each vector

    @classmethod
    def fit(cls, pool: PatchPool, image_count: int) -> MemoryBank:
        """Select from the patches of all images but those that seem defective."""
        projection = Projection.fit(pool.features)
        vectors = np.empty((len(pool.features), CHANNEL_COUNT), np.float32)
        for rows in _split_rows(len(vectors)):
            vectors[rows] = projection.project(pool.features[rows])
        is_outlier = _screen_images(vectors, pool.image_indices, image_count)
        # The selection prefers rare patches, so it would keep every defect. A copy of one good
        # patch is never selected twice.
        is_excluded = is_outlier[pool.image_indices]
        sources = np.where(is_excluded, is_excluded.argmin(), np.arange(len(vectors)))
        vectors[is_excluded] = vectors[is_excluded.argmin()]
        selected = sources[select_coreset(vectors, BANK_SIZE)]
        return cls(projection, vectors[selected], pool.image_indices[selected])

    def select_images(self, mask: np.ndarray) -> MemoryBank:
        """Return the vectors of those images for which `mask` is true."""
        is_kept = mask[self.image_indices]
        return MemoryBank(self.projection, self.vectors[is_kept], self.image_indices[is_kept])

    def compute_distances(self, features: np.ndarray) -> np.ndarray:
        """Map (H, W, C) unit features to the (H, W) `distances` that the bundle outputs."""
        vectors = self.projection.project(features.reshape(-1, features.shape[2]))
        return compute_nearest_distances(vectors, self.vectors).reshape(features.shape[:2])


def _screen_images(vectors: np.ndarray, image_indices: np.ndarray, image_count: int) -> np.ndarray:
    """Return a mask of the images with patches that have few similar ones in a random sample.

    Unlike the nearest neighbour, this is not misled by several images with similar defects.
    """
    sample = np.random.default_rng(0).permutation(len(vectors))[:SCREENING_BANK_SIZE]
    bank, rank = vectors[sample], min(SCREENING_RANK, len(sample)) - 1
    totals = np.zeros(image_count)
    for rows in _split_rows(len(vectors)):
        distances = compute_squared_distances(vectors[rows], bank)
        distances.partition(rank, axis=1)
        np.add.at(totals, image_indices[rows], distances[:, rank] ** SCREENING_EXPONENT)
    return find_outliers(totals / np.bincount(image_indices, minlength=image_count).clip(1))
