"""Check a dataset for errors that would bias training or its scores."""

import difflib
import itertools
import re
from collections import Counter
from collections.abc import Sequence

from mmdefect.data.audit.kinds import KINDS
from mmdefect.data.audit.schema import Audit, Counts, Finding, PairRecord
from mmdefect.data.audit.sizes import audit_sizes
from mmdefect.data.duplicates import DuplicatePair
from mmdefect.data.duplicates.groups import is_oversized
from mmdefect.data.records import AuditFindings, Sample
from mmdefect.data.schema import DatasetInfo
from mmdefect.data.store import SPLITS
from mmdefect.io.directories import normalize_name

MIN_BOX_LENGTH = 4  # in source pixels


def audit_dataset(
    samples: Sequence[Sample],
    classes: Sequence[str],
    groups: Sequence[Sequence[Sample]],
    duplicate_pairs: Sequence[DuplicatePair],
    info: DatasetInfo,
    img_size: int,
    findings: AuditFindings,
) -> Audit:
    splits = {
        split: _count_samples([s for s in samples if s.split == split], classes) for split in SPLITS
    }
    totals = _count_samples(samples, classes)
    _check_coverage(splits, findings)
    _check_names(totals.boxes_by_class, findings)
    _check_groups(groups, len(samples), findings)
    for sample in samples:
        for name, (x1, y1, x2, y2) in sample.sorted_boxes:
            if max(x2 - x1, y2 - y1) < MIN_BOX_LENGTH:
                findings.add('tiny_box', f'{sample.file_name}: {name} {x2 - x1:g}x{y2 - y1:g} px')
        box_counts = Counter((box.name, box.xyxy) for box in sample.boxes)
        for (name, _), count in box_counts.items():
            for _ in range(count - 1):
                findings.add('repeated_box', f'{sample.file_name}: {name}')
    pairs = [_build_pair_record(pair, samples, findings) for pair in duplicate_pairs]
    sizes = audit_sizes(samples, classes, img_size, findings)
    return Audit(
        **info.model_dump(exclude={'format_version'}),
        classes=list(classes),
        **dict(totals),
        splits=splits,
        sizes=sizes,
        findings={
            kind: Finding(level=level, message=message, count=len(items), items=items)
            for kind, (level, message) in KINDS.items()
            if (items := findings.by_kind.get(kind))
        },
        near_duplicate_count=sum(len(group) for group in groups if len(group) > 1),
        near_duplicate_groups=[[s.file_name for s in group] for group in groups if len(group) > 1],
        near_duplicate_pairs=pairs,
    )


def _count_samples(samples: Sequence[Sample], classes: Sequence[str]) -> Counts:
    boxes = Counter(box.name for sample in samples for box in sample.boxes)
    return Counts(
        image_count=len(samples),
        defect_free_count=sum(not sample.boxes for sample in samples),
        box_count=boxes.total(),
        boxes_by_class={name: boxes[name] for name in classes},
    )


def _check_coverage(splits: dict[str, Counts], findings: AuditFindings) -> None:
    for split, counts in splits.items():
        if not counts.box_count:
            findings.add('empty_split', split)
            continue
        for name, count in counts.boxes_by_class.items():
            if not count:
                findings.add('class_missing', f'{name} in {split}')


def _check_names(counts: dict[str, int], findings: AuditFindings) -> None:
    keys = {name: re.sub(r'[\W_]+', '', normalize_name(name)) for name in counts}
    for common, rare in itertools.combinations(sorted(counts, key=lambda n: -counts[n]), 2):
        first, second = keys[common], keys[rare]
        is_numbered = re.findall(r'\d+', first) != re.findall(r'\d+', second)
        if not is_numbered and difflib.SequenceMatcher(None, first, second).ratio() >= 0.8:
            findings.add(
                'class_typo', f'"{rare}" ({counts[rare]}) and "{common}" ({counts[common]})'
            )


def _check_groups(groups: Sequence[Sequence[Sample]], total: int, findings: AuditFindings) -> None:
    for group in groups:
        earliest = min(group, key=lambda sample: SPLITS.index(sample.split))
        for sample in group:
            if sample.split != earliest.split:
                other = f'{earliest.file_name} ({earliest.split})'
                findings.add('leak', f'{sample.file_name} ({sample.split}) is grouped with {other}')
        if is_oversized(len(group), total):
            findings.add('large_group', f'{len(group)} images, such as {group[0].file_name}')


def _build_pair_record(
    pair: DuplicatePair, samples: Sequence[Sample], findings: AuditFindings
) -> PairRecord:
    first, second = samples[pair.first], samples[pair.second]
    first_boxes, second_boxes = ({(box.name, box.xyxy) for box in s.boxes} for s in (first, second))
    has_conflict = pair.is_identical and first_boxes != second_boxes
    if pair.is_identical:
        kind = 'conflicting_duplicate' if has_conflict else 'duplicate'
        findings.add(kind, f'{second.file_name} repeats {first.file_name}')
    return PairRecord(
        images=(first.file_name, second.file_name),
        splits=(first.split, second.split),
        is_identical=pair.is_identical,
        has_label_conflict=has_conflict,
        overlap=round(pair.overlap, 2),
        correlation=round(pair.correlation, 2),
    )
