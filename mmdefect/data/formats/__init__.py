"""Read every label file of a directory, detecting each format from its content."""

from collections.abc import Sequence
from pathlib import Path

from mmdefect.data.formats import (
    box_table,
    coco,
    cvat,
    label_studio,
    labelme,
    masks,
    voc,
    vott,
    yolo,
)
from mmdefect.data.formats.class_lists import ClassLists, is_class_list
from mmdefect.data.formats.documents import is_large_and_unrelated, read_json, read_xml
from mmdefect.data.pairing import ImageIndex
from mmdefect.data.records import AuditFindings, ImageAnnotations
from mmdefect.data.split_names import is_split_table
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import describe_error
from mmdefect.utils.parallel import show_progress

IGNORED_FILES = ('audit.json',)


def read_all_annotations(
    files: Sequence[Path], index: ImageIndex, classes: Sequence[str], findings: AuditFindings
) -> list[ImageAnnotations]:
    """`classes`, if any, name YOLO's class indices instead of the source's class lists."""
    class_lists = ClassLists(files, classes, findings)
    all_annotations: list[ImageAnnotations] = []
    for path in show_progress(files, 'Reading labels'):
        suffix = path.suffix.lower()
        if is_class_list(path) or path.name in IGNORED_FILES:
            continue
        try:
            if suffix == '.txt' and (index.has_image(path.stem) or yolo.is_label_file(path)):
                all_annotations.append(yolo.read_annotations(path, class_lists))
            elif suffix in ('.xml', '.json'):
                all_annotations += _read_document(path, findings)
            elif suffix == '.csv' and masks.is_run_length_file(path):
                all_annotations += masks.read_run_length_file(path, index)
            elif suffix == '.csv' and box_table.is_box_table(path):
                all_annotations += box_table.read_annotations(path)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f'{path}: an entry is missing or malformed ({describe_error(error)}). '
                'Export it again, or exclude it with `ignore`.'
            ) from error
    return all_annotations


def _read_document(path: Path, findings: AuditFindings) -> list[ImageAnnotations]:
    if path.stat().st_size == 0 or is_large_and_unrelated(path):
        pass  # an empty document is a failed save: no tool writes one for a defect-free image
    elif path.suffix.lower() == '.xml':
        root = read_xml(path)
        if root.tag == 'annotation':
            return [voc.read_annotations(path, root)]
        if root.tag == 'annotations':
            return cvat.read_annotations(path, root)
    elif isinstance(document := read_json(path), dict):
        if 'shapes' in document:
            return [labelme.read_annotations(path, document)]
        if {'images', 'categories'} <= document.keys():
            return coco.read_annotations(path, document, findings)
        if assets := vott.get_assets(document):
            return vott.read_annotations(path, assets)
        if label_studio.is_export([document]):
            return label_studio.read_annotations(path, [document], findings)
        if is_split_table(document):
            return []
    elif isinstance(document, list) and label_studio.is_export(document):
        return label_studio.read_annotations(path, document, findings)
    findings.add('unknown_file', path)
    return []
