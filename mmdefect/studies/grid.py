"""Expand a study's rows by every combination of some config values."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mmdefect.studies.plan import Row
from mmdefect.utils.errors import InputError


def expand_grid(
    rows: Sequence[Row], grid: Mapping[str, Any], cfg_options: Mapping[str, Any]
) -> list[Row]:
    """Return a row for each config and each combination of `grid` values, with its options."""
    for key, values in grid.items():
        if not isinstance(values, list | tuple) or len(values) < 2:
            raise InputError(f'`grid` needs at least two values for {key}, got {values!r}.')
        if key in cfg_options:
            raise InputError(f'{key} is in both `grid` and `cfg_options`.')
    labels = [key.rpartition('.')[2] for key in grid]
    labels = labels if len(set(labels)) == len(labels) else list(grid)
    expanded = []
    for row in rows:
        for values in itertools.product(*grid.values()) if row.config else [()]:
            settings = [f'{label}={value}' for label, value in zip(labels, values, strict=False)]
            name = ', '.join(settings if values and len(rows) == 1 else [row.name, *settings])
            options = {**row.options, **cfg_options, **dict(zip(grid, values, strict=False))}
            paper = None if values else row.paper
            expanded.append(replace(row, name=name, paper=paper, options=options))
    if len({row.name for row in expanded}) < len(expanded):
        raise InputError(f'`grid` repeats a value: {dict(grid)}.')
    return expanded
