"""Shortlist pairs of images that may overlap, without comparing all pairs."""

from collections.abc import Sequence

import numpy as np

from mmdefect.data.duplicates.features import MIRROR, Features

DIMENSIONS = 48
NEIGHBOURS = 2  # per keypoint
BLOCK_ROWS = 2048  # rows per matrix product
MATCH_WINDOW = 6  # how many later matches of the same two images each match is checked against
MIN_CONSISTENT_MATCHES = 2


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)


def _embed_descriptors(features: Sequence[Features]) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, DIMENSIONS) unit vectors, and the signs that give their mirror images'."""
    stride = max(len(features) // 200, 1)
    sample = np.sqrt(np.concatenate([f.descriptors for f in features[::stride]]), dtype=np.float32)
    sample = np.vstack([sample, sample[:, MIRROR], np.eye(128, dtype=np.float32)])
    mean = sample.mean(0)
    # The sample is mirror-symmetric, so each principal axis is either even or odd.
    variances, axes = (x[..., -DIMENSIONS:] for x in np.linalg.eigh(np.cov(sample.T)))
    signs = np.sign((axes * axes[MIRROR]).sum(0)).astype(np.float32)
    projection = (axes / variances**0.25).astype(np.float32)
    vectors = np.empty((sum(len(f.descriptors) for f in features), DIMENSIONS), np.float16)
    start = 0
    for f in features:
        centred = np.sqrt(f.descriptors, dtype=np.float32) - mean
        vectors[start : start + len(centred)] = _normalize_rows(centred @ projection)
        start += len(centred)
    return vectors, signs


def _cluster_vectors(vectors: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cluster the vectors; return each one's cell and whether it is mirrored in that cell."""
    generator = np.random.default_rng(0)
    count = max(round(len(vectors) ** 0.5 / 3), 1)

    def assign_cells(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        both = np.vstack([centres, centres * signs]).T
        blocks = (
            rows[i : i + BLOCK_ROWS].astype(np.float32) for i in range(0, len(rows), BLOCK_ROWS)
        )
        best = np.concatenate([(block @ both).argmax(1) for block in blocks])
        return best % count, best >= count

    sample = vectors[generator.integers(len(vectors), size=60 * count)].astype(np.float32)
    centres = sample[:count]
    for _ in range(4):
        cells, mirrored = assign_cells(sample)
        centres = np.zeros_like(centres)
        np.add.at(centres, cells, np.where(mirrored[:, None], sample * signs, sample))
        centres = _normalize_rows(centres)
    return assign_cells(vectors)


def _match_keypoints(
    features: Sequence[Features], image_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pair each keypoint with its nearest in other images; flag the pairs that are mirrored."""
    vectors, signs = _embed_descriptors(features)
    cells, mirrored = _cluster_vectors(vectors, signs)
    order = np.argsort(cells, kind='stable').astype(np.int32)
    matches = []
    for members in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
        aligned = vectors[members].astype(np.float32) * np.where(mirrored[members, None], signs, 1)
        for start in range(0, len(members), BLOCK_ROWS):
            queries = members[start : start + BLOCK_ROWS]
            similarity = aligned[start : start + BLOCK_ROWS] @ aligned.T
            similarity[image_ids[queries, None] == image_ids[members]] = -2
            for _ in range(NEIGHBOURS):
                best = similarity.argmax(1)
                matches.append(np.sort([queries, members[best]], axis=0))
                similarity[np.arange(len(best)), best] = -2
    first, second = np.concatenate(matches, axis=1)
    keys = np.unique((first.astype(np.int64) << 32 | second)[image_ids[first] != image_ids[second]])
    first, second = (keys >> 32).astype(np.int32), keys.astype(np.int32)
    return first, second, mirrored[first] != mirrored[second]


def find_candidate_pairs(features: Sequence[Features]) -> list[tuple[int, int, bool]]:
    """Return (index, index, is_mirrored) where keypoint matches agree on one transform."""
    image_ids = np.repeat(
        np.arange(len(features), dtype=np.int32), [len(f.frames) for f in features]
    )
    if len(np.unique(image_ids)) < 2:
        return []
    first, second, mirrored = _match_keypoints(features, image_ids)
    pairs = (image_ids[first].astype(np.int64) * len(features) + image_ids[second]) * 2 + mirrored
    order = np.argsort(pairs, kind='stable')
    first, second, mirrored, pairs = first[order], second[order], mirrored[order], pairs[order]
    positions = np.concatenate([f.positions for f in features])
    frames = np.concatenate([f.frames for f in features])

    consistent = []
    for offset in range(1, MATCH_WINDOW + 1):
        earlier = np.flatnonzero(pairs[offset:] == pairs[:-offset])
        later = earlier + offset
        source = np.stack(
            [
                frames[first[earlier]],
                frames[first[later]],
                positions[first[later]] - positions[first[earlier]],
            ]
        )
        target = np.stack(
            [
                frames[second[earlier]],
                frames[second[later]],
                positions[second[later]] - positions[second[earlier]],
            ]
        )
        source = np.where(mirrored[earlier], source.conj(), source)
        # Both keypoints, and the line between them, must rotate and scale equally.
        expected = source[:2] * target[2]
        is_close = np.abs(target[:2] * source[2] - expected) < 0.25 * np.abs(expected)
        consistent.append(pairs[earlier[is_close.all(0) & (np.abs(source[2]) > 6)]])
    keys, counts = np.unique(np.concatenate(consistent), return_counts=True)
    return [
        (key // 2 // len(features), key // 2 % len(features), bool(key % 2))
        for key in keys[counts >= MIN_CONSISTENT_MATCHES].tolist()
    ]
