"""The schema of `audit.json`."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeInt

from mmdefect.data.schema import StoredModel


class Counts(StoredModel):
    image_count: Annotated[NonNegativeInt, Field(alias='images')]
    defect_free_count: Annotated[NonNegativeInt, Field(alias='clean_images')]
    box_count: Annotated[NonNegativeInt, Field(alias='boxes')]
    boxes_by_class: dict[str, NonNegativeInt]


class ClassSizes(StoredModel):
    median_width: float
    median_height: float
    histogram: list[NonNegativeInt]  # of the square root of the area, in source pixels
    too_small: dict[int, float]  # input size -> fraction of the boxes


class SizeAudit(StoredModel):
    img_size: int
    bin_starts: list[int]
    by_class: dict[str, ClassSizes]
    advice: str


class Finding(StoredModel):
    level: Literal['warning', 'note']
    message: str
    count: NonNegativeInt
    items: list[str]


class PairRecord(StoredModel):
    images: tuple[str, str]
    splits: tuple[str, str]
    is_identical: Annotated[bool, Field(alias='identical')]
    has_label_conflict: Annotated[bool, Field(alias='labels_conflict')]
    overlap: float
    correlation: float


class Audit(Counts):
    """The counts of the whole dataset and of each split, box sizes, findings and duplicates."""

    format_version: Literal[1] = 1
    description: str
    split_origin: str
    split_hash: str
    white_level: int | None
    classes: list[str]
    splits: dict[str, Counts]
    sizes: SizeAudit
    findings: dict[str, Finding]  # by the keys of `KINDS`
    near_duplicate_count: Annotated[NonNegativeInt, Field(alias='related_images')]
    near_duplicate_groups: Annotated[list[list[str]], Field(alias='related_groups')]
    near_duplicate_pairs: Annotated[list[PairRecord], Field(alias='related_pairs')]


def read_group_indices(root: Path, file_names: Sequence[str]) -> np.ndarray:
    """Return each image's near-duplicate group, from 0. Without an audit, each is its own."""
    first_names = {}
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        groups = json.loads((root / 'audit.json').read_bytes())['related_groups']
        first_names = {name: group[0] for group in groups for name in group}
    return np.unique([first_names.get(name, name) for name in file_names], return_inverse=True)[1]
