"""Apply the rules to a coil's defects, and write the results that programs read."""

import html
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmdefect.inspection.repeats import Repeat, find_repeats
from mmdefect.inspection.rules import DEFAULT_CAMERA, VERDICTS, PixelScale, Rule
from mmdefect.inspection.settings import ModelSummary
from mmdefect.inspection.store import format_frame_name
from mmdefect.io.spreadsheet import open_spreadsheet
from mmdefect.structures.detections import Detections
from mmdefect.utils.messages import format_count

FORMAT_VERSION = 1
REPORT_FILES = PAGE_FILE, CSV_FILE, VERDICT_FILE = 'report.html', 'defects.csv', 'verdict.json'


class UninspectedSegment(NamedTuple):
    """Rows that `camera` is not shown to have seen. A `height` of 0 is an unknown length."""

    source: str
    video_index: int | None
    signature: str | None
    top: int
    height: int
    error: str | None
    camera: str

    @property
    def frame(self) -> str:
        return format_frame_name(self.source, self.video_index)


class CameraSummary(NamedTuple):
    name: str
    width: int  # of its frames, in pixels; 0 if none was read
    row_count: int


def get_units(scale: PixelScale | None) -> dict[str, str]:
    return dict(across='mm', along='m') if scale else dict(across='px', along='rows')


def get_units_per_pixel(scale: PixelScale | None) -> tuple[float, float]:
    """Return the factors across and along the strip."""
    return (scale.across, scale.along / 1000) if scale else (1, 1)


def to_location(box: Sequence[float], scale: PixelScale | None) -> list[float]:
    """Convert a box in pixels to start, end, left and right in the units of `get_units`."""
    across, along = get_units_per_pixel(scale)
    location = box[1] * along, box[3] * along, box[0] * across, box[2] * across
    return [round(value, 4) for value in location]


@dataclass(frozen=True, repr=False)
class InspectionResult:
    """The result of `inspect`. In Jupyter it displays as its report.

    Args:
        defects: The defects of all cameras in strip order, in pixels. Their `size` is the strip's.
        uninspected: The frames and gaps that were not inspected, each with its `camera`.
        coil: The coil's name.
        cameras: Each camera's `name`, `width` and `row_count`.
        defect_cameras, defect_frames: The name of each defect's camera, and of its frame.
    """

    output_directory: Path
    defects: Detections
    uninspected: list[UninspectedSegment]
    rules: Sequence[Rule]
    scale: PixelScale | None
    rows_per_second: float
    camera_checks: bool
    coil: str
    model: ModelSummary
    cameras: Sequence[CameraSummary]
    defect_cameras: Sequence[str]
    defect_frames: Sequence[str]
    finished_at: datetime = field(default_factory=lambda: datetime.now().astimezone())

    @cached_property
    def violations(self) -> list[tuple[Rule, np.ndarray]]:
        """Each rule, with the indices of the defects that violate it, in strip order."""
        return [(x, x.find_violations(self.defects, self.defect_cameras)) for x in self.rules]

    @cached_property
    def severities(self) -> np.ndarray:
        """For each defect, the index in `VERDICTS` of the most severe rule that it violates."""
        severities = np.zeros(len(self.defects), int)
        for rule, indices in self.violations:
            severities[indices] = severities[indices].clip(min=VERDICTS.index(rule.verdict))
        return severities

    @property
    def verdict(self) -> str:
        """One of pass, review and reject."""
        return VERDICTS[self.severities.max(initial=bool(self.uninspected))]

    @cached_property
    def repeats(self) -> list[Repeat]:
        """The series of periodic defects, in pixels."""
        return find_repeats(self.defects.boxes, self.defect_cameras, self.defects.size[0])

    @cached_property
    def summary(self) -> dict:
        """The contents of `verdict.json`."""
        reasons = [f'{rule} ({len(x):,} found)' for rule, x in self.violations if len(x)]
        if self.uninspected:
            reasons.append(f'review: uninspected segments ({len(self.uninspected):,} found)')
        counts, (across, along) = Counter(self.defects.names), get_units_per_pixel(self.scale)
        defect_counts = Counter(self.defect_cameras)
        segment_counts = Counter(x.camera for x in self.uninspected)
        return dict(
            mmdefect_format=FORMAT_VERSION,
            coil=self.coil,
            verdict=self.verdict,
            reasons=reasons,
            counts={name: counts[name] for name in self.defects.classes},
            uninspected=len(self.uninspected),
            repeats=list(map(self._describe_repeat, self.repeats)),
            cameras={
                name: dict(
                    width=width * across,
                    length=row_count * along,
                    defects=defect_counts[name],
                    uninspected=segment_counts[name],
                )
                for name, width, row_count in self.cameras
            },
            camera_checks=self.camera_checks,
            units=get_units(self.scale),
            width=self.defects.size[0] * across,
            length=self.defects.size[1] * along,
            length_per_minute=60 * self.rows_per_second * along,
        )

    def _describe_repeat(self, repeat: Repeat) -> dict:
        marks, (across, along) = self.defects[repeat.indices], get_units_per_pixel(self.scale)
        circumference = repeat.period * (self.scale.along if self.scale else 1)
        return dict(
            camera=repeat.camera,
            label=Counter(marks.names).most_common(1)[0][0],
            period=round(repeat.period * along, 4),
            across=round(repeat.across * across, 1),
            roll_diameter=round(circumference / math.pi, 1),
            count=len(marks),
            start=self.to_location(marks[0].box)[0],
            end=self.to_location(marks[-1].box)[1],
        )

    def to_location(self, box: Sequence[float]) -> list[float]:
        """Convert a box in pixels to start, end, left and right in the report's units."""
        return to_location(box, self.scale)

    def __repr__(self) -> str:
        summary = self.summary
        across, along = summary['units'].values()
        repeats = [
            f'{x["label"]} repeats every {x["period"]:,g} {along} on camera {x["camera"]}, '
            f'{x["across"]:,.0f} {across} across: a roll of {x["roll_diameter"]:,.0f} {across}'
            for x in summary['repeats']
        ]
        return (
            f'{format_count(len(self.defects), "defect")} in '
            f'{summary["length"]:,.{2 if self.scale else 0}f} {along} of strip. '
            f'This machine keeps up with {summary["length_per_minute"]:,.0f} {along} a minute.\n'
            + '\n  '.join([self.verdict.upper(), *summary['reasons'], *repeats])
            + f'\nReport: {self.output_directory / PAGE_FILE}'
        )

    def _repr_html_(self) -> str:
        page = html.escape((self.output_directory / PAGE_FILE).read_text('utf-8'))
        return (
            f'<iframe sandbox="allow-scripts" srcdoc="{page}" '
            'style="width:100%; height:40em; border:0"></iframe>'
        )


def write_defect_table(result: InspectionResult) -> None:
    """Write `defects.csv`. It has the column `camera` only if the cameras were named."""
    across, along = get_units(result.scale).values()
    widths = {x.name: x.width or result.defects.size[0] for x in result.cameras}
    columns = f'start_{along}', f'end_{along}', f'left_{across}', f'right_{across}'
    header = 'kind', 'verdict', 'label', 'score', *columns, 'reason', 'camera'
    count = len(header) - (list(widths) == [DEFAULT_CAMERA])
    rows = zip(result.defects, result.severities, result.defect_cameras, strict=True)
    with open_spreadsheet(result.output_directory / CSV_FILE, header[:count]) as write_row:
        for defect, severity, camera in rows:
            values = defect.label, round(defect.score, 4), *result.to_location(defect.box)
            write_row(['defect', VERDICTS[severity], *values, None, camera][:count])
        for x in result.uninspected:
            location = result.to_location((0, x.top, widths[x.camera], x.top + x.height))
            reason = f'{x.source}: {x.error}'
            write_row(['uninspected', 'review', None, None, *location, reason, x.camera][:count])
