"""Resolve the class names and their order."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mmdefect.data.records import AuditFindings, ImageAnnotations
from mmdefect.io.directories import get_natural_sort_key
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import format_list, suggest_name

INVISIBLE = re.compile(r'[\x00-\x1f\x7f-\x9f\u200b\ufeff]')


def normalize_class_name(name: str) -> str:
    """Normalize whitespace, invisible characters and Unicode composition."""
    return ' '.join(INVISIBLE.sub(' ', unicodedata.normalize('NFC', name)).split())


def resolve_classes(
    all_annotations: Sequence[ImageAnnotations],
    explicit: Sequence[str],
    rename: Mapping[str, str],
    drop: Sequence[str],
    findings: AuditFindings,
) -> tuple[str, ...]:
    """Rename and drop boxes in place. Order by `explicit`, else declaration, else name."""
    used = {normalize_class_name(box.name) for x in all_annotations for box in x.boxes}
    class_lists = dict.fromkeys(annotations.declared_classes for annotations in all_annotations)
    declared = [normalize_class_name(name) for names in class_lists for name in names if name]
    rename = {normalize_class_name(old): normalize_class_name(new) for old, new in rename.items()}
    dropped = set(map(normalize_class_name, drop))
    known = {*used, *declared, *(normalize_class_name(t) for x in all_annotations for t in x.tags)}
    for name in [*rename, *(dropped - set(rename.values()))]:
        if name not in known:
            hint = suggest_name(name, known, f'There are {format_list(sorted(known), 20)}.')
            raise InputError(f'There is no class "{name}" to rename or drop. {hint}')

    def resolve_name(name: str) -> str | None:
        name = normalize_class_name(name)
        return None if {name, rename.get(name)} & dropped else rename.get(name, name)

    listed = list(filter(None, map(resolve_name, explicit)))
    for annotations in all_annotations:
        kept = []
        for box in annotations.boxes:
            if (resolved := resolve_name(box.name)) is None:
                findings.add('dropped_class', f'{box.location}: {box.name}')
            elif explicit and resolved not in listed:
                raise InputError(
                    f'{box.location}: class "{resolved}" is not in `classes`. '
                    'Add it there, or use `rename` or `drop`.'
                )
            else:
                kept.append(replace(box, name=resolved))
        annotations.boxes = kept
        annotations.tags = tuple(filter(resolve_name, annotations.tags))
    if explicit:
        return tuple(dict.fromkeys(listed))
    present = {box.name for annotations in all_annotations for box in annotations.boxes}
    order = dict.fromkeys(
        [*filter(None, map(resolve_name, declared)), *sorted(present, key=get_natural_sort_key)]
    )
    for name in order:
        if name not in present:
            findings.add('unused_class', name)
    return tuple(name for name in order if name in present)
