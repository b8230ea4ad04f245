"""Find the frame counter in file names, and from it the order, the gaps and foreign frames."""

import contextlib
import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import NamedTuple

from mmdefect.io.sources import is_video
from mmdefect.utils.errors import InputError

SECONDS_PER_DAY = 86400
MIN_STRIDE = 5  # a smaller common step is read as regularly dropped frames
MIN_REGULAR_FRACTION = 0.8
TOKEN = re.compile(
    r"""(?:(?P<date>20\d\d[-_.]?(?:0[1-9]|1[0-2])[-_.]?(?:[0-2]\d|3[01]))[-_T ]?)?
        (?P<hour>[01]\d|2[0-3])(?P<separator>[-_.:h]?)(?P<minute>[0-5]\d)(?:(?P=separator)|m)
        (?P<second>[0-5]\d)(?(date)(?P<millisecond>\d{3})?)(?!\d)
    | \d+""",
    re.VERBOSE,
)
SOURCE_LABEL = re.compile(
    r'(?<![a-z])(?:(?:camera|cam|coil|channel|ch|side)[-_ ]?(?:\d+|[a-z])'
    r'|top|bottom|upper|lower|left|right)(?![a-z\d])'
)


class Field(NamedTuple):
    """A number in a name."""

    value: int
    seconds: float | None  # if it can be read as a time
    span: tuple[int, int]
    is_time: bool  # if it can be no counter


def _parse_fields(text: str) -> list[Field]:
    fields = []
    for match in TOKEN.finditer(text):
        digits = re.sub(r'\D', '', match[0])
        seconds: float | None = None
        if match['hour']:
            seconds = 3600 * int(match['hour']) + 60 * int(match['minute']) + int(match['second'])
            seconds += int(match['millisecond'] or 0) / 1000
            with contextlib.suppress(ValueError):
                day = date.fromisoformat(digits[:8]).toordinal() if match['date'] else 0
                seconds += SECONDS_PER_DAY * day
        is_epoch = len(digits) in (10, 13, 16, 19) and digits[0] == '1'
        is_time = bool(match['date'] or match['separator']) or is_epoch
        fields.append(Field(int(digits), seconds, match.span(), is_time))
    return fields


class Column(NamedTuple):
    """The same field of every name."""

    values: list[float]
    spans: list[tuple[int, int]]
    is_time: bool
    modulus: int | None  # the value at which it wraps

    @classmethod
    def from_fields(cls, fields: Sequence[Field]) -> Column:
        values, spans = [x.value for x in fields], [x.span for x in fields]
        seconds = [x.seconds for x in fields if x.seconds is not None]
        is_time = any(x.is_time for x in fields)
        if len(seconds) == len(fields) and (is_time or max(values) >= 10000):
            return cls(seconds, spans, True, SECONDS_PER_DAY)
        lengths = {end - start for start, end in spans}
        moduli = [2**8, 2**16, 2**32] + [10**x for x in lengths if len(lengths) == 1 and x > 1]
        modulus = min((x for x in moduli if x > max(values)), default=None)
        return cls(list(values), spans, is_time, modulus)

    def get_rank(self) -> tuple:
        """A counter advances by 1, and has more distinct values than a camera's number."""
        distinct = sorted(set(self.values))
        unit_count = sum(b - a == 1 for a, b in itertools.pairwise(distinct))
        is_dense = 2 * len(distinct) > len(self.values)
        return unit_count + (is_dense and not self.is_time), len(distinct), not self.is_time

    def unwrap_values(self) -> list[float]:
        """If the values straddle a wrap, continue the low ones after the high ones."""
        distinct, modulus = sorted(set(self.values)), self.modulus
        low, high = max(itertools.pairwise(distinct), key=lambda pair: pair[1] - pair[0])
        if not modulus or not modulus - distinct[-1] + distinct[0] < (high - low) / 4 < modulus:
            return self.values
        offset = modulus - (modulus == 2**16 and distinct[0] == 1)  # GigE Vision skips block 0
        return [x + offset if x <= low else x for x in self.values]


def _find_counter(names: Sequence[str]) -> Column | None:
    """Look in the file names first, and then in the directory names."""
    parsed = list(map(_parse_fields, names))
    starts = [name.rfind('/') for name in names]
    in_stems = [
        [x for x in fields if x.span[0] > i] for fields, i in zip(parsed, starts, strict=True)
    ]
    for rows in (in_stems, parsed):
        columns = [Column.from_fields(fields) for fields in zip(*rows, strict=False)]
        if varying := [column for column in columns if len(set(column.values)) > 1]:
            return max(varying, key=Column.get_rank)
    return None


def _mask_time(match: re.Match) -> str:
    is_coil_number = match.string[: match.start()].lower().rstrip('-_ ').endswith('coil')
    return '#' if match['hour'] and (len(match[0]) > 6 or not is_coil_number) else match[0]


def _require_one_source(paths: Sequence[Path], keys: Sequence[object]) -> None:
    for path, key in zip(paths, keys, strict=True):
        if key != keys[0]:
            raise InputError(
                f'{paths[0]} and {path} are not named as frames of one camera and one coil. '
                'Inspect each on its own, with its own `output_directory`.'
            )


def _count_missing(steps: list[float], is_time: bool) -> list[int]:
    """Return the number of frames that each step between consecutive values skips."""
    stride: float = 1
    if not (positive := [step for step in steps if step > 0]):
        return [0] * len(steps)
    mode, count = Counter(positive).most_common(1)[0]
    if is_time or (min(positive) >= MIN_STRIDE and len(positive) > 1):
        # A clock or an encoder shows a gap only if its steps are otherwise regular.
        if 2 * count <= len(positive) or len(positive) < len(steps):
            is_counter = not is_time and len(positive) < 3 and min(positive) < 100
            return [max(int(x) - 1, 0) * is_counter for x in steps]
        min_ratio = 2 if count >= MIN_REGULAR_FRACTION * len(positive) else 3
        return [round(x / mode) - 1 if x >= 0.95 * min_ratio * mode else 0 for x in steps]
    if len(positive) == 1 and mode % 100 == 0:  # a position in rows or millimetres
        stride = mode
    return [max(math.ceil(step / stride) - 1, 0) for step in steps]


class FrameSequence(NamedTuple):
    paths: list[Path]  # in strip order
    missing_counts: dict[Path, int]  # the number of frames dropped before a path, if any
    has_counter: bool


def order_frames(paths: Sequence[Path]) -> FrameSequence:
    """Order `paths` by their counter. They must be in natural order, and from one camera."""
    if len(paths) < 2:
        return FrameSequence(list(paths), {}, False)
    root_length = len(os.path.commonpath([path.parent for path in paths]))
    names = [str(path.with_suffix(''))[root_length:].replace(os.sep, '/') for path in paths]
    counter = _find_counter(names)
    masked, prefixes = names, [''] * len(names)
    if counter:
        parts = [(x[:start], x[end:]) for x, (start, end) in zip(names, counter.spans, strict=True)]
        masked = [f'{before}##{after}' for before, after in parts]
        prefixes = [before.rpartition('/')[2] for before, _ in parts]
    # In `cam1.mp4` and `cam1/frame.png`, the number is a camera's.
    labelled = [
        name if is_video(path) else '/'.join([*name.split('/')[:-1], mask.rpartition('/')[2]])
        for path, name, mask in zip(paths, names, masked, strict=True)
    ]
    labels = [SOURCE_LABEL.findall(TOKEN.sub(_mask_time, name).lower()) for name in labelled]
    _require_one_source(paths, labels)
    if not counter:
        templates = [TOKEN.sub('#', name.rpartition('/')[2]) for name in names]
        if any('#' in x and count > 1 for x, count in Counter(templates).items()):
            _require_one_source(paths, templates)
        return FrameSequence(list(paths), {}, False)
    _require_one_source(paths, [TOKEN.sub('#', prefix) for prefix in prefixes])

    values = counter.unwrap_values()
    if len(set(values)) == len(values):
        values, paths = map(list, zip(*sorted(zip(values, paths, strict=True)), strict=True))
        steps = [b - a for a, b in itertools.pairwise(values)]
    else:
        steps = _get_restarting_steps(paths, masked, counter)
    counts = zip(paths[1:], _count_missing(steps, counter.is_time), strict=True)
    return FrameSequence(list(paths), {path: x for path, x in counts if x}, not counter.is_time)


def _get_restarting_steps(paths: Sequence[Path], masked: list[str], counter: Column) -> list[float]:
    """A counter may restart in a new numbered directory or at a later time, and nowhere else."""

    def get_source_key(name: str) -> str:
        name = re.sub(r'(?<=/)[\d\-_.T ]+(?=/)|\d{9,}', '#', name)
        return TOKEN.sub(_mask_time, name)

    keys, values = list(map(get_source_key, masked)), counter.values
    if counter.is_time:  # several frames per second, with a fraction or an index
        keys = [TOKEN.sub('#', key) for key in keys]
    else:
        _require_one_source(paths, [path.suffix for path in paths])
    _require_one_source(paths, keys)
    steps, first, last = [], min(values), max(values)
    for (a, b), (previous, current) in zip(*map(itertools.pairwise, (values, paths)), strict=True):
        is_full = previous.parent != current.parent or last + 1 == counter.modulus
        steps.append(b - a if b > a or counter.is_time else b - first + 1 + (last - a) * is_full)
    return steps
