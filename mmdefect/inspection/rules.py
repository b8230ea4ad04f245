"""The rules that map a coil's defects to a verdict."""

import math
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, StrictInt

from mmdefect.data.formats.documents import read_text
from mmdefect.structures.boxes import get_box_wh
from mmdefect.structures.detections import Detections
from mmdefect.utils.errors import InputError, require_readable_format
from mmdefect.utils.messages import describe_error, format_list, suggest_name
from mmdefect.utils.validation import describe_validation_error

FORMAT_VERSION = 1
DEFAULT_CAMERA = 'main'  # the name of a camera that was given none
VERDICTS = ('pass', 'review', 'reject')  # by ascending severity
METRIC_KEYS = ('min_length_mm', 'min_area_mm2', 'per_metres')
PIXEL_KEYS = ('min_length_px', 'min_area_px', 'per_rows')
KEYS = ('verdict', 'classes', 'cameras', 'more_than', *METRIC_KEYS, *PIXEL_KEYS)
LENGTH_KEYS, AREA_KEYS, WINDOW_KEYS = map(AliasChoices, METRIC_KEYS, PIXEL_KEYS, strict=True)

Limit = Annotated[float, Field(strict=True, allow_inf_nan=False)]


class PixelScale(NamedTuple):
    """Millimetres per pixel."""

    across: float
    along: float


class Rule(BaseModel):
    """Gives `verdict` if more than `more_than` matching defects lie within `window_length`.

    With `scale`, the limits are in mm, mm² and m; otherwise they are in pixels.
    """

    model_config = ConfigDict(frozen=True, validate_by_name=True)
    verdict: Literal['review', 'reject']
    classes: tuple[str, ...] = ()  # empty for all classes
    cameras: tuple[str, ...] = ()  # empty for all cameras
    more_than: StrictInt = Field(default=0, ge=0)
    min_length: Limit = Field(default=0, ge=0, validation_alias=LENGTH_KEYS)  # the longer side
    min_area: Limit = Field(default=0, ge=0, validation_alias=AREA_KEYS)
    window_length: Limit = Field(default=math.inf, gt=0, validation_alias=WINDOW_KEYS)
    scale: PixelScale | None = None

    def __str__(self) -> str:
        unit, window_unit = ('mm', 'm') if self.scale else ('px', 'rows')
        parts = [f'more than {self.more_than}' if self.more_than else 'any']
        parts.append(' or '.join(self.classes) or 'defect')
        parts += [f'on {" or ".join(self.cameras)}'] * bool(self.cameras)
        parts += [f'from {self.min_length:g} {unit} long'] * bool(self.min_length)
        parts += [f'from {self.min_area:g} {unit}²'] * bool(self.min_area)
        parts += [f'within {self.window_length:g} {window_unit}'] * (self.window_length < math.inf)
        return f'{self.verdict}: {" ".join(parts)}'

    def find_violations(self, defects: Detections, cameras: Sequence[str] = ()) -> np.ndarray:
        """Return the indices of the `defects` that violate the rule, in strip order.

        `cameras` names each defect's camera; only a rule that lists cameras needs it.
        """
        boxes = defects.boxes * ((self.scale or (1, 1)) * 2)
        wh = get_box_wh(boxes)
        is_listed = np.array([not self.classes or x in self.classes for x in defects.names], bool)
        if self.cameras:
            is_listed &= np.array([x in self.cameras for x in cameras], bool)
        is_large = (wh.max(1) >= self.min_length) & (wh.prod(1) >= self.min_area)
        centres = (boxes[:, 1] + boxes[:, 3]) / 2 / (1000 if self.scale else 1)
        indices = np.flatnonzero(is_listed & is_large)
        indices = indices[np.argsort(centres[indices], kind='stable')]
        # The window that starts at each defect covers the ranks from `starts` up to `ends`.
        starts = np.arange(len(indices))
        ends = np.searchsorted(centres[indices], centres[indices] + self.window_length, 'right')
        violated_until = np.maximum.accumulate(np.where(ends - starts > self.more_than, ends, 0))
        return indices[starts < violated_until]


DEFAULT_RULES = (Rule(verdict='review'),)


def read_rules(
    path: Path,
    classes: Sequence[str],
    scale: PixelScale | None,
    cameras: Sequence[str] = (DEFAULT_CAMERA,),
) -> list[Rule]:
    """An unknown key, class or camera is an error: a misspelt rule would pass every coil."""
    try:
        document = tomllib.loads(read_text(path))
        require_readable_format(path, document.pop('mmdefect_format', 1), FORMAT_VERSION)
    except (tomllib.TOMLDecodeError, OSError, TypeError) as error:
        raise InputError(f'Cannot read the rules in {path}: {describe_error(error)}') from error
    tables = document.pop('rule', None)
    if document or not isinstance(tables, list) or not tables:
        raise InputError(f'{path} must hold one or more [[rule]] tables, and nothing else.')
    rules = []
    for index, table in enumerate(tables, 1):
        try:
            rules.append(_parse_rule(table, classes, scale, cameras))
        except (ValueError, TypeError) as error:
            raise InputError(f'{path}, rule {index}: {describe_validation_error(error)}') from error
    return rules


def require_known(name: Any, known: Sequence[str], kind: str) -> None:
    if name not in known:
        hint = suggest_name(name, known, f'Use one of {format_list(known, 20)}.')
        raise ValueError(f'unknown {kind} {name!r}. {hint}')


def _parse_rule(
    table: dict, classes: Sequence[str], scale: PixelScale | None, cameras: Sequence[str]
) -> Rule:
    if 'camera' in table and 'cameras' not in table:  # the key of events and of `repeats`
        table['cameras'] = table.pop('camera')
    for key in table:
        require_known(key, KEYS, 'key')
    is_metric = any(key in table for key in METRIC_KEYS)
    if is_metric and any(key in table for key in PIXEL_KEYS):
        raise ValueError('limits must be either all in pixels or all in metric units.')
    if is_metric and not scale:
        raise ValueError('limits in millimetres or metres need `mm_per_pixel`.')
    values = dict(table, scale=scale if is_metric else None)
    for key in ('classes', 'cameras'):
        if isinstance(values.get(key), str):
            values[key] = [values[key]]
    rule = Rule.model_validate(values)
    for name in rule.classes:
        require_known(name, classes, 'class')
    for name in rule.cameras:
        require_known(name, cameras, 'camera')
    return rule
