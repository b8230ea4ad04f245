"""Create a seeded, class-balanced split that keeps near-duplicates together."""

import hashlib
import re
from collections.abc import Iterable, Sequence

import numpy as np

from mmdefect.data.records import AuditFindings, Sample
from mmdefect.data.store import SPLITS
from mmdefect.utils.errors import InputError

ROBOFLOW_STEM = re.compile(r'(.+)\.rf\.\w+')
MAX_REGROUPED_FRACTION = 0.1
DEFAULT_RATIOS = (8.0, 1.0, 1.0)


def parse_ratios(text: str) -> tuple[float, ...]:
    if re.fullmatch(r'\d*\.?\d+(:\d*\.?\d+){1,2}', text):
        ratios = (*map(float, text.split(':')), 0.0)[:3]
        if ratios[0] > 0 and ratios[1] > 0:
            return ratios
    raise InputError(
        f'`split` takes TRAIN:VAL:TEST, such as 8:1:1, with TRAIN and VAL above 0; got {text}.'
    )


def compile_group_pattern(pattern: str) -> re.Pattern:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(f'`group_by` {pattern} is not a regular expression: {error}.') from error


def link_by_name(
    samples: Sequence[Sample], pattern: re.Pattern, findings: AuditFindings
) -> list[tuple[int, int]]:
    """Link images for which the pattern's groups, or else its whole match, are equal."""
    first_indices: dict[tuple, int] = {}
    links = []
    for index, sample in enumerate(samples):
        name = sample.source_path.rpartition('/')[2]
        if match := pattern.search(name) or pattern.search(sample.source_path):
            links.append((first_indices.setdefault(match.groups() or (match[0],), index), index))
        else:
            findings.add('ungrouped', sample.path)
    if not links:
        example = samples[0].source_path
        raise InputError(f'`group_by` {pattern.pattern} matches no image path, such as {example}.')
    return links


def link_augmented_copies(samples: Sequence[Sample]) -> list[tuple[int, int]]:
    """Link Roboflow's copies of one image, which may be too distorted to match by content."""
    first_indices: dict[str, int] = {}
    matches = enumerate(ROBOFLOW_STEM.fullmatch(sample.path.stem) for sample in samples)
    return [(first_indices.setdefault(x[1], index), index) for index, x in matches if x]


def regroup_splits(groups: Sequence[Sequence[Sample]]) -> None:
    """After a change of grouping, move each group into the first of its splits.

    If that would move many images, clear every split instead.
    """
    divided = [group for group in groups if len({x.split for x in group} - {''}) > 1]
    is_changed = sum(map(len, divided)) > MAX_REGROUPED_FRACTION * sum(map(len, groups))
    for group in groups if is_changed else divided:
        split = '' if is_changed else _get_first_split(group)
        for sample in group:
            sample.split, sample.image_id = split, None


def _get_first_split(group: Sequence[Sample]) -> str:
    return min((sample.split for sample in group if sample.split), key=SPLITS.index, default='')


def assign_splits(
    groups: Sequence[Sequence[Sample]], classes: Sequence[str], ratios: Sequence[float], seed: int
) -> None:
    """Assign each group, largest first, to the split with the largest deficit of its classes.

    A sample that has a split keeps it, and the others of its group join the first such split.
    """
    column = {name: index for index, name in enumerate(classes)}
    counts = np.zeros((len(groups), len(classes) + 2))  # boxes per class, defect-free, images
    for row, group in zip(counts, groups, strict=True):
        for sample in group:
            np.add.at(row, [column[box.name] for box in sample.boxes] or [-2], 1)
        row[-1] = len(group)
    counts /= np.maximum(counts.sum(0), 1)  # as fractions, to weight rare classes equally
    counts[:, -1] *= max(len(classes), 1) ** 0.5
    target = np.array([ratio for ratio in ratios if ratio > 0]) / sum(ratios)

    order = np.random.default_rng(seed).permutation(len(groups))
    order = order[np.argsort([-len(groups[index]) for index in order], kind='stable')]
    totals, assignment = np.zeros((len(SPLITS), counts.shape[1])), np.zeros(len(groups), int)
    known = list(map(_get_first_split, groups))
    for index in filter(known.__getitem__, order):
        assignment[index] = SPLITS.index(known[index])
        totals[assignment[index]] += counts[index]
    order = order[[not known[index] for index in order]]
    for index in order:
        # Each split's fill ratio after adding half of this group.
        fill_ratio = (totals[: len(target)] + counts[index] / 2) @ counts[index] / target
        assignment[index] = fill_ratio.argmin()
        totals[assignment[index]] += counts[index]

    # Rounding can leave a split without a rare class or, in a tiny dataset, without any defect.
    has_class = counts[:, :-2] > 0
    for has_boxes in (*has_class.T, has_class.any(1)):
        for split in range(1, len(target)):
            if has_boxes[assignment == split].any():
                continue
            is_last = has_class[:, has_class[assignment == 0].sum(0) == 1].any(1)  # in training
            if len(movable := order[(has_boxes & (assignment == 0) & ~is_last)[order]]):
                assignment[movable[-1]] = split
    for group, split in zip(groups, assignment, strict=True):
        for sample in group:
            sample.split = sample.split or SPLITS[split]


def compute_split_hash(samples: Iterable[Sample]) -> str:
    """Hash each image's pixels, boxes and split. File names are not included."""
    rows = sorted(repr((x.split, x.digest, list(x.sorted_boxes))) for x in samples)
    return hashlib.sha256('\n'.join(rows).encode(errors='backslashreplace')).hexdigest()
