"""Parse text, JSON, XML and YAML, naming the file and line of any error."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import describe_error

XML_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
FIX_HINT = 'Correct it and save it as UTF-8, or exclude it with `ignore`.'
# Parsing takes up to 30 times a file's size in memory, so a larger file than this is parsed only if
# it contains a key of a known format.
LARGE_FILE_BYTES = 2**20
JSON_KEYS = (
    r'"(shapes|categories|category_id|file_name|regions|annotations|annotation_id|train)"\s*:'
)
YAML_KEYS = r'(?m)^\W?(names|train|val|test)\W?:'
KNOWN_KEYS = {'.json': JSON_KEYS, '.xml': r'<annotations?\b', '.yaml': YAML_KEYS, '.yml': YAML_KEYS}


def read_text(path: Path) -> str:
    data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))  # UTF-8, -16 or -32, with or without BOM
    except UnicodeDecodeError as error:
        line = data.count(b'\n', 0, error.start) + 1
        raise InputError(f'{path}, line {line}: not Unicode text. Save it as UTF-8.') from error


def is_large_and_unrelated(path: Path) -> bool:
    if path.stat().st_size <= LARGE_FILE_BYTES:
        return False
    text = path.read_bytes().replace(b'\0', b'').removeprefix(codecs.BOM_UTF8)  # as if ASCII
    return not re.search(KNOWN_KEYS[path.suffix.lower()].encode(), text)


def read_csv_header(path: Path) -> list[str]:
    """Return the column names in lower case, without reading or validating the rows."""
    with path.open('rb') as file:
        line = file.readline(1000).replace(b'\0', b'').decode('ascii', 'ignore')
    return [name.strip(' "\r\n').lower() for name in re.split('[,;\t]', line)]


def read_csv_rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield line numbers and rows. The delimiter is a comma, a semicolon or a tab."""
    text = read_text(path)
    delimiter = max(',;\t', key=text.partition('\n')[0].count)
    reader = csv.reader(io.StringIO(text, newline=''), delimiter=delimiter, skipinitialspace=True)
    try:
        header = [name.strip().lower() for name in next(reader)]
        for fields in filter(any, reader):
            yield reader.line_num, dict(zip(header, fields + [''] * len(header), strict=False))
    except csv.Error as error:
        raise InputError(f'{path}, line {reader.line_num}: {error}. {FIX_HINT}') from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f'{path}: not valid JSON ({error}). {FIX_HINT}') from error


def read_xml(path: Path) -> ElementTree.Element:
    try:
        data = path.read_bytes().lstrip()
        if match := XML_ENCODING.match(data):  # Expat has no multi-byte legacy encodings
            encoding = match[1].decode().lower()
            # Windows tools declare GB2312 for text in its superset.
            return ElementTree.fromstring(data.decode(encoding.replace('gb2312', 'gb18030')))
        return ElementTree.fromstring(data)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f'{path}: not valid XML ({error}). {FIX_HINT}') from error


class UniqueKeyLoader(yaml.BaseLoader):
    """PyYAML would silently keep the last value of a repeated key."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict:
        mapping = super().construct_mapping(node, deep)
        for key, value in node.value:
            if self.construct_object(value) != mapping[self.construct_object(key)]:
                raise yaml.YAMLError(f'line {key.start_mark.line + 1}: {key.value} is repeated')
        return mapping


def read_yaml(path: Path) -> dict:
    """Every value stays text, so that classes called `no` or `010` keep their names."""
    if is_large_and_unrelated(path):
        return {}
    try:
        document = yaml.load(read_text(path), UniqueKeyLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f'{path}: not valid YAML ({describe_error(error)}). {FIX_HINT}') from error
    return document if isinstance(document, dict) else {}
