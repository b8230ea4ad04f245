"""Find near-duplicates: images that show the same region of a surface.

Local features propose pairs and their alignment. Steel is self-similar, so a pair is accepted
only if the fine texture of the two images also correlates where they overlap.
"""

from collections.abc import Sequence
from typing import NamedTuple

from mmdefect.data.duplicates.candidates import find_candidate_pairs
from mmdefect.data.duplicates.features import Features
from mmdefect.data.duplicates.groups import find_connected_groups, is_oversized
from mmdefect.data.duplicates.verify import MIN_CORRELATION, compare_texture, estimate_alignment
from mmdefect.utils.parallel import map_in_threads

COPY_CORRELATION = 0.8


class DuplicatePair(NamedTuple):
    first: int
    second: int
    is_identical: bool
    overlap: float  # as a fraction of the smaller image
    correlation: float


def find_near_duplicates(
    features: Sequence[Features], digests: Sequence[str]
) -> list[DuplicatePair]:
    """Pair each exact duplicate with its first occurrence, and distinct images that overlap."""
    originals: dict[str, int] = {}
    pairs = [
        DuplicatePair(original, index, True, 1.0, 1.0)
        for index, digest in enumerate(digests)
        if (original := originals.setdefault(digest, index)) != index
    ]
    distinct = list(originals.values())

    def verify_candidate(candidate: tuple[int, int, bool]) -> DuplicatePair | None:
        first, second = distinct[candidate[0]], distinct[candidate[1]]
        matrix = estimate_alignment(features[first], features[second], mirrored=candidate[2])
        if matrix is None:
            return None
        overlap, correlation = compare_texture(features[first], features[second], matrix)
        pair = DuplicatePair(first, second, False, min(overlap, 1.0), correlation)
        return pair if correlation >= MIN_CORRELATION else None

    candidates = find_candidate_pairs([features[index] for index in distinct])
    verified = filter(None, map_in_threads(verify_candidate, candidates, 'Comparing images'))
    return pairs + list({pair[:2]: pair for pair in verified}.values())


def filter_fixed_scenes(
    pairs: Sequence[DuplicatePair], count: int
) -> tuple[list[DuplicatePair], list[list[int]]]:
    """Return the reliable pairs, and the groups whose weaker pairs were dropped.

    With a fixed camera, parts of one shape all correlate through their outlines and form one
    oversized group. Within it, only pairs above `COPY_CORRELATION` are kept.
    """
    groups = find_connected_groups(count, (pair[:2] for pair in pairs))
    scenes = [group for group in groups if is_oversized(len(group), count)]
    members = {index for scene in scenes for index in scene}
    reliable = [p for p in pairs if p.first not in members or p.correlation >= COPY_CORRELATION]
    return reliable, scenes if len(reliable) < len(pairs) else []
