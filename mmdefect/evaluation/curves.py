"""Save the PR and F1 curves as CSV and SVG."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmdefect.evaluation.precision import CONFIDENCES, RECALLS, Curve, OperatingPoint
from mmdefect.io.spreadsheet import open_spreadsheet
from mmdefect.visualization.pages import write_page

CURVE_FILES = ('pr_curve.csv', 'pr_curve.svg', 'f1_curve.csv', 'f1_curve.svg')


class CurvePlot(NamedTuple):
    stem: str
    x_label: str
    y_label: str
    x: np.ndarray
    y_by_label: dict[int, np.ndarray]
    threshold: float | None = None

    @property
    def mean(self) -> np.ndarray:
        return np.mean([*self.y_by_label.values()], 0)


def build_plots(by_class: dict[int, Curve], point: OperatingPoint) -> tuple[CurvePlot, CurvePlot]:
    precision = {label: curve.get_envelope(RECALLS) for label, curve in by_class.items()}
    return (
        CurvePlot('pr_curve', 'Recall', 'Precision', RECALLS, precision),
        CurvePlot(
            'f1_curve', 'Score threshold', 'F1', CONFIDENCES, point.f1_curves, point.threshold
        ),
    )


def write_curves(directory: Path, plots: Sequence[CurvePlot], classes: Sequence[str]) -> None:
    for plot in plots:
        header = [plot.x_label, *(classes[label] for label in plot.y_by_label), 'all classes']
        with open_spreadsheet(directory / f'{plot.stem}.csv', header) as write_row:
            for row in np.column_stack([plot.x, *plot.y_by_label.values(), plot.mean]).tolist():
                write_row(row)
        path = directory / f'{plot.stem}.svg'
        write_page(path, 'evaluation/curve.html', plot=plot, classes=classes, is_standalone=True)
