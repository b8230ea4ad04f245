"""Write a coil's report page. It is for customers, so it names no path on this machine."""

from collections.abc import Callable

import numpy as np

from mmdefect import __version__
from mmdefect.inspection.result import PAGE_FILE, InspectionResult, UninspectedSegment
from mmdefect.inspection.rules import DEFAULT_CAMERA, VERDICTS, Rule
from mmdefect.visualization.figures import EmbeddedImage, PageBox, decode_box_thumbnail
from mmdefect.visualization.pages import get_css_colour, write_page

MAX_MARKS, MAX_SEGMENT_ROWS = 5000, 200
OUTLINE_MARGIN = 0.015  # of the thumbnail, so that the outline does not hide a thin defect


def find_dense_segments(result: InspectionResult, rule: Rule, indices: np.ndarray) -> list[dict]:
    """Group the defects that violate a density rule, splitting at gaps longer than its window."""
    boxes = result.defects.boxes[indices]
    window_rows = rule.window_length * (1000 / rule.scale.along if rule.scale else 1)
    gaps = np.flatnonzero(np.diff(boxes[:, 1::2].mean(1)) > window_rows)
    segments = []
    for group in np.split(boxes, gaps + 1) if len(boxes) else ():
        start, end, *_ = result.to_location(
            (0, group[:, 1].min().item(), 0, group[:, 3].max().item())
        )
        segments.append(dict(start=start, end=end, count=len(group), verdict=rule.verdict))
    return segments


def _describe_segment(result: InspectionResult, segment: UninspectedSegment) -> dict:
    start, end, *_ = result.to_location((0, segment.top, 0, segment.top + segment.height))
    text = (segment.error or '').replace(segment.source, segment.frame).removesuffix('.')
    return dict(start=start, end=end, camera=segment.camera, frame=segment.frame, text=text)


def write_report(result: InspectionResult, get_thumbnail: Callable[[int], str]) -> None:
    """Write the page. `get_thumbnail` takes an index into `result.defects`."""
    defects, summary = result.defects, result.summary
    shown = np.lexsort((-defects.scores, -result.severities))[:MAX_MARKS].tolist()
    shown_set = set(shown)
    series = {
        index: str(number)
        for number, repeat in enumerate(result.repeats, 1)
        for index in repeat.indices.tolist()
    }

    def describe_defect(index: int) -> dict:
        defect, verdict = defects[index], VERDICTS[result.severities[index]]
        camera, location = result.defect_cameras[index], result.to_location(defect.box)
        return dict(
            zip(('start', 'end', 'left', 'right'), location, strict=True),
            index=index,
            is_shown=index in shown_set,
            name=defect.label,
            score=defect.score,
            verdict=verdict,
            camera=camera,
            frame=result.defect_frames[index],
            tags=dict(Class=defect.label, Camera=camera, Verdict=verdict, Series=series.get(index)),
        )

    def describe_rule(rule: Rule, indices: np.ndarray) -> dict:
        if rule.more_than:
            causes = find_dense_segments(result, rule, indices)
        else:
            causes = list(map(describe_defect, indices.tolist()))
        return dict(text=str(rule), count=len(indices), is_density=rule.more_than, causes=causes)

    def load_figure(index: int) -> tuple[EmbeddedImage, list[PageBox]]:
        image, box = decode_box_thumbnail(get_thumbnail(index))
        if box is None:
            return image, []
        outline = np.add(box, np.array((-1, -1, 1, 1)) * OUTLINE_MARGIN * max(image.region))
        return image, [PageBox(outline.tolist(), defects.labels[index], defects[index].label)]

    by_severity = sorted(result.violations, key=lambda x: -VERDICTS.index(x[0].verdict))
    rules = [describe_rule(*violation) for violation in by_severity]
    marks = list(map(describe_defect, shown))
    segments = [_describe_segment(result, x) for x in result.uninspected]
    has_cameras = list(summary['cameras']) != [DEFAULT_CAMERA]
    filters = dict(
        Class=[name for name, count in summary['counts'].items() if count],
        Camera=list(summary['cameras']) * has_cameras,
        Verdict=[VERDICTS[x] for x in np.unique(result.severities)[::-1]],
        Series=list(dict.fromkeys(series.values())),
    )
    digits = 2 if result.scale else 0
    write_page(
        result.output_directory / PAGE_FILE,
        'inspection/report.html',
        result=result,
        summary=summary,
        version=__version__,
        digits=digits,
        has_cameras=has_cameras,
        rules=rules,
        covered_classes={name for rule in result.rules for name in rule.classes or defects.classes},
        defects=marks,
        load_figure=load_figure,
        filters={name: values for name, values in filters.items() if values},
        segments=segments,
        max_segments=MAX_SEGMENT_ROWS,
        map=dict(
            length=max([summary['length'], *(x['end'] for x in segments)]),
            units=summary['units'],
            digits=digits,
            cameras=[dict(name=name, width=x['width']) for name, x in summary['cameras'].items()],
            colours={name: get_css_colour(label) for label, name in enumerate(defects.classes)},
            locations=[[x[key] for key in ('start', 'end', 'left', 'right')] for x in marks],
            gaps=segments,
            violations=[x for rule in rules if rule['is_density'] for x in rule['causes']],
        ),
    )
