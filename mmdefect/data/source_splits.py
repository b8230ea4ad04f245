"""Find the splits that a source directory, or a directory of lists, already defines."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mmdefect.data.formats.documents import (
    read_csv_header,
    read_csv_rows,
    read_json,
    read_text,
    read_yaml,
)
from mmdefect.data.formats.masks import is_run_length_file
from mmdefect.data.pairing import ImageIndex, parse_declared_path
from mmdefect.data.records import AuditFindings, ImageAnnotations
from mmdefect.data.split_names import is_split_table, parse_split_name
from mmdefect.data.store import SPLITS
from mmdefect.io.directories import list_files, normalize_name
from mmdefect.utils.errors import InputError

LIST_SUFFIXES = ('.txt', '.csv', '.lst', '.list')
LIST_WORDS = re.compile(r'\.txt$|lists?|files?|names?|split|ids?$(?<!valid)', re.I)
SPLIT_COLUMNS = ('split', 'set', 'subset', 'partition', 'phase')


def _find_split_lists(files: Sequence[Path], index: ImageIndex) -> list[tuple[str, Path]]:
    texts = [x for x in files if x.suffix.lower() in LIST_SUFFIXES and not index.has_image(x.stem)]
    texts = [path for path in texts if not is_run_length_file(path)]  # Severstal's `train.csv`
    names = {x: parse_split_name(LIST_WORDS.sub('', x.stem)) for x in texts}
    if not any(names.values()):  # VoTT writes a list per class, such as `pit_train.txt`
        names = {x: parse_split_name(x.stem.rpartition('_')[2]) for x in texts}
    return [(split, x) for split in SPLITS for x in texts if names[x] == split]


def _find_listed_image(line: str, path: Path, split: str, index: ImageIndex) -> Path | None:
    """The name may be followed by other fields, such as its label file or a flag."""
    for text in (line, line.rsplit(maxsplit=1)[0], re.split('[,;\t]', line)[0], line.split()[0]):
        if image := index.find_image(parse_declared_path(text).name, path, text, split):
            return image
    return None


def _read_lists(
    lists: Sequence[tuple[str, Path]], index: ImageIndex, findings: AuditFindings, strict: bool
) -> dict[Path, str]:
    splits: dict[Path, str] = {}
    for split, path in lists:
        for line_number, line in enumerate(read_text(path).splitlines(), 1):
            if not line.strip():
                continue
            location = f'{path}, line {line_number}'
            image = _find_listed_image(line, path, split, index)
            if image is None and line_number == 1 and path.suffix.lower() == '.csv':
                continue  # the header
            if image is None and strict:
                raise InputError(f'{location}: no image "{line.strip()}". Correct the list.')
            if image is None:
                findings.add('listed_but_missing', f'{location}: {line.strip()}')
            elif splits.setdefault(image, split) != split:
                if strict:
                    raise InputError(
                        f'{location}: {image} is also in {splits[image]}. List it once.'
                    )
                findings.add('listed_twice', f'{image} is in {splits[image]} and {split}')
    return splits


def _iter_table_entries(path: Path, index: ImageIndex) -> Iterator[tuple[str, list[str]]]:
    """Yield the split names of a CSV or JSON table, each with texts that may name an image."""
    if path.suffix.lower() == '.csv':
        for column in [name for name in read_csv_header(path) if name in SPLIT_COLUMNS][:1]:
            rows = (row for _, row in read_csv_rows(path))
            # A file name is tried before a bare stem, which could be a row number.
            yield from ((x.pop(column, ''), sorted(x.values(), key=str.isdigit)) for x in rows)
    elif path.suffix.lower() == '.json' and not index.has_image(path.stem):
        has_key = re.search(rb'(?i)"train\w*"\s*:', path.read_bytes())  # spares a second parse
        if has_key and is_split_table(document := read_json(path)):
            keys = filter(parse_split_name, document)
            yield from ((key, [name]) for key in keys for name in document[key])


def _read_tables(
    files: Sequence[Path], index: ImageIndex, findings: AuditFindings
) -> dict[Path, str]:
    splits: dict[Path, str] = {}
    for path in files:
        for name, texts in _iter_table_entries(path, index):
            split = parse_split_name(name)
            images = (_find_listed_image(x, path, split, index) for x in texts if x.strip())
            image = next(filter(None, images), None) if split else None
            if image and (other := splits.setdefault(image, split)) != split:
                findings.add('listed_twice', f'{image} is in {other} and {split}')
                splits[image] = min(other, split, key=SPLITS.index)
    return splits


def read_split_lists(
    directory: Path, index: ImageIndex, findings: AuditFindings
) -> dict[Path, str]:
    """Read `splits`: train.txt, val.txt and test.txt, each with an image name per line."""
    lists = _find_split_lists([x for x in list_files(directory) if x.parent == directory], index)
    if not any(split == 'train' for split, _ in lists):
        raise InputError(f'{directory} has no train.txt, which `splits` requires.')
    return _read_lists(lists, index, findings, strict=True)


def find_source_splits(
    root: Path,
    files: Sequence[Path],
    index: ImageIndex,
    annotated: Mapping[Path, Sequence[ImageAnnotations]],
    findings: AuditFindings,
) -> dict[Path, str]:
    """Use split lists, else a dataset YAML, else the names of label files and directories."""
    lists = _find_split_lists(files, index)
    by_directory: dict[tuple[str, ...], str] = {}
    for path in files:
        if path.suffix.lower() in ('.yaml', '.yml'):
            document = read_yaml(path)
            for split in SPLITS:
                sources = document.get(split) or []
                for source in [sources] if isinstance(sources, str) else sources:
                    target = parse_declared_path(str(source))
                    if target.suffix == '.txt':
                        matches = [f for f in files if normalize_name(f.name) == target.name]
                        lists += [(split, f) for f in matches if (split, f) not in lists]
                    elif parts := tuple(p for p in target.parts if p not in ('..', '/')):
                        by_directory.setdefault(parts, split)
    splits = _read_tables(files, index, findings) | _read_lists(
        lists, index, findings, strict=False
    )

    for image, entries in annotated.items():
        parents = tuple(map(normalize_name, image.parent.relative_to(root).parts))
        by_yaml = [
            split for parts, split in by_directory.items() if parents[-len(parts) :] == parts
        ]
        names = [x.split_hint for x in entries] + list(reversed(parents))
        names += [part for x in entries for part in x.file.relative_to(root).parts[:-1]]
        hinted = sorted({parse_split_name(x.split_hint) for x in entries} - {''})
        if len(hinted) > 1:
            findings.add('listed_twice', f'{image} is in {" and ".join(hinted)}')
            names = sorted(hinted, key=SPLITS.index)
        if split := next(filter(None, [*by_yaml, *map(parse_split_name, names)]), ''):
            splits.setdefault(image, split)
    if not splits and (missing := findings.by_kind.get('listed_but_missing')):
        raise InputError(
            f'The split lists name no image, so their split cannot be kept: {missing[0]}. '
            "Correct them, or make a new split with `split='8:1:1'`."
        )
    return {image: split for image, split in splits.items() if image in annotated}
