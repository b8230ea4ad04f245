"""Import a labelled directory as an audited dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mmdefect.data import splitting
from mmdefect.data.audit.checks import audit_dataset
from mmdefect.data.audit.page import write_audit
from mmdefect.data.audit.schema import Audit
from mmdefect.data.audit.summary import ImportResult, log_summary
from mmdefect.data.box_conversion import merge_annotations
from mmdefect.data.classes import resolve_classes
from mmdefect.data.formats import read_all_annotations
from mmdefect.data.formats.masks import read_mask_files
from mmdefect.data.image_metadata import ImageMetadata, estimate_white_level, read_image_metadata
from mmdefect.data.pairing import ImageIndex, match_annotations
from mmdefect.data.records import AuditFindings, ImageAnnotations, Sample
from mmdefect.data.schema import DatasetInfo
from mmdefect.data.source_splits import find_source_splits, read_split_lists
from mmdefect.data.split_resolution import extend_splits, group_samples, make_splits
from mmdefect.data.store import get_annotation_path
from mmdefect.data.versions import (
    DatasetVersion,
    apply_corrections,
    find_embedded_dataset,
)
from mmdefect.data.writer import (
    DATASET_ENTRIES,
    assign_file_names,
    copy_foreign_files,
    write_dataset,
)
from mmdefect.io.directories import list_files
from mmdefect.io.sensor import NO_MOSAIC, parse_bayer_pattern
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import check_output_directory, create_output_directory
from mmdefect.utils.messages import format_count, format_list

SOURCE_HINT = 'Name the directory that contains both the images and their labels'


@dataclass(frozen=True)
class ImportOptions:
    r"""The flags of `mmdefect data import`, and a `description` to store with the dataset.

    Example:
        >>> from mmdefect.data.importer import ImportOptions
        >>> options = ImportOptions(classes=['pit', 'rust'], group_by=r'coil(\d+)')
    """

    classes: Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    drop: Sequence[str] = ()
    ignore: Sequence[str] = ()
    unlabelled: str = 'skip'
    size_mismatch: str | None = None
    white_level: int | None = None
    splits: str | Path | None = None
    split: str | None = None
    group_by: str | None = None
    seed: int = 0
    img_size: int = 640
    overwrite: bool = False
    description: str = ''
    bayer: str | None = None
    base: str | Path | None = None
    accept_predictions: bool = False

    def __post_init__(self) -> None:
        for name in ('classes', 'drop', 'ignore'):
            if isinstance(getattr(self, name), str):  # it would be iterated by character
                raise InputError(f'`{name}` must be a list, such as [{getattr(self, name)!r}].')
        choices = dict(unlabelled=('skip', 'clean'), size_mismatch=(None, 'keep', 'rescale'))
        for name, known in choices.items():
            if getattr(self, name) not in known:
                raise InputError(f'`{name}` must be one of {known}, got {getattr(self, name)!r}.')


def import_dataset(
    source: str | Path, out: str | Path, options: ImportOptions | None = None
) -> ImportResult:
    """Read the labelled directory `source`, which is never written to, and create dataset `out`.

    With `ImportOptions(base=...)`, `out` is the next version of that dataset.

    Example:
        >>> from mmdefect.data.importer import ImportOptions, import_dataset
        >>> from mmdefect.data.synthetic import write_synthetic
        >>> source = write_synthetic('labelled', count=20).directory
        >>> options = ImportOptions(rename={'pits': 'pitting'}, split='8:1:1')
        >>> result = import_dataset(source, 'data/mine', options)
        >>> result.audit.classes
        ['patch', 'pitting', 'scratch']
        >>> added = write_synthetic('added', count=10, seed=1).directory
        >>> options = ImportOptions(rename={'pits': 'pitting'}, base='data/mine')
        >>> import_dataset(added, 'data/mine-2', options).audit.image_count
        30
    """
    source, out, options = Path(source), Path(out), options or ImportOptions()
    files = list_files(source, options.ignore)
    base = _find_base(files, out, options)
    with create_output_directory(
        out, 'dataset', DATASET_ENTRIES, overwrite=options.overwrite, source=source
    ) as staging:
        result = ImportResult(out, _build_dataset(source, files, base, staging, options))
        copy_foreign_files(out, staging)
    log_summary(result)
    return result


def _find_base(files: Sequence[Path], out: Path, options: ImportOptions) -> DatasetVersion | None:
    if not options.base:
        return None if options.splits else find_embedded_dataset(files)
    root = Path(options.base)
    if not get_annotation_path(root, 'train').is_file():
        raise InputError(f'`base` must be a dataset that `mmdefect data import` wrote, got {root}.')
    if root.resolve() != out.resolve():
        check_output_directory(out, 'dataset', DATASET_ENTRIES, overwrite=True, source=root)
    return DatasetVersion.read(root)


def _build_dataset(
    source: Path,
    files: Sequence[Path],
    base: DatasetVersion | None,
    staging: Path,
    options: ImportOptions,
) -> Audit:
    if base:
        files = base.exclude_own_files(files)
        options = replace(
            options,
            group_by=options.group_by or base.info.group_by,
            white_level=options.white_level or base.info.white_level,
            description=options.description or base.info.description or '',
        )
    ratios = splitting.parse_ratios(options.split) if options.split else None
    pattern = splitting.compile_group_pattern(options.group_by) if options.group_by else None
    findings = AuditFindings()
    annotated, source_split = _read_source(source, files, options, findings)
    old_annotated = base.to_annotations() if base else {}
    classes = _resolve_classes(old_annotated | annotated, base, options, findings)

    samples, image_metadata = _build_samples(source, annotated, options, findings)
    if not samples:
        raise InputError(f'No image of {source} is left: none has a box within it.')
    if base:
        image_metadata |= read_image_metadata(list(base.images), NO_MOSAIC, options.white_level)
        samples[:0] = (
            Sample(path, image_metadata[path].size, entry.boxes, image_metadata[path].digest)
            for path, (entry,) in old_annotated.items()
        )
        labelled_paths = {path for path, entries in annotated.items() if entries}
        samples = apply_corrections(samples, base, labelled_paths, findings)
    assign_file_names(samples)
    groups, pairs = group_samples(samples, image_metadata, pattern, findings)
    if base and (options.base or not ratios):
        origin = extend_splits(
            groups, classes, source_split, base, ratios, options.seed, staging.parent
        )
    else:
        origin = make_splits(
            groups,
            classes,
            source_split,
            ratios,
            options.seed,
            options.group_by,
            staging.parent,
            findings,
        )

    info = DatasetInfo(
        description=options.description,
        split_origin=origin,
        split_hash=splitting.compute_split_hash(samples),
        white_level=options.white_level or estimate_white_level([*image_metadata.values()]),
        group_by=options.group_by,
    )
    audit = audit_dataset(samples, classes, groups, pairs, info, options.img_size, findings)
    write_dataset(staging, samples, classes, info)
    write_audit(staging, audit, samples, staging.parent.resolve().name)
    return audit


def _read_source(
    source: Path, files: Sequence[Path], options: ImportOptions, findings: AuditFindings
) -> tuple[dict[Path, list[ImageAnnotations]], dict[Path, str]]:
    """Return the annotations of each image, and the splits that the source defines."""
    masks = read_mask_files(source, files)
    mask_files = {mask.file for mask in masks}
    index = ImageIndex(source, [path for path in files if path not in mask_files])
    annotated = _read_annotations_by_image(source, files, masks, index, options, findings)
    source_split: dict[Path, str] = {}
    if options.splits:
        source_split = read_split_lists(Path(options.splits), index, findings)
        for path in sorted(annotated.keys() - source_split.keys()):
            boxes = sum(len(annotations.boxes) for annotations in annotated.pop(path))
            findings.add('not_listed', f'{path}: {format_count(boxes, "box")}')
    elif not options.split:
        source_split = find_source_splits(source, files, index, annotated, findings)
    return annotated, source_split


def _resolve_classes(
    annotated: Mapping[Path, Sequence[ImageAnnotations]],
    base: DatasetVersion | None,
    options: ImportOptions,
    findings: AuditFindings,
) -> tuple[str, ...]:
    """The classes of `base` come first, in their order."""
    old_classes = base.classes if base else ()
    unnamed = findings.by_kind.get('unnamed_classes')
    if unnamed and not all(name.startswith('class_') for name in old_classes):
        raise InputError(
            f'The YOLO labels in {unnamed[0]} have no class list, so they cannot be matched with '
            f'{format_list(old_classes, 20)}. Name their indices with `classes`.'
        )
    all_annotations = [annotations for entries in annotated.values() for annotations in entries]
    explicit = (*old_classes, *options.classes) if options.classes else ()
    classes = resolve_classes(all_annotations, explicit, options.rename, options.drop, findings)
    for name in classes:
        if base and name not in old_classes:
            findings.add('new_class', name)
    return classes


def _read_annotations_by_image(
    source: Path,
    files: Sequence[Path],
    masks: Sequence[ImageAnnotations],
    index: ImageIndex,
    options: ImportOptions,
    findings: AuditFindings,
) -> dict[Path, list[ImageAnnotations]]:
    if not index.paths:
        raise InputError(
            f'{source} contains no JPEG, PNG, BMP, TIFF, PNM or WebP image. {SOURCE_HINT}.'
        )
    all_annotations = read_all_annotations(files, index, options.classes, findings)
    annotated = match_annotations(all_annotations, index, findings)
    unreviewed = set() if options.accept_predictions else _drop_unreviewed(annotated, findings)
    annotated = match_annotations(masks, index, findings) | annotated  # drawn boxes take precedence
    if unreviewed and not annotated:
        raise InputError(
            f'Every label file in {source} holds predictions, or a copy for review, that nobody '
            'has changed or saved. Correct and save each in the labelling tool, or add '
            '`accept_predictions=True` if you checked them.'
        )
    for mask in masks:
        findings.add('mask_file', mask.file)
    if all_annotations and not annotated:
        raise InputError(
            f'None of the label files, such as {all_annotations[0].file}, matches an image by '
            f'name. {SOURCE_HINT}.'
        )
    if not annotated and options.unlabelled != 'clean':
        unknown = findings.by_kind.get('unknown_file')
        hint = f' (empty or in another format: {format_list(unknown, 2)})' if unknown else ''
        raise InputError(
            f'{source} contains no VOC, YOLO, COCO, CVAT, LabelMe, Label Studio or VoTT labels, '
            f'or masks{hint}. '
            f"{SOURCE_HINT}, or add `unlabelled='clean'` if these images are defect-free."
        )
    paths = [path for path in index.paths if path in annotated or path not in unreviewed]
    for path in paths:
        if path not in annotated:
            findings.add('taken_as_clean' if options.unlabelled == 'clean' else 'unlabelled', path)
    kept_paths = paths if options.unlabelled == 'clean' else annotated
    return {path: annotated.get(path, []) for path in kept_paths}


def _drop_unreviewed(
    annotated: dict[Path, list[ImageAnnotations]], findings: AuditFindings
) -> set[Path]:
    """Remove unreviewed label files in place, and return the images that had no other."""
    for entries in annotated.values():
        for entry in [x for x in entries if x.is_unreviewed]:
            findings.add('unreviewed', entry.file)
            entries.remove(entry)
    paths = {path for path, entries in annotated.items() if not entries}
    for path in paths:
        del annotated[path]
    return paths


def _build_samples(
    source: Path,
    annotated: Mapping[Path, Sequence[ImageAnnotations]],
    options: ImportOptions,
    findings: AuditFindings,
) -> tuple[list[Sample], dict[Path, ImageMetadata]]:
    samples, bayer = [], parse_bayer_pattern(options.bayer)
    all_metadata = read_image_metadata(list(annotated), bayer, options.white_level)
    for path, entries in annotated.items():
        metadata = all_metadata[path]
        boxes = merge_annotations(
            entries, metadata.size, metadata.orientation, options.size_mismatch, findings
        )
        if not boxes and any(annotations.boxes for annotations in entries):
            findings.add('no_usable_box', path)  # it has a defect, so it is not defect-free
            continue
        if not boxes and (tags := [tag for annotations in entries for tag in annotations.tags]):
            findings.add('tag_only', f'{path}: {format_list(tags)}')
            continue
        samples.append(Sample(path, metadata.size, boxes, metadata.digest, metadata.bayer))
        samples[-1].source_path = path.relative_to(source).as_posix()
    return samples, {sample.path: all_metadata[sample.path] for sample in samples}
