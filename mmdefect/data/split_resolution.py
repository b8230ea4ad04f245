"""Decide each image's split, from the source, an earlier version of the dataset, or ratios."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from mmdefect.data import splitting
from mmdefect.data.duplicates import DuplicatePair, filter_fixed_scenes, find_near_duplicates
from mmdefect.data.duplicates.groups import find_connected_groups
from mmdefect.data.image_metadata import ImageMetadata
from mmdefect.data.records import AuditFindings, Sample
from mmdefect.data.versions import DatasetVersion, restore_splits
from mmdefect.utils.errors import InputError


def group_samples(
    samples: Sequence[Sample],
    image_metadata: Mapping[Path, ImageMetadata],
    pattern: re.Pattern | None,
    findings: AuditFindings,
) -> tuple[list[list[Sample]], list[DuplicatePair]]:
    """Return the groups of samples that must share a split, and the near-duplicate pairs."""
    features = [image_metadata[sample.path].features for sample in samples]
    pairs = find_near_duplicates(features, [sample.digest for sample in samples])
    pairs, scenes = filter_fixed_scenes(pairs, len(samples))
    for scene in scenes:
        findings.add('fixed_scene', f'{len(scene)} images, such as {samples[scene[0]].file_name}')
    links = [(pair.first, pair.second) for pair in pairs] + splitting.link_augmented_copies(samples)
    if pattern:
        links += splitting.link_by_name(samples, pattern, findings)
    groups = find_connected_groups(len(samples), links)
    return [[samples[index] for index in group] for group in groups], pairs


def extend_splits(
    groups: Sequence[Sequence[Sample]],
    classes: Sequence[str],
    source_split: Mapping[Path, str],
    base: DatasetVersion,
    ratios: Sequence[float] | None,
    seed: int,
    output_directory: Path,
) -> str:
    """Set the splits of the samples that `base` lacks, and return the split's origin."""
    samples = [sample for group in groups for sample in group]
    origin = f'of {(base.info.split_hash or base.root.name)[:12]}, extended'
    origin += f' {_format_ratios(ratios)}' * bool(ratios) + f' with seed {seed}'
    restore_splits(samples, output_directory, origin)
    for sample in samples:
        if source_split.get(sample.path, sample.split) != sample.split:
            sample.split, sample.image_id = source_split[sample.path], None
    ratios = ratios or (base.ratios if all(base.ratios[:2]) else splitting.DEFAULT_RATIOS)
    splitting.assign_splits(groups, classes, ratios, seed)
    return origin


def _format_ratios(ratios: Sequence[float] | None) -> str:
    return ':'.join(f'{ratio:g}' for ratio in ratios or ())


def make_splits(
    groups: Sequence[Sequence[Sample]],
    classes: Sequence[str],
    source_split: Mapping[Path, str],
    ratios: Sequence[float] | None,
    seed: int,
    group_by: str | None,
    output_directory: Path,
    findings: AuditFindings,
) -> str:
    """Set every sample's split, and return a description of the split's origin."""
    samples = [sample for group in groups for sample in group]
    for sample in samples:
        sample.split, sample.image_id = '', None
    given = {sample.path: source_split.get(sample.path, 'train') for sample in samples}
    present = set(given.values())
    if present == {'val', 'test'}:
        raise InputError(
            'The source has a validation and a test split, but no training images. Add those, '
            "add these to a dataset with `base`, or make a new split with `split='8:1:1'`."
        )
    origin = 'kept as given'
    if len(present) == 1:
        given, ratios = {}, ratios or splitting.DEFAULT_RATIOS
        origin = f'made {_format_ratios(ratios)} with seed {seed}'
    elif 'val' not in present:
        ratios = 8, 1, 0
        origin += f', with a ninth of train set aside as val with seed {seed}'
    earlier = restore_splits(samples, output_directory, origin)
    if earlier and earlier.group_by != group_by:
        splitting.regroup_splits(groups)
    for sample in samples if given else ():
        if sample.path not in source_split:
            findings.add('put_in_train', sample.path)
        is_given = 'val' in present or 'test' in (given[sample.path], sample.split)
        if is_given and sample.split != given[sample.path]:
            sample.split, sample.image_id = given[sample.path], None
    if ratios:
        training = [[x for x in group if given.get(x.path) != 'test'] for group in groups]
        splitting.assign_splits(list(filter(None, training)), classes, ratios, seed)
    return origin
