"""The model, scale and rules that every camera and coil of one inspection shares."""

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmdefect.inference.bundle import resolve_model_path
from mmdefect.inference.detector import Detector
from mmdefect.inspection.rules import DEFAULT_RULES, PixelScale, Rule, read_rules
from mmdefect.inspection.store import DefectRecord
from mmdefect.io.directories import normalize_name
from mmdefect.utils.errors import InputError

CAMERA_NAME = re.compile(r'\w[\w-]{0,31}')  # it is part of file names and URLs
MAX_COIL_ID_LENGTH = 100


class ModelSummary(NamedTuple):
    name: str  # without its directory
    sha256: str
    thresholds: dict[str, float]


def validate_coil_id(coil: str) -> str:
    if not (coil.strip() and coil.isprintable() and len(coil) <= MAX_COIL_ID_LENGTH):
        raise InputError(
            f'`coil` must be 1 to {MAX_COIL_ID_LENGTH} printable characters, got {coil!r:.120}.'
        )
    return coil


def validate_camera_names(names: Sequence[str]) -> None:
    for name in names:
        if not CAMERA_NAME.fullmatch(name):
            raise InputError(
                f'A camera name must be 1 to 32 letters, digits, "_" or "-", got {name!r}.'
            )
    if len(set(map(normalize_name, names))) < len(names):
        raise InputError(f'Camera names must differ in more than case, got {", ".join(names)}.')


@dataclass(frozen=True)
class InspectionSettings:
    detector: Detector
    model: ModelSummary
    rules: Sequence[Rule]
    scale: PixelScale | None
    camera_checks: bool

    @classmethod
    def create(
        cls,
        model: Any,
        cameras: Sequence[str],
        rules: str | Path | None = None,
        mm_per_pixel: float | None = None,
        mm_per_row: float | None = None,
        camera_checks: bool = True,
        **detector_options: Any,
    ) -> InspectionSettings:
        """Validate the arguments of `inspect`, load the model and read the rules."""
        validate_camera_names(cameras)
        if not all(x is None or 0 < x < math.inf for x in (mm_per_pixel, mm_per_row)):
            raise InputError('`mm_per_pixel` and `mm_per_row` must be over 0.')
        if mm_per_row and not mm_per_pixel:
            raise InputError('`mm_per_row` needs `mm_per_pixel`, the scale across the strip.')
        if detector_options.get('whole_frame'):
            raise InputError('A strip has no whole frame. Omit `whole_frame`.')
        detector = Detector(model, **detector_options)
        scale = PixelScale(mm_per_pixel, mm_per_row or mm_per_pixel) if mm_per_pixel else None
        classes, thresholds = detector.classes, detector.thresholds.tolist()
        summary = ModelSummary(
            'unnamed'
            if isinstance(model, tuple)
            else resolve_model_path(Path(model)).resolve().name,
            detector.manifest.sha256 or hashlib.sha256(Path(model).read_bytes()).hexdigest(),
            {name: round(value, 6) for name, value in zip(classes, thresholds, strict=True)},
        )
        rule_list = read_rules(Path(rules), classes, scale, cameras) if rules else DEFAULT_RULES
        return cls(detector, summary, rule_list, scale, camera_checks)

    def get_stored_settings(self) -> dict:
        """Return what a resumed inspection must match. The rules and the scale may change."""
        detector = self.detector
        return dict(
            model=self.model.sha256,
            thresholds=detector.thresholds.tolist(),
            tiles=asdict(detector.framing),
            white_level=detector.white_level,
            bayer=detector.bayer,
            camera_checks=self.camera_checks,
            screen=detector.allows_screen,
        )

    def is_defect(self, record: DefectRecord) -> bool:
        """Return whether `record` reaches its threshold. Lower scores are kept for labelling."""
        threshold = self.detector.thresholds[self.detector.classes.index(record.label)]
        return bool(np.float32(record.score) >= threshold)

    def to_rows(self, length: float) -> int:
        """Convert metres, or rows without a scale."""
        return round(length * (1000 / self.scale.along if self.scale else 1))

    def to_columns(self, width: float) -> int:
        """Convert millimetres, or pixels without a scale."""
        return round(width / (self.scale.across if self.scale else 1))
