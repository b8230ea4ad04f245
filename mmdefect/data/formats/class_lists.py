"""The files that give names to YOLO's class indices."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from mmdefect.data.formats.documents import read_json, read_text, read_yaml
from mmdefect.data.records import AuditFindings
from mmdefect.utils.errors import InputError

LIST_NAMES = ('classes.txt', 'class_names.txt', 'labels.txt', 'notes.json')
LIST_SUFFIXES = ('.names', '.labels', '.yaml', '.yml')
MAX_CLASS_INDEX = 100_000
NUMBERED_LINE = re.compile(r'(\d{1,6})[\s:=,]+(.+)')
HEADER_LINE = re.compile(r'((id|index)\W+)?(class(es)?|labels?|(class|label)?[ _]?names?):?', re.I)
RESERVED_LINE = re.compile(r'#(\s|$)|#+[a-z]|//|__ignore__|_+background_+', re.I)

Names = tuple[str, ...]  # by index; '' where an index has no name


def is_class_list(path: Path) -> bool:
    return path.name.lower() in LIST_NAMES or path.suffix.lower() in LIST_SUFFIXES


def read_class_list(path: Path) -> Names:
    """Read a name per line, Ultralytics' YAML or Label Studio's notes; () if it has no names."""
    suffix = path.suffix.lower()
    if suffix not in ('.json', '.yaml', '.yml'):
        return _read_text_list(path)
    try:
        if suffix == '.json':
            names = {item['id']: item['name'] for item in read_json(path).get('categories', [])}
        else:
            names = read_yaml(path).get('names') or {}
        if isinstance(names, str):
            return ()  # the path of another list
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        by_index = {int(index): str(name).strip() for index, name in pairs}
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f'{path}: cannot read its class names. Give `classes`.') from error
    if (max_index := max(by_index, default=-1)) > MAX_CLASS_INDEX:
        raise InputError(f'{path}: class index {max_index} is over {MAX_CLASS_INDEX:,}.')
    return tuple(by_index.get(index, '') for index in range(max_index + 1))


def _read_text_list(path: Path) -> Names:
    lines = tuple(line.strip() for line in read_text(path).rstrip().splitlines())
    matches = list(filter(None, map(NUMBERED_LINE.fullmatch, lines)))
    numbered = {int(match[1]): match[2] for match in matches}
    if sorted(numbered) == list(range(len(lines))):
        return tuple(numbered[index] for index in range(len(lines)))
    is_one_based = sorted(numbered) == list(range(1, len(lines) + 1))
    for line_number, line in enumerate(lines, 1):
        is_header = line_number == 1 and (is_one_based or HEADER_LINE.fullmatch(line))
        if is_header or RESERVED_LINE.match(line):
            raise InputError(
                f'{path}, line {line_number}: "{line}" makes the class indices ambiguous. List '
                'only the class names, starting with that of index 0, here or in `classes`.'
            )
    return lines


class ClassLists:
    """A label file uses the lists in and above its directory, or all lists if there are none."""

    def __init__(
        self, files: Sequence[Path], explicit: Sequence[str], findings: AuditFindings
    ) -> None:
        self.paths = list(filter(is_class_list, files))
        self.explicit, self.findings = tuple(explicit), findings
        self.read_list = functools.cache(read_class_list)
        self.get_names = functools.cache(self._resolve_names)

    @functools.cached_property
    def has_keypoints(self) -> bool:
        documents = (read_yaml(x) for x in self.paths if x.suffix.lower() in ('.yaml', '.yml'))
        return any('kpt_shape' in document for document in documents)

    def _resolve_names(self, directory: Path) -> tuple[Names, str]:
        """Return the class names and their source."""
        if self.explicit:
            return self.explicit, '`classes`'
        lists = [path for path in self.paths if self.read_list(path)]
        lists = [path for path in lists if directory.is_relative_to(path.parent)] or lists
        if not lists:
            self.findings.add('unnamed_classes', directory)
            return (), ''
        longest = max(lists, key=lambda path: len(self.read_list(path)))
        for path in lists:
            # A shorter list that is a prefix of the longest is an earlier version.
            pairs = zip(self.read_list(longest), self.read_list(path), strict=False)
            for index, (name, other) in enumerate(pairs):
                if name != other:
                    raise InputError(
                        f'Class {index} (line or entry {index + 1}) is "{name}" in {longest} but '
                        f'"{other}" in {path}. Give the right order with `classes`, or exclude '
                        'the wrong list with `ignore`.'
                    )
        return self.read_list(longest), str(longest)

    def get_name(self, index: int, label_file: Path, location: str) -> str:
        names, source = self.get_names(label_file.parent)
        if not names:
            return f'class_{index}'
        if index >= len(names) or not names[index]:
            raise InputError(
                f'{location}: class index {index} has no name in {source}, which lists '
                f'{len(names)}, counted from 0. Correct the line, or name all with `classes`.'
            )
        return names[index]
